"""Stores a run: every attempt that was ever read, and a row for each episode from its last finished one."""

from __future__ import annotations

import gzip
import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tabero_lake.errors import Conflict, LakeError, UsageError, unknown_name, warn
from tabero_lake.model.attempts import EPISODE_KEYS, PROTOCOL_KEYS, Attempt, Found, Problem
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import Location
from tabero_lake.sources.evaluations import TASKS_PER_SUITE, read_evaluation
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
Kept = dict[str, Any]  # an attempt's "key", "fields", "source" and "log"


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
) -> RolloutReport:
    found = Found()
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        read_evaluation(Path(path).expanduser(), found, encoding)
    if not found.attempts:
        first = ": ".join(found.problems[0]) if found.problems else "no path was given"
        raise LakeError(f"no episode could be read; {first}")
    with repository.job(create=True, uses_workers=False) as job:
        _check_free(job.state, name)
        folder, base = job.root / DATA / RUNS / name, job.state.runs.get(name)
        if trained_on is not None and trained_on not in job.state.sets:
            raise LakeError(unknown_name("set", trained_on, job.state.sets))
        policy = (
            {"trained_on": known} if (known := trained_on or (base and base.about.get("trained_on"))) else {}
        )
        earlier: list[Kept] = read_json(folder / base.holds[0], base.about["attempts"]) if base else []
        kept = earlier + _new_attempts(
            found.attempts, {each["key"] for each in earlier}, job.own(f"{RUNS}/{name}")
        )
        before, episodes = _by_episode(earlier), _by_episode(kept)
        rows = [_row(name, index, own) for index, own in enumerate(episodes.values())]
        _check_told_apart(rows[len(before) :], rows)
        problems = defaultdict(list)
        for kind, place in [*found.problems, *_gaps(episodes, rows)]:
            problems[kind].append(place)
        if len(kept) > len(earlier) or (base and not policy.items() <= base.about.items()):
            attempts = f"{job.id}/attempts.json.gz"
            checksum = write_checked(folder / attempts, gzip.compress(json.dumps(kept).encode()))
            logs = sorted({each["log"].rpartition("/")[0] for each in kept if each["log"]})
            table = write_table(folder, f"{job.id}/rollouts.parquet", build_table(rows, _COLUMNS))
            entry = replace(
                table,
                holds=[attempts, *logs],
                about={
                    **policy,
                    "episodes": len(rows),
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
        replaced=sum(_counted(own) is not _counted(episodes[key]) for key, own in before.items()),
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


def _new_attempts(attempts: list[Attempt], known: set[str], folder: Location) -> list[Kept]:
    """An attempt is known by its content, so its files may move, or be read twice."""
    new = []
    repeats: Counter[tuple[str, str]] = Counter()
    for fields, source, log in attempts:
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
    return new


def _by_episode(attempts: list[Kept]) -> dict[tuple[Any, ...], list[Kept]]:
    episodes: dict[tuple[Any, ...], list[Kept]] = defaultdict(list)
    for attempt in attempts:
        fields = attempt["fields"]
        own = episodes[tuple(str(fields.get(key) or "") for key in (*EPISODE_KEYS, *PROTOCOL_KEYS))]
        if own and (other := own[0]["fields"].get("policy")) != fields.get("policy"):
            raise LakeError(
                f"{attempt['source']} is of the policy {fields.get('policy')!r:.80}, and the run has that episode "
                f"from {other!r:.80}; give each policy a --name of its own"
            )
        own.append(attempt)
    return episodes


def _counted(attempts: list[Kept]) -> Kept:
    return [attempts[-1], *(each for each in attempts if each["fields"].get("success") is not None)][-1]


def _row(name: str, index: int, attempts: list[Kept]) -> dict[str, Any]:
    counted = _counted(attempts)
    fields: dict[str, Any] = {
        key: json.dumps(value) if isinstance(value, dict | list) else value
        for key, value in counted["fields"].items()
    }
    if fields.get("d_peak") is not None and not math.isfinite(fields["d_peak"]):
        fields["d_peak"] = None
    own = {
        "run": name,
        "episode_index": index,
        "attempts": len(attempts),
        "source": counted["source"],
        "log": counted["log"],
    }
    return {f"recorded_{key}" if key in own else key: value for key, value in fields.items()} | own


def _check_told_apart(added: list[dict[str, Any]], rows: list[dict[str, Any]]) -> None:
    """A row without an episode is known by its file, so a copy of that file would count again."""
    files = defaultdict(set)
    for row in (row for row in rows if "#" in row["episode"]):
        files[row.get("suite"), row["task"], row["condition"]].add(row["episode"].rpartition("#")[0])
    for row in added:
        if len(both := sorted(files[row.get("suite"), row["task"], row["condition"]])) > 1:
            raise LakeError(
                f"{both[0]} and {both[1]} hold the same task without a column `episode`, so a row that is in both "
                "would count twice; add that column, or join them in one file under a new --name"
            )


def _gaps(episodes: dict[tuple[Any, ...], list[Kept]], rows: list[dict[str, Any]]) -> Iterable[Problem]:
    held: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for (suite, task, episode, condition, version, *_), row in zip(episodes, rows, strict=True):
        place = f"{suite} task {task} episode {episode} ({condition})".strip()
        held[version, suite, condition][task] += 1
        if row.get("success") is None:
            yield Problem("crashed or unfinished, so its outcome is unknown", place)
        if row["attempts"] > 1:
            yield Problem("repeated; the last finished attempt counts", place)
    for (version, suite, condition), counts in held.items():
        for task in map(str, range(TASKS_PER_SUITE.get(version, 0))):
            if not counts[task]:
                yield Problem("missing task", f"{suite} task {task} ({condition})")
            elif counts[task] < (most := max(counts.values())):
                yield Problem(
                    "missing episodes", f"{suite} task {task} ({condition}) has {counts[task]} of {most}"
                )
