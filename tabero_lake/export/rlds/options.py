"""The options of an RLDS export."""

import re
from dataclasses import dataclass

from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export.options import Options, check_choice
from tabero_lake.recipes.encodings import ACTION_ENCODINGS, ACTION_SOURCES, STATE_ENCODINGS

# The key in a step's observation of each slot.
SLOTS = {
    "primary": "image",
    "secondary": "secondary_image",
    "wrist": "wrist_image",
    "depth_primary": "depth",
    "depth_secondary": "secondary_depth",
    "depth_wrist": "wrist_depth",
}
LIBERO_NAMES = tuple(f"libero_{suite}_no_noops" for suite in ("spatial", "object", "goal", "10"))


@dataclass(frozen=True, kw_only=True)
class RldsOptions(Options):
    cameras: dict[str, str | None] | bool
    dataset_name: str | None
    state_encoding: str | None
    action_encoding: str | None
    action_source: str | None
    drop_noops: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("layout", self.layout, ("standard", "libero"))
        check_choice("state encoding", self.state_encoding, STATE_ENCODINGS)
        check_choice("action encoding", self.action_encoding, ACTION_ENCODINGS)
        check_choice("action source", self.action_source, ACTION_SOURCES)
        if isinstance(self.cameras, tuple):
            raise UsageError("cameras maps slots to cameras, as in {'wrist': 'eye_in_hand_rgb'}")
        for slot in self.assigned:
            check_choice("camera slot", slot, list(SLOTS))
        if self.dataset_name is not None and self.dataset_name != usable_name(self.dataset_name):
            raise UsageError(
                "TFDS finds only datasets named with lower-case letters, digits and underscores, starting "
                f"with a letter; instead of {self.dataset_name!r}, use {usable_name(self.dataset_name)!r}"
            )
        if self.action_encoding == "joint_pos" and self.action_source == "commanded":
            raise UsageError("joint_pos is always the achieved change; leave out --action-source commanded")
        if self.layout == "libero":
            self._check_libero()
        elif self.dataset_name in LIBERO_NAMES:
            raise Unsupported(
                f"under the name {self.dataset_name}, OpenVLA would invert the gripper of layout standard; "
                "use --layout libero, or another --dataset-name"
            )

    @property
    def encodes(self) -> bool:
        """Whether an encoding is asked for, in place of a dataset's own columns."""
        return bool(self.state_encoding not in (None, "none") or self.action_encoding or self.action_source)

    @property
    def assigned(self) -> dict[str, str | None]:
        return {} if isinstance(self.cameras, bool) else self.cameras

    def _check_libero(self) -> None:
        if self.state_encoding or self.action_encoding or self.action_source:
            raise UsageError("layout libero fixes its state and action, so it takes no encoding or source")
        if self.cameras is False or self.assigned.keys() - {"primary", "wrist"}:
            raise UsageError("layout libero has exactly two cameras, in the slots primary and wrist")


def usable_name(name: str) -> str:
    safe = re.sub(r"[^a-z0-9_]", "_", name.lower())
    return safe if safe[:1].isalpha() else f"dataset_{safe}"
