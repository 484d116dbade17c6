"""Any other file of demo_N groups, such as robomimic's and robosuite's. Its user names the signals."""

from collections.abc import Collection, Mapping
from typing import Any

from tabero_lake.model.bindings import Binding, Bindings
from tabero_lake.model.fields import Field
from tabero_lake.sources.adapters.base import Adapter, Demo, Facts, array_cameras, nested, positive, present
from tabero_lake.sources.container import Attributes


class Generic(Adapter):
    name = "generic"

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        return True

    def facts(self, demo: Demo) -> Facts:
        facts = super().facts(demo)
        return facts | {
            "language": facts["language"] or robosuite_instruction(demo),
            "fps": robosuite_rate(demo),
            "action_kind": "unknown",
            "observation_timing": None,
        }

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        per_frame = {path: field for path, field in fields.items() if field.per_frame}
        return array_cameras(fields) | present(
            per_frame, action=Binding("actions"), reward=Binding("rewards"), terminal=Binding("dones")
        )


def robosuite_instruction(demo: Demo) -> str | None:
    words = demo.settings("problem_info").get("language_instruction")
    text = " ".join(map(str, words)) if isinstance(words, list) else words
    return text if isinstance(text, str) and text.strip() else None


def robosuite_rate(demo: Demo) -> float | None:
    rates = (
        nested(demo.settings("env_args"), "env_kwargs", "control_freq"),
        demo.settings("env_info").get("control_freq"),
    )
    return positive(rates[0]) or positive(rates[1])
