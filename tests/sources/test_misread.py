"""Recordings whose shapes and names suggest one convention while their values follow another."""

import json

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tabero_lake import Lake
from tabero_lake.errors import MissingSignal
from tabero_lake.model.bindings import bindings_from_json, bindings_to_json, parse_binding
from tabero_lake.physics.agreement import moves_like_a_panda
from tabero_lake.physics.kinematics import panda_pose
from tests.inside import track
from tests.recorders import Demo, write_generic, write_isaaclab, write_libero, write_tabero, write_ur5e
from tests.recorders.arm import HOME, Motion

STEPS = 9
OPEN = [1, 1, 1, 0, 0, 0, 1, 1, 1]
SWITCH = 2.0 * np.array(OPEN) - 1
JOINTS = "articulation/robot/joint_position"


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


def ingested(lake, paths, **options):
    assert lake.ingest(paths, "rec", **options).refused == ()
    return list(lake.select("rec"))


def with_environment(path, name, **more):
    with h5py.File(path, "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"env_name": name, "type": 2, **more})
    return path


def own_recorder(folder, *edits, **options):
    """A demo of Tabero's own recorder for each edit of its arrays."""

    def edit(number, demo):
        edits[number](demo.arrays)

    lengths = (STEPS,) * len(edits)
    return write_tabero(folder, lengths=lengths, rigid=True, pose_form="quaternion", edit=edit, **options)


def late(rows):
    return np.vstack([np.zeros_like(rows[:1]), rows[:-1]])


def test_the_gripper_command_of_taberos_own_recorder(lake, tmp_path):
    def joints(arrays):
        arrays["obs/actions"] = late(np.c_[arrays[f"states/{JOINTS}"][:, :7], SWITCH])

    def hybrid(arrays):
        arrays["obs/actions"] = late(arrays["actions"])

    def in_the_action(arrays):
        joints(arrays)
        arrays["actions"][:, 6] = [*SWITCH[:-1], -1]

    replay, forces, exact = ingested(lake, own_recorder(tmp_path, joints, hybrid, in_the_action))

    assert replay["signal.gripper_command"].tolist() == OPEN
    meaning = replay.describe("obs.actions").meaning
    assert meaning.description.startswith("Previous action") and not meaning.axes
    assert "signal.gripper_command" not in forces
    assert forces["signal.action_delta"][:, -1].tolist() == OPEN
    assert exact["signal.gripper_command"].tolist() == [*OPEN[:-1], 0]
    assert lake.signals("rec")["evidence"].str.contains("first row is zeros").any()


def test_an_action_is_absolute_only_near_the_pose(lake, tmp_path):
    def relative(arrays):
        arrays["actions"] = np.c_[np.full((STEPS, 3), 0.004), np.zeros((STEPS, 3)), SWITCH]

    def joints(arrays):
        arrays["actions"] = np.c_[arrays[f"states/{JOINTS}"][:, :7], SWITCH]

    episodes = ingested(lake, own_recorder(tmp_path, relative, joints, len, action_width=7))

    assert [each.row["action_kind"] for each in episodes] == ["unknown", "joint_positions", "absolute_pose"]
    for episode in episodes:
        moves = np.diff(episode["obs.eef_pose"][:, :3], axis=0)
        np.testing.assert_allclose(episode["signal.action_delta"][:-1, :3], moves, atol=1e-6)


@pytest.mark.parametrize("robot", ["UR10E", "Other"])
def test_tabero_on_another_arm_takes_joints_and_rate_from_the_simulator(lake, tmp_path, robot):
    def six_joints(arrays):
        finger = np.where(arrays["obs/gripper_pos"][:, 0] < 0.03, 0.025, -0.03)
        arrays["obs/gripper_pos"] = np.c_[finger, -finger]
        arrays["obs/expected"] = arrays.pop("obs/arm_joint_pos")[:, 1:]
        for group in ("states", "initial_state"):
            arrays[f"{group}/{JOINTS}"] = arrays[f"{group}/{JOINTS}"][:, 1:]

    path = own_recorder(tmp_path, six_joints)
    with_environment(path, f"Isaac-Drawer-{robot}-v0", sim_args={"dt": 1 / 120, "decimation": 4})
    [episode] = ingested(lake, path)

    assert (episode.row["fps"], episode.row["robot"]) == (30, "ur10e" if robot == "UR10E" else None)
    np.testing.assert_array_equal(episode["signal.joints"], episode["obs.expected"])
    if robot == "UR10E":
        np.testing.assert_allclose(episode["signal.state"][:, -1], [1, *OPEN[:-1]], atol=1e-6)
    else:
        with pytest.raises(MissingSignal, match=r"not a Panda.*gripper_opening=FIELD"):
            episode["signal.gripper_opening"]


@pytest.mark.parametrize(
    ("stem", "language"),
    [
        ("libero_10_task4_LIVING_ROOM_SCENE12_stack_both_mugs_replayed_demo", "stack both mugs"),
        ("libero_goal_task4_recorded_demo", "given"),
    ],
)
def test_the_instruction_in_a_tabero_file_name(lake, tmp_path, stem, language):
    path = write_tabero(tmp_path, lengths=[3], rigid=True, attributes=False)

    [episode] = ingested(lake, path.rename(path.with_stem(stem)), task="given")

    assert (episode.row["language"], episode.row["task_id"]) == (language, 4)


def test_the_aligned_series_of_softvtbench_0_2(lake, tmp_path):
    def newer(number, demo):
        for measure in ("max", "rms"):
            demo.arrays[f"obs/fem_kabsch_{measure}_pct"] = demo.arrays[
                f"obs/fem_deformation_{measure}"
            ].copy()
            demo.arrays[f"obs/fem_deformation_{measure}"] *= 1e-3
        demo.arrays["actions_binary"] = np.c_[demo.arrays["actions"][:, :6], SWITCH]
        demo.arrays["states/articulation/robot/body_incoming_joint_wrench"] = np.ones((STEPS, 17, 6))

    [episode] = ingested(lake, write_tabero(tmp_path, lengths=[STEPS], peaks=[4], metric=False, edit=newer))

    assert track(episode).signals.fem_rms.max() == pytest.approx(4)
    assert track(episode).signals.field_of("fem_rms") == "obs.fem_kabsch_rms_pct"
    units = {name.rsplit(".")[-1]: field.meaning.units for name, field in track(episode).fields.items()}
    assert (units["fem_kabsch_rms_pct"][0], units["fem_deformation_rms"]) == ("%", "")
    assert units["body_incoming_joint_wrench"] == "N, N m"
    assert episode.describe("actions_binary").axes[0].labels[-1] == "gripper"


@pytest.mark.parametrize("turn", [0, 1.2, np.pi])
@pytest.mark.parametrize("order", ["wxyz", "xyzw"])
def test_isaac_lab_without_format_version_is_read_by_kinematics(lake, tmp_path, order, turn):
    base = Rotation.from_euler("z", turn)

    def edit(number, demo):
        arrays, first = demo.arrays, order == "wxyz"
        turned = base * Rotation.from_quat(arrays["obs/eef_quat"], scalar_first=True)
        arrays["obs/eef_quat"] = turned.as_quat(scalar_first=first)
        arrays["states/articulation/robot/root_pose"][:, 3:] = base.as_quat(scalar_first=first)

    [episode] = ingested(lake, write_isaaclab(tmp_path / "a.hdf5", lengths=[STEPS], edit=edit))

    assert (episode.row["pose_form"], episode.row["root_pose_order"]) == (order, order)
    assert (
        track(episode)
        .signals.ee_rotation.approx_equal(base * panda_pose(episode["signal.joints"])[1], 1e-5)
        .all()
    )


def isaac_arm(path, name, edit, **more):
    write_isaaclab(path, lengths=[STEPS], edit=lambda number, demo: edit(demo.arrays))
    return with_environment(path, f"Isaac-Stack-{name}-IK-Rel-v0", **more)


def test_other_isaac_lab_robots(lake, tmp_path):
    def change_joints(arrays, change):
        for group in ("states", "initial_state"):
            arrays[f"{group}/{JOINTS}"] = change(arrays[f"{group}/{JOINTS}"])

    def suction(arrays):
        change_joints(arrays, lambda joints: joints[:, :6])
        arrays["obs/gripper_pos"] = -SWITCH[:, None]

    def bare(arrays):
        change_joints(arrays, lambda joints: joints[:, :6])
        arrays["actions"] = arrays["actions"][:, :6]
        del arrays["obs/gripper_pos"], arrays["obs/actions"]

    def merged(arrays):
        suction(arrays)
        arrays["states/articulation/robot/root_pose"][:, 3:] = [0, 0, 0, 1]

    files = [
        isaac_arm(tmp_path / "0.hdf5", "Unnamed", len),
        isaac_arm(
            tmp_path / "1.hdf5",
            "Other",
            lambda arrays: change_joints(arrays, lambda q: q * ([2] * 3 + [1] * 6)),
        ),
        isaac_arm(tmp_path / "2.hdf5", "UR10-Suction", suction),
        isaac_arm(tmp_path / "3.hdf5", "UR10", bare),
        isaac_arm(tmp_path / "4.hdf5", "UR10-Suction", merged, sim_args={"dt": 0.01, "decimation": 5}),
    ]
    panda, other, cup, reach, unsure = ingested(lake, files)

    assert [each.row["robot"] for each in (panda, other, cup)] == ["panda", None, None]
    with pytest.raises(MissingSignal, match="gripper_opening=FIELD:closed=X,open=Y"):
        other["signal.gripper_opening"]
    assert (cup["signal.joints"].shape, cup["signal.gripper_opening"].tolist()) == ((STEPS, 6), OPEN)
    assert reach["signal.action_delta"][:, -1].tolist() == [1] * STEPS
    assert reach["signal.state"].shape == (STEPS, 6)
    with pytest.raises(MissingSignal, match="loses its format_version"):
        unsure["signal.ee_rotvec"]


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.integers(0, 1000), st.floats(-3, 3), st.floats(-0.05, 0.05))
def test_a_panda_is_known_wherever_it_stands_and_however_long_its_tool(seed, turn, longer):
    motion = Motion(np.random.default_rng(seed), 40)
    tool = motion.position + motion.rotation.apply([0, 0, longer])
    placed = Rotation.from_euler("z", turn).apply(tool) + np.array([1, -2, 0.7])

    assert moves_like_a_panda(motion.joints, placed)
    assert not moves_like_a_panda(motion.joints, placed * 2)
    assert not moves_like_a_panda(motion.joints - HOME, placed)


@pytest.mark.parametrize("timing", ["before_action", "after_action"])
def test_libero_without_attributes(lake, tmp_path, timing):
    def edit(number, demo):
        demo.attrs = {}
        for path, rows in demo.arrays.items():
            if path.startswith("obs/") and timing == "before_action":
                demo.arrays[path] = np.concatenate([rows[:1], rows[:-1]])

    path = write_libero(tmp_path, lengths=[STEPS], suite="libero_10_no_noops", image_size=None, edit=edit)
    with h5py.File(path, "a") as file:
        file["data"].attrs.clear()

    [episode] = ingested(lake, path.rename(path.with_stem("STUDY_SCENE1_pick_up_the_book_demo")))

    found = [episode.row[name] for name in ("observation_timing", "suite", "language")]
    assert found == [timing, "libero_10", "pick up the book"]


def test_libero_prompts_with_the_file_name(lake, tmp_path):
    path = write_libero(tmp_path, lengths=[3], language="as the task file words it", image_size=None)

    [episode] = ingested(lake, path.rename(path.with_stem("open_the_top_drawer_demo")))

    assert (episode.row["language"], track(episode).signals.frame) == ("open the top drawer", "world")


def test_a_stall_leaves_the_rate_alone_and_the_audit_finds_it(lake, tmp_path):
    def stall(number, demo):
        demo.arrays["timestamp"][5:] += 3

    [episode] = ingested(lake, write_ur5e(tmp_path, lengths=[20], image_size=None, edit=stall))

    assert episode.row["fps"] == 10
    assert [(each.check, each.frame) for each in lake.audit().findings] == [("timestamp_gap", 5)]


def test_euler_states_share_one_branch_whichever_side_of_pi_they_start(lake, tmp_path):
    def reverse(number, demo):
        demo.arrays["tcp_pose_ur"] = demo.arrays["tcp_pose_ur"][:: 1 - 2 * number]

    episodes = ingested(lake, write_ur5e(tmp_path, image_size=None, edit=reverse))

    angles = np.vstack([episode["signal.state"][:, 3:6] for episode in episodes])
    assert np.ptp(angles[:, 0]) < 0.1
    recorded = Rotation.from_rotvec(np.vstack([episode["tcp_pose_ur"][:, 3:] for episode in episodes]))
    assert Rotation.from_euler("xyz", angles).approx_equal(recorded, 1e-5).all()


def test_attributes_that_differ_in_case_share_a_column_unless_one_demo_has_both(lake, tmp_path):
    attrs = [{"operator": "ann", "lab": 1, "LAB": 2}, {"Operator": "ann"}]
    ingested(
        lake, write_generic(tmp_path / "a.hdf5", [Demo({"actions": np.ones((2, 1))}, each) for each in attrs])
    )

    assert len(lake.episodes(where="operator = 'ann'")) == 2
    assert len(lake.episodes(where="lab + attr_lab = 3")) == 1


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2, unique=True),
    st.integers(-9, 9),
    st.sampled_from(["", ",previous", ",extra_last"]),
)
def test_a_binding_survives_its_text_and_its_json(ends, column, more):
    binding = parse_binding("left.gripper_command", f"a/b[{column}]:open={ends[1]},closed={ends[0]}{more}")

    assert binding.ends == tuple(ends)
    assert parse_binding("gripper_command", str(binding)) == binding
    assert bindings_from_json(json.loads(json.dumps(bindings_to_json({"x": binding})))) == {"x": binding}
