"""The node table: raw frames merged into nodes that each hold one gripper state."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tabero_lake.errors import Unsupported
from tabero_lake.graph.table import Table
from tabero_lake.physics.kinematics import panda_pose
from tabero_lake.physics.rotations import nearest_branch

PHASE_CONV = "arange(T)/(T-1) full"
POSE_WIDTH = 6
ACTION_WIDTH = 7

_PANDA_JOINTS = 7
_TOOL_DOWN = np.array([np.pi, 0, 0])
_FRAMES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Trajectory:
    """One demo's raw frames."""

    q: np.ndarray
    grip: np.ndarray
    stage: np.ndarray
    ee: np.ndarray
    a: np.ndarray
    embedding: np.ndarray | None = None  # with --on
    recorded: np.ndarray | None = None  # the recorded frame behind each, if the graph has views


class NodeTable(Table):
    """The arrays of `g_nodes.npz`. Only a graph built with `on` has an `embedding`."""

    q: np.ndarray
    qdot: np.ndarray
    grip: np.ndarray
    stage: np.ndarray
    t_idx: np.ndarray
    t_frac: np.ndarray
    t_raw: np.ndarray
    n_members: np.ndarray
    owner: np.ndarray
    task_id: np.ndarray
    phase: np.ndarray
    demo_ptr: np.ndarray
    raw_ptr: np.ndarray
    q_raw: np.ndarray
    qdot_raw: np.ndarray
    ee_raw: np.ndarray
    a_raw: np.ndarray
    task_names: np.ndarray
    embedding: np.ndarray
    recorded_raw: np.ndarray

    __slots__ = ("_other_robots",)

    def __init__(self, other_robots: Sequence[str] = (), /, **arrays: Any) -> None:
        """`other_robots` are those of its robots that are not known to be a Panda."""
        super().__init__(**arrays)
        self._other_robots = other_robots

    def __len__(self) -> int:
        return self.source("owner").shape[0]

    def __repr__(self) -> str:
        frames = self.source("q_raw").shape[0]
        return f"<NodeTable: {len(self)} nodes, {len(self.demo_ptr) - 1} demos, {frames} frames>"

    def features(self) -> np.ndarray:
        """The network input `[q, qdot, grip, psi(t_frac)]`: 23 columns for 7 joints."""
        angles = self.t_frac[:, None] * (np.pi * 2.0 ** np.arange(4))
        psi = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(len(self), -1)
        return np.hstack([self.q, self.qdot, self.grip[:, None], psi], dtype=np.float32)

    @cached_property
    def ee_base(self) -> np.ndarray:
        """Position and axis-angle of a Panda's tool point in its base frame, for each raw frame.

        The axis-angle is on the branch nearest (pi, 0, 0), so it does not jump while the tool points down.
        """
        if self._other_robots:
            raise Unsupported(
                f"ee_base needs a Panda, and this graph's robot is {self._other_robots[0]}; if that is one, use "
                "tabero_lake.graph.panda_tool(nodes.q_raw)"
            )
        return panda_tool(self.q_raw)


def panda_tool(joints: np.ndarray) -> np.ndarray:
    """For each row of a Panda's joints, the position and axis-angle of its tool point in its base frame."""
    if joints.shape[1:] != (_PANDA_JOINTS,):
        raise Unsupported(f"a Panda has {_PANDA_JOINTS} joints; found the shape {joints.shape}")
    poses = np.empty((len(joints), POSE_WIDTH), np.float32)
    for start in range(0, len(poses), _FRAMES_AT_ONCE):
        rows = slice(start, start + _FRAMES_AT_ONCE)
        position, rotation = panda_pose(joints[rows])
        poses[rows] = np.hstack([position, nearest_branch(rotation.as_rotvec(), _TOOL_DOWN)])
    return poses


def build_nodes(demos: Sequence[Trajectory], task_ids: np.ndarray, coarsen: int) -> NodeTable:
    """Every demo has at least two frames, and `task_ids` gives each one's task in ascending order."""
    raw_ptr = np.cumsum([0, *(len(demo.q) for demo in demos)])
    q_raw = np.concatenate([demo.q for demo in demos], dtype=np.float32)
    qdot_raw = np.diff(q_raw, axis=0, append=q_raw[-1:])
    qdot_raw[raw_ptr[1:] - 1] = qdot_raw[raw_ptr[1:] - 2]

    grip = np.concatenate([demo.grip for demo in demos])
    first = _first_frames(grip, raw_ptr, coarsen)
    n_members = np.diff(first, append=len(q_raw))
    demo_ptr = np.searchsorted(first, raw_ptr)
    owner = np.repeat(np.arange(len(demos)), np.diff(demo_ptr))
    t_idx = np.arange(len(first)) - demo_ptr[owner]
    optional = {}
    if embeddings := [demo.embedding for demo in demos if demo.embedding is not None]:
        optional["embedding"] = np.concatenate(embeddings)[first]
    if recorded := [demo.recorded for demo in demos if demo.recorded is not None]:
        optional["recorded_raw"] = np.concatenate(recorded).astype(np.int32)
    return NodeTable(
        q=q_raw[first],
        qdot=q_raw[first + n_members - 1] - q_raw[first],
        grip=grip[first].astype(np.uint8),
        stage=np.concatenate([demo.stage for demo in demos])[first].astype(np.int16),
        t_idx=t_idx.astype(np.int32),
        t_frac=(t_idx / np.maximum(np.diff(demo_ptr) - 1, 1)[owner]).astype(np.float32),
        t_raw=first.astype(np.int32),
        n_members=n_members.astype(np.int16),
        owner=owner.astype(np.int32),
        task_id=np.array(task_ids, np.int16)[owner],
        phase=((first - raw_ptr[owner]) / (np.diff(raw_ptr) - 1)[owner]).astype(np.float32),
        demo_ptr=demo_ptr.astype(np.int32),
        raw_ptr=raw_ptr.astype(np.int32),
        q_raw=q_raw,
        qdot_raw=qdot_raw,
        ee_raw=np.concatenate([demo.ee for demo in demos], dtype=np.float32),
        a_raw=np.concatenate([demo.a for demo in demos], dtype=np.float32),
        **optional,
    )


def _first_frames(grip: np.ndarray, raw_ptr: np.ndarray, coarsen: int) -> np.ndarray:
    restarts = np.diff(grip, prepend=grip[:1]) != 0
    restarts[raw_ptr[:-1]] = True
    frames = np.arange(len(grip))
    run_start = np.maximum.accumulate(np.where(restarts, frames, 0))
    return np.flatnonzero((frames - run_start) % coarsen == 0)


def phase_bins(nodes: NodeTable, count: int) -> np.ndarray:
    """In integers, because flooring the stored float puts a phase such as 0.7 in the bin below."""
    raw_ptr = nodes.raw_ptr.astype(np.int64)
    frame = nodes.t_raw - raw_ptr[nodes.owner]
    return np.minimum(count * frame // (np.diff(raw_ptr) - 1)[nodes.owner], count - 1)
