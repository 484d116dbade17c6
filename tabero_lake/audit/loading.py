"""Reads each field once for all the checks, and narrow fields once for a whole run of episodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.episodes.track import Track
from tabero_lake.model.fields import Field
from tabero_lake.store.snapshot import Snapshot

_NARROW_BYTES = 2**20  # of one field in all the episodes of a run
_HELD_BYTES = 64 * 2**20


class Loaded(NamedTuple):
    """An episode that holds the fields which it has read whole, while there is room."""

    episode: Track
    equal: dict[str, str]  # fields that need not be read, each with the one that has its very values
    finite: set[str]  # fields that are known to hold no NaN or infinity

    @classmethod
    def of(cls, episode: Track, equal: Mapping[str, str]) -> Loaded:
        episode.room, fields = _HELD_BYTES * (not episode.view), {} if episode.view else episode.fields
        alike = (pair for pair in equal.items() if pair[0] in fields and pair[1] in fields)
        return cls(
            episode,
            {name: first for name, first in alike if _form(fields[name]) == _form(fields[first])},
            set(),
        )


def equal_arrays(snapshot: Snapshot) -> dict[str, str]:
    """Each per-frame field whose stored bytes are those of an earlier one, with that one."""
    shards = defaultdict(list)
    for key, file in sorted(snapshot.group.shards.items()):
        shards[key.rpartition("/")[0]].append((key.rpartition("/")[2], file.checksum))
    first: dict[Any, str] = {}
    found = {
        name: first.setdefault((array.spec, *shards[name]), name)
        for name, placement, array in snapshot.storage.variables.values()
        if placement == "frame" and shards[name]
    }
    return {name: earlier for name, earlier in found.items() if name != earlier}


def _form(field: Field) -> tuple[Any, ...]:
    return field.shape, field.type, field.role


def loaded(episodes: Sequence[Track], equal: Mapping[str, Mapping[str, str]]) -> Iterator[Loaded]:
    def kind(numbered: tuple[int, Track]) -> Any:
        """Equal along episodes that follow each other in the store and have the same fields."""
        place, episode = numbered
        return (
            id(episode.stored.storage),
            id(episode.stored.record.layout),
            episode.index - place,
            episode.view,
        )

    for _, members in groupby(enumerate(episodes), kind):
        run = [Loaded.of(episode, equal[episode.collection]) for _, episode in members]
        if len(run) > 1 and not run[0].episode.view:
            _load_narrow(run)
        while run:
            yield run.pop(0)


def _load_narrow(run: list[Loaded]) -> None:
    """A read of a few kilobytes costs as much as one of a hundred."""
    first, frames = run[0].episode.stored, [each.episode.num_frames for each in run]
    for name, field in first.fields.items():
        variable = first.storage.variables[field.path]
        if name in run[0].equal:
            continue
        if variable.placement not in ("frame", "episode_row") or field.dtype != variable.array.dtype:
            continue
        rows = frames if variable.placement == "frame" else [1] * len(run)
        same_rows = field.shape[1:] == variable.array.shape[1:] and field.shape[:1] == (rows[0],)
        if (
            not same_rows
            or field.dtype.kind != "f"
            or not 0 < field.nbytes * sum(rows) <= _NARROW_BYTES * rows[0]
        ):
            continue
        start = first.first_row(field.path)
        values = variable.array.read(start, start + sum(rows))
        finite, at = bool(np.isfinite(values).all()), 0
        for (episode, equal, known), count in zip(run, rows, strict=True):
            for same in (name, *(twin for twin, first in equal.items() if first == name)):
                episode.held[same] = values[at : at + count]
            at += count
            if finite:
                known.add(name)
