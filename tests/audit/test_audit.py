from itertools import islice

import av
import numpy as np
import pytest

from tabero_lake import Lake, write_sample
from tabero_lake.sources.adapters import ADAPTERS
from tests.recorders import (
    Demo,
    stamped_frames,
    video_path,
    write_eden,
    write_generic,
    write_isaaclab,
    write_libero,
    write_tabero,
    write_ur5e,
    write_video,
)

FRAMES = 90
NODES = "states/deformable_object/soft_pastry005/nodal_pos_w"
MARKERS, FORCE = "obs/gripper_marker_motion", "obs/gripper_net_force"
CASES = {}


def case(*expected):
    """Register an edit of a clean Tabero demo, with the (check, field, frame) findings it must cause."""

    def register(edit):
        CASES[edit.__name__] = edit, list(expected)

    return register


@case()
def untouched(arrays, demo): ...


@case(("non_finite", "states.articulation.robot.root_pose", 12))
def nan_in_a_field_that_no_job_reads(arrays, demo):
    arrays["states/articulation/robot/root_pose"][[12, 40], 2] = np.nan


@case(("non_finite", "obs.eef_pose", 5))
def infinity_in_the_pose_is_no_jump(arrays, demo):
    arrays["obs/eef_pose"][5] = np.inf


@case(("non_finite", "initial_state.articulation.robot.root_pose", None))
def nan_in_the_initial_state(arrays, demo):
    arrays["initial_state/articulation/robot/root_pose"][0, 1] = np.nan


@case(("non_finite", "obs.fem_deformation_rms", 3), ("non_finite", "soft_extras.fem_deformation_rms", 3))
def the_same_nan_in_both_twins(arrays, demo):
    arrays["obs/fem_deformation_rms"][3] = arrays["soft_extras/fem_deformation_rms"][3] = np.nan


@case(("non_finite", NODES.replace("/", "."), 0))
def nan_in_the_reference_nodes(arrays, demo):
    arrays[NODES][0, 0, 0] = np.nan


def other_branch(rotvecs):
    rotvecs *= 1 - 2 * np.pi / np.linalg.norm(rotvecs, axis=1, keepdims=True)


@case(("rotation_jump", "actions", 20))
def action_on_the_other_branch(arrays, demo):
    other_branch(arrays["actions"][20:25, 3:6])


@case()
def action_and_state_change_branch_together(arrays, demo):
    other_branch(arrays["actions"][20:, 3:6])
    other_branch(arrays["obs/eef_pose"][20:, 3:6])


@case(("copy_mismatch", "soft_extras.fem_bbox_dims", 7))
def copy_off_by_the_last_bit(arrays, demo):
    copy = arrays["soft_extras/fem_bbox_dims"]
    copy[7] = np.nextafter(copy[7], 1)


@case(("copy_mismatch", "soft_extras.actions_13d", 8))
def copy_of_the_actions_differs(arrays, demo):
    arrays["soft_extras/actions_13d"] = arrays["actions"].copy()
    arrays["soft_extras/actions_13d"][8, 0] += 1


@case()
def raw_actions_and_a_wider_copy_may_differ(arrays, demo):
    arrays["soft_extras/actions_raw"] = arrays["obs/actions"] + 1
    arrays["soft_extras/gripper_width"] = arrays["obs/gripper_width"].astype(float) + 1e-12


@case(("deformation_mismatch", "obs.fem_deformation_rms", 30))
def stored_deformation_is_two_percent_high(arrays, demo):
    arrays["obs/fem_deformation_rms"] *= 1.02
    arrays["soft_extras/fem_deformation_rms"] *= 1.02


@case()
def deformation_in_other_units_declares_no_metric(arrays, demo):
    for name in demo.field_attrs:
        arrays[name] *= 0.001
    demo.field_attrs.clear()


@case(("frame_count", "num_samples", None), ("frame_count", "metadata_json.frames", None))
def stale_counts(arrays, demo):
    demo.attrs |= {"num_frames": str(FRAMES), "num_samples": FRAMES + 1, "metadata_json": '{"frames": 3}'}


def stand_still(arrays, start, stop):
    for name in ("obs/eef_pose", "obs/arm_joint_pos", "obs/gripper_pos"):
        moving = arrays[name].copy()
        arrays[name][start:stop] = moving[start]
        arrays[name][stop:] = moving[start : start + FRAMES - stop]


@case(("idle", "obs.arm_joint_pos", 10))
def still_for_over_three_seconds(arrays, demo):
    stand_still(arrays, 10, 75)


@case()
def a_shorter_pause(arrays, demo):
    stand_still(arrays, 10, 60)


@case(("pose_jump", "obs.eef_pose", 50))
def the_hand_teleports(arrays, demo):
    arrays["obs/eef_pose"][50:, 0] += 0.2


@case(("pose_jump", "obs.arm_joint_pos", 51))
def one_joint_spikes(arrays, demo):
    arrays["obs/arm_joint_pos"][51, 3] += 1


@case()
def fast_but_steady_motion(arrays, demo):
    arrays["obs/eef_pose"][:, 0] += 0.08 * np.arange(FRAMES)


@case(("dead_sensor", "obs.gripper_marker_motion", 0))
def one_finger_never_moves(arrays, demo):
    arrays[MARKERS][:, 1, 1] = arrays[MARKERS][:, 1, 0]


@case(*[("dead_sensor", "obs.gripper_marker_motion", 0)] * 2)
def all_markers_are_zero(arrays, demo):
    arrays[MARKERS][:] = 0


@case(("dead_sensor", "obs.gripper_marker_motion", 35))
def one_finger_freezes_in_the_grasp(arrays, demo):
    arrays[MARKERS][35:, 0] = arrays[MARKERS][35, 0]


@case(("dead_sensor", "obs.gripper_net_force", 30))
def one_force_stays_zero(arrays, demo):
    arrays[FORCE][:, :, 0] = 0


@case()
def a_grasp_that_touches_nothing(arrays, demo):
    arrays[FORCE][:] = 0
    arrays[MARKERS][:, :, 1] = arrays[MARKERS][:, :, 0]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    edits = [edit for edit, _ in CASES.values()]
    file = write_tabero(
        folder, lengths=[FRAMES] * len(edits), edit=lambda number, demo: edits[number](demo.arrays, demo)
    )
    lake = Lake(folder / "root", workers=1)
    lake.ingest(file, name="soft")
    return lake, lake.audit()


def audited(tmp_path, *paths):
    lake = Lake(tmp_path / "root", workers=1)
    for number, path in enumerate(paths):
        lake.ingest(path, name=f"c{number}")
    return lake.audit()


def places(result):
    return [(f.collection, f.episode_index, f.check, f.field, f.frame) for f in result.findings]


@pytest.mark.parametrize("name", CASES)
def test_a_planted_fault_is_found_in_its_place_and_nothing_else(planted, name):
    findings = [
        finding for finding in planted[1].findings if finding.episode_index == list(CASES).index(name)
    ]
    assert [(finding.check, finding.field, finding.frame) for finding in findings] == CASES[name][1]
    assert all(finding.field in finding.message for finding in findings)


def test_counts_are_stored_for_where(planted):
    lake, _ = planted
    warnings = {"idle", "pose_jump", "dead_sensor"}
    checks = [{check for check, _, _ in expected} for _, expected in CASES.values()]
    conditions = {
        "audit_errors = 0": lambda found: found <= warnings,
        "audit_errors + audit_warnings = 0": lambda found: not found,
        "audit_checks like '%idle%'": lambda found: "idle" in found,
    }
    for where, holds in conditions.items():
        expected = [index for index, found in enumerate(checks) if holds(found)]
        assert lake.episodes(where=where)["episode_index"].tolist() == expected


def test_the_command_fails_on_errors_and_lists_the_findings(planted, cli, tmp_path):
    lake, expected = planted
    result = cli("audit", "--root", lake.root, "--json", "--out", tmp_path / "findings.csv")
    assert result.exit_code == 1
    assert result.json["findings"] == [vars(finding) for finding in expected.findings]
    assert len((tmp_path / "findings.csv").read_text().splitlines()) == len(expected.findings) + 1
    text = cli("audit", "--root", lake.root).stdout
    assert (
        "soft episode 1: states.articulation.robot.root_pose is not finite at frame 12 (2 frames in all)"
        in text
    )


def test_clean_recordings_of_every_recorder_have_no_finding(tmp_path):
    write_sample(tmp_path / "sample", tasks=1, demos=4, videos=False, workers=1)
    sources = [
        tmp_path / "sample",
        write_tabero(tmp_path / "soft", lengths=(1, 2, 30), pose_form="quaternion", videos=["agentview_rgb"]),
        write_tabero(tmp_path / "rigid", rigid=True, attributes=False, action_width=8, seed=1),
        write_libero(tmp_path / "libero"),
        write_isaaclab(tmp_path / "stack.hdf5"),
        write_eden(tmp_path / "eden.npz", camera=True),
        write_ur5e(tmp_path / "ur5e", names="published"),
        write_generic(tmp_path / "other.hdf5"),
    ]
    assert places(audited(tmp_path, *sources)) == []


def test_timestamps_must_increase(tmp_path):
    def stall(number, demo):
        demo.arrays["timestamp"][4] = demo.arrays["timestamp"][3 - number]

    result = audited(tmp_path, write_eden(tmp_path / "eden.hdf5", edit=stall))
    assert places(result) == [("c0", index, "timestamps", "timestamp", 4) for index in (0, 1)]


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_a_video_of_the_wrong_length(tmp_path):
    file = write_tabero(tmp_path / "in", videos=["agentview_rgb"])
    write_video(video_path(file, 1, "agentview_rgb"), stamped_frames(10))
    (finding,) = audited(tmp_path, file).findings
    assert (finding.episode_index, finding.check, finding.severity) == (1, "video_length", "error")
    assert finding.message == "video.agentview_rgb has 10 frames, but the episode has 11"


def test_depth_may_be_infinite_and_large_fields_are_read_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("tabero_lake.audit.consistency._BLOCK_VALUES", 2 * 16 * 16)
    depth = np.full((9, 16, 16), np.inf, "f4")
    depth[7, 1, 1] = np.nan
    file = write_generic(tmp_path / "depth.hdf5", [{"actions": np.zeros((9, 2)), "obs/front_depth": depth}])
    assert places(audited(tmp_path, file)) == [("c0", 0, "non_finite", "obs.front_depth", 7)]


def test_duplicates_across_collections_and_dtypes_spare_the_first(tmp_path, cli):
    actions = np.arange(12, dtype="f4").reshape(6, 2)
    first = write_generic(tmp_path / "a.hdf5", [Demo({"actions": actions}), Demo({"actions": actions + 1})])
    second = write_generic(
        tmp_path / "b.hdf5", [{"actions": a} for a in (actions.astype("f8"), actions.reshape(4, 3))]
    )
    result = audited(tmp_path, first, second)
    assert places(result) == [("c1", 0, "duplicate", "actions", None)]
    assert "c0 episode 0 (a.hdf5, demo_0)" in result.findings[0].message
    assert cli("audit", "--root", tmp_path / "root").exit_code == 0
    assert len(Lake(tmp_path / "root").episodes(where="duplicate_of is null")) == 3


def test_real_recordings_have_ten_duplicates_and_no_error(real_data, tmp_path):
    result = audited(tmp_path, *(real_data / name for name in ("isaaclab", "robomimic", "robosuite")))
    duplicates = [finding for finding in result.findings if finding.check == "duplicate"]
    assert result.errors == 0
    assert len(duplicates) == 10
    assert all(
        f.source_file.endswith("stack_teleop.hdf5") and "stack_annotated" in f.message for f in duplicates
    )


def test_a_frozen_or_black_camera_is_found_but_not_one_that_rests_with_the_robot(tmp_path):
    def rest(number, demo):
        if number == 3:
            stand_still(demo.arrays, 20, 70)

    file = write_tabero(
        tmp_path / "in", lengths=[FRAMES] * 4, rigid=True, videos=["agentview_rgb"], edit=rest
    )
    noise = np.random.default_rng(0).integers(0, 256, (FRAMES, 4, 6, 3), "u1").repeat(16, 1).repeat(16, 2)
    steps = np.arange(FRAMES)
    resting = noise[np.where((steps > 20) & (steps < 70), 20, steps)]
    for number, frames in enumerate([noise, noise[np.minimum(steps, 33)], noise // 32, resting]):
        write_video(video_path(file, number, "agentview_rgb"), frames)

    def freeze(number, demo):
        demo.arrays["obs/agentview_rgb"][50:] = demo.arrays["obs/agentview_rgb"][50]

    arrays = write_libero(tmp_path / "libero", lengths=[FRAMES], image_size=64, edit=freeze)
    assert places(audited(tmp_path, file, arrays)) == [
        ("c0", 1, "dead_camera", "video.agentview_rgb", 33),
        ("c0", 2, "dead_camera", "video.agentview_rgb", 0),
        ("c1", 0, "dead_camera", "obs.agentview_rgb", 50),
    ]
    assert Lake(tmp_path / "root").episodes(where="audit_errors = 0")["episode_index"].tolist() == [0, 3]


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_a_video_that_turns_dark_or_is_damaged_partway(tmp_path):
    file = write_tabero(tmp_path / "in", lengths=[60] * 4, rigid=True)
    noise = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), "u1").repeat(8, 1).repeat(8, 2)
    videos = [write_video(video_path(file, number, "agentview_rgb"), noise) for number in range(4)]
    write_video(videos[1], np.concatenate([noise[:30], noise[30:] // 24]))
    with av.open(videos[2]) as container:
        packet = next(islice(container.demux(), 30, None))
        start, stop = packet.pos + packet.size // 4, packet.pos + packet.size
    data = videos[2].read_bytes()
    videos[2].write_bytes(data[:start] + bytes(stop - start) + data[stop:])
    videos[3].write_bytes(data[:300])

    result = audited(tmp_path, file)

    found = [(each.episode_index, each.check, each.severity) for each in result.findings]
    assert found == [
        (1, "dead_camera", "error"),
        (2, "damaged_video", "error"),
        (3, "damaged_video", "error"),
    ]
    assert [each.frame for each in result.findings] == [30, pytest.approx(30, abs=4), None]


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_a_camera_that_an_rlds_dataset_leaves_blank_is_no_error(tmp_path, datasets):
    result = audited(tmp_path, f"{datasets}/rlds")
    assert result.errors == 0
    assert {each.field for each in result.findings if each.check == "absent_camera"} <= {
        "observation.image_3"
    }


def test_an_empty_demo_is_an_error(tmp_path):
    file = write_generic(tmp_path / "a.hdf5", [{"actions": np.ones((frames, 2))} for frames in (3, 0)])
    (finding,) = audited(tmp_path, file).findings
    assert (finding.episode_index, finding.check, finding.severity) == (1, "empty", "error")


@pytest.mark.parametrize(
    ("signals", "errors"),
    [
        ({"joints": "obs.radians"}, 0),
        ({"joints": "obs.degrees:degrees"}, 0),
        ({"joints": "obs.degrees:scale=1"}, 1),
        ({"joints": "obs.radians:degrees"}, 1),
        ({"gripper_opening": "obs.grip:closed=0,open=1", "gripper_command": "actions[0]:closed=0,open=1"}, 0),
        ({"gripper_opening": "obs.grip:closed=0,open=1", "gripper_command": "actions[0]:closed=1,open=0"}, 1),
    ],
)
def test_a_signal_that_is_named_against_its_values_is_an_error(tmp_path, signals, errors):
    angles, grip = np.linspace([0, -2.4], [0.5, -2], 12), np.repeat([[1.0], [0.0]], 6, axis=0)
    arrays = {"actions": grip, "obs/grip": grip, "obs/radians": angles, "obs/degrees": np.degrees(angles)}
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_generic(tmp_path / "a.hdf5", [arrays]), signals=signals)
    assert [(each.check, each.severity) for each in lake.audit().findings] == [
        ("convention", "error")
    ] * errors


def test_a_signal_that_its_adapter_finds_contradicted_is_an_error(tmp_path, monkeypatch):
    reasons = {"left.joints": "the values contradict radians", "gripper_opening": "its ends are not known"}
    monkeypatch.setattr(type(ADAPTERS["generic"]), "bindings", lambda *_: reasons)
    (finding,) = audited(
        tmp_path, write_generic(tmp_path / "a.hdf5", [{"actions": np.ones((3, 2))}])
    ).findings
    assert (finding.severity, finding.field) == ("error", "signal.left.joints")
    assert finding.message.endswith(reasons["left.joints"])


def test_an_episode_past_the_limit_says_so_and_is_still_checked_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("tabero_lake.audit.checks.MOST_FRAMES", 10)
    monkeypatch.setattr("tabero_lake.audit.consistency._BLOCK_VALUES", 6)

    def spoil(number, demo):
        demo.arrays["soft_extras/fem_bbox_dims"] = demo.arrays["obs/fem_bbox_dims"].copy()
        demo.arrays["soft_extras/fem_bbox_dims"][9, 1] = np.nan

    found = places(audited(tmp_path, write_tabero(tmp_path / "in", lengths=[11], edit=spoil)))
    name = "soft_extras.fem_bbox_dims"
    assert [each[2:] for each in found] == [
        ("non_finite", name, 9),
        ("copy_mismatch", name, 9),
        ("too_large", None, None),
    ]
