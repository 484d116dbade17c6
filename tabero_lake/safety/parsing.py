"""Reads the small files that users write for the safety rules, and says where one is wrong."""

import json
import math
import reprlib
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import Any

import yaml

from tabero_lake.errors import LakeError
from tabero_lake.physics.deformation import METRIC_ID
from tabero_lake.runtime import files

MAX_FILE_MIB = 16


def read_text(path: Path) -> str:
    if not path.is_file():
        raise LakeError(f"{path} is a folder; name a file" if path.is_dir() else f"{path} does not exist")
    if path.stat().st_size > MAX_FILE_MIB * 2**20:
        raise LakeError(
            f"{path} is larger than {MAX_FILE_MIB} MiB, so it holds neither thresholds nor trials"
        )
    return files.read_text(path)


def parse_json(text: str, path: Path, line: int | None = None) -> Any:
    """`line` is the number of `text` in the file, where it is a single line."""
    place = f"{path}, line {line}" if line else str(path)
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: _without_repeats(pairs, place))
    except json.JSONDecodeError as error:
        expected = "one JSON object on each line" if line else "JSON, or YAML in a file named .yaml"
        found = shown(text[error.pos : error.pos + 30].partition("\n")[0] or None)
        raise LakeError(
            f"{path}, line {line or error.lineno}, column {error.colno}: {error.msg}, found {found}; "
            f"expected {expected}"
        ) from None
    except (RecursionError, ValueError):
        raise LakeError(f"{place}: the JSON is nested too deeply or holds too long a number") from None


def parse_yaml(text: str, path: Path) -> Any:
    """Every scalar stays text, so that an asset named 001 keeps its name."""

    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            pairs = self.construct_pairs(node, deep)
            return _without_repeats(pairs, f"{path}, from line {node.start_mark.line + 1}")

    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise LakeError(f"{path} is not valid YAML: {cause}") from None


def _without_repeats(pairs: Iterable[tuple[Any, Any]], place: str) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise LakeError(f"{place}: expected a name, found {shown(key)}")
        if key in mapping:
            raise LakeError(f"{place}: {key!r} is given twice; keep one")
        mapping[key] = value
    return mapping


def folded(name: str) -> str:
    """Names match whatever their letter case and the spaces around them."""
    return name.strip().casefold()


def by_folded_key(mapping: dict[Any, Any], place: str) -> dict[str, Any]:
    return _without_repeats(((folded(str(key)), value) for key, value in mapping.items()), place)


def non_negative(value: Any, what: str, error: type[LakeError] = LakeError) -> float:
    """`value` as a number; `what` names it and its place."""
    try:
        number = float(value) if isinstance(value, Real | str) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise error(f"{what} must be a finite number of 0 or more, such as 0.8; found {shown(value)}")
    return number


def check_metric(fields: dict[str, Any], place: str) -> None:
    """Refuse numbers that say they measure something else."""
    if "metric_id" in fields and folded(str(fields["metric_id"])) != METRIC_ID:
        raise LakeError(
            f"{place}: metric_id is {shown(fields['metric_id'])}, but the per-asset rule measures "
            f"{METRIC_ID!r}; use values that were calibrated for that metric"
        )
    if "metric" in fields and "metric_id" not in fields and fields["metric"] != METRIC_ID:
        raise LakeError(
            f"{place}: the metric is {shown(fields['metric'])} and there is no metric_id; if the values are "
            f'in the metric of the per-asset rule, add "metric_id": "{METRIC_ID}"'
        )


def shown(value: Any) -> str:
    """A value for a message, cut short however large it is."""
    short = reprlib.Repr()
    short.maxstring, short.maxlevel = 80, 2
    return "nothing" if value is None else short.repr(value)
