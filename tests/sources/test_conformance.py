"""One test over all adapters: each must yield the same signals from its own conventions."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tabero_lake import Lake
from tabero_lake.errors import MissingSignal
from tabero_lake.physics.kinematics import panda_pose
from tabero_lake.sources.adapters import ADAPTERS
from tests.formats.checks import assert_holds
from tests.formats.writers import (
    Written,
    write_aloha,
    write_buffer,
    write_lerobot,
    write_maniskill,
    write_rlds,
)
from tests.ingest.oracle import assert_round_trip, assert_verified, stored_episodes
from tests.inside import track
from tests.logs import writers as logs
from tests.recorders import (
    frame_number,
    read_demos,
    write_eden,
    write_generic,
    write_isaaclab,
    write_libero,
    write_tabero,
    write_ur5e,
)
from tests.recorders.pictures import stamped_frames

STEPS = 9
ONE = {"lengths": (STEPS,)}
POSE = {"joints", "ee_position", "ee_rotation", "gripper_opening"}
PANDA = POSE | {"fingers", "gripper_command", "action"}
TACTILE = PANDA | {"markers", "net_force"}
SOFT = TACTILE | {"fem_nodes", "fem_max", "fem_rms", "fem_bbox"}
EDEN = {"state", "joints", "action", "timestamps", "reward", "terminal"}
OWN = {"state", "action"}
ALL = SOFT | EDEN | OWN


def write_log(folder):
    """Its camera gives the frames."""
    messages = []
    for step, picture in enumerate(stamped_frames(STEPS)):
        time, finger = logs.START + 100 * step * logs.MS, 0.02 if 4 <= step < 7 else 0.04
        messages.append(logs.joints(time, dict.fromkeys(logs.ARM, 0.1) | dict.fromkeys(logs.FINGERS, finger)))
        messages.append(logs.image(time, "/front/image_raw", picture, "rgb8"))
    return logs.write_bag(folder / "a", messages)


# The writer, then the format, rate, action kind, signals and camera slots that must be found.
CASES = {
    "tabero": (
        lambda f: write_tabero(f, videos=True, **ONE),
        ("tabero", 20, "absolute_pose", SOFT, ["primary", "wrist", None, None]),
    ),
    "tabero quaternion": (
        lambda f: write_tabero(f, pose_form="quaternion", action_width=8, attributes=False, **ONE),
        ("tabero", 20, "absolute_pose", SOFT, []),
    ),
    "tabero rigid": (
        lambda f: write_tabero(f, rigid=True, action_width=7, **ONE),
        ("tabero", 20, "absolute_pose", TACTILE, []),
    ),
    "isaaclab 2": (lambda f: write_isaaclab(f / "a.hdf5", **ONE), ("isaaclab", None, "ik_rel", PANDA, [])),
    "isaaclab 3": (
        lambda f: write_isaaclab(f / "a.hdf5", version=3, control="IK-Abs", **ONE),
        ("isaaclab", 25, "absolute_pose", PANDA, []),
    ),
    "libero": (
        lambda f: write_libero(f, **ONE),
        ("libero", 20, "libero_delta", PANDA | {"reward", "terminal"}, ["primary", "wrist"]),
    ),
    "eden hdf5": (
        lambda f: write_eden(f / "a.hdf5", camera=True, **ONE),
        ("eden", 50, "unknown", EDEN | {"fingers", "gripper_opening"}, ["primary"]),
    ),
    "eden npz": (lambda f: write_eden(f / "a.npz", entities=2, **ONE), ("eden", 50, "unknown", EDEN, [])),
    "eden old npz": (
        lambda f: write_eden(f / "a.npz", entities=2, old_npz=True, fps=12.5, **ONE),
        ("eden", 12.5, "unknown", EDEN, []),
    ),
    "ur5e hdf5": (
        lambda f: write_ur5e(f, **ONE)[0],
        ("ur5e", 10, "unknown", POSE | {"action", "timestamps"}, ["primary"]),
    ),
    "ur5e npz": (
        lambda f: write_ur5e(f, suffix=".npz", names="published", **ONE)[0],
        ("ur5e", 10, "unknown", POSE | {"timestamps"}, ["primary"]),
    ),
    "generic": (
        lambda f: write_generic(f / "a.hdf5", [{"actions": np.ones((STEPS, 4))}]),
        ("generic", None, "unknown", {"action"}, []),
    ),
    "lerobot 2.1": (
        lambda f: write_lerobot(f, "v2.1", camera="image", **ONE),
        ("lerobot", 10, "unknown", OWN | {"timestamps"}, ["primary"]),
    ),
    "lerobot 3.0": (
        lambda f: write_lerobot(f, **ONE),
        ("lerobot", 10, "unknown", OWN | {"timestamps"}, ["primary"]),
    ),
    "rlds": (lambda f: write_rlds(f, **ONE), ("rlds", None, "unknown", OWN | {"terminal"}, ["primary"])),
    "push-t": (
        lambda f: write_buffer(f / "a.zarr", **ONE),
        ("replay_buffer", None, "absolute", OWN, ["primary"]),
    ),
    "umi": (
        lambda f: write_buffer(f / "a.zarr.zip", recorder="umi", **ONE),
        ("replay_buffer", None, "absolute", OWN, ["primary"]),
    ),
    "aloha": (
        lambda f: write_aloha(f / "episode_0.hdf5", STEPS),
        ("aloha", None, "joint_positions", OWN, ["primary"]),
    ),
    "robot log": (
        write_log,
        ("robot_log", 10, "unknown", {"joints", "fingers", "gripper_opening", "timestamps"}, ["primary"]),
    ),
    "maniskill": (
        lambda f: write_maniskill(f / "trajectory.h5", **ONE),
        ("maniskill", 25, "relative", PANDA - {"ee_position", "ee_rotation"} | {"terminal"}, ["primary"]),
    ),
}


def test_every_adapter_has_a_case():
    assert {expected[0] for _, expected in CASES.values()} == set(ADAPTERS)


@pytest.mark.parametrize("case", CASES)
def test_conformance(tmp_path, case):
    write, (source, fps, action_kind, present, slots) = CASES[case]
    lake = Lake(tmp_path / "root", workers=1)

    written = write(tmp_path / "rec")
    lake.ingest(tmp_path / "rec", "rec")

    if isinstance(written, Written):
        assert_holds(lake, written.episodes)
    elif source != "robot_log":  # tests/logs compares those
        assert_round_trip(lake, "rec")
    assert_verified(lake)
    [episode] = stored_episodes(lake, "rec")
    row, signals = episode.row, track(episode).signals
    assert (row["source_format"], row["num_frames"], signals.action_kind) == (source, STEPS, action_kind)
    assert row["fps"] == pytest.approx(fps)
    assert {name for name in ALL if signals.has(name)} == present
    for name in present:
        assert len(getattr(signals, name)) == STEPS
    for name in ALL - present - {name for name in ALL for arm in signals.arms.values() if arm.has(name)}:
        with pytest.raises(MissingSignal, match=f"lacks the signal {name}.*tabero-lake signals rec --set"):
            getattr(signals, name)

    # Every recorder's fixture closes the gripper for the middle third of the episode.
    closed = np.arange(STEPS) // 3 == 1
    if "gripper_command" in present:
        assert signals.gripper_command.tolist() == (~closed).tolist()
    if "gripper_opening" in present:
        acts_later = source != "ur5e" and signals.observation_timing == "before_action"
        assert (signals.gripper_opening < 0.75).tolist() == np.roll(closed, int(acts_later)).tolist()
        assert signals.gripper_opening.max() == pytest.approx(1)
    if present >= PANDA:
        position, rotation = panda_pose(signals.joints)
        np.testing.assert_allclose(signals.ee_position, position, atol=1e-6)
        assert signals.ee_rotation.approx_equal(rotation, 1e-5).all()
    if "ee_rotation" in present:
        assert Rotation.from_rotvec(signals.ee_rotvec).approx_equal(signals.ee_rotation, 1e-5).all()
    if action_kind == "absolute_pose":
        target, turn = signals.action_target
        np.testing.assert_allclose(target[:-1], signals.ee_position[1:], atol=1e-6)
        assert turn[:-1].approx_equal(signals.ee_rotation[1:], 1e-5).all()

    assert [camera.slot for camera in signals.cameras.values()] == slots
    for camera in signals.cameras.values():
        frames = list(camera.frames())
        assert [frame_number(frame) for frame in frames] == list(range(STEPS))
        assert frames[0].shape == (camera.height, camera.width, 3)
        assert frames[0][1, 1, 0] > 200 > frames[0][1, -2, 0], "the red corner is at the top left"
        assert [frame_number(frame) for frame in camera.take([8, 2, 2])] == [8, 2, 2]

    assert (
        lake.ingest((tmp_path / "rec").rename(tmp_path / "moved"), "rec").counts()["demos"]["unchanged"] == 1
    )
    assert lake.episodes()["episode_id"].tolist() == [row["episode_id"]]
    assert_verified(lake)


def test_real_isaac_lab_signals_agree_with_each_other(tmp_path, real_data):
    lake = Lake(tmp_path, workers=1)
    lake.ingest(file := real_data / "isaaclab" / "stack_teleop.hdf5", "rec")

    for episode, demo in zip(stored_episodes(lake, "rec"), read_demos(file).values(), strict=True):
        signals = track(episode).signals
        position, rotation = panda_pose(signals.joints)

        np.testing.assert_allclose(signals.ee_position, position, atol=1e-5)
        assert signals.ee_rotation.approx_equal(rotation, 1e-4).all()
        assert signals.gripper_command.tolist() == (demo.arrays["actions"][:, -1] == 1).tolist()
        assert signals.gripper_opening[signals.gripper_command == 1].mean() > 0.9
        assert (episode.row["fps"], episode.row["language"], episode.row["success"]) == (None, None, True)
