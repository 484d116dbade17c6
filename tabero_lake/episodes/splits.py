"""Which split an episode is in, and which episodes a selection's statistics are of."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Unsupported

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")
SPLIT, TRAIN, VAL, TEST = "split", "train", "val", "test"
_HELD_OUT = re.compile(
    r"(?<![a-z])(?:(val|valid|validation|dev)|test|eval|evaluation)(?![a-z])", re.IGNORECASE
)


def held_out_as(split: object) -> str | None:
    """VAL or TEST, if a split's name says that it is not for training."""
    found = _HELD_OUT.search(split) if isinstance(split, str) else None
    return found and (VAL if found[1] else TEST)


def training_split(shares: Mapping[str, float]) -> str | None:
    """TRAIN, or else the largest split whose name does not say otherwise."""
    names = [name for name in shares if not held_out_as(name)]
    return TRAIN if TRAIN in names else max(names, key=shares.__getitem__, default=None)


def own_splits(table: pd.DataFrame) -> list[str | None]:
    """Those that the episodes' datasets came with, by name or in robomimic's masks."""
    found = np.full(len(table), None, object)
    if "source_split" in table:
        found = table["source_split"].to_numpy(object, na_value=None).copy()
    for mask in (name for name in ("mask_valid", "mask_val", "mask_test") if name in table):
        if table[mask].dtype.kind == "b":
            found[table[mask].notna().to_numpy() & np.equal(found, None)] = TRAIN  # type: ignore[call-overload]
            found[table[mask].to_numpy(bool, na_value=False)] = held_out_as(mask)
    return [split if isinstance(split, str) else None for split in found]


def splits_of(selection: Tracks) -> list[str | None]:
    """A set's splits take the place of those that a dataset came with."""
    table, own = selection.table, own_splits(selection.table)
    if not _has_splits(selection):
        return own
    return [
        split if isinstance(split, str) else theirs for split, theirs in zip(table[SPLIT], own, strict=True)
    ]


def training_part(selection: Tracks) -> Tracks:
    """Of a set, all its training episodes, whichever are selected, and viewed as those are. Otherwise the selected
    episodes but for a dataset's own validation part."""
    if _has_splits(selection) and all(part.frozen for part in selection.scope.parts):
        whole = Tracks(selection.scope).changed(own_names=selection.own_names, aligned=selection.aligned)
        splits = splits_of(whole)
        shares = next(
            (part.frozen.table.about.get("splits") for part in selection.scope.parts if part.frozen), None
        )
        name = training_split(shares or Counter(filter(None, splits)))
        if name and len(train := whole[[place for place, split in enumerate(splits) if split == name]]):
            for step in (step for step in selection.steps if step.view):
                train = step.view(train)  # type: ignore[misc]
            if len(train):
                same = np.array_equal(train.places, selection.places) and train.views == selection.views
                return selection if same else train
    splits = splits_of(selection)
    places = [place for place, split in enumerate(splits) if split in (None, TRAIN)]
    return selection[places] if 0 < len(places) < len(selection) else selection


def of_training_part(selection: Tracks, measure: Callable[[Tracks], Result]) -> Result:
    """A set may hold robots that have no statistics in common. Each then has those of its own collections."""
    train = training_part(selection)
    own = train.table["collection"].isin(selection.pins).to_numpy()
    try:
        return measure(train)
    except Unsupported as error:
        if own.any() and not own.all():
            return measure(train[own])
        if set(train.places) <= set(selection.places):
            raise
        raise Unsupported(
            f"statistics are of the whole training part of {selection.title}, in which {error}. Freeze these "
            "episodes as a set of their own"
        ) from None


def _has_splits(selection: Tracks) -> bool:
    return SPLIT in selection.table and any(part.frozen for part in selection.scope.parts)
