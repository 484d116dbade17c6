"""The eval_info.json of `lerobot-eval`: a list of episodes in its old layout, and lists by task in its new one."""

import json
import re
from pathlib import Path

from tabero_lake.errors import LakeError
from tabero_lake.model.attempts import Found
from tabero_lake.sources.evaluations.tables import read_records

# Not the videos: only the first episodes have one.
_LISTS = {"successes": "success", "sum_rewards": "sum_reward", "max_rewards": "max_reward"}


def is_info(text: str) -> bool:
    return bool(re.search(r'"per_(episode|task)"\s*:', text))


def read_info(file: Path, text: str, found: Found) -> None:
    try:
        info = json.loads(text)
        rows = [*info.get("per_episode", ())]
        for task in () if rows else info.get("per_task", ()):
            metrics, place = task["metrics"], {"suite": task["task_group"], "task": task["task_id"]}
            lists = {name: metrics[key] for key, name in _LISTS.items() if key in metrics}
            for index, values in enumerate(zip(*lists.values(), strict=True)):
                rows.append(place | {"episode_ix": index} | dict(zip(lists, values, strict=True)))
        # Its duration tells a second evaluation with the same outcomes from a copy of the first.
        took = info.get("overall", info.get("aggregated", {})).get("eval_s")
        records = [(number, {**row, "run_eval_s": took}) for number, row in enumerate(rows, 1)]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise LakeError(f"{file} is cut, or not as lerobot-eval writes it: {error!r:.200}") from None
    read_records(file, records, "entry", found)
