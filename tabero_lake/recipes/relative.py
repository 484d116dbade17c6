"""Chunks of absolute actions, made relative to the current state."""

from __future__ import annotations

from dataclasses import dataclass
from textwrap import shorten

import numpy as np

from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.model.actions import Part
from tabero_lake.physics.rotations import from_rotvec, nearest_branch
from tabero_lake.recipes.encodings import POSE

FRAMES = ("base", "tool")
Columns = tuple[int, ...]


def column_labels(parts: tuple[Part, ...], own: tuple[str, ...]) -> tuple[str, ...]:
    """Labels by what the columns are known to be, so that a state and an action agree on them; else their own."""
    if all(part.role in ("unknown", "gripper") for part in parts):
        grippers = {
            column for part in parts if part.role == "gripper" for column in range(part.start, part.stop)
        }
        return tuple("gripper" if column in grippers else label for column, label in enumerate(own))
    labels: list[str] = []
    for part in parts:
        arm = f"{part.arm}_" if part.arm else ""
        known = {("position", ""): POSE[:3], ("rotation", "axis_angle"): POSE[3:]}.get((part.role, part.form))
        stem = arm + (f"quat_{part.form}" if part.form in ("wxyz", "xyzw") else part.form or part.role)
        for column in range(part.stop - part.start):
            number = sum(label.startswith(stem) for label in labels)
            labels.append(arm + known[column] if known else f"{stem}_{number}")
    return tuple(labels)


@dataclass(frozen=True)
class Relative:
    """Columns of the action are paired with the state's by their labels. A gripper stays absolute."""

    state: str
    in_tool_frame: bool
    plain: tuple[Columns, Columns]  # of the action, and of the state
    poses: tuple[tuple[Columns, Columns], ...]  # the same for each arm's position and axis-angle

    @classmethod
    def of(
        cls, action: str, targets: tuple[str, ...], state: str, present: tuple[str, ...], frame: str
    ) -> Relative:
        """`targets` and `present` are the labels of their columns."""
        if frame not in FRAMES:
            raise UsageError(f"relative_frame is {' or '.join(map(repr, FRAMES))}; found {frame!r:.60}")
        moving = [label for label in targets if not any(word in label for word in ("gripper", "force"))]
        if not moving or any(
            label not in present or "quat" in label or "unknown" in label for label in moving
        ):
            raise Unsupported(
                f"{action} ({_listed(targets)}) cannot be relative to {state} ({_listed(present)}): both must "
                "hold the same joints, or the same position and axis-angle. `tabero-lake signals` names those, "
                "and signal.action_delta is relative frame by frame"
            )

        def columns(labels: list[str]) -> tuple[Columns, Columns]:
            return tuple(map(targets.index, labels)), tuple(map(present.index, labels))

        arms = [label.removesuffix(POSE[-1]) for label in moving if label.endswith(POSE[-1])]
        poses = [pose for arm in arms if set(pose := [arm + part for part in POSE]) <= set(moving)]
        plain = [label for label in moving if not any(label in pose for pose in poses)]
        if frame == "tool" and (plain or not poses):
            raise Unsupported(
                f"the tool's frame needs positions and axis-angles, but {action} holds {plain[0]}"
            )
        return cls(state, frame == "tool", columns(plain), tuple(map(columns, poses)))

    @property
    def reference(self) -> str:
        return self.state + " in the tool's frame" * self.in_tool_frame

    def __call__(self, chunks: np.ndarray, states: np.ndarray) -> np.ndarray:
        """`chunks` are (sample, step, column) or have no steps, and `states` are (sample, column)."""
        result, states = chunks.astype(float), states[:, None] if chunks.ndim > 2 else states
        if not len(chunks):
            return result.astype(np.result_type(chunks.dtype, np.float32))
        result[..., self.plain[0]] -= states[..., self.plain[1]]
        for own, other in self.poses:
            target, now = np.broadcast_arrays(result[..., own], states[..., other])
            if self.in_tool_frame:
                back = -now[..., 3:]
                moved = _turned(back, target[..., :3] - now[..., :3]), _after(back, target[..., 3:])
                result[..., own] = np.concatenate(moved, axis=-1)
            else:
                result[..., own[:3]] -= now[..., :3]
                result[..., own[3:]] = nearest_branch(target[..., 3:], now[..., 3:]) - now[..., 3:]
        return result.astype(np.result_type(chunks.dtype, np.float32))

    def inverse(self, chunks: np.ndarray, states: np.ndarray) -> np.ndarray:
        """`states` broadcast against `chunks`, but for their columns."""
        result = chunks.astype(float)
        result[..., self.plain[0]] += states[..., self.plain[1]]
        for own, other in self.poses:
            moved, now = np.broadcast_arrays(result[..., own], states[..., other])
            if self.in_tool_frame:
                result[..., own[:3]] = now[..., :3] + _turned(now[..., 3:], moved[..., :3])
                result[..., own[3:]] = nearest_branch(_after(now[..., 3:], moved[..., 3:]), now[..., 3:])
            else:
                result[..., own] += now
        return result.astype(np.result_type(chunks.dtype, np.float32))


def _listed(labels: tuple[str, ...]) -> str:
    return shorten(" ".join(labels), 120, placeholder=" ...") or "no labels"


def _turned(rotvecs: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return from_rotvec(rotvecs.reshape(-1, 3)).apply(np.array(vectors).reshape(-1, 3)).reshape(vectors.shape)


def _after(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    both = from_rotvec(second.reshape(-1, 3)) * from_rotvec(first.reshape(-1, 3))
    return both.as_rotvec().reshape(first.shape)
