"""The frames of a selection as a few arrays, so that a batch is located without opening an episode."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.selection import Selection
from tabero_lake.episodes.views import SAME_RATE, Cut, on_grid
from tabero_lake.errors import Unsupported


def bindings_of(episode: Episode) -> tuple[str, ...]:
    """How it is read, without the evidence for that, which differs from episode to episode."""
    return tuple(f"{signal}={binding}" for signal, binding in episode.stored.record.bindings.items())


class Timeline:
    """An episode's `place` is its position in the selection."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection.not_empty()
        self.frames = selection.table["num_frames"].to_numpy(np.int64)
        self.indices = selection.table["episode_index"].to_numpy(np.int64)
        cuts = [episode.cut or Cut(0, episode.num_frames) for episode in selection]
        self._starts = np.array([cut.start for cut in cuts])
        self._grid = None
        if any(cut.step != 1 for cut in cuts):
            self._grid = tuple(
                map(np.array, zip(*((c.origin, c.step, c.first_tick) for c in cuts), strict=True))
            )

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "kinds"}

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[Episode]:
        return (self.episode(place) for place in range(len(self)))

    def episode(self, place: int) -> Episode:
        """One that leaves nothing behind: what it caches would otherwise pile up in a worker over an epoch."""
        episode = self.selection[place]
        episode.stored = copy.copy(episode.stored)
        return episode

    def recorded(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """The recorded frames behind these frames of the episodes at these places."""
        if self._grid is None:
            return self._starts[places] + frames
        origins, steps, ticks = (each[places] for each in self._grid)
        return on_grid(origins, steps, ticks + frames)

    @cached_property
    def kinds(self) -> list[list[int]]:
        """The places of episodes that are stored, bound and viewed alike, so that one can speak for the rest."""
        kinds: dict[object, list[int]] = {}
        for place, episode in enumerate(self.selection):
            record, cut = episode.stored.record, episode.cut
            view = cut and (cut.step == 1, cut.ends_at_rest)
            key = (id(episode.stored.storage), id(record.layout), bindings_of(episode), view)
            kinds.setdefault(key, []).append(place)
        return list(kinds.values())

    def models(self) -> list[Episode]:
        """One episode of each kind."""
        return [self.episode(places[0]) for places in self.kinds]

    def one_rate(self) -> float | None:
        """An offset counts frames, so it means one time only at one rate."""
        rates = self.selection.table["fps"].to_numpy(float, na_value=0)
        # A single frame has no rate of its own.
        timed = np.flatnonzero((rates > 0) | (self.frames > 1))
        if not len(timed):
            return None
        low, high = (int(timed[choose(rates[timed])]) for choose in (np.argmin, np.argmax))
        if rates[high] > rates[low] * SAME_RATE:
            slowest = f"{rates[low]:g} Hz" if rates[low] else "unknown"
            raise Unsupported(
                f"the rate is {slowest} in {self.episode(low).label} and {rates[high]:g} Hz in "
                f"{self.episode(high).label}; select one rate, or give all one with resample()"
            )
        return float(rates[high]) or None
