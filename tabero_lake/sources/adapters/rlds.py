"""RLDS datasets, such as those of Open X-Embodiment. They store no rate, success or meaning of columns."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tabero_lake.model.bindings import CAMERA, Binding, Bindings, Traits
from tabero_lake.model.fields import INSTRUCTION_FIELDS, Field, Meaning
from tabero_lake.model.values import is_number, json_object, scalar
from tabero_lake.sources import tfds
from tabero_lake.sources.adapters.base import Adapter, Demo, Facts, array_cameras, nested, present
from tabero_lake.sources.adapters.datasets import exported_bindings, exported_facts, labelled, provenance
from tabero_lake.sources.container import META

_UNSTATED = "RLDS does not say what the columns of a state hold, or in which units"


class Rlds(Adapter):
    name = "rlds"

    def facts(self, demo: Demo) -> Facts:
        facts = super().facts(demo)
        split, _, number = demo.name.rpartition("_")
        paths = [path for path in INSTRUCTION_FIELDS[self.name] if path in demo.tree.arrays]
        texts = (text for path in paths for text in _texts(demo.read(path)))
        pictures = [
            path for path in _pictures(demo.file_attrs[META]["features.json"]) if path in demo.tree.arrays
        ]
        facts |= {
            "language": next(
                (text for text in texts if isinstance(text, str) and text.strip()), facts["language"]
            ),
            "action_kind": "unknown",
            "source_split": split,
            "_pictures": {path: _is_still(demo, path) for path in pictures},
        }
        if not provenance(demo) and _ends_without_action(demo):
            facts["last_action"] = "placeholder"
        return facts | (exported_facts(demo, split, int(number)) if number.isdigit() else {})

    def meaning_in(self, demo: Demo, path: str, facts: Facts) -> Meaning | None:
        """The descriptions in features.json are left there, as many are left over from a template."""
        return labelled(nested(provenance(demo), "columns", path)) if len(demo.shape(path)) == 2 else None

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        found = array_cameras(fields) | present(
            fields,
            state=[Binding(f"observation{end}") for end in ("/state", "/proprio", "/robot_state", "")],
            action=Binding("action"),
            reward=Binding("reward"),
            terminal=Binding("is_terminal"),
        )
        parts = [
            path
            for path, field in sorted(fields.items())
            if path.startswith("action/") and field.per_frame and is_number(field.dtype)
        ]
        if parts:
            evidence = "the action is a dictionary, whose members are joined in alphabetical order"
            labels = tuple(label for path in parts for label in _labels(fields[path]))
            found["action"] = Binding(parts[0], joined=tuple(parts[1:]), labels=labels, evidence=evidence)
        names = Counter(path.rsplit("/", 1)[-1] for path in facts["_pictures"])
        for path, still in facts["_pictures"].items():
            name = last if names[last := path.rsplit("/", 1)[-1]] == 1 else path.replace("/", "_")
            evidence = f"{path} shows one picture throughout, as a camera that is absent does" * still
            depth = ",depth" * ("depth" in name)
            found[CAMERA + name] = Binding(path, None, f"upright,encoded{depth}", evidence=evidence)
        return found | (exported_bindings(fields, facts) or {"joints": _UNSTATED})

    def traits(self, facts: Facts) -> Traits:
        return Traits(verbatim=True, no_last_action=facts.get("last_action") == "placeholder")


@lru_cache(2)
def _pictures(features: str) -> list[str]:
    return sorted(
        leaf.key.removeprefix(tfds.STEPS)
        for leaf in tfds.leaves(json_object(features))
        if leaf.stays_encoded and leaf.sequences == 1 and leaf.key.startswith(tfds.STEPS)
    )


def _texts(rows: np.ndarray) -> Iterable[Any]:
    """Language Table keeps an instruction as its UTF-8 codes, padded with zeros."""
    if rows.ndim != 2 or rows.dtype.kind not in "iu":
        return map(scalar, rows.flat)
    texts = (
        bytes(row.tolist()).rstrip(b"\0").decode(errors="replace") for row in rows if not (row >> 8).any()
    )
    return (text for text in texts if text.isprintable() and "\ufffd" not in text)


def _labels(member: Field) -> list[str]:
    key, width = member.path.removeprefix("action/").replace("/", "_"), math.prod(member.shape[1:])
    return [key] if width == 1 else [f"{key}_{column}" for column in range(width)]


def _ends_without_action(demo: Demo) -> bool:
    """RLDS calls the last step's action invalid. Many datasets keep a real one, and the others zeros or NaN."""
    if not (demo.shape("is_last") and demo.read("is_last")[-1:].any()):
        return False
    paths = [path for path in demo.tree.arrays if path.split("/")[0] == "action" and "terminate" not in path]
    members = [demo.read(path) for path in paths if demo.shape(path)]
    given = [np.nan_to_num(rows).reshape(len(rows), -1).any(axis=1) for rows in members if rows.size]
    return any(each.any() for each in given) and not any(each[-1] for each in given)


def _is_still(demo: Demo, path: str) -> bool:
    pictures = demo.read(path)
    return len(pictures) > 1 and all(np.array_equal(picture, pictures[0]) for picture in pictures[1:])
