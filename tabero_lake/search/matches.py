"""What a search is asked, and what it finds."""

from typing import NamedTuple

import numpy as np

from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import view_of


class Match(NamedTuple):
    """`start` and `stop` count the frames of `episode`, which may be a view."""

    episode: Track
    start: int
    stop: int
    cost: float

    @property
    def recorded(self) -> tuple[int, int]:
        cut = view_of(self.episode).narrowed(self.start, self.stop)
        return cut.start, cut.stop


class Query(NamedTuple):
    """`episode` is None for arrays."""

    episode: Track | None
    start: int
    stop: int
    features: dict[str, np.ndarray]
