"""Checks of the files that users ask for, made before any work starts."""

from collections.abc import Iterable
from pathlib import Path

from tabero_lake.errors import UsageError
from tabero_lake.runtime.files import PathLike


def check_suffix(out: PathLike, *suffixes: str) -> None:
    if Path(out).suffix.lower() not in suffixes:
        raise UsageError(f"cannot write {out}; end its name in {' or '.join(suffixes)}")


def check_not_input(out: PathLike, inputs: Iterable[PathLike]) -> None:
    if Path(out).resolve() in [Path(path).resolve() for path in inputs]:
        raise UsageError(f"{out} is an input of this command; write to another file")
