"""Plain text for a terminal."""

from collections.abc import Iterable, Sequence


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cut(text: str, width: int) -> str:
    """One line of at most `width` characters, with nothing that a terminal would act on."""
    text = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    return text if len(text) <= width else text[: width - 3] + "..."


def columns(header: Sequence[str], rows: Iterable[Iterable[object]], width: int = 70) -> str:
    cells = [
        list(header),
        *([cut("" if value is None else str(value), width) for value in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def ranges(numbers: Iterable[int]) -> str:
    """0, 1, 2 and 5 as "0-2, 5"."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
