"""Ordering and showing the names of files, demos and fields."""

import re
from pathlib import Path


def natural_key(path: str) -> list[list[str | int]]:
    """Orders task2 before task10."""
    return [
        [int(piece) if position % 2 else piece for position, piece in enumerate(re.split(r"([0-9]+)", part))]
        for part in Path(path).parts
    ]


def printable(text: str) -> str:
    """Names come from the recordings: they may not be UTF-8, or may hold what a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
