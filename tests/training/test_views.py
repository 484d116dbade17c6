import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.model.views import View, step_between
from tests.inside import stretches, track
from tests.recorders import (
    frame_number,
    read_demos,
    write_generic,
    write_isaaclab,
    write_libero,
    write_tabero,
    write_ur5e,
)

BEFORE, MOVING, AFTER = 6, 12, 9


def resting(number, demo):
    """The robot waits before and after its task, and is told to stay."""
    rows = np.clip(np.arange(-BEFORE, MOVING + AFTER), 0, MOVING - 1)
    demo.arrays = {name: v[rows] if len(v) == MOVING else v for name, v in demo.arrays.items()}
    demo.attrs = {name: value for name, value in demo.attrs.items() if not name.startswith("num_")}
    if "dones" in demo.arrays:
        demo.arrays["actions"][: BEFORE + 1, :6] = demo.arrays["actions"][BEFORE + MOVING :, :6] = 0
        demo.arrays["dones"][:-1] = demo.arrays["rewards"][:-1] = 0
    elif number == 1:
        demo.arrays["obs/gripper_net_force"][-3, 0, 0, 2] = 0.5
    elif number == 2:
        demo.arrays["obs/actions"][:3, -1] = -1
    elif number == 3:
        demo.arrays = {name: v[[0] * len(v)] for name, v in demo.arrays.items()}


def pausing(number, demo):
    rows = np.r_[0:20, [20] * 8, 21:24]
    demo.arrays = {name: v[rows] if len(v) == 24 else v for name, v in demo.arrays.items()}
    demo.attrs = {}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    files = {
        "soft": write_tabero(folder / "soft", lengths=(23, 12), videos=["agentview_rgb"]),
        "libero": write_libero(folder / "libero", lengths=(23,)),
        "isaac": write_isaaclab(folder / "isaac.hdf5", lengths=(23,)),
        "ur5e": write_ur5e(folder / "ur5e", lengths=(23,))[0],
        "unknown": write_generic(folder / "unknown.hdf5"),
        "waits": write_tabero(folder / "waits", lengths=[MOVING] * 4, rigid=True, edit=resting),
        "libero_waits": write_libero(folder / "libero_waits", lengths=[MOVING], edit=resting),
        "pauses": write_tabero(folder / "pauses", lengths=[24], rigid=True, edit=pausing),
    }
    lake = Lake(folder / "root", workers=1)
    for name, file in files.items():
        lake.ingest(file, name)
    return lake, {name: next(iter(read_demos(file).values())).arrays for name, file in files.items()}


def test_targets_are_the_last_of_their_interval_and_cameras_stay_aligned(recorded):
    lake, arrays = recorded
    view = pickle.loads(pickle.dumps(lake.select("soft").resample(5)))
    episode, last = view[0], [3, 7, 11, 15, 19, 22]
    assert view.episodes()[["num_frames", "fps"]].to_numpy().tolist() == [[6, 5], [3, 5]]
    for name in ("signal.action", "actions"):
        np.testing.assert_array_equal(episode[name], arrays["soft"]["actions"][last])
    np.testing.assert_array_equal(episode["obs.eef_pose"], arrays["soft"]["obs/eef_pose"][::4])
    np.testing.assert_array_equal(episode["signal.gripper_command"], [1, 1, 0, 0, 1, 1])
    assert [frame_number(frame) for frame in episode["signal.camera.agentview_rgb"]] == [0, 4, 8, 12, 16, 20]
    with pytest.raises(LakeError, match=r"obs.actions cannot be resampled"):
        episode["obs.actions"]
    assert "obs.actions" not in episode.names and "obs.actions" not in view.dataset().load()


@pytest.mark.parametrize("name", ["soft", "libero", "isaac", "ur5e"])
@pytest.mark.parametrize("rate", [10, 7, 4, 2.5])
def test_applying_the_actions_reproduces_the_poses(recorded, name, rate):
    episode = recorded[0].select(name).resample(rate, fps=20, approximate=True)[0]
    position, turned = episode["signal.ee_position"], Rotation.from_rotvec(episode["signal.ee_rotvec"])
    # LIBERO observes after acting, so the next row's action leads on from this row's pose.
    action = episode["signal.action_delta"][slice(1, None) if name == "libero" else slice(-1)].astype(float)
    turns = Rotation.from_euler("xyz", action[:, 3:6])
    np.testing.assert_allclose(position[:-1] + action[:, :3], position[1:], atol=1e-6)
    np.testing.assert_allclose((turns * turned[:-1] * turned[1:].inv()).magnitude(), 0, atol=1e-5)
    assert episode.recorded_frames[0] == 0


def test_a_recorded_action_is_composed_like_the_signal_and_outcomes_add_up(recorded):
    lake, arrays = recorded
    episode, actions = lake.select("libero").resample(5)[0], arrays["libero"]["actions"]
    sums = [actions[0, :3]] + [actions[end - 3 : end + 1, :3].sum(axis=0) for end in range(4, 23, 4)]
    np.testing.assert_allclose(episode["actions"][:, :3], sums)
    np.testing.assert_allclose(episode["actions"], episode["signal.action"], rtol=1e-6)
    np.testing.assert_array_equal(episode.read("actions", 2, 4), episode["actions"][2:4])
    assert episode["rewards"].tolist() == episode["dones"].tolist() == [0, 0, 0, 0, 0, 1]


def test_what_cannot_be_resampled_is_refused(recorded):
    lake = recorded[0]
    for rate, message in {21: "20 Hz, and resampling invents", 0: "a rate is", "5": "a rate is"}.items():
        with pytest.raises(LakeError, match=message):
            lake.select("soft").resample(rate)
    with pytest.raises(LakeError, match="has 5 Hz"):
        lake.select("soft").resample(5).resample(10)
    with pytest.raises(LakeError, match="records no rate; give it with fps="):
        lake.select("isaac").resample(5)
    with pytest.raises(LakeError, match=r"targets or deltas.*--set"):
        lake.select("unknown").resample(5, fps=10)[0]["actions"]
    with pytest.raises(LakeError, match="no known joints or pose"):
        lake.select("unknown").trim_idle()


def test_uneven_rates_and_vanishing_gripper_commands_are_refused(recorded):
    with pytest.raises(LakeError, match=r"15 Hz does not divide the 20 Hz of 2 episodes.* take 10 Hz"):
        recorded[0].select("soft").resample(15)
    with pytest.raises(LakeError, match=r"gripper command vanishes from . episodes.*approximate=True"):
        recorded[0].select("soft").resample(1)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.integers(0, 30), st.integers(1, 80), st.floats(1, 9), st.data())
def test_a_stretch_of_a_view_keeps_its_frames_and_intervals(start, length, step, data):
    view = View(start, start + length, start, (step, 1), start)
    nearest = [start + int(tick * step_between(step, 1) + 0.5) for tick in range(length)]
    frames = list(view.recorded(range(view.count)))
    assert frames == [frame for frame in nearest if frame < view.stop]
    first = data.draw(st.integers(0, len(frames) - 1))
    stop = data.draw(st.integers(first + 1, len(frames)))
    part = view.narrowed(first, stop)
    assert list(part.recorded(range(part.count))) == frames[first:stop]
    assert part.earliest == -first
    for after_action in (False, True):
        edges = view.edges(range(view.count), after_action)
        assert part.edges(range(part.count), after_action).tolist() == edges[first : stop + 1].tolist()


def test_trimming_cuts_the_ends_but_no_contact_or_gripper_change(recorded):
    with pytest.warns(LakeWarning, match="nothing happens in 1 episodes, such as waits episode 3"):
        view = recorded[0].select("waits").trim_idle()
    end = BEFORE + MOVING
    assert [(e.recorded_frames[0], e.recorded_frames[-1] + 1) for e in view] == [
        (BEFORE, end),
        (BEFORE, end + AFTER - 1),
        (1, end),
    ]
    np.testing.assert_array_equal(view[0]["actions"], recorded[1]["waits"]["actions"][BEFORE:end])
    assert view.trim_idle().episodes().equals(view.episodes())


def test_a_gripper_that_nobody_named_is_not_trimmed_away(tmp_path):
    joints = np.r_[0, 0, 0, 1, 2, 2, 2, 2, 2, 2.0][:, None]
    actions = np.column_stack([joints, np.arange(10) >= 7])
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(
        write_generic(tmp_path / "a.hdf5", [{"q": joints, "actions": actions}]), "a", signals={"joints": "q"}
    )
    assert lake.select("a").trim_idle()[0].recorded_frames.tolist() == [2, 3, 4, 5, 6, 7]


def test_delta_angles_are_composed_and_a_gripper_is_held(tmp_path):
    actions = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 7))
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(
        write_generic(tmp_path / "a.hdf5", [{"actions": actions}]),
        "a",
        signals={"action": "actions:delta_euler"},
    )
    (found,) = lake.select("a").resample(10, fps=30)[0]["actions"]
    first, second, third = Rotation.from_euler("xyz", actions[:, 3:6]).as_matrix()
    np.testing.assert_allclose(Rotation.from_euler("xyz", found[3:6]).as_matrix(), third @ second @ first)
    np.testing.assert_allclose(found[[0, 1, 2, 6]], [*actions[:, :3].sum(axis=0), actions[2, 6]])


def test_a_set_remembers_its_view(recorded):
    view = recorded[0].select("libero_waits").trim_idle().resample(5)
    view.freeze("slow")
    kept = recorded[0].select("slow")[0]
    for name in ("actions", "rewards", "signal.state"):
        np.testing.assert_array_equal(kept[name], view[0][name])
    assert kept.row["fps"] == 5


def test_the_outcome_survives_trimming_but_not_a_stretch(recorded):
    view = recorded[0].select("libero_waits").trim_idle()
    assert view[0].num_frames == MOVING + 1
    for episode in (
        view[0],
        view.resample(5)[0],
        recorded[0].select("libero_waits").resample(5).trim_idle()[0],
    ):
        assert episode["rewards"].tolist() == [0] * (episode.num_frames - 1) + [1]
        assert track(episode).signals.terminal.tolist() == [False] * (episode.num_frames - 1) + [True]
    assert stretches(view, [0], [0], [4])[0]["rewards"].tolist() == [0] * 4


def test_a_pause_is_cut_only_on_request(recorded):
    selection = recorded[0].select("pauses")
    for pauses, expected in {None: [(0, 30)], 9: [(0, 30)], 8: [(0, 20), (27, 30)]}.items():
        assert [tuple(e.recorded_frames[[0, -1]]) for e in selection.trim_idle(pauses=pauses)] == expected
    with pytest.raises(LakeError, match="2 or more"):
        selection.trim_idle(pauses=0.5)
