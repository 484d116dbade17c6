"""Lists and removes what users have stored."""

from collections.abc import Callable, Iterable, Iterator

import pandas as pd

from tabero_lake.errors import LakeError, UsageError, unknown_name
from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.views import OF_VIEW
from tabero_lake.store.job import Job
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.results import episode_of, filled
from tabero_lake.store.state import CACHE, COMPUTED, LABELS, ResultEntry, Results, State

_KINDS = {COMPUTED: "computed", DERIVED: "derived", CACHE: "cache"}


def stored(pins: dict[str, Pinned]) -> pd.DataFrame:
    rows = []
    for collection, pinned in pins.items():
        for kind, entry in pinned.pin.results.items():
            own = kind.removeprefix(OF_VIEW)
            what = "label" if kind == LABELS else _KINDS.get(own.partition(".")[0] + ".")
            if not what or (table := pinned.results(kind) if own == kind else pinned.stored(kind)) is None:
                continue
            what += " for views" * (own != kind and not entry.about.get("added"))
            counts = (
                {name: table[name].count() for name in entry.about["types"]}
                if kind == LABELS
                else {own.removeprefix(COMPUTED): filled(table).sum()}
            )
            rows += [
                (collection, name, what, int(count), len(table) - int(count), entry.about.get("bytes"))
                for name, count in counts.items()
            ]
        if (labels := pinned.stored(LABELS)) is not None:
            of_stretches = labels[labels["episode_id"].map(episode_of) != labels["episode_id"]]
            counts = of_stretches[list(pinned.pin.results[LABELS].about["types"])].count()
            rows += [
                (collection, name, "label for stretches", int(count), 0, None)
                for name, count in counts.items()
                if count
            ]
    return pd.DataFrame(rows, columns=["collection", "name", "kind", "episodes", "missing", "bytes"]).astype(
        {"bytes": "Int64"}
    )


def forget(job: Job, holders: list[str], names: Iterable[str]) -> list[str]:
    """`holders` are collections or sets. Returns the kinds of results that these names are."""
    results = [
        {kind: entry for kind, entry in held.items() if may_go(kind, entry)}
        for held, may_go in _holdings(job.state, holders)
    ]
    known = {
        kind.removeprefix(COMPUTED): kind
        for each in results
        for kind in (one.removeprefix(OF_VIEW) for one in each)
        if kind.startswith(tuple(_KINDS))
    }
    kinds = []
    for name in names:
        if any(name in each[LABELS].about["types"] for each in results if LABELS in each):
            raise UsageError(f"{name} is a label; take it off with `tabero-lake annotate --unset {name}`")
        if not (kind := known.get(name) or known.get(DERIVED + name)):
            raise LakeError(unknown_name("stored name", name, known))
        kinds += [kind, OF_VIEW + kind]

    def change(state: State) -> None:
        for held, may_go in _holdings(state, holders):
            for kind in (kind for kind in kinds if kind in held and may_go(kind, held[kind])):
                del held[kind]

    job.commit(change)
    return kinds


def _holdings(
    state: State, holders: list[str]
) -> Iterator[tuple[Results, Callable[[str, ResultEntry], bool]]]:
    """Each with the test of what may go. A set keeps all that it was frozen with, and its caches go with either."""
    for entry in (state.collections[name] for name in holders if name in state.collections):
        for held in (entry.results, *(version.last_results for version in entry.versions)):
            yield held, lambda kind, entry: True
    for name, frozen in state.sets.items():
        for collection, pin in frozen.pins.items():
            if name in holders:
                yield pin.results, lambda kind, entry: kind.startswith(CACHE) or "added" in entry.about
            elif collection in holders:
                yield pin.results, lambda kind, entry: kind.startswith(CACHE)
