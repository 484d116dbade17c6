"""Runs a user's function over episodes, and stores what it returns."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from tabero_lake.curation.annotating import columns_of
from tabero_lake.curation.calling import Array, Call, Failure, Returned, function_name, run_calls
from tabero_lake.episodes import values
from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.identity import identity
from tabero_lake.episodes.tracks import Reads, Tracks
from tabero_lake.errors import LakeError, UsageError, unknown_name, warn
from tabero_lake.model.actions import ACTION_KINDS
from tabero_lake.model.bindings import DERIVED, ROW
from tabero_lake.model.columns import DIGEST
from tabero_lake.model.corrections import BINDING
from tabero_lake.model.views import OF_VIEW, START, STOP, STRETCH
from tabero_lake.store import derived, history
from tabero_lake.store.derived import PER_EPISODE, ROWS
from tabero_lake.store.job import Job
from tabero_lake.store.lineage import READS
from tabero_lake.store.restoring import restore_older
from tabero_lake.store.results import COMPUTED_BY, episode_of
from tabero_lake.store.state import COMPUTED, State, is_derived

_KEYS = ["collection", "episode_index", "episode_id"]
Done = dict[int, Returned]  # by position


def map_episodes(
    selection: Tracks,
    function: Callable[[Episode], Any],
    store: bool,
    errors: str,
    missing_only: bool,
    units: Mapping[str, str],
    kinds: Mapping[str, str],
) -> pd.DataFrame:
    _check_options(function, store, errors, missing_only, units, kinds)
    call, name = Call(function, errors == "skip", None), function_name(function)
    maker = f"{name}-{identity((function, dict(units), dict(kinds)))}" if store else ""
    with selection.repository.job() as job:
        job.protect(selection.scope.pins.values())
        known = _stored_values(job, selection, maker) if missing_only else {}
        if store:
            call = call._replace(
                folders={each: job.collection_folder(each) / job.id / "parts" for each in selection.pins}
            )
        pending = [position for position in range(len(selection)) if position not in known]
        try:
            work = partial(run_calls, call)
            returned, reads = values.compute(selection, pending, work, f"Mapping {name}")
        except Failure as failure:
            raise failure.explained(function) from None
        done = dict(zip(pending, returned, strict=True))
        about = _described(job, selection, done, units, kinds)
        given = known | {position: each.scalars for position, each in done.items()}
        table = _table([given[position] for position in range(len(selection))])
        for vector in (each for each, said in about.items() if said.get("kind") == PER_EPISODE):
            table[vector] = pd.Series(
                {at: each.arrays[vector].vector for at, each in done.items() if vector in each.arrays}
            )
        if clash := set(_KEYS) & set(table):
            raise UsageError(f"{name} returns {clash.pop()}, which names the episode; rename it")
        if failed := [(position, each.failure) for position, each in done.items() if each.failure]:
            first = f"{selection[failed[0][0]].label}: {failed[0][1]}"
            warn(f"{name} failed on {len(failed)} episodes, now skipped, such as {first}")
        if not store and about and not len(table.columns):
            warn(f"{name} returns only per-frame arrays, which are kept only with store=True")
        if store:
            done = {position: each for position, each in done.items() if not each.failure}
            _store(job, selection, done, dict(zip(pending, reads, strict=True)), maker, about)
            for folder in (call.folders or {}).values():
                folder.remove()
    if missing_only and not done:
        _line_up(selection)
    shown = [name for name in (START, STOP, STRETCH) if name in selection.table and name not in table]
    return pd.concat([selection.table[_KEYS + shown], table], axis=1)


def _check_options(
    function: Any,
    store: bool,
    errors: str,
    missing_only: bool,
    units: Mapping[str, str],
    kinds: Mapping[str, str],
) -> None:
    if not callable(function):
        raise UsageError(f"map takes a function of an episode; found {function!r:.60}")
    if errors not in ("raise", "skip"):
        raise UsageError(f'errors is "raise" or "skip"; found {errors!r:.40}')
    if missing_only and not store:
        raise UsageError("missing_only completes stored values, so it needs store=True")
    for given in (units, kinds):
        if not isinstance(given, Mapping) or not all(
            isinstance(each, str) for pair in given.items() for each in pair
        ):
            raise UsageError(
                f"units and kinds are texts by array, as in units={{'slip': 'mm'}}; found {given!r:.60}"
            )
    for kind in set(kinds.values()) - {*ACTION_KINDS, PER_EPISODE}:
        raise UsageError(unknown_name("kind", kind, [*ACTION_KINDS, PER_EPISODE]))


def _stored_values(job: Job, selection: Tracks, maker: str) -> dict[int, dict[str, Any]]:
    """The scalars of each episode for which all that this very function returned is stored and current."""
    found: dict[int, dict[str, Any]] = {}
    wanted: dict[int, list[str]] = {}
    for kind in _stored_kinds(job):
        rows = values.held(job, selection, kind)
        rows = rows[[each == maker for each in values.made_by(rows)]].astype(object)
        for position, row in rows.where(rows.notna(), None).to_dict("index").items():
            wanted[position] = json.loads(row[COMPUTED_BY])[1]
            found.setdefault(position, {})[kind] = row.get(kind.removeprefix(COMPUTED))
    # A set shows only what it holds itself.
    lacking = {
        position
        for portion in selection.portions
        for kind in {kind for kinds in wanted.values() for kind in kinds}
        if portion.part.frozen
        for position in portion.positions[~portion.has(kind)].tolist()
    } | _with_lost_arrays(job, selection, wanted)
    return {
        position: {
            kind.removeprefix(COMPUTED): found[position][kind] for kind in kinds if kind.startswith(COMPUTED)
        }
        for position, kinds in wanted.items()
        if set(kinds) <= found[position].keys() and position not in lacking
    }


def _with_lost_arrays(job: Job, selection: Tracks, wanted: dict[int, list[str]]) -> set[int]:
    lost = set()
    for portion in selection.portions:
        holder = portion.pinned if portion.part.frozen else job.pinned(portion.collection)
        for kind in (kind for kind in holder.pin.results if is_derived(kind)):
            if (
                not (held := derived.Held.of(job, holder, kind)).is_whole
                and (table := holder.stored(kind)) is not None
            ):
                ids = set(table["episode_id"][~held.sound(holder, kind, table)].map(episode_of))
                positions = zip(portion.positions.tolist(), portion.keys, strict=True)
                lost |= {
                    at
                    for at, (id_, _) in positions
                    if id_ in ids and kind.removeprefix(OF_VIEW) in wanted.get(at, ())
                }
    return lost


def _line_up(selection: Tracks) -> None:
    """Arrays that needed no new values may still lie along the frames of an earlier version, or be damaged."""
    with selection.repository.job() as job:
        names = [name for name in selection.pins if name in job.state.collections]
        job.commit(
            *(each for name in names for each in derived.realigned(job, selection.runner, job.snapshot(name)))
        )
        for name in names:
            restore_older(selection.repository, name, False)


def _stored_kinds(job: Job) -> list[str]:
    kinds = (kind.removeprefix(OF_VIEW) for _, pin in job.state.pins(history=False) for kind in pin.results)
    return [kind for kind in dict.fromkeys(kinds) if kind.startswith((COMPUTED, DERIVED))]


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [row.get(name) for row in rows]
        type_ = history.common_type(
            name, {history.type_of(cell) for cell in cells if cell is not None} or {"number"}
        )
        columns[name] = pd.Series(cells, dtype="float64" if type_ == "number" else history.DTYPES[type_])
    return pd.DataFrame(columns, index=range(len(rows)))


def _described(
    job: Job, selection: Tracks, done: Done, units: Mapping[str, str], kinds: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """Each array's unit and kind. It has a row for each frame, or is one vector of the same length everywhere."""
    names = dict.fromkeys(name for each in done.values() for name in each.arrays)
    for name in (name for name in (*units, *kinds) if names and name not in names):
        raise UsageError(unknown_name("array", name, names))
    about = {}
    for name in names:
        arrays = {position: each.arrays[name] for position, each in done.items() if name in each.arrays}
        gaps = {
            position: abs(array.shape[0] - selection.frames[position]) for position, array in arrays.items()
        }
        alike = (
            len({array.shape for array in arrays.values()}) == 1
            and next(iter(arrays.values())).vector is not None
        )
        stored = (
            pin.results.get(each + DERIVED + name)
            for _, pin in job.state.pins(history=False)
            for each in ("", OF_VIEW)
        )
        was_vector = any(entry and entry.about.get("kind") == PER_EPISODE for entry in stored)
        # A length that is one off in every episode is a slip, such as a difference between frames.
        kind = kinds.get(name) or (PER_EPISODE if alike and (was_vector or max(gaps.values()) > 1) else "")
        if not alike if kind == PER_EPISODE else any(gaps.values()):
            position = max(gaps, key=lambda position: gaps[position])
            raise UsageError(
                f"{selection[position].label}: {name} must have a row for each of its "
                f"{selection.frames[position]} frames, or be a vector of one length in all episodes "
                f"(kinds={{{name!r}: 'episode'}}); found the shape {arrays[position].shape}"
            )
        if kind in ACTION_KINDS and any(
            len(each.shape) != 2 or each.shape[1] < ACTION_KINDS[kind].columns for each in arrays.values()
        ):
            raise UsageError(
                f"as {kind}, {name} must be (frames, columns), with {ACTION_KINDS[kind].columns} columns or more"
            )
        about[name] = {key: value for key, value in {"units": units.get(name), "kind": kind}.items() if value}
    return about


def _check_still_described(selection: Tracks, name: str, about: dict[str, str]) -> None:
    """Without its kind, an array of deltas would be resampled as if it held targets."""
    entries = (
        pinned.pin.results.get(each + DERIVED + name)
        for pinned in selection.pins.values()
        for each in ("", OF_VIEW)
    )
    for entry in filter(None, entries):
        for key, option in (("units", "units"), ("kind", "kinds")):
            if (said := entry.about.get(key)) not in (None, PER_EPISODE) and key not in about:
                raise UsageError(
                    f"{DERIVED}{name} is stored with {option}={{{name!r}: {said!r}}}; give that again, or remove it "
                    "first with `tabero-lake forget`"
                )


def _store(
    job: Job,
    selection: Tracks,
    done: Done,
    reads: dict[int, Reads],
    maker: str,
    about: dict[str, dict[str, str]],
) -> None:
    columns = columns_of(job, selection)
    # None stands for an absent array as well as for an absent scalar.
    given = (
        name
        for each in done.values()
        for name, value in each.scalars.items()
        if value is not None or name not in about
    )
    kinds = {name: COMPUTED + columns.computed(name) for name in dict.fromkeys(given)}
    if both := kinds.keys() & about.keys():
        raise UsageError(f"{both.pop()} is a scalar for some episodes and an array for others")
    kinds |= {name: DERIVED + name for name in about}
    _check_storable(job, selection, done, reads, kinds, about)
    for name, said in about.items():
        _check_still_described(selection, name, said)
    signature = {
        READS: values.noted(
            selection, _through_earlier(job, selection, {at: reads[at] for at in done}, kinds.values())
        ),
        COMPUTED_BY: pd.Series(
            {
                position: json.dumps(
                    [
                        maker,
                        [
                            kinds[name]
                            for name in (*each.scalars, *each.arrays)
                            if name in each.arrays or name not in about
                        ],
                    ]
                )
                for position, each in done.items()
            },
            dtype="string",
        ),
    }
    scalars, chosen, packed = _table([each.scalars for each in done.values()]).set_axis(list(done)), [], []
    for name, kind in kinds.items():
        arrays = {position: each.arrays[name] for position, each in done.items() if name in each.arrays}
        rows = (
            _array_rows(arrays, about[name]).reindex(list(done))
            if arrays
            else scalars[[name]].set_axis([kind.removeprefix(COMPUTED)], axis=1)
        )
        found = values.targets(job, selection, kind, rows.assign(**signature))
        _check_placed(selection, rows, found)
        chosen += found
        for each in found if arrays else ():
            parts = [_as_stored(arrays[at], about[name]) if at in arrays else None for at in each.rows.index]
            holder = (
                job.open_pin(each.collection, job.state.sets[each.owner].pins[each.collection])
                if each.owner
                else job.pinned(each.collection)
            )
            packed.append(
                (
                    each,
                    derived.repacked(
                        job, selection.runner, holder, each.kind, each.rows, parts, about[name], each.owner
                    ),
                )
            )

    def change(state: State) -> None:
        values.store(
            job, state, [each for each in chosen if each.kind.removeprefix(OF_VIEW).startswith(COMPUTED)]
        )
        for each, group in packed:
            derived.publish(job, state, each.collection, each.kind, group, each.owner)
        for each in chosen:
            _check_not_circular(job, state, each)

    for kind in kinds.values():
        if count := values.others(
            job, [each for each in chosen if each.kind.removeprefix(OF_VIEW) == kind], maker
        ):
            name, held = kind.removeprefix(COMPUTED), job.state.collections.items()
            cure = " and ".join(
                f"`tabero-lake forget {each} {name}`"
                for each, entry in held
                if entry.results.keys() & {kind, OF_VIEW + kind}
            )
            raise LakeError(
                f"{count} other episodes keep a {name} from a different function, so nothing is stored; map them all "
                f"at once, return another name, or first run {cure}"
            )
    if chosen:
        job.commit(change)
    for name in {each.collection for each, _ in packed}:
        restore_older(selection.repository, name, any(group.mends for _, group in packed))


def _through_earlier(
    job: Job, selection: Tracks, reads: dict[int, Reads], kinds: Iterable[str]
) -> dict[int, Reads]:
    """A value that is made of the one that it replaces rests on all that was read for that."""
    own = {kind.replace(COMPUTED, ROW): kind for kind in kinds}
    recordings = [selection.viewed([None] * len(selection))] if any(selection.views) else []
    for name in own.keys() & set().union(*reads.values()):
        for tracks in (selection, *recordings):
            for position, text in values.held(job, tracks, own[name])[READS].dropna().items():
                if name in reads.get(position, ()):
                    reads[position] = reads[position].union(json.loads(text))
    return {position: names - own.keys() for position, names in reads.items()}


def _check_not_circular(job: Job, state: State, stored: values.Target) -> None:
    """Within the commit. A value that empties one of its own inputs would be emptied with it."""
    if stored.owner or stored.kind.startswith(OF_VIEW):
        return
    results = state.collections[stored.collection].results
    inputs = {kind.replace(COMPUTED, ROW): entry.about.get("reads", ()) for kind, entry in results.items()}
    name = stored.kind.replace(COMPUTED, ROW)
    behind = list(inputs.get(name, ()))
    for each in behind:
        behind += [one for one in inputs.get(each, ()) if one not in behind]
    if name in behind and stored.kind in job.current(state, stored.collection).stale(bindings=False):
        raise UsageError(
            f"{name} would be made of itself, in a circle: it reads a stored value that was computed from it. "
            "Store it under another name"
        )


def _array_rows(arrays: dict[int, Array], about: dict[str, str]) -> pd.DataFrame:
    """What was computed from an array also rests on its unit and kind."""
    rows = [(" ".join([array.digest, *about.values()]), array.shape[0]) for array in arrays.values()]
    return pd.DataFrame(rows, list(arrays), [DIGEST, ROWS]).astype({DIGEST: "string", ROWS: "Int64"})


def _as_stored(array: Array, about: dict[str, str]) -> Any:
    assert array.rows
    return array.rows._replace(shape=(1, *array.shape)) if about.get("kind") == PER_EPISODE else array.rows


def _check_storable(
    job: Job,
    selection: Tracks,
    done: Done,
    reads: dict[int, Reads],
    kinds: dict[str, str],
    about: dict[str, dict[str, str]],
) -> None:
    spellings: dict[str, str] = {}
    for kind in (*_stored_kinds(job), *kinds.values()):
        if (other := spellings.setdefault(kind.casefold(), kind)) != kind:
            raise UsageError(f"{kind} differs from {other} only in letter case, which some disks ignore")
    for portion in (portion for portion in selection.portions if portion.part.frozen):
        for name in (name for name, kind in kinds.items() if values.was_frozen_with(portion.pinned, kind)):
            raise UsageError(
                f"the set {portion.part.name!r} was frozen with {name}, which never changes there; store it under "
                f"another name, or map {portion.collection!r} and freeze a new set"
            )
    per_frame = [name for name, said in about.items() if said.get("kind") != PER_EPISODE]
    for position in done if per_frame else ():
        if (view := selection.views[position]) and view.step != 1:
            raise UsageError(
                f"{per_frame[0]} would lack the frames that resampling skips; map before you resample"
            )
        for name in (name for name in per_frame if kinds[name] in reads[position]):
            sources = (
                selection[position].stored.named.get(each.removeprefix(BINDING), "")
                for each in reads[position]
            )
            if any(kinds[name] in text.replace("[", " ").replace(":", " ").split() for text in sources):
                raise UsageError(
                    f"{kinds[name]} would be made of itself, through a signal that is read from it"
                )


def _check_placed(selection: Tracks, rows: pd.DataFrame, targets: list[values.Target]) -> None:
    placed = [position for each in targets for position in each.rows.index]
    keys = list(zip(selection.table["collection"], selection.table["episode_id"], strict=True))
    if lost := {keys[position] for position in rows.index} - {keys[position] for position in placed}:
        raise LakeError(
            f"{selection[keys.index(min(lost))].label}, or something that was read of it, has changed or was dropped "
            "since it was selected; select it again"
        )
