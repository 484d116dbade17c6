"""Stores labels: their history, and in the same commit the table of their latest values."""

import pandas as pd
from msgspec.structs import replace

from tabero_lake.errors import Conflict
from tabero_lake.model.views import OF_VIEW
from tabero_lake.store.history import HISTORY_COLUMNS, common_type, latest_labels
from tabero_lake.store.job import Job
from tabero_lake.store.state import COMPUTED, HISTORY, LABELS, State

# So that these mean the same in every lake, however a first value is spelled.
FIXED_TYPES = {"success": "boolean", "language": "text", "keep": "boolean", "note": "text"}


def label_types(state: State) -> dict[str, str]:
    """The type of each label that the lake has, in any collection."""
    entries = [entry.results[LABELS] for entry in state.collections.values() if LABELS in entry.results]
    types: dict[str, str] = {}
    for name, type_ in (item for entry in entries for item in entry.about["types"].items()):
        types[name] = common_type(name, {type_, types.get(name, type_)})
    return types | FIXED_TYPES


def own_columns(state: State) -> set[str]:
    """The labels and the computed columns of the whole lake, in lower case."""
    kinds = {kind.removeprefix(OF_VIEW) for entry in state.collections.values() for kind in entry.results}
    computed = (kind.removeprefix(COMPUTED) for kind in kinds if kind.startswith(COMPUTED))
    return {name.lower() for name in (*label_types(state), *computed)}


def latest_history(job: Job, state: State, name: str) -> pd.DataFrame:
    if name not in state.collections:
        raise Conflict(f"collection {name!r} was removed during this job")
    found = job.latest_results(state, name, HISTORY)
    return pd.DataFrame(columns=HISTORY_COLUMNS, dtype="string") if found is None else found


def write_history(job: Job, state: State, name: str, history: pd.DataFrame, owner: str = "") -> None:
    """Within a commit."""
    table, types = latest_labels(history)
    job.write_results(state, name, HISTORY, history.astype("string"), owner)
    written = job.write_results(state, name, LABELS, table, owner)
    state.holder(name, owner)[0][LABELS] = replace(written, about={"types": types})
    label_types(state)
