"""One episode, and everything that it has by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import numpy as np

from tabero_lake.episodes import names
from tabero_lake.episodes.cameras import Camera, usable_videos, video_camera
from tabero_lake.episodes.names import Series
from tabero_lake.episodes.signals import Signals
from tabero_lake.episodes.views import Cut, CutSignals, merged_field
from tabero_lake.errors import UnknownName, UsageError, unknown_name
from tabero_lake.model import axes
from tabero_lake.model.fields import Attributes, Field, Meaning
from tabero_lake.model.videos import Video
from tabero_lake.store.derived import DerivedRows
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.state import DERIVED

if TYPE_CHECKING:
    import xarray as xr

    from tabero_lake.episodes.lazy import Chunks

_WHOLE_COLUMNS = ("num_frames", "fps")


class Episode:
    """One demonstration. Get one from a selection: `selection[0]`, or `for episode in selection`.

    `episode[name]` reads a recorded field, a video, a signal or a derived array as a NumPy array.
    """

    def __init__(
        self, stored: StoredEpisode, row: dict[str, Any], derived: Mapping[str, DerivedRows | None]
    ) -> None:
        self.stored, self._row, self._derived = stored, row, derived
        self.cut = Cut.of(row)

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, (self.stored, self._row, self._derived)

    def __repr__(self) -> str:
        return f"<Episode: {self.label}, {self.num_frames} frames>"

    @property
    def row(self) -> dict[str, Any]:
        """Its row of the episode table, with results and labels. A missing value is None."""
        return self._row

    @property
    def collection(self) -> str:
        """The name of its collection."""
        return self.stored.collection

    @property
    def index(self) -> int:
        """Its `episode_index` in that collection."""
        return self.stored.index

    @property
    def id(self) -> str:
        """Its `episode_id`, which stays the same from version to version."""
        return self.stored.id

    @property
    def num_frames(self) -> int:
        """The number of its frames."""
        return len(self.cut.frames) if self.cut else self.stored.num_frames

    @property
    def recorded_frames(self) -> np.ndarray:
        """The recorded frame behind each of its frames; they differ once it is trimmed or resampled."""
        return self.cut.frames if self.cut else np.arange(self.stored.num_frames)

    @property
    def names(self) -> list[str]:
        """Every name that can be read from it."""
        videos = [names.VIDEO + suffix for suffix in usable_videos(self)]
        cameras = [names.CAMERA + camera for camera in self.signals.cameras]
        derived = [name for name, rows in self._derived.items() if rows]
        return list(dict.fromkeys([*self.fields, *videos, *names.signal_names(self), *cameras, *derived]))

    def __contains__(self, name: str) -> bool:
        if name in self.fields:
            return True
        if names.is_signal(name):
            return names.has_signal(self, name)
        return bool(self._derived.get(name) or self.camera(name))

    def __getitem__(self, name: str) -> np.ndarray:
        if not isinstance(name, str):
            raise UsageError(
                f"an episode is read by name, as in episode['signal.joints']; found {name!r:.60}"
            )
        return self.read(name)

    __iter__ = None  # else Python would take __getitem__ for a sequence's

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> np.ndarray:
        """The frames `start` up to `stop` of a name. Of a field or a video, only those are fetched."""
        field = self.fields.get(name)
        if field and not (self.cut and field.per_frame):
            return self.stored.read(name, start, stop)
        if field and (merged := merged_field(self, name)) is not None:
            return merged[start:stop]
        frames = np.arange(self.num_frames)[start:stop]
        if field or self._derived.get(name):
            recorded = self.recorded_frames[frames]
            first, end = (int(recorded[0]), int(recorded[-1]) + 1) if len(recorded) else (0, 0)
            rows = self.stored.read(name, first, end) if field else self._rows(name).read(first, end)
            return rows if len(rows) == len(recorded) else rows[recorded - first]
        if camera := self.camera(name):
            return camera.take(frames)
        return self._series(name).values[start:stop]

    def describe(self, name: str) -> Field:
        """The shape, type and meaning of a name. A signal is read to find them."""
        if name in self.fields:
            return self.fields[name]
        if self._derived.get(name):
            array = self._rows(name).array
            row_shape, dtype, meaning = array.shape[1:], array.dtype, Meaning()
        elif camera := self.camera(name):
            row_shape, dtype = camera.shape, camera.dtype
            meaning = Meaning("Camera image", axes=axes.IMAGE if row_shape[2:] == (3,) else ())
        else:
            values, meaning, *_ = self._series(name)
            row_shape, dtype = values.shape[1:], values.dtype
        return Field(name, (self.num_frames, *row_shape), dtype.str, "frame", dtype.itemsize, meaning=meaning)

    def dataset(self, names: str | Iterable[str] | None = None, *, chunks: Chunks = {}) -> xr.Dataset:  # noqa: B006
        """A lazy Dataset of these names; by default, of its recorded fields and its videos.

        `names` may be fields, signals, videos and derived arrays. `chunks` is as in `xarray.open_dataset`; None
        uses no Dask, which is quickest for small slices.
        """
        from tabero_lake.episodes.datasets import episode_dataset

        return episode_dataset(self, names, chunks=chunks)

    def attrs(self) -> Attributes:
        """Every recorded attribute: of the demo (""), of its fields (by source path) and of its file."""
        return self.stored.attrs()

    def file_arrays(self) -> dict[str, np.ndarray]:
        """The arrays that its file holds outside its demos, such as "/mask/train"."""
        return self.stored.file_arrays()

    # The rest serves the jobs, and is not part of the public interface.

    @property
    def label(self) -> str:
        return self.stored.label + (f", frames {self.cut}" if self.cut else "")

    @property
    def revision(self) -> str:
        """A view has its own, so that its results never pass for the whole episode's."""
        return self.stored.revision + (f"[{self.cut}]" if self.cut else "")

    @property
    def whole(self) -> Episode:
        if not self.cut:
            return self
        row = {name: value for name, value in self._row.items() if name not in Cut.COLUMNS}
        return Episode(
            self.stored, row | {name: self.stored.row[name] for name in _WHOLE_COLUMNS}, self._derived
        )

    @cached_property
    def fields(self) -> dict[str, Field]:
        fields = self.stored.fields
        return (
            {name: field.with_frames(self.num_frames) for name, field in fields.items()}
            if self.cut
            else fields
        )

    @property
    def videos(self) -> dict[str, Video]:
        return self.stored.videos

    @property
    def signals(self) -> Signals:
        """Keep the result while you use it: it caches what it has read, and the episode does not."""
        return cast(Signals, CutSignals(self.whole.signals, self.cut)) if self.cut else Signals(self)

    def camera(self, name: str) -> Camera | None:
        """The camera behind `signal.camera.NAME` or `video.NAME`."""
        if name.startswith(names.CAMERA):
            return self.signals.cameras.get(name.removeprefix(names.CAMERA))
        video = (
            self.videos.get(suffix := name.removeprefix(names.VIDEO))
            if name.startswith(names.VIDEO)
            else None
        )
        if video and suffix in usable_videos(self):
            return video_camera(self.whole, suffix, self.cut.frames if self.cut else None)
        return None

    def open_video(self, suffix: str) -> BinaryIO:
        return self.stored.open_video(suffix)

    def _rows(self, name: str) -> DerivedRows:
        return cast(DerivedRows, self._derived[name])

    def _series(self, name: str) -> Series:
        if names.is_signal(name):
            return names.read_signal(self, name)
        if name in self._derived:
            problem = (
                f"{name} is missing or stale; compute it again with `map(..., store=True, missing_only=True)`"
            )
        elif name.startswith(names.VIDEO) and (video := self.videos.get(name.removeprefix(names.VIDEO))):
            problem = (
                f"{name} cannot be used, as its status is {video.status}; select where video_status = 'ok'"
                + ", or use cut_to_videos()" * (video.status == "wrong_length")
            )
        elif isinstance(reason := self.signals.bindings.get(name.removeprefix(names.SIGNAL)), str):
            problem = f"{name} cannot be read: {reason}"
        else:
            plain = name in self.fields or not name.startswith((names.SIGNAL, names.VIDEO, DERIVED))
            problem = unknown_name("field" if plain else "name", name, self.names)
        raise UnknownName(f"{self.label}: {problem}")
