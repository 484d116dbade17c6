"""The same motion gives the same signals, relative chunks and export, whichever recorder wrote it."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tabero_lake import Lake, LakeError
from tabero_lake.sources.adapters import ADAPTERS
from tests.export.reading import read_rlds
from tests.sources.one_motion import FINGER, OPEN, RATE, RECORDERS, ROTVEC, STEPS, P, Q, R

WITH_POSE = [name for name in RECORDERS if name not in ("eden", "aloha")]
# These record no command, and are told that their gripper is closed where it stops on the object.
UNCOMMANDED = ("ur5e", "umi")
POSE_TARGETS = ("tabero", "tabero with quaternions", "isaac lab 3", "robomimic absolute")
JOINT_TARGETS = ("eden", "aloha", "lerobot", "rlds", "maniskill", "robot log")
HORIZON = 5


def key(name):
    return name.replace(" ", "_")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("motion")
    lake = Lake(folder / "root", workers=1)
    for name, (source, write) in RECORDERS.items():
        path, named = write(folder / key(name))
        lake.ingest(path, key(name), fps=RATE, task="lift", signals=named)
        assert lake.episodes(key(name))["source_format"].tolist() == [source]
    return lake


def whole(samples):
    return samples[list(range(STEPS))]


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_every_recorder_is_there_and_the_motion_passes_half_a_turn():
    assert {source for source, _ in RECORDERS.values()} == set(ADAPTERS)
    assert np.abs(np.diff(ROTVEC, axis=0)).max() > np.pi


@pytest.mark.parametrize("name", RECORDERS)
def test_the_signals_are_the_same(lake, name):
    arm = "signal.left." if name == "aloha" else "signal."
    opening = (FINGER - 0.02) / 0.02 if name in UNCOMMANDED else FINGER / 0.04
    expected = {"gripper_opening": opening}
    expected |= {} if name == "umi" else {"joints": Q[:, : 6 if name == "aloha" else 7]}
    expected |= {} if name in UNCOMMANDED else {"gripper_command": OPEN > 0}
    expected |= {"ee_position": P, "ee_rotvec": None} if name in WITH_POSE else {}
    samples = lake.select(key(name)).samples({arm + signal: 0 for signal in expected})
    assert len(samples) == STEPS
    for signal, values in expected.items():
        found = whole(samples)[arm + signal]
        if signal == "ee_rotvec":
            assert Rotation.from_rotvec(found).approx_equal(R[:-1], 2e-5).all()
            assert np.abs(np.diff(found, axis=0)).max() < 0.1
        else:
            close(found, values[:STEPS])


@pytest.mark.parametrize("name", WITH_POSE)
def test_chunks_in_the_tools_frame_are_the_same(lake, name):
    selection = lake.select(key(name)).with_names({"pose": "signal.ee_position + signal.ee_rotvec"})
    options = {"relative_frame": "tool"}
    reached = selection.samples({"pose": range(1, HORIZON + 1)}, relative={"pose": "pose"}, **options)
    commanded = (
        selection.samples({"signal.action": range(HORIZON)}, relative=True, **options)
        if name in POSE_TARGETS
        else None
    )
    for frame in range(STEPS - HORIZON):
        ahead = slice(frame + 1, frame + 1 + HORIZON)
        moves, turns = R[frame].inv().apply(P[ahead] - P[frame]), R[frame].inv() * R[ahead]
        close(reached[frame]["pose"], np.c_[moves, turns.as_rotvec()])
        if commanded:
            # robomimic's tool is that of its controller.
            own = Rotation.from_euler("z", -90 * (name == "robomimic absolute"), degrees=True)
            chunk, expected = commanded[frame]["signal.action"], own.inv() * turns * own
            close(chunk[:, :3], own.inv().apply(moves))
            if chunk.shape[1] == 8:
                found = Rotation.from_quat(chunk[:, 3:7], scalar_first=name != "isaac lab 3")
            else:
                found = Rotation.from_rotvec(chunk[:, 3:6])
            assert found.approx_equal(expected, 2e-5).all()


@pytest.mark.parametrize("name", POSE_TARGETS)
@pytest.mark.parametrize("frame", ["base", "tool"])
def test_a_relative_chunk_is_small_and_comes_back(lake, name, frame):
    selection, offsets = lake.select(key(name)), {"signal.state": 0, "signal.action": range(HORIZON)}
    samples = selection.samples(
        offsets, relative=True, relative_frame=frame, normalize={"signal.action": "mean_std"}
    )
    batch, absolute = whole(samples), whole(selection.samples(offsets))["signal.action"]
    assert np.abs(samples.unnormalize("signal.action", batch["signal.action"])[..., :3]).max() < 0.1
    assert (
        np.ptp(samples.unnormalize("signal.action", batch["signal.action"])[..., 3:6], axis=(0, 1)).max()
        < 0.5
    )
    back = samples.unnormalize("signal.action", batch["signal.action"], state=batch["signal.state"])
    close(back[..., :3], absolute[..., :3])
    np.testing.assert_allclose(
        samples.normalize("signal.action", back, batch["signal.state"]), batch["signal.action"], atol=2e-3
    )
    with pytest.raises(LakeError, match="either state=, or relative=True"):
        samples.normalize("signal.action", absolute)


@pytest.mark.parametrize("name", JOINT_TARGETS)
def test_relative_joint_chunks_are_the_same(lake, name):
    arm, count = ("signal.left.", 6) if name == "aloha" else ("signal.", 7)
    samples = lake.select(key(name)).samples(
        {f"{arm}action": range(HORIZON)}, relative={f"{arm}action": f"{arm}joints"}
    )
    order = slice(None, None, -1 if name == "lerobot" else 1)
    for frame in range(STEPS - HORIZON):
        expected = Q[frame + 1 : frame + 1 + HORIZON] - Q[frame]
        close(samples[frame][f"{arm}action"][:, :count][:, order], expected[:, :count])


@pytest.mark.parametrize("name", WITH_POSE)
def test_the_export_is_the_same(lake, name, tmp_path):
    done = lake.export_rlds(key(name), tmp_path, action_encoding="eef_pos", state_encoding="pos_euler")
    (steps,) = read_rlds(done.path)
    state, action = steps["observation/state"], steps["action"]
    assert len(state) == STEPS
    close(state[:, :3], P[:-1])
    close(
        state[:, 3:6],
        np.unwrap(R[:-1].as_euler("xyz"), axis=0) - [2 * np.pi * (R[0].as_euler("xyz")[0] > 0), 0, 0],
    )
    # Without a command, the last step has no pose to go to.
    close(action[:-1, :6], np.c_[np.diff(P, axis=0), (R[1:] * R[:-1].inv()).as_euler("xyz")][:-1])
    close(action[:-1, 6], OPEN[:-1] > 0)


def test_all_that_agree_share_one_export_and_one_set_of_samples(lake, tmp_path):
    names = [key(name) for name in WITH_POSE if name != "umi"]
    done = lake.export_rlds(
        names, tmp_path, action_encoding="eef_pos", state_encoding="pos_euler", vision_only=True
    )
    assert len({steps["action"][:-1].round(3).__add__(0.0).tobytes() for steps in read_rlds(done.path)}) == 1
    samples = lake.select(names).samples({"signal.ee_position": 0, "signal.action_delta": range(2)})
    batch = samples[list(range(3, len(samples), STEPS))]
    for name in ("signal.ee_position", "signal.action_delta"):
        close(batch[name], np.broadcast_to(batch[name][0], (len(names), *batch[name].shape[1:])))
    with pytest.raises(
        LakeError, match=r"in an unknown frame in umi .*--set 'ee_position=robot0_eef_pos:base'"
    ):
        lake.select(["tabero", "umi"]).samples({"signal.ee_position": 0})
