"""Frame ranges as users write them, and as a column holds them."""

import json
import re
from typing import Any

import numpy as np

from tabero_lake.errors import UsageError

Ranges = list[tuple[int, int]]


def parse_ranges(value: Any, frames: int) -> Ranges:
    """From "10:20 40:50", from JSON, or from one pair or several. Those that overlap are joined."""
    text = str(np.asarray(value, object).tolist() if isinstance(value, np.ndarray) else value)
    text = re.sub(r"np\.u?int\d+", "", text)
    numbers = [int(number) for number in re.findall(r"\d{1,12}", text)]
    if not re.fullmatch(r"[\d\s:,;()\[\]]*", re.sub(r"(?<=\d)-(?=\d)", ":", text)) or len(numbers) % 2:
        raise UsageError(f"expected frame ranges such as 10:20 or [[10, 20], [40, 50]]; found {value!r:.60}")
    joined: Ranges = []
    for start, stop in sorted(zip(numbers[::2], numbers[1::2], strict=True)):
        if not start < stop <= frames:
            cause = (
                f"the episode has {frames} frames, so it has"
                if start < stop
                else "a stop follows its start, so there is"
            )
            raise UsageError(f"{cause} no range {start}:{stop}")
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined


def ranges_text(ranges: Ranges) -> str | None:
    """JSON, because a spreadsheet would take 10:20 for a time of day."""
    return json.dumps(ranges) if ranges else None
