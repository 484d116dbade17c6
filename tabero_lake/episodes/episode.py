"""The episode that users hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.track import Noting, Track
from tabero_lake.errors import UsageError
from tabero_lake.model.clocks import Stream
from tabero_lake.model.corrections import FILE
from tabero_lake.model.fields import Attributes, Field

if TYPE_CHECKING:
    import xarray as xr

    from tabero_lake.episodes.lazy import Chunks


class Episode:
    """One demonstration, or a stretch of one. Get one from a selection: `selection[0]`, or `for episode in selection`.

    `episode[name]` reads a recorded field, a video, a signal or any other name as a NumPy array. Of a stream it
    gives the latest row at or before each frame.
    """

    def __init__(self, track: Track) -> None:
        self._track = track

    def __deepcopy__(self, _: object) -> Episode:
        return self  # it never changes, and what is read through a copy must be noted too

    def __repr__(self) -> str:
        return f"<Episode: {self._track.label}, {self.num_frames} frames>"

    @property
    def row(self) -> dict[str, Any]:
        """Its row of the episode table, with results and labels. A missing value is None."""
        return self._track.row

    @property
    def collection(self) -> str:
        """The name of its collection."""
        return self._track.collection

    @property
    def index(self) -> int:
        """Its `episode_index` in that collection."""
        return self.row["episode_index"]

    @property
    def id(self) -> str:
        """Its `episode_id`, which stays the same from version to version."""
        return self._track.id

    @property
    def num_frames(self) -> int:
        """The number of its frames."""
        return self._track.num_frames

    @property
    def recorded_frames(self) -> np.ndarray:
        """The recorded frame behind each of its frames; they differ once it is trimmed or resampled."""
        return self._track.recorded_frames

    @property
    def names(self) -> list[str]:
        """Every name that can be read from it, but for those of its row's columns."""
        return _Names(self._track)

    def __contains__(self, name: str) -> bool:
        return isinstance(name, str) and name in self._track

    def __getitem__(self, name: str) -> np.ndarray:
        return self.read(name)

    __iter__ = None  # else Python would take __getitem__ for a sequence's

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> np.ndarray:
        """The frames `start` up to `stop` of a name. Only the rows that they need are fetched."""
        if not isinstance(name, str):
            raise UsageError(
                f"an episode is read by name, as in episode['signal.joints']; found {name!r:.60}"
            )
        if (field := self._track.kind.fields.get(name)) and field.clock:
            return self._track.shown(
                self._track.recipe(name, motion=True), range(self.num_frames)[start:stop] or range(0)
            )
        return self._track.read(name, start, stop)

    @property
    def times(self) -> np.ndarray:
        """Each frame's time, in seconds since the recording's first frame."""
        return self._track.times

    def stream(self, name: str) -> Stream:
        """A name at its own rate, as `times` and `values`. One without a clock of its own has a row for each frame."""
        return self._track.stream(name)

    def describe(self, name: str) -> Field:
        """The shape and type of a name, and its meaning: units, column labels, frame, polarity, timing and rate."""
        field, full = self._track.describe(name), self._track.meaning(name)
        field = field._replace(shape=(self.num_frames, *field.shape[1:])) if field.clock else field
        return field._replace(meaning=full._replace(description=field.meaning.description, axes=field.axes))

    def dataset(self, names: str | Iterable[str] | None = None, *, chunks: Chunks = {}) -> xr.Dataset:  # noqa: B006
        """A lazy Dataset of these names; by default, of its recorded fields and its videos.

        `chunks` is as in `xarray.open_dataset`; None uses no Dask, which is quickest for small slices.
        """
        from tabero_lake.episodes.datasets import episode_dataset

        return episode_dataset(self._track, names, chunks=chunks)

    def attrs(self) -> Attributes:
        """Every recorded attribute: of the demo (""), of its fields (by source path) and of its file."""
        reads = self._track.reads
        return Noting(
            self._track.stored.attrs(), lambda path: reads.add(FILE) if str(path).startswith("/") else None
        )

    def file_arrays(self) -> dict[str, np.ndarray]:
        """The arrays that its file holds outside its demos, such as "/mask/train"."""
        self._track.reads.add(FILE)
        return self._track.stored.file_arrays()


class _Names(list[str]):
    """A stored value may rest on a name's absence, which only asking the episode notes."""

    def __init__(self, track: Track) -> None:
        super().__init__(track.names)
        self._track = track

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.copy(),)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._track and super().__contains__(name)


def track_of(episode: Episode) -> Track:
    return episode._track
