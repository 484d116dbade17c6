"""Stores a run: every attempt that was ever read, and a row for each episode from its last finished one."""

from __future__ import annotations

import gzip
import json
import math
import operator
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tabero_lake.errors import Conflict, LakeError, UsageError, unknown_name, warn
from tabero_lake.model.attempts import EPISODE_KEYS, Attempt, Found
from tabero_lake.rollouts.counting import Kept, by_trial, check_counted_once, counted, problems_of
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import Location
from tabero_lake.sources.evaluations.finding import read_evaluation
from tabero_lake.sources.evaluations.lines import Gap
from tabero_lake.store.checksums import digest, read_json, write_checked
from tabero_lake.store.episode_table import build_table, write_table
from tabero_lake.store.repository import Repository
from tabero_lake.store.state import DATA, RUNS, ResultEntry, State, check_name

_COLUMNS = {
    "run": "string",
    "episode_index": "int64",
    **dict.fromkeys(("version", *EPISODE_KEYS, "demo", "asset"), "string"),
    "success": "boolean",
    "d_peak": "float64",
    "attempts": "int64",
}


@dataclass(frozen=True)
class RolloutReport:
    """The run's `episodes`, how many were `added` or `replaced` now, and the places of its `problems`, by kind."""

    name: str
    episodes: int
    added: int
    replaced: int
    successes: int
    unknown: int
    problems: dict[str, list[str]]


def store(
    repository: Repository,
    paths: PathLike | Iterable[PathLike],
    name: str,
    encoding: str | None,
    trained_on: str | None,
    seed: int | None,
    rerun: bool,
    partial: bool,
) -> RolloutReport:
    found = Found()
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        read_evaluation(Path(path).expanduser(), found, encoding)
    if not found.attempts:
        first = ": ".join(found.problems[0]) if found.problems else "no path was given"
        raise LakeError(f"no episode could be read; {first}")
    if seed is not None:
        for fields, _, _ in found.attempts:
            if fields.get("seed") is None and fields.get("run_seed") is None:
                fields["seed"] = operator.index(seed)
    with repository.job(create=True, uses_workers=False) as job:
        _check_free(job.state, name)
        folder, base = job.root / DATA / RUNS / name, job.state.runs.get(name)
        if trained_on is not None and trained_on not in job.state.sets:
            raise LakeError(unknown_name("set", trained_on, job.state.sets))
        policy = (
            {"trained_on": known} if (known := trained_on or (base and base.about.get("trained_on"))) else {}
        )
        earlier: list[Kept] = read_json(folder / base.holds[0], base.about["attempts"]) if base else []
        new, order = _new_attempts(
            found.attempts, {each["key"] for each in earlier}, job.own(f"{RUNS}/{name}")
        )
        kept = earlier + new
        before, episodes = by_trial(earlier), by_trial(kept)
        if rerun:
            # The latest attempt may have the very content of an early one.
            for own in episodes.values():
                own.sort(key=lambda each: order.get(each["key"], -1))
            kept = [each for own in episodes.values() for each in own]
        check_counted_once(before, episodes, rerun)
        rows = [_row(name, index, own) for index, own in enumerate(episodes.values())]
        problems, seen = defaultdict(list), [*found.problems, *problems_of(episodes)]
        for kind, place in seen:
            problems[kind].append(place)
        if not partial and (gaps := [": ".join(each) for each in seen if isinstance(each, Gap)]):
            error = LakeError(
                f"{gaps[0]}{f', and {len(gaps) - 1} more' * (len(gaps) > 1)}. What is lost may be failures, so "
                "nothing is stored; finish the evaluation, leave that file out, or add --partial to count what is there"
            )
            error.details = {"problems": gaps}
            raise error
        about = {**policy, "episodes": len(rows)}
        if not base or kept != earlier or not about.items() <= base.about.items():
            attempts = f"{job.id}/attempts.json.gz"
            checksum = write_checked(folder / attempts, gzip.compress(json.dumps(kept).encode()))
            logs = sorted({each["log"].rpartition("/")[0] for each in kept if each["log"]})
            table = write_table(folder, f"{job.id}/rollouts.parquet", build_table(rows, _COLUMNS))
            entry = replace(
                table,
                holds=[attempts, *logs],
                about={
                    **about,
                    "attempts": checksum,
                    "problems": {kind: len(places) for kind, places in problems.items()},
                },
            )
            job.commit(lambda state: _publish(state, name, base, entry))
    for kind, places in problems.items():
        warn(f"{kind}: {places[0]}" + f", and {len(places) - 1} more" * (len(places) > 1))
    return RolloutReport(
        name,
        episodes=len(rows),
        added=len(episodes) - len(before),
        replaced=sum(counted(own) is not counted(episodes[key]) for key, own in before.items()),
        successes=sum(row.get("success") is True for row in rows),
        unknown=sum(row.get("success") is None for row in rows),
        problems=dict(problems),
    )


def _check_free(state: State, name: str) -> None:
    check_name(name, "run", [*state.runs, *state.collections, *state.sets])
    if name in state.collections or name in state.sets:
        raise UsageError(f"{name!r} is the name of a collection or a set; choose another for the run")


def _publish(state: State, name: str, base: ResultEntry | None, entry: ResultEntry) -> None:
    _check_free(state, name)
    if state.runs.get(name) not in (base, entry):
        raise Conflict(f"another writer changed the run {name!r} during this job; run the command again")
    state.runs[name] = entry


def _new_attempts(
    attempts: list[Attempt], known: set[str], folder: Location
) -> tuple[list[Kept], dict[str, int]]:
    """An attempt is known by its content, so its files may move, or be read twice. Also where each was last read."""
    new, order = [], {}
    repeats: Counter[tuple[str, str]] = Counter()
    for position, (fields, source, log) in enumerate(attempts):
        data = log.read_bytes() if log else b""
        content = digest(json.dumps(fields, sort_keys=True).encode() + data)
        repeats[content, source.rpartition(", ")[0] or source] += 1
        if (key := f"{content}-{repeats[content, source.rpartition(', ')[0] or source]}") not in known:
            known.add(key)
            file = f"logs/{digest(data)}.jsonl.gz"
            if log:
                (folder / file).write(gzip.compress(data, 3))
            stored = f"{folder.url.rpartition('/')[2]}/{file}" if log else None
            new.append({"key": key, "fields": fields, "source": source, "log": stored})
        order[key] = position
    return new, order


def _row(name: str, index: int, attempts: list[Kept]) -> dict[str, Any]:
    last = counted(attempts)
    fields: dict[str, Any] = {
        key: json.dumps(value) if isinstance(value, dict | list) else value
        for key, value in last["fields"].items()
    }
    if fields.get("d_peak") is not None and not math.isfinite(fields["d_peak"]):
        fields["d_peak"] = None
    own = {
        "run": name,
        "episode_index": index,
        "attempts": len(attempts),
        "source": last["source"],
        "log": last["log"],
    }
    return {f"recorded_{key}" if key in own else key: value for key, value in fields.items()} | own
