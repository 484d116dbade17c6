"""Logs as text and as JSON Lines."""

import json
from pathlib import Path
from typing import Any

from tabero_lake.errors import LakeError
from tabero_lake.model.attempts import Found, Problem
from tabero_lake.runtime.files import read_text
from tabero_lake.runtime.sheets import MAX_MIB

Lines = list[tuple[int, dict[str, Any]]]


class Gap(Problem):
    """A problem that may hide a failure, so that the rates of what is left may be too high."""


def within_limit(file: Path) -> Path:
    if file.stat().st_size > MAX_MIB * 2**20:
        raise LakeError(f"{file} is past the limit of {MAX_MIB} MiB for a log")
    return file


def text_of(file: Path, encoding: str | None) -> str:
    return read_text(within_limit(file), encoding, ", or name its encoding, as in --encoding cp1252")


def objects(data: bytes) -> tuple[Lines, list[int]]:
    """The JSON objects of a log with their line numbers, and the numbers of the lines that hold none."""
    good, bad = [], []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if line.strip():
                good.append((number, {**json.loads(line)}))
        except (ValueError, TypeError, RecursionError):
            bad.append(number)
    return good, bad


def episode_lines(file: Path, text: str, found: Found) -> Lines:
    good, bad = objects(text.encode())
    found.problems += [Gap("cut or malformed line", f"{file}, line {number}") for number in bad]
    return good
