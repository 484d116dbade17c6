"""One version of a named set of episodes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tabero_lake.api.selection import Selection, tracks_of
from tabero_lake.store.state import SetEntry, VersionEntry

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import xarray as xr

    from tabero_lake.episodes.lazy import Chunks
    from tabero_lake.training.windows import Windows


class Collection:
    """Get one with `lake[name]` or `lake.collection(name, version=...)`. It stays on the version that it opened."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._part = tracks_of(selection).scope.parts[0]

    @property
    def name(self) -> str:
        """Its name in the lake."""
        return self._part.name

    @property
    def version(self) -> int:
        """The number of its version. A frozen set has only version 1."""
        return 1 if self._part.frozen else self._part.pins[self.name].pin.version.number

    def __len__(self) -> int:
        return self._counts.episodes

    def __repr__(self) -> str:
        return f"<Collection {self.name!r}, version {self.version}: {len(self)} episodes, {self._counts.frames} frames>"

    def _repr_html_(self) -> str | None:
        from tabero_lake.report.notebook import collection_html

        return None if self._part.frozen else collection_html(self._part.pins[self.name].snapshot)

    def select(self, where: str | None = None) -> Selection:
        """The episodes of this version that meet a SQL condition."""
        return self._selection.where(where)

    def episodes(self, where: str | None = None) -> pd.DataFrame:
        """The episode table, joined with results and labels. `where` is a SQL condition."""
        return self._selection.episodes(where)

    def dataset(self, names: str | Iterable[str] | None = None, *, chunks: Chunks = {}) -> xr.Dataset:  # noqa: B006
        """All episodes as one lazy Dataset, as in the catalog. Reading a damaged shard raises.

        `names` may be fields, signals, videos and derived arrays. `chunks` is as in `xarray.open_dataset`; None
        uses no Dask, which is quickest for small slices.
        """
        from tabero_lake.episodes.datasets import collection_dataset

        return collection_dataset(tracks_of(self._selection), names, chunks=chunks)

    def episode(self, index: int) -> xr.Dataset:
        """One episode as a lazy Dataset: its own fields in their own shapes, their attributes, and its videos."""
        return self._selection[operator.index(index)].dataset()

    def attrs(self, index: int) -> dict[str, dict[str, Any]]:
        """Every attribute recorded with an episode: of the demo (""), its fields (by source path) and its file."""
        return self._selection[operator.index(index)].attrs()

    def file_arrays(self, index: int) -> dict[str, np.ndarray]:
        """The arrays that an episode's file holds outside its demos, such as "/mask/train"."""
        return self._selection[operator.index(index)].file_arrays()

    def windows(
        self,
        fields: str | Iterable[str],
        length: int,
        *,
        where: str | None = None,
        stride: int = 1,
        pad: bool = False,
        align: str = "pre-action",
    ) -> Windows:
        """As `Selection.windows`, of the episodes that meet `where`."""
        return self.select(where).windows(fields, length, stride=stride, pad=pad, align=align)

    @property
    def _counts(self) -> SetEntry | VersionEntry:
        return self._part.frozen or self._part.pins[self.name].pin.version
