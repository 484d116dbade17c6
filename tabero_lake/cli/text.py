"""Plain text for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

_NARROWEST = 16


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
    # A long cell overflows, so that it does not widen every line.
    widths = [min(max(map(len, column)), 100) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def fitted(table: Mapping[str, Sequence[object]], room: int | None, widest: int) -> str:
    """Columns by name, with numbers to the right. Given `room`, long texts are cut and last columns left out."""
    cells = {
        cut(name, widest): [cut(_cell(value), widest) for value in values] for name, values in table.items()
    }
    right = {name: all(map(_is_numeric, values)) for name, values in zip(cells, table.values(), strict=False)}
    widths = {name: max(map(len, [name, *texts])) for name, texts in cells.items()}
    least = {
        name: width if right[name] else max(len(name), min(width, _NARROWEST))
        for name, width in widths.items()
    }
    left_out: list[str] = []
    while room and len(least) > 1 and sum(least.values()) + 2 * (len(least) - 1) > room:
        left_out.insert(0, least.popitem()[0])
        del widths[left_out[0]]
    while room and widths != least and sum(widths.values()) + 2 * (len(widths) - 1) > room:
        widths[max((name for name in widths if widths[name] > least[name]), key=widths.__getitem__)] -= 1
    aligned = (
        [(str.rjust if right[name] else str.ljust)(cut(text, width), width) for text in (name, *cells[name])]
        for name, width in widths.items()
    )
    lines = ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
    return "\n".join(lines + [f"No room for {', '.join(left_out)}"] * bool(left_out))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e16 else f"{value:.6g}"
    return "" if value is None else str(value)


def _is_numeric(value: object) -> bool:
    return value is None or (isinstance(value, int | float) and not isinstance(value, bool))


def ranges(numbers: Iterable[int]) -> str:
    """0, 1, 2 and 5 as "0-2, 5"."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
