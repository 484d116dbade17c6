"""The split that each episode has been given, so that what one model trained on never validates the next."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tabero_lake.episodes.origins import Origin, origins_of, shortened
from tabero_lake.episodes.scope import Part, Scope
from tabero_lake.episodes.splits import SPLIT
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Conflict
from tabero_lake.model.views import subject
from tabero_lake.store.checksums import digest
from tabero_lake.store.job import Job
from tabero_lake.store.repository import Repository
from tabero_lake.store.results import episode_of, stretch_of
from tabero_lake.store.state import SPLITS, State

WAY, MOTION = "way", "motion"
_KEYS = [WAY, "episode_id"]
_WHOLE = (0, math.inf)


def way_of(about: Mapping[str, Any]) -> str:
    """Sets that are split in the same way agree on every episode."""
    settings = sorted(about["splits"].items()), about["seed"], about["group_by"], about["stratify"]
    return digest(json.dumps(settings).encode())[:12]


class Remembered:
    def __init__(self, job: Job, repository: Repository, way: str) -> None:
        # By an episode's id or its motion: the recorded frames, and their split.
        self._given: dict[str, list[tuple[tuple[float, float], str]]] = defaultdict(list)
        self._job, self._repository, self._collections = job, repository, list[str]()
        for name in job.state.collections:
            if (table := job.latest_results(job.state, name, SPLITS)) is not None:
                for key, motion, split in table.loc[
                    table[WAY] == way, ["episode_id", MOTION, SPLIT]
                ].to_numpy():
                    self._add(key, split, *([motion] if isinstance(motion, str) else []))
                self._collections += [name] * bool((table[WAY] == way).any())
        for name, frozen in job.state.sets.items():
            # Format 2 kept splits in the sets alone.
            if (
                "splits" in frozen.table.about
                and "chosen" not in frozen.table.about
                and way_of(frozen.table.about) == way
            ):
                tracks = Tracks(Scope(repository, [Part.named(job, name)]))
                for id_, view, split in zip(
                    tracks.table["episode_id"], tracks.views, tracks.table[SPLIT], strict=True
                ):
                    self._add(subject(id_, view), split)

    def of(self, key: str, motion: str | None) -> set[str]:
        """The splits that any of these frames have had."""
        start, stop = stretch_of(key) or _WHOLE
        given = (each for mark in (episode_of(key), motion or "") for each in self._given.get(mark, ()))
        return {split for (first, end), split in given if first < stop and start < end}

    def link_shortened(self, found: Sequence[Origin], ids: Sequence[str]) -> None:
        """An episode without a split takes that of an unselected one, if either is cut from the other."""
        unsplit = [origin for origin, id_ in zip(found, ids, strict=True) if not self.of(id_, origin.motion)]
        if not unsplit or not self._collections:
            return
        held = Tracks(Scope(self._repository, [Part.named(self._job, name) for name in self._collections]))
        others = held[
            (held.table["episode_id"].isin(self._given.keys() - set(map(episode_of, ids)))).to_numpy()
        ]
        every = [*unsplit, *origins_of(others)]
        for pair in shortened([origin.rows for origin in every]):
            if min(pair) < len(unsplit) <= max(pair):
                for split in self.of(others[max(pair) - len(unsplit)].id, None):
                    self._given[str(every[min(pair)].motion)].append((_WHOLE, split))

    def _add(self, key: str, split: str, *motion: str) -> None:
        for mark in (episode_of(key), *motion):
            self._given[mark].append((stretch_of(key) or _WHOLE, split))


def remember(job: Job, state: State, rows: pd.DataFrame) -> None:
    """Within a commit. `rows` have `collection`, `episode_id`, WAY, MOTION and SPLIT."""
    for name, own in rows[rows["collection"].isin(state.collections)].groupby("collection"):
        own, earlier = own.drop(columns="collection"), job.latest_results(state, name, SPLITS)
        if earlier is not None and state.collections[name].results[SPLITS] != job.state.collections[
            name
        ].results.get(SPLITS):
            known = earlier.drop_duplicates(_KEYS, keep="last").merge(own, on=_KEYS)
            if (known[f"{SPLIT}_x"] != known[f"{SPLIT}_y"]).any():
                raise Conflict("another set was split in the same way meanwhile; run the command again")
        job.write_results(state, name, SPLITS, pd.concat([earlier, own]).drop_duplicates([*_KEYS, SPLIT]))
