"""Groups a run's attempts by trial, so that none counts twice and none takes another's place."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

from tabero_lake.errors import LakeError
from tabero_lake.model.attempts import EPISODE_KEYS, PROTOCOL_KEYS, Problem
from tabero_lake.sources.evaluations.lines import Gap
from tabero_lake.sources.evaluations.softvtbench import TASKS_PER_SUITE
from tabero_lake.sources.evaluations.tables import TABLE, key_of

Kept = dict[str, Any]  # an attempt's "key", "fields", "source" and "log"


class Trial(NamedTuple):
    suite: str
    task: str
    episode: str
    condition: str
    seed: str
    protocol: tuple[str, ...]  # the version first

    @property
    def file(self) -> str:
        """That of a row without an episode."""
        return self.episode.rpartition("#")[0] if self.episode.startswith("/") else ""

    def __str__(self) -> str:
        named = [f"{key} {value}" for key in ("task", "episode", "seed") if (value := getattr(self, key))]
        return " ".join([self.suite, *named, f"({self.condition})"]).strip()


Trials = dict[Trial, list[Kept]]


def by_trial(attempts: list[Kept]) -> Trials:
    trials: Trials = {}
    for attempt in attempts:
        fields = attempt["fields"]
        suite, task, episode, condition, *protocol = (
            str(fields.get(key) or "") for key in (*EPISODE_KEYS, *PROTOCOL_KEYS)
        )
        seed = key_of(fields.get("seed")) or key_of(fields.get("run_seed"))
        own = trials.setdefault(Trial(suite, task, episode, condition, seed, tuple(protocol)), [])
        if own and (other := own[0]["fields"].get("policy")) != fields.get("policy"):
            raise LakeError(
                f"{attempt['source']} is of the policy {fields.get('policy')!r:.80}, and the run has that episode "
                f"from {other!r:.80}; give each policy a --name of its own"
            )
        own.append(attempt)
    return trials


def counted(attempts: list[Kept]) -> Kept:
    return [attempts[-1], *filter(_finished, attempts)][-1]


def _finished(attempt: Kept) -> bool:
    return attempt["fields"].get("success") is not None


def check_counted_once(before: Trials, trials: Trials, rerun: bool) -> None:
    for trial, own in trials.items():
        earlier = before.get(trial, [])
        rivals = [*filter(_finished, earlier), *own[len(earlier) :]]
        # SoftVTBench writes all that tells its trials apart, so its repeats are reruns.
        if not rerun and trial.protocol[0] == TABLE and len(own) > len(earlier) and len(rivals) > 1:
            a, b = (each["fields"] for each in rivals[-2:])
            unlike = ", ".join(name for name in a | b if a.get(name) != b.get(name))
            raise LakeError(
                f"{rivals[-2]['source']} and {rivals[-1]['source']} are both {trial}"
                f"{f', and differ in {unlike}' * bool(unlike)}. If they are two trials, tell them apart by a "
                "column `task`, `condition` or `seed`, or read each file with its --seed N. If they are one, add "
                "--rerun, and the last finished attempt counts"
            )
    if len(trials) > len(before):
        _check_told_apart(trials)


def _check_told_apart(trials: Trials) -> None:
    """A trial that is named in part may be one that another file names in full, or a row of that file's copy."""
    named: dict[tuple[str, ...], list[Trial]] = defaultdict(list)
    for trial in trials:
        told = {"suite": trial.suite, "task": trial.task, "seed": trial.seed, "episode": not trial.file}
        named[tuple(filter(told.get, told))].append(trial)
    for one, other in combinations(named, 2):
        keys = ["condition", "protocol", *(key for key in one if key in other)]
        first = {tuple(getattr(trial, key) for key in keys): trial for trial in named[one]}
        for trial in named[other]:
            if twin := first.get(tuple(getattr(trial, key) for key in keys)):
                lacking = " and ".join(sorted(set(one) ^ set(other)))
                raise LakeError(
                    f"{trials[twin][0]['source']} and {trials[trial][0]['source']} may be one trial, which would "
                    f"count twice: only one tells its {lacking}. Tell it in both, by a column or with --seed N, "
                    "and read them under a new --name"
                )
    files: dict[Trial, str] = {}
    for trial in (trial for trial in trials if trial.file):
        if (file := files.setdefault(trial._replace(episode=""), trial.file)) != trial.file:
            raise LakeError(
                f"{file} and {trial.file} hold the same task without a column `episode`, so a row that is in both "
                "would count twice; add that column, or join them in one file under a new --name"
            )


def problems_of(trials: Trials) -> Iterable[Problem]:
    held: dict[Trial, Counter[str]] = defaultdict(Counter)
    planned: dict[Trial, int] = {}
    for trial, own in trials.items():
        held[trial._replace(task="", episode="")][trial.task] += 1
        if isinstance(count := own[-1]["fields"].get("run_episodes"), int):
            planned[trial._replace(episode="")] = count
        if not _finished(counted(own)):
            yield Problem("crashed or unfinished, so no success", str(trial))
        if len(own) > 1:
            yield Problem("repeated; the last finished attempt counts", str(trial))
    for group, counts in held.items():
        for task in (group._replace(task=str(n)) for n in range(TASKS_PER_SUITE.get(group.protocol[0], 0))):
            if not counts[task.task]:
                yield Problem("missing task", str(task))
            elif counts[task.task] < (most := planned.get(task, max(counts.values()))):
                yield Gap("missing episodes", f"{task} has {counts[task.task]} of {most}")
