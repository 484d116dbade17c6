"""What LeRobot and RLDS datasets share: files that describe them, among them our own exports' provenance."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tabero_lake.errors import UsageError
from tabero_lake.model.bindings import NO_GRIPPER, Binding, Bindings, parse_binding, says_no_gripper
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.model.values import json_object
from tabero_lake.sources.adapters.base import Demo, Facts, positive, truth
from tabero_lake.sources.container import META


def described(demo: Demo, file: str) -> dict[str, Any]:
    """The JSON object in one of a dataset's own files. It is shared, and must not be changed."""
    return _parsed(demo.file_attrs.get(META, {}).get(file, ""))


_parsed = lru_cache(8)(json_object)


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def labelled(names: Any) -> Meaning | None:
    """Names of columns come as a list, as a list in a list, or in a mapping such as {"motors": [...]}."""
    if isinstance(names, dict):
        by_position = all(isinstance(place, int) for place in names.values())
        names = sorted(names, key=names.__getitem__) if by_position else list(names.values())
    if not isinstance(names, list):
        return None
    labels = tuple(str(name) for each in names for name in (each if isinstance(each, list) else [each]))
    return Meaning(axes=(Axis("component", labels),)) if labels and len(set(labels)) == len(labels) else None


def provenance(demo: Demo) -> dict[str, Any]:
    found = described(demo, "provenance.json")
    return found if str(found.get("generator")).startswith("tabero-lake ") else {}


def exported_facts(demo: Demo, split: str | None, number: int) -> Facts:
    """What one of our exports says of its episode `number`, counted within `split` if that is given."""
    if not (export := provenance(demo)):
        return {}
    episodes = _exported_episodes(demo.file_attrs[META]["provenance.json"]).get(split, [])
    own = episodes[number] if number < len(episodes) else {}
    said = {
        name: str(mapping(export.get("facts")).get(name) or "") for name in ("robot", "observation_timing")
    }
    facts: Facts = {name: value for name, value in said.items() if value} | {
        "fps": positive(export.get("fps"))
    }
    # Other tools may have changed the dataset since.
    if own.get("exported_frames") == demo.tree.frames:
        facts["success"] = truth(own.get("success"))
    facts["_signals"] = {signal: str(text) for signal, text in mapping(export.get("signals")).items()}
    return {name: value for name, value in facts.items() if value is not None}


@lru_cache(2)
def _exported_episodes(text: str) -> dict[str | None, list[dict[str, Any]]]:
    listed = _parsed(text).get("episodes")
    by_split: dict[str | None, list[dict[str, Any]]] = {None: []}
    for episode in map(mapping, listed if isinstance(listed, list) else ()):
        by_split[None].append(episode)
        by_split.setdefault(str(episode.get("split") or "train"), []).append(episode)
    return by_split


@lru_cache(64)
def _exported_binding(signal: str, text: str) -> Binding:
    return replace(parse_binding(signal, text), evidence="the export's provenance.json says so")


def exported_bindings(fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
    found: Bindings = {}
    for signal, text in (facts["_signals"] or {}).items():
        # A later release may have written words that this one does not know.
        with suppress(UsageError):
            binding = _exported_binding(signal, text)
            if says_no_gripper(signal, text):
                found[signal] = NO_GRIPPER
            elif binding.field in fields:
                found[signal] = binding
    return found
