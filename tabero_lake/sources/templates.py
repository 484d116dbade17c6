"""A dataset's own patterns for the names of its files. `str.format` would let one read attributes."""

import re
from collections.abc import Mapping

from tabero_lake.errors import Refusal

_BLANK = re.compile(r"\{(\w+)(?::(0?[0-9]{0,2})d?)?\}")


def fill(template: str, values: Mapping[str, object]) -> str:
    def value(blank: re.Match[str]) -> str:
        if values.get(blank[1]) is None:
            raise Refusal(f"the path template {template!r} asks for {blank[1]}, which is not known")
        return str(values[blank[1]]).rjust(int(blank[2] or 0), "0")

    path = _BLANK.sub(value, template).removeprefix("./")
    if path.startswith("/") or ".." in path.split("/"):
        raise Refusal(f"the path {path!r} points outside the dataset")
    return path


def numbers_in(template: str, path: str) -> dict[str, int] | None:
    """The numbers that make this path of the template, however they are padded; None if there are none."""
    template = template.removeprefix("./")
    texts, names = _BLANK.split(template)[::3], [name for name, _ in _BLANK.findall(template)]
    match = re.fullmatch("([0-9]{1,18})".join(map(re.escape, texts)), path) if len(names) <= 4 else None
    return dict(zip(names, map(int, match.groups()), strict=True)) if match else None
