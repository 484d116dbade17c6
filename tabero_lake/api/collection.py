"""One version of a named set of episodes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tabero_lake.api.windows import Windows
from tabero_lake.errors import LakeError
from tabero_lake.store.episode import Episode
from tabero_lake.store.view import View, filtered

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import xarray as xr


class EpisodeIndexError(LakeError, IndexError):
    pass


class Collection:
    """Get one with `lake[name]` or `lake.collection(name, version=...)`. It stays on the version that it opened."""

    def __init__(self, view: View, name: str, version: int | str | None = None) -> None:
        self._view = view
        self._snapshot = view.snapshot(name, version)
        self._entry = next(
            each for each in view.state.collections[name].versions if each.id == self._snapshot.version
        )

    @property
    def name(self) -> str:
        return self._snapshot.name

    @property
    def version(self) -> int:
        return self._entry.number

    def __len__(self) -> int:
        return self._entry.episodes

    def __repr__(self) -> str:
        return f"<Collection {self.name!r}, version {self.version}: {len(self)} episodes, {self._entry.frames} frames>"

    def _repr_html_(self) -> str:
        from tabero_lake.report.notebook import collection_html

        return collection_html(self._snapshot)

    def episodes(self, where: str | None = None) -> pd.DataFrame:
        """The episode table, joined with the latest safety and audit results. `where` is a SQL condition."""
        return filtered(self._view.joined_table(self._snapshot), where).copy()

    def dataset(self) -> xr.Dataset:
        """All episodes as one lazy Dataset, as in the catalog. Reading a damaged shard raises."""
        from tabero_lake.store.datasets import group_dataset

        return group_dataset(self._snapshot.group, self._snapshot.chunks)

    def episode(self, index: int) -> xr.Dataset:
        """One episode as a lazy Dataset: its own fields in their own shapes, their attributes, and its videos."""
        from tabero_lake.store.datasets import episode_dataset

        return episode_dataset(self._episode(index))

    def attrs(self, index: int) -> dict[str, dict[str, Any]]:
        """Every attribute recorded with an episode: of the demo (""), its fields (by source path) and its file."""
        return self._episode(index).attrs()

    def file_arrays(self, index: int) -> dict[str, np.ndarray]:
        """The arrays that an episode's file holds outside its demos, such as "/mask/train"."""
        return self._episode(index).file_arrays()

    def windows(
        self,
        fields: str | Iterable[str],
        length: int,
        *,
        where: str | None = None,
        stride: int = 1,
        pad: bool = False,
    ) -> Windows:
        """Windows of `length` frames that start every `stride` frames and never cross an episode's end.

        `fields` are per-frame variables or videos ("video.agentview_rgb"). With `pad`, windows start up to
        an episode's last frame and repeat it, and the key "mask" is True where a frame is real.
        """
        episodes = self._snapshot.episodes
        if where is not None:
            episodes = [episodes[index] for index in self.episodes(where)["episode_index"]]
            if not episodes:
                raise LakeError(f"the selection is empty: no episode of {self.name} meets {where!r}")
        names = [fields] if isinstance(fields, str) else list(fields)
        return Windows(episodes, names, operator.index(length), operator.index(stride), pad)

    def _episode(self, index: int) -> Episode:
        if not -len(self) <= operator.index(index) < len(self):
            raise EpisodeIndexError(
                f"{self.name} has no episode {index}; its episodes are 0 to {len(self) - 1}"
            )
        return self._snapshot.episodes[index]
