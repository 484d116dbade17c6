"""Users' own per-frame arrays. Each name is a Zarr group, and a result that says where each episode's rows are."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabero_lake.store.groups import Group
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.shards import StoredArray
from tabero_lake.store.state import DERIVED

FIRST_ROW = "first_row"


class DerivedRows(NamedTuple):
    array: StoredArray
    first_row: int

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array.read(self.first_row + start, self.first_row + stop)


def derived_rows(pinned: Pinned) -> dict[str, list[DerivedRows | None]]:
    """For each name, each episode's rows, or None where they are missing or stale."""
    found = {}
    for name, entry in pinned.pin.results.items():
        if name.startswith(DERIVED) and (table := pinned.results(name)) is not None:
            array = Group(pinned.snapshot.folder / entry.holds[0], entry.about["checksum"]).arrays[name]
            firsts = table[FIRST_ROW].fillna(-1).tolist()
            found[name] = [DerivedRows(array, first) if first >= 0 else None for first in firsts]
    return found
