"""What each commit has let go of. A reader that took no lease may still be on it, so `gc` spares it for a while."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from tabero_lake.errors import DamagedLake
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import read_json
from tabero_lake.store.state import DATA, JOB_ID, State, new_job_id, to_json

PAST = f"{DATA}/_past"


def remembered(state: State) -> State:
    """Its current versions, in a copy that a commit's changes do not reach."""
    return replace(
        state,
        collections={
            name: replace(entry, versions=[replace(entry.current)], results=dict(entry.results))
            for name, entry in state.collections.items()
        },
        sets={
            name: replace(
                frozen,
                pins={each: replace(pin, results=dict(pin.results)) for each, pin in frozen.pins.items()},
            )
            for name, frozen in state.sets.items()
        },
        graphs=dict(state.graphs),
        runs=dict(state.runs),
        lineage=[],
    )


def note(root: Location, before: State, after: State) -> list[str]:
    """Returns the files that it wrote, from the root."""
    gone = State(episodes=before.episodes)
    for name, entry in before.collections.items():
        now = after.collections.get(name)
        if not now or (now.shown, now.results, now.current) != (entry.shown, entry.results, entry.current):
            kept = now.results if now else {}
            results = {kind: result for kind, result in entry.results.items() if kept.get(kind) != result}
            gone.collections[name] = replace(entry, results=results)
    for kind in ("set", "graph", "run"):
        held = after.holdings(kind)
        gone.holdings(kind).update(
            item for item in before.holdings(kind).items() if held.get(item[0]) != item[1]
        )
    if gone == State():
        return []
    (root / (path := f"{PAST}/{new_job_id()}.json")).write(to_json(gone).encode())
    return [path]


def since(root: Location, moment: str) -> tuple[list[State], list[str]]:
    """What was let go of after a moment, which is the start of a job's id; and the names of the older notes."""
    names = [name for name in (root / PAST).children() if JOB_ID.fullmatch(name.removesuffix(".json"))]

    def read(name: str) -> Iterator[State]:
        with suppress(DamagedLake):  # one that is cut short was never followed by its commit
            yield msgspec.convert(read_json(root / PAST / name), State)

    recent = root.each(lambda name: list(read(name)), [name for name in names if name > moment])
    return [state for found in recent for state in found], [name for name in names if name <= moment]
