"""One known motion of a Panda, written in every recorder's own conventions. The tool turns through half a turn."""

import json

import h5py
import numpy as np
import pyarrow as pa
import zarr
from scipy.spatial.transform import Rotation

from tests.formats.writers import tensor, write_shards, write_table
from tests.logs import writers as logs
from tests.recorders import Demo, write_generic
from tests.recorders.arm import Motion, split_states

STEPS, RATE = 18, 20
TRUTH = Motion(np.random.default_rng(4), STEPS)
Q, P, R, FINGER = TRUTH.joints, TRUTH.position, TRUTH.rotation, TRUTH.finger
OPEN = np.where(TRUTH.closed, -1.0, 1.0)
WORLD = P + np.array([-0.56, 0.1, 0.912])
# Each on the branch that SciPy picks, so that it jumps wherever the angle passes pi.
ROTVEC, XYZW = R.as_rotvec(), R.as_quat(canonical=True)
WXYZ = np.roll(XYZW, 1, axis=1)
FINGERS = np.c_[FINGER, -FINGER]
PANDA = np.c_[Q, FINGER, FINGER]
SCALED = np.c_[TRUTH.moves / 0.05, TRUTH.turns / 0.5, -OPEN]


def _simulated(name, order="wxyz"):
    base = np.tile([0, 0, 0, 1.0, 0, 0, 0] if order == "wxyz" else [0, 0, 0, 0, 0, 0, 1.0], (STEPS + 1, 1))
    states = split_states({"articulation/robot/joint_position": PANDA, "articulation/robot/root_pose": base})
    settings = {"env_name": name, "type": 2, "sim_args": {"dt": 0.01, "decimation": 5}}
    return states, {"env_args": json.dumps(settings)}


def tabero(folder, quaternions=False):
    states, attrs = _simulated("Isaac-Libero-Franka-Tactile-v0")
    arrays = {"obs/arm_joint_pos": Q[:-1], "obs/gripper_pos": FINGERS[:-1]}
    if quaternions:
        arrays |= {"obs/eef_pose": np.c_[P, WXYZ][:-1], "actions": np.c_[P[1:], WXYZ[1:], OPEN]}
    else:
        target = np.c_[P, ROTVEC, FINGER, np.zeros((STEPS + 1, 6))]
        arrays |= {"obs/eef_pose": target[:-1, :7], "actions": target[1:], "obs/actions": np.c_[Q[1:], OPEN]}
    return write_generic(folder / "a.hdf5", [states | arrays], data_attrs=attrs), {}


def isaac_lab(folder, version):
    states, attrs = _simulated(
        f"Isaac-Lift-Franka-IK-{'Rel' if version == 2 else 'Abs'}-v0", ("wxyz", "xyzw")[version - 2]
    )
    arrays = {
        "obs/eef_pos": P[:-1],
        "obs/eef_quat": (WXYZ, XYZW)[version - 2][:-1],
        "obs/gripper_pos": FINGERS[:-1],
    }
    # Its relative controller halves each command.
    relative = np.c_[2 * TRUTH.moves, 2 * TRUTH.turns, OPEN]
    arrays["actions"] = relative if version == 2 else np.c_[P[1:], XYZW[1:], OPEN]
    marks = {"format_version": 1} if version == 3 else {}
    return write_generic(folder / "a.hdf5", [states | arrays], data_attrs=attrs, root_attrs=marks), {}


def libero(folder, original):
    """The original observes after each step, so a first step that does nothing leads to the first pose."""
    observed = {"joint_states": Q, "gripper_states": FINGERS, "ee_pos": WORLD, "ee_ori": ROTVEC}
    arrays = {f"obs/{name}": rows if original else rows[:-1] for name, rows in observed.items()}
    arrays["actions"] = np.vstack([[[0] * 6 + [-1]], SCALED]) if original else SCALED
    demo = Demo(arrays, {"num_samples": STEPS + 1} if original else {})
    return write_generic(folder / "a.hdf5", [demo]), {"ee_position": "obs.ee_pos:to_base"}


def robomimic(folder, absolute):
    """Its controller steers a frame that is the hand's, turned by -90 degrees about z."""
    observed = {"joint_pos": Q, "eef_pos": WORLD, "eef_quat": XYZW, "gripper_qpos": FINGERS}
    site = (R * Rotation.from_euler("z", -90, degrees=True)).as_rotvec()
    arrays = {f"obs/robot0_{name}": rows[:-1] for name, rows in observed.items()}
    arrays["actions"] = np.c_[WORLD[1:], site[1:], -OPEN] if absolute else SCALED
    controller = {"type": "OSC_POSE", "output_max": [0.05] * 3 + [0.5] * 3}
    settings = {"env_kwargs": {"robots": ["Panda"], "control_freq": RATE, "controller_configs": controller}}
    file = write_generic(folder / "a.hdf5", [arrays], data_attrs={"env_args": json.dumps(settings)})
    return file, {"ee_position": "obs.robot0_eef_pos:to_base"}


def maniskill(folder):
    folder.mkdir()
    with h5py.File(folder / "a.h5", "w") as file:
        file["traj_0/actions"], file["traj_0/terminated"] = np.c_[Q[1:], OPEN], np.zeros(STEPS, bool)
        file["traj_0/obs/extra/tcp_pose"] = np.c_[WORLD, WXYZ]
        file["traj_0/env_states/articulations/panda"] = np.c_[np.zeros((STEPS + 1, 13)), PANDA, 0 * PANDA]
    episodes = [{"episode_id": 0, "control_mode": "pd_joint_pos"}]
    (folder / "a.json").write_text(json.dumps({"env_info": {"env_id": "Lift"}, "episodes": episodes}))
    return folder / "a.h5", {"ee_position": "obs.extra.tcp_pose[:3]:to_base"}


def ur5e(folder):
    folder.mkdir()
    arrays = {"joint_positions": Q, "tcp_pose_ur": np.c_[P, ROTVEC], "gripper_state": FINGER / 0.04}
    arrays["timestamp"] = 1.8e9 + np.arange(STEPS + 1) / RATE
    np.savez(folder / "episode_0.npz", **{name: rows[:-1] for name, rows in arrays.items()})
    return folder, {"gripper_opening": "gripper_state:closed=0.5,open=1"}


def umi(folder):
    group = zarr.open_group(folder / "a.zarr", mode="w", zarr_format=2)
    for name, rows in {
        "eef_pos": P,
        "eef_rot_axis_angle": ROTVEC,
        "gripper_width": 2 * FINGER[:, None],
    }.items():
        group[f"data/robot0_{name}"] = rows[:-1]
    group["meta/episode_ends"] = np.array([STEPS])
    return folder, {"gripper_opening": "robot0_gripper_width:closed=0.04,open=0.08"}


def eden(folder):
    arrays = {"state/qpos": PANDA[:-1], "action": np.c_[Q[1:], OPEN]}
    named = {"action": "action:joint_positions", "gripper_command": "action[7]:closed=-1,open=1"}
    return write_generic(folder / "a.hdf5", [arrays]), named


def aloha(folder):
    """Each arm has the first six joints."""
    folder.mkdir()
    with h5py.File(folder / "episode_0.hdf5", "w") as file:
        file["observations/qpos"] = np.tile(np.c_[Q[:, :6], FINGER / 0.04][:-1], 2)
        file["action"] = np.tile(np.c_[Q[1:, :6], OPEN > 0], 2)
    return folder, {}


# Millimetres, Euler angles, degrees and percent. The action lists the joints backwards.
_STATE = np.c_[1000 * P, R.as_euler("xyz"), np.degrees(Q), FINGER * 2500][:-1]
_TARGETS = np.c_[np.degrees(Q[1:, ::-1]), 100 * (OPEN < 0)]


def _named(state, action):
    return {
        "ee_position": f"{state}[:3]:millimetres,base",
        "ee_rotation": f"{state}[3:6]:euler_xyz",
        "joints": f"{state}[6:13]:degrees",
        "gripper_opening": f"{state}[13]:closed=0,open=100",
        "action": f"{action}:joint_positions,degrees",
        "gripper_command": "action[7]:closed=100,open=0",
    }


def lerobot(folder):
    joints = [f"joint{number}" for number in range(1, 8)]
    names = {"observation.state": [*"xyzabc", *joints, "Jaw"], "action": [*joints[::-1], "Jaw"]}
    counters = {
        "frame_index": np.arange(STEPS),
        "index": np.arange(STEPS),
        "timestamp": np.arange(STEPS) / RATE,
    }
    columns = {"observation.state": pa.array(list(_STATE)), "action": pa.array(list(_TARGETS)), **counters}
    columns |= dict.fromkeys(("episode_index", "task_index"), np.zeros(STEPS, int))
    write_table(folder / "data/chunk-000/episode_000000.parquet", columns)
    features = {key: {"dtype": "float64", "shape": [len(own)], "names": own} for key, own in names.items()}
    (folder / "meta").mkdir()
    info = {"codebase_version": "v2.1", "fps": RATE, "total_episodes": 1, "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info))
    (folder / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "lift"}\n')
    (folder / "meta/episodes.jsonl").write_text(json.dumps({"episode_index": 0, "length": STEPS}) + "\n")
    return folder, _named("observation.state", "action")


def rlds(folder):
    steps = {"state": tensor("float32", 14), "action": tensor("float32", 8)}
    record = {"steps/state": _STATE.astype("f4"), "steps/action": _TARGETS.astype("f4")}
    backwards = "+".join(f"action[{column}]" for column in (6, 5, 4, 3, 2, 1, 0, 7))
    return write_shards(folder, steps, {}, {"train": [[record]]}), _named("state", backwards) | {
        "state": "state"
    }


def robot_log(folder):
    """Each topic at its own rate, and the joints in no order."""
    names, messages = [*logs.ARM, *logs.FINGERS], []
    for step, time in enumerate(range(logs.START, logs.START + STEPS * 10**9 // RATE, 10**9 // RATE)):
        positions = dict(zip(names[::-1], PANDA[step, ::-1].tolist(), strict=True))
        messages += [logs.joints(time - early * logs.MS, positions) for early in (20, 0) if step or not early]
        pose = {"position": logs.xyz(P[step]), "orientation": logs.xyz(XYZW[step])}
        messages.append(
            ("/tool", "geometry_msgs/msg/PoseStamped", time, {"header": logs.header(time), "pose": pose})
        )
        messages.append(logs.plain("/command", "Float64MultiArray", time, [*Q[step + 1], OPEN[step]]))
    return logs.write_bag(folder, sorted(messages, key=lambda message: message[2]), "mcap"), {
        "ee_position": "tool.pose.position:base",
        "ee_rotation": "tool.pose.orientation:xyzw",
        "action": "command.data:joint_positions",
        "gripper_command": "command.data[7]:closed=-1,open=1",
    }


# The format that must be detected, and the writer. It gives its path, and what a user has to say of it.
RECORDERS = {
    "tabero": ("tabero", tabero),
    "tabero with quaternions": ("tabero", lambda folder: tabero(folder, quaternions=True)),
    "isaac lab 2": ("isaaclab", lambda folder: isaac_lab(folder, 2)),
    "isaac lab 3": ("isaaclab", lambda folder: isaac_lab(folder, 3)),
    "libero": ("libero", lambda folder: libero(folder, True)),
    "libero regenerated": ("libero", lambda folder: libero(folder, False)),
    "robomimic": ("generic", lambda folder: robomimic(folder, False)),
    "robomimic absolute": ("generic", lambda folder: robomimic(folder, True)),
    "maniskill": ("maniskill", maniskill),
    "ur5e": ("ur5e", ur5e),
    "umi": ("replay_buffer", umi),
    "eden": ("eden", eden),
    "aloha": ("aloha", aloha),
    "lerobot": ("lerobot", lerobot),
    "rlds": ("rlds", rlds),
    "robot log": ("robot_log", robot_log),
}
