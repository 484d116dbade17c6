"""The text log of `run_libero_eval.py`, in OpenVLA and OpenVLA-OFT."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from tabero_lake.model.attempts import IN_DISTRIBUTION, Attempt, Found
from tabero_lake.sources.evaluations.lines import Gap
from tabero_lake.sources.evaluations.tables import TABLE

_START = re.compile(r"Starting episode (\d{1,9})\.\.\.")


def is_log(file: Path, text: str) -> bool:
    return file.name.startswith("EVAL-") or bool(_START.search(text))


def read_log(file: Path, text: str, found: Found) -> None:
    suite, words, task, states = None, "", "", ""
    skipped, finished, closed = 0, 0, True
    worded: Counter[str] = Counter()
    trial: dict[str, Any] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        place, (head, _, rest) = f"{file}, line {number}", line.partition(": ")
        if head == "Task suite":
            suite, words, finished, worded = rest, "", 0, Counter()
        elif line.startswith("Using initial states from "):
            states = f"initial states of {Path(line.partition(' from ')[2]).name}"
        elif head == "Task" and (closed or rest != words):
            # LIBERO-90 has the same words in several scenes.
            worded[words := rest] += 1
            task, skipped, closed = words + f" ({worded[words]})" * (worded[words] > 1), 0, False
        elif line.startswith("Skipping task "):
            skipped += 1  # OFT's count leaves these out, and its initial states do not
        elif start := _START.fullmatch(line):
            trial = {"version": TABLE, "suite": suite, "task": task, "condition": IN_DISTRIBUTION}
            trial |= {"episode": str(int(start[1]) - 1 + skipped), "evaluation_protocol": states or None}
            found.attempts.append(Attempt(trial, place))
        elif head.rstrip(":") in ("Caught exception", "Episode error"):
            trial["error"] = rest
        elif line.startswith("Saved rollout MP4 at path "):
            trial["video"] = line.partition(" path ")[2]
        elif head == "Success" and rest in ("True", "False"):
            finished += 1
            # After an exception, OpenVLA may print the success of the episode before.
            trial["success"] = None if "error" in trial else rest == "True"
        elif head == "# episodes completed so far" and rest.isdecimal() and int(rest) != finished:
            found.problems.append(Gap("count unlike the log's own", f"{place}: {finished} of {rest}"))
            finished = int(rest)
        elif head == "Current task success rate":
            closed = True
    if not closed:
        found.problems.append(Gap("log that ends within a task", str(file)))
