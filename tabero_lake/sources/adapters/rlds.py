"""RLDS datasets, such as those of Open X-Embodiment. They store no rate, success or meaning of columns."""

from collections import Counter
from collections.abc import Mapping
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
        texts = (
            scalar(text)
            for path in INSTRUCTION_FIELDS[self.name]
            if path in demo.tree.arrays
            for text in demo.read(path).flat
        )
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
            found["action"] = Binding(parts[0], joined=tuple(parts[1:]), evidence=evidence)
        names = Counter(path.rsplit("/", 1)[-1] for path in facts["_pictures"])
        for path, still in facts["_pictures"].items():
            name = last if names[last := path.rsplit("/", 1)[-1]] == 1 else path.replace("/", "_")
            doubt = f"{path} shows one picture throughout, as a camera that is absent does" * still
            depth = ",depth" * ("depth" in name)
            found[CAMERA + name] = Binding(path, None, f"upright,encoded{depth}", doubt=doubt)
        return found | (exported_bindings(fields, facts) or {"joints": _UNSTATED})

    def traits(self, facts: Facts) -> Traits:
        return Traits(verbatim=True)


@lru_cache(2)
def _pictures(features: str) -> list[str]:
    return sorted(
        leaf.key.removeprefix(tfds.STEPS)
        for leaf in tfds.leaves(json_object(features))
        if leaf.stays_encoded and leaf.sequences == 1 and leaf.key.startswith(tfds.STEPS)
    )


def _is_still(demo: Demo, path: str) -> bool:
    pictures = demo.read(path)
    return len(pictures) > 1 and all(np.array_equal(picture, pictures[0]) for picture in pictures[1:])
