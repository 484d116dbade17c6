"""Lists and removes what users have stored."""

from collections.abc import Iterable

import pandas as pd

from tabero_lake.errors import LakeError, UsageError, unknown_name
from tabero_lake.store.job import Job
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.results import filled
from tabero_lake.store.state import CACHE, COMPUTED, DERIVED, LABELS, Results, State

_KINDS = {COMPUTED: "computed", DERIVED: "derived", CACHE: "cache"}


def stored(pins: dict[str, Pinned]) -> pd.DataFrame:
    rows = []
    for collection, pinned in pins.items():
        for kind, entry in pinned.pin.results.items():
            what = "label" if kind == LABELS else _KINDS.get(kind.partition(".")[0] + ".")
            if not what or (table := pinned.results(kind)) is None:
                continue
            counts = (
                {name: table[name].count() for name in entry.about["types"]}
                if kind == LABELS
                else {kind.removeprefix(COMPUTED): filled(table).sum()}
            )
            rows += [
                (collection, name, what, int(count), len(table) - int(count), entry.about.get("bytes"))
                for name, count in counts.items()
            ]
    return pd.DataFrame(rows, columns=["collection", "name", "kind", "episodes", "missing", "bytes"]).astype(
        {"bytes": "Int64"}
    )


def forget(job: Job, collections: list[str], names: Iterable[str]) -> None:
    results = [job.state.collections[collection].results for collection in collections]
    results += [
        {kind: held[kind] for kind in held if kind.startswith(CACHE)}
        for held in _pinned(job.state, collections)
    ]
    known = {
        kind.removeprefix(COMPUTED): kind
        for each in results
        for kind in each
        if kind.startswith(tuple(_KINDS))
    }
    kinds = []
    for name in names:
        if any(name in each[LABELS].about["types"] for each in results if LABELS in each):
            raise UsageError(f"{name} is a label; take it off with `tabero-lake annotate --unset {name}`")
        if not (kind := known.get(name) or known.get(DERIVED + name)):
            raise LakeError(unknown_name("stored name", name, known))
        kinds.append(kind)

    def change(state: State) -> None:
        for entry in (state.collections[name] for name in collections if name in state.collections):
            for held in (entry.results, *(version.last_results for version in entry.versions)):
                for kind in kinds:
                    held.pop(kind, None)
        for held in _pinned(state, collections):
            for kind in (kind for kind in kinds if kind.startswith(CACHE)):
                held.pop(kind, None)

    job.commit(change)


def _pinned(state: State, collections: list[str]) -> list[Results]:
    """The results that sets hold. Their caches alone may go, since those can be built again."""
    return [
        pin.results for each in state.sets.values() for name, pin in each.pins.items() if name in collections
    ]
