"""Users' local files: text that they bring, and outputs that appear whole or not at all."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tabero_lake.errors import LakeError, UsageError

PathLike = str | os.PathLike[str]
TABLE, PICTURE = (".csv", ".parquet", ".json"), (".png", ".svg", ".pdf")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    target = Path(path)
    if target.is_dir():
        raise LakeError(f"{target} is a folder; name a file to write")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.stem}.{uuid.uuid4().hex[:8]}.tmp{target.suffix}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def read_text(path: Path, encoding: str | None = None, advice: str = "") -> str:
    data = path.read_bytes()
    try:
        return data.decode(encoding or json.detect_encoding(data))
    except (UnicodeError, LookupError) as error:
        raise LakeError(
            f"{path} is not {encoding or 'Unicode'} text ({error}); save it as UTF-8{advice}"
        ) from None


def is_unicode(text: str) -> bool:
    """Python keeps the bytes of an argument that is not UTF-8 as lone surrogates, which nothing can store."""
    return not re.search(r"[\ud800-\udfff]", text)


def check_suffix(out: PathLike | None, *suffixes: str) -> None:
    """Before any work starts."""
    if out is not None and Path(out).suffix.lower() not in suffixes:
        raise UsageError(f"cannot write {out}; end its name in {' or '.join(suffixes)}")


def check_not_input(out: PathLike | None, inputs: Iterable[PathLike]) -> None:
    if out is not None and Path(out).resolve() in [Path(path).resolve() for path in inputs]:
        raise UsageError(f"{out} is an input of this command; write to another file")
