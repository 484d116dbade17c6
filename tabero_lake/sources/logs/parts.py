"""Which files are one log."""

import re
from functools import lru_cache

from tabero_lake.runtime.location import Location

LOG_NAME = re.compile(r"\.(bag(\.active)?|(mcap|db3)(\.zstd)?)$", re.IGNORECASE)
LOG_STARTS = (b"\x89MCAP", b"#ROSBAG", b"SQLite format 3")
ROSBAG_MARK = "metadata.yaml"
_DATE = r"\d{4}(?:-\d\d){5}"  # `rosbag record` gives each part its own
_NUMBERED = re.compile(rf"(.*/)(.*?)({_DATE})?_(\d+)(\.bag|\.mcap|\.db3)(?:\.active|\.zstd)?")
_SEAM = 500_000_000  # ns; a longer pause between two files makes them two recordings


def describes_a_bag(file: Location) -> bool:
    with file.open() as stream:
        return b"rosbag2_bagfile_information" in stream.read(4096)


def following_parts(file: Location) -> list[Location]:
    """Episodes are numbered as parts are, so a part must also start when the one before it ends."""
    parts = [file]
    while name := _NUMBERED.fullmatch(parts[-1].url):
        folder, stem, date, number, suffix = name.groups()
        ending, place = f"_{int(number) + 1}{suffix}", type(file)(folder[:-1])
        if date:
            pattern = re.compile(rf"{re.escape(stem)}{_DATE}{re.escape(ending)}(\.active)?")
            names = [each for each in place.children() if pattern.fullmatch(each)]
        else:
            names = [stem + ending + more for more in ("", ".active" if suffix == ".bag" else ".zstd")]
        found = (place / each for each in names if (place / each).exists())
        if not (following := next((each for each in found if _continues(parts[-1], each)), None)):
            break
        parts.append(following)
    return parts[1:]


def _continues(first: Location, second: Location) -> bool:
    before, after = (_span(each, each.status()[1]) for each in (first, second))
    return bool(before and after and before[1] and before[0] < after[0] and abs(after[0] - before[1]) < _SEAM)


@lru_cache(maxsize=4096)
def _span(file: Location, stamp: str) -> tuple[int, int | None] | None:
    from tabero_lake.sources.logs.records import span

    return span(file)
