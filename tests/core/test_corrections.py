import json

import h5py
import numpy as np
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tests.core.bench import recordings
from tests.export.reading import read_lerobot, read_rlds
from tests.recorders import Demo, frame_number, write_generic, write_isaaclab, write_libero

pytestmark = pytest.mark.filterwarnings("ignore:.*nearly constant")
FORCE, WRIST = "obs.gripper_net_force", "signal.camera.eye_in_hand_rgb"


def numbers(pictures):
    return [frame_number(picture) for picture in pictures]


@pytest.mark.parametrize("lag", ["2", "0.1s", "0.11 s"])
def test_a_late_video_is_in_step_in_episodes_samples_the_cache_and_both_exports(soft, tmp_path, lag):
    soft.cache("soft", image_size=(32, 48))
    soft.name_signals("soft", {"camera.eye_in_hand_rgb": f"video.eye_in_hand_rgb:upright,lag={lag}"})
    one = soft.select("soft")[:1]
    assert numbers(one[0][WRIST]) == [*range(2, 12), 11, 11]
    assert numbers(one[0]["video.eye_in_hand_rgb"]) == list(range(12))
    for cached in (False, True):
        assert numbers(one.samples({WRIST: 0}, cached=cached)[:][WRIST]) == list(range(2, 12))
    assert len(one.samples({"signal.state": 0})) == 12
    assert len(one.windows([WRIST], 4)) == 7
    assert soft.cache("soft", image_size=(32, 48), cameras="agentview_rgb").built == 0

    soft.export_lerobot(one, tmp_path / "lerobot")
    (exported,) = read_lerobot(tmp_path / "lerobot")
    assert numbers(exported["observation.images.eye_in_hand_rgb"]) == list(range(2, 12))
    assert numbers(exported["observation.images.agentview_rgb"]) == list(range(10))
    np.testing.assert_array_equal(exported["action"], one[0]["signal.action"][:10])
    (steps,) = read_rlds(soft.export_rlds(one, tmp_path / "rlds").path)
    assert numbers(steps["observation/wrist_image"]) == list(range(2, 12))
    assert steps["is_terminal"].tolist() == [False] * 9 + [True]
    assert soft.export_lerobot(one, tmp_path / "blind", cameras=["agentview_rgb"]).frames == 12


def test_a_camera_may_be_renamed_or_made_of_another(soft):
    soft.name_signals("soft", {"camera.wrist": "video.eye_in_hand_rgb:lag=-1"})
    soft.name_signals("soft", {"camera.later": "signal.camera.wrist:lag=3"})
    episode = soft.select("soft")[0]
    assert WRIST not in episode
    assert numbers(episode["signal.camera.wrist"]) == [0, *range(11)]
    assert numbers(episode.read("signal.camera.later", 0, 3)) == [2, 3, 4]


def test_a_wrong_unit_in_some_episodes_reaches_safety_search_and_the_graph_and_no_others(soft, cli):
    before = soft.safety(threshold_max=9, threshold_rms=9).table["squeeze_mean"]
    soft.audit()
    soft.build_graph(name="joints")
    soft.build_graph(name="touch", on="signal.net_force")
    query = soft.select()[0]
    costs = soft.select().similar(query, "signal.squeeze").set_index("episode_index")["cost"]
    ran = cli(
        "signals",
        "soft",
        "--root",
        soft.root,
        "--where",
        "episode_index = 1",
        "--set",
        f"net_force={FORCE}:unit=mN",
    )
    assert ran.exit_code == 0 and f"{FORCE}:unit=mN" in ran.stdout

    table = soft.episodes()
    assert table["safe"].isna().tolist() == table["audit_errors"].isna().tolist() == [False, True, False]
    np.testing.assert_allclose(soft.safety().table["squeeze_mean"], before * [1, 0.001, 1], rtol=1e-5)
    after = soft.select().similar(query, "signal.squeeze").set_index("episode_index")["cost"]
    assert after[2] == costs[2] and after[1] != costs[1]
    assert not soft.graph("joints").stale
    assert soft.graph("touch").stale
    assert soft.verify(sources=True).ok


def test_a_correction_of_some_episodes_survives_an_append_a_drop_and_a_copy(bench, tmp_path):
    lake, demos = bench
    lake.name_signals("arm", {"net_force": "obs.force"})
    lake.name_signals(lake.select("arm", where="day = 'monday'"), {"net_force": "obs.force:scale=2"})
    lake.ingest(
        write_generic(tmp_path / "b.hdf5", more := recordings([9], 1)),
        "arm",
        signals={"net_force": "obs.force"},
    )
    lake.drop("arm", where="episode_index = 0")
    lake.copy("arm", tmp_path / "copy")
    expected = [2 * demos[1]["obs/force"], demos[2]["obs/force"], more[0].arrays["obs/force"]]
    for each in (lake, Lake(tmp_path / "copy")):
        np.testing.assert_equal([episode["signal.net_force"] for episode in each.select("arm")], expected)
    lake.name_signals(lake.select("arm")[:1], {"net_force": None})
    np.testing.assert_array_equal(lake.select("arm")[0]["signal.net_force"], demos[1]["obs/force"])
    lake.name_signals(lake.select("arm")[:1], {"net_force": "obs.force:offset=1"})
    with pytest.raises(LakeError, match=r"episodes were told their own net_force.*--unset net_force"):
        lake.name_signals("arm", {"net_force": "obs.force:scale=3"})
    lake.name_signals("arm", {"net_force": None})
    lake.name_signals("arm", {"net_force": "obs.force:scale=3"})
    with pytest.raises(LakeError, match="Add scale=3 if that still holds"):
        lake.name_signals(lake.select("arm")[1:2], {"net_force": "obs.force:lag=1"})
    np.testing.assert_allclose(
        lake.select("arm")[0]["signal.net_force"], 3 * demos[1]["obs/force"], rtol=1e-6
    )


def test_new_names_have_units_and_a_wrench_is_force_then_torque(bench):
    lake, demos = bench
    lake.name_signals("arm", {"taxels": "obs.skin:unit=kPa", "wrench": "obs.q[:3] + obs.skin[:3]"})
    episode = lake.select("arm")[0]
    assert {"signal.taxels", "signal.wrench"} <= set(episode.names)
    assert lake.select("arm").dataset("signal.taxels")["signal.taxels"].attrs["units"] == "kPa"
    assert episode.describe("signal.wrench").meaning.units == "N, N m"
    np.testing.assert_array_equal(
        episode["signal.wrench"], np.hstack([demos[0]["obs/q"][:, :3], demos[0]["obs/skin"][:, :3]])
    )
    lake.name_signals(lake.select("arm")[:1], {"taxels": "obs.skin:unit=Pa"})
    with pytest.raises(LakeError, match=r"in Pa in arm episode 0.*in kPa in arm episode 1"):
        lake.select("arm").samples({"signal.taxels": 0})


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        ({"net_force": "obs.froce"}, "unknown field 'obs.froce'; did you mean 'obs.force'"),
        ({"state": "obs.q+obs.widht"}, "unknown field 'obs.widht'"),
        ({"extra": "derived.none"}, "derived.none"),
        ({"extra": "signal.squeeze"}, "lacks the signal net_force"),
        ({"state": "obs.q+obs.force"}, "cannot be joined"),
        ({"wrench": "obs.q+obs.width"}, r"expected numbers \(24, 6\)"),
        ({"one": "signal.two", "two": "signal.one"}, "signal.one -> signal.two -> signal.one"),
        ({"joints": "signal.joints:scale=2"}, "circle"),
        ({"joints": "obs.q:lag=18"}, "lag is longer than arm episode 2"),
        ({"camera.eye": "obs.eye:upright,lag=-2s"}, "lag is longer than arm episode 2"),
        ({"joints": "obs.q:tare=20"}, "tare is longer than arm episode 2"),
        ({"joints": "obs.q:lag=1.5"}, "cannot read 'lag=1.5'"),
        ({"joints": "obs.q:scale=0"}, "cannot read 'scale=0'"),
        ({"joints": "obs.q:lag=1,lag=0.1s"}, "given once"),
        ({"joints": "obs.q:unit=kPa"}, "unit of joints is fixed"),
        ({"camera.eye": "obs.eye:upright,scale=2"}, "takes only `lag`"),
        ({"squeeze": "obs.width"}, "follows from net_force"),
        ({"net_froce": "obs.force"}, "did you mean 'net_force'"),
    ],
)
def test_a_correction_that_cannot_hold_is_refused_by_name_and_nothing_is_stored(bench, signals, message):
    with pytest.raises(LakeError, match=message):
        bench[0].name_signals("arm", {"taxels": "obs.skin", **signals})
    assert bench[0]["arm"].version == 1 and "signal.taxels" not in bench[0].select("arm")[0]


def test_what_another_signal_is_made_of_cannot_be_taken_away(bench):
    lake = bench[0]
    lake.name_signals("arm", {"taxels": "obs.skin", "tip": "signal.taxels[4]"})
    for text in (None, "obs.skin[:2]"):
        with pytest.raises(LakeError, match="taxels"):
            lake.name_signals("arm", {"taxels": text})


def test_sets_and_stretches_take_no_correction(bench):
    lake = bench[0]
    lake.annotate("arm", range_trial=(0, 5))
    for chosen, message in (
        (lake.select("arm").freeze("v1"), "frozen"),
        (lake.select("arm").during("trial"), "stretches"),
    ):
        with pytest.raises(LakeError, match=message):
            lake.name_signals(chosen, {"net_force": "obs.force"})


def test_a_signal_from_a_derived_array_follows_it_and_never_falls_back(soft):
    recorded = soft.select()[0]["signal.net_force"]
    soft.select()[:2].map(lambda episode: {"filtered": episode[FORCE] / 2}, store=True)
    soft.name_signals("soft", {"net_force": "derived.filtered"})
    np.testing.assert_array_equal(soft.select()[0]["signal.net_force"], recorded / 2)
    with pytest.raises(LakeError, match=r"episode 2.*derived\.filtered is missing"):
        soft.select().samples({"signal.squeeze": 0})
    halved = soft.safety().table["squeeze_mean"][0]
    soft.select().map(lambda episode: {"filtered": episode[FORCE] / 4}, store=True)
    assert soft.episodes()["squeeze_mean"].isna().all()
    assert soft.safety().table["squeeze_mean"][0] == pytest.approx(halved / 2)
    with pytest.raises(LakeError, match="made of itself"):
        soft.select().map(lambda episode: {"filtered": episode["signal.net_force"][:, None]}, store=True)


def test_an_array_that_was_computed_from_a_signal_cannot_become_its_source(soft):
    soft.select().map(lambda episode: {"filtered": episode["signal.net_force"] / 2}, store=True)
    with pytest.raises(LakeError, match="circle"):
        soft.name_signals("soft", {"net_force": "derived.filtered"})
    assert "derived.filtered" in soft.select()[0]


def test_the_gripper_in_a_late_action_is_as_late_and_pairs_as_recorded(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_libero(tmp_path / "in", lengths=[14]), "libero")
    before = lake.select()[0]["signal.action_delta"]
    assert len(set(before[:, -1])) == 2
    lake.name_signals("libero", {"action": "actions:libero_delta,lag=3"})
    np.testing.assert_array_equal(lake.select()[0]["signal.action_delta"][:11], before[3:])
    (steps,) = read_rlds(lake.export_rlds("libero", tmp_path / "out", align="pre-action", cameras=False).path)
    np.testing.assert_array_equal(steps["action"], before[4:])


def test_joints_that_are_recorded_after_each_step_take_a_lag(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_isaaclab(tmp_path / "in"), "lab")
    text = "states.articulation.robot.joint_position[:7]:after_step"
    lake.name_signals("lab", {"joints": text})
    before = lake.select()[0]["signal.joints"]
    lake.name_signals("lab", {"joints": f"{text},lag=-1,scale=2"})
    np.testing.assert_allclose(lake.select()[0]["signal.joints"][1:], 2 * before[:-1], rtol=1e-6)


def test_a_datasets_own_columns_are_exported_as_corrected(soft, tmp_path):
    soft.export_lerobot("soft", tmp_path / "first", cameras=False)
    soft.ingest(tmp_path / "first", "back")
    soft.name_signals(
        "back",
        {
            "net_force": "observation.tactile.net_force:scale=2",
            "ee_position": "observation.state[:3]:offset=1",
        },
    )
    soft.export_lerobot("back", tmp_path / "second")
    first, second = read_lerobot(tmp_path / "first")[0], read_lerobot(tmp_path / "second")[0]
    np.testing.assert_array_equal(
        second["observation.tactile.net_force"], 2 * first["observation.tactile.net_force"]
    )
    np.testing.assert_allclose(
        second["observation.state"], first["observation.state"] + [1, 1, 1, 0, 0, 0, 0], atol=1e-6
    )


def test_an_hdf5_export_holds_the_recording(bench, tmp_path):
    lake, demos = bench
    lake.name_signals("arm", {"net_force": "obs.force:tare=3"})
    lake.export_hdf5("arm", tmp_path / "out")
    with h5py.File(next((tmp_path / "out").rglob("arm.hdf5"))) as file:
        np.testing.assert_array_equal(file["data/demo_0/obs/force"], demos[0]["obs/force"])
    listed = json.loads((tmp_path / "out/provenance.json").read_text())["episodes"][0]["corrections"]
    assert listed["net_force"] == "obs.force:tare=3"


def test_a_field_with_a_plus_in_its_name_is_one_source(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    demo = Demo({"actions": np.zeros((3, 2)), "obs/q+v": np.ones((3, 4))}, {})
    lake.ingest(write_generic(tmp_path / "a.hdf5", [demo]), "a")
    lake.name_signals("a", {"joints": "obs/q+v[:2]"})
    assert lake.select()[0]["signal.joints"].shape == (3, 2)


def test_a_correction_keeps_the_conventions_of_its_source(bench, tmp_path):
    lake, demos = bench
    lake.ingest(write_isaaclab(tmp_path / "stack.hdf5"), "stack")
    before = lake.select("stack")[0]
    bound = lake.signals("stack").set_index("signal")["binding"]
    source, _, words = bound["joints"].rpartition(":")
    assert (words, bound["action"]) == ("after_step", "actions:ik_rel")
    lake.name_signals("stack", {"action": "actions:lag=1", "joints": f"{source}:offset=1"})
    after = lake.select("stack")[0]
    np.testing.assert_allclose(after["signal.joints"], before["signal.joints"] + 1, atol=1e-6)
    np.testing.assert_array_equal(after["signal.action"][:-1], before["signal.action"][1:])

    lake.name_signals("stack", {"action": "actions:lag=0"})
    np.testing.assert_array_equal(
        lake.select("stack")[0]["signal.action_delta"], before["signal.action_delta"]
    )

    lake.name_signals(lake.select("arm")[:1], {"action": "actions:scale=2"})
    summed = demos[0]["actions"].reshape(-1, 2, 4).sum(axis=1)
    np.testing.assert_allclose(
        lake.select("arm").resample(5, approximate=True)[0]["signal.action"], 2 * summed, atol=1e-5
    )


def test_a_late_gripper_command_is_in_step_in_the_action_too(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_isaaclab(tmp_path / "stack.hdf5", lengths=[20]), "stack", task="stack", fps=20)
    lake.name_signals("stack", {"gripper_command": "actions[6]:closed=-1,open=1,lag=3"})
    recorded = lake.select()[0]["actions"]
    expected = np.column_stack([recorded[:-3, :6], recorded[3:, 6]])
    assert (expected != recorded[:-3]).any()
    np.testing.assert_array_equal(lake.select().samples({"signal.action": 0})[:]["signal.action"], expected)
    lake.export_lerobot("stack", tmp_path / "out")
    np.testing.assert_array_equal(read_lerobot(tmp_path / "out")[0]["action"], expected)


def test_episodes_with_and_without_a_correction_export_together(bench, tmp_path):
    lake, demos = bench
    lake.name_signals(lake.select("arm")[:1], {"joints": "obs.q:unit=deg"})
    lake.export_lerobot("arm", tmp_path / "out", include="joints=signal.joints", cameras=False)
    first, second, _ = read_lerobot(tmp_path / "out")
    np.testing.assert_allclose(first["joints"], np.radians(demos[0]["obs/q"]), 1e-5)
    np.testing.assert_array_equal(second["joints"], demos[1]["obs/q"])


def test_a_copy_never_erases_what_the_other_lake_was_told(bench, tmp_path):
    lake, demos = bench
    lake.copy("arm", tmp_path / "laptop")
    lake.name_signals(lake.select("arm")[:1], {"joints": "obs.q:scale=3"})
    laptop = Lake(tmp_path / "laptop", workers=1)
    laptop.name_signals(laptop.select("arm")[1:2], {"joints": "obs.q:scale=5"})
    laptop.copy("arm", lake.root)
    for episode, demo, scale in zip(lake.select("arm"), demos, (3, 5, 1), strict=True):
        np.testing.assert_allclose(episode["signal.joints"], scale * demo["obs/q"], 1e-6)


def test_a_mended_file_is_not_corrected_twice(bench, tmp_path):
    lake, demos = bench
    lake.name_signals(lake.select("arm")[:1], {"joints": "obs.q:scale=2"})
    for field in ("obs/skin", "obs/q"):
        with h5py.File(tmp_path / "arm.hdf5", "r+") as file:
            file[f"data/demo_0/{field}"][...] *= 2
        if field == "obs/skin":
            lake.ingest(tmp_path / "arm.hdf5", "arm")
    with pytest.raises(LakeError, match=r"obs\.q has changed in arm episode 0.*--unset joints"):
        lake.ingest(tmp_path / "arm.hdf5", "arm")
    np.testing.assert_array_equal(lake.select()[0]["signal.joints"], 2 * demos[0]["obs/q"])
    lake.name_signals(lake.select("arm")[:1], {"joints": None})
    lake.ingest(tmp_path / "arm.hdf5", "arm")
    np.testing.assert_array_equal(lake.select()[0]["signal.joints"], 2 * demos[0]["obs/q"])


def test_a_correction_that_would_reach_no_job_or_mislabel_a_unit_does_not_pass_in_silence(soft):
    with pytest.raises(LakeError, match=r"is corrected as camera\.eye_in_hand_rgb="):
        soft.name_signals("soft", {"eye_in_hand_rgb": "video.eye_in_hand_rgb:lag=2"})
    with pytest.warns(LakeWarning, match="as net_force, so correct that"):
        soft.name_signals("soft", {"force": f"{FORCE}:tare=3"})
    with pytest.raises(LakeError, match="is in m; to have it in mm, give scale="):
        soft.select().with_names({"tip": "signal.ee_position:unit=mm"})
    with pytest.raises(LakeError, match="did you mean tare="):
        soft.name_signals("soft", {"net_force": f"{FORCE}:tar=3"})


def test_an_action_may_be_joined_from_signals_of_its_own_field(bench):
    lake, demos = bench
    lake.name_signals(
        "arm", {"move": "actions[:3]:scale=2", "gripper_command": "actions[3]:closed=-1,open=1"}
    )
    lake.name_signals("arm", {"action": "signal.move + signal.gripper_command:joint_positions"})
    recorded = demos[0]["actions"]
    expected = np.column_stack([recorded[:, :3] * 2, recorded[:, 3] > 0])
    np.testing.assert_allclose(lake.select().samples({"signal.action": 0})[:24]["signal.action"], expected)
    np.testing.assert_allclose(
        lake.select().resample(5, approximate=True)[0]["signal.action"], expected[1::2]
    )


def test_a_name_in_two_units_is_never_put_together(bench):
    lake, _ = bench
    lake.name_signals("arm", {"width": "obs.width:unit=m"})
    lake.name_signals(lake.select()[1:2], {"width": "obs.width:scale=1000,unit=mm"})
    mixed = lake.select()
    for use in (
        lambda: mixed.dataset("signal.width"),
        lambda: mixed[1:2].similar(mixed[0], "signal.width", stop=8),
        lambda: lake.build_graph(on="signal.width"),
    ):
        with pytest.raises(LakeError, match="in mm in arm episode 1"):
            use()
