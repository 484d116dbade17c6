"""Graphs of each recorder's files, against the files read with h5py."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tabero_lake import Lake, LakeWarning
from tabero_lake.errors import Unsupported, UsageError
from tests.graph.made import closed, isaac_demos, libero_demos
from tests.graph.oracle import assert_matches
from tests.recorders import (
    read_demos,
    write_eden,
    write_generic,
    write_isaaclab,
    write_libero,
    write_tabero,
    write_ur5e,
)


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


def libero_graph(lake, folder, edit, lengths=(12,)):
    lake.ingest(write_libero(folder, lengths=lengths, image_size=None, edit=edit), name="libero")
    return lake.build_graph(coarsen=1)


def test_tabero_and_libero_share_a_graph(lake, tmp_path):
    lengths = {2: 14, 10: 31}
    libero = [
        write_libero(tmp_path / "l", lengths=lengths, language=f"task {n}", seed=n, image_size=None)
        for n in (10, 9)
    ]
    tabero = write_tabero(tmp_path / "t", lengths=lengths, pose_form="quaternion")
    lake.ingest(tmp_path / "l", name="a")
    lake.ingest(tmp_path / "t", name="b")
    graph = lake.build_graph()

    recorded = [demo.arrays for demo in read_demos(tabero).values()]
    # Plain string order puts task 10 first, although it was ingested second.
    demos = libero_demos(libero) + [
        (2, d["obs/arm_joint_pos"], closed(d["obs/gripper_pos"])) for d in recorded
    ]
    assert_matches(graph, demos)
    nodes, edges = graph.nodes, graph.edges
    assert nodes.task_names.tolist() == [path.stem for path in (*libero, tabero)]
    assert ((nodes.task_id[edges.src] == 2) & (nodes.task_id[edges.dst] < 2)).any()

    first = read_demos(libero[0])["demo_2"].arrays
    assert (graph.summary["ee"], graph.summary["a"]) == ("from_joints", "action_delta")
    np.testing.assert_allclose(nodes.a_raw[:13, :3], first["actions"][1:, :3] * 0.05, atol=1e-7)
    moves = recorded[1]["actions"][:, :3] - recorded[1]["obs/eef_pose"][:, :3]
    np.testing.assert_allclose(nodes.a_raw[-31:, :3], moves, atol=1e-6)
    alone = lake.build_graph("a", name="alone")
    np.testing.assert_array_equal(alone.nodes.ee_raw[:14], first["obs/ee_states"].astype("f4"))
    np.testing.assert_array_equal(alone.nodes.a_raw[:14], first["actions"].astype("f4"))
    ahead = alone.continuations(0, 14)
    np.testing.assert_array_equal(ahead["a"][ahead["mask"]], first["actions"][1:].astype("f4"))
    np.testing.assert_allclose(nodes.ee_base, nodes.ee_raw, atol=1e-5)
    for node in range(len(nodes)):
        collection, episode, frame = graph.origin(node)
        if frame == 5:
            joints = lake[collection].episode(episode)[
                {"a": "obs.joint_states", "b": "obs.arm_joint_pos"}[collection]
            ]
            np.testing.assert_array_equal(joints.values[frame].astype("f4"), nodes.q[node])


def test_grip_is_measured_and_stage_is_commanded(lake, tmp_path):
    def edit(number, demo):
        demo.arrays["actions"][:, 6] = [-1, 1, 1, -1, 1, -1]
        demo.arrays["obs/gripper_states"] = np.outer([0.04, 0.04, 0.001, 0.001, 0.001, 0.04], [1, -1])

    nodes = libero_graph(lake, tmp_path, edit, lengths=(6,)).nodes
    assert nodes.grip.tolist() == [0, 0, 1, 1, 1, 0]
    assert nodes.stage.tolist() == [0, 0, 0, 1, 1, 2]
    assert not lake.build_graph(grip_open_thr=0.0005).nodes.grip.any()


@pytest.mark.parametrize("fault", ["absent", "not finite"])
@pytest.mark.parametrize(
    ("write", "fingers"), [(write_libero, "obs/gripper_states"), (write_tabero, "obs/gripper_pos")]
)
def test_without_fingers_grip_follows_the_command(lake, tmp_path, write, fingers, fault):
    def edit(number, demo):
        demo.arrays[fingers][3] = np.nan
        if fault == "absent":
            del demo.arrays[fingers]
            for other_measure in ("obs/gripper_width", "obs/eef_pose"):
                demo.arrays.pop(other_measure, None)

    lake.ingest(write(tmp_path / "files", lengths=(6,), edit=edit), name="demos")
    assert lake.build_graph(coarsen=1).nodes.grip.tolist() == [0, 0, 1, 1, 0, 0]


def test_an_arm_without_a_gripper_is_always_open(lake, tmp_path):
    def edit(number, demo):
        del demo.arrays["obs/gripper_states"]
        demo.arrays["actions"] = demo.arrays["actions"][:, :6]

    with pytest.raises(Unsupported, match="gripper_opening=none"):
        libero_graph(lake, tmp_path, edit)
    lake.name_signals("libero", {"gripper_opening": "none"})
    nodes = lake.build_graph(coarsen=1).nodes
    assert not nodes.grip.any()
    assert np.isfinite(nodes.a_raw[:, :6]).all()
    assert np.isnan(nodes.a_raw[:, 6]).all()


def test_short_and_non_finite_demos_are_left_out(lake, tmp_path):
    def edit(number, demo):
        if number == 2:
            demo.arrays["obs/joint_states"][4, 1] = np.inf

    with pytest.warns(LakeWarning, match=r"(?s)2 episodes are left out.*has 1 frame.*not finite at frame 4"):
        graph = libero_graph(lake, tmp_path, edit, lengths=(1, 8, 9, 2))
    assert graph.demos["episode_index"].tolist() == [1, 3]
    assert [item["episode_index"] for item in lake.graph().summary["left_out"]] == [0, 2]


def test_a_graph_without_edges_is_stored(lake, tmp_path):
    lake.ingest(write_isaaclab(tmp_path / "stack.hdf5", lengths=(2,)))
    lake.build_graph()
    assert (len(lake.graph().nodes), len(lake.graph().edges)) == (1, 0)


def test_ur5e_tasks_are_instructions(lake, tmp_path):
    wipe = write_ur5e(tmp_path / "ur" / "a", lengths={10: 9, 2: 12}, language="wipe", image_size=None)
    lift = write_ur5e(tmp_path / "ur" / "b", lengths=(15,), language="lift", image_size=None, seed=1)
    lake.ingest(tmp_path / "ur")
    graph = lake.build_graph()
    files = [(task, read_demos(path)[""].arrays) for task, path in ((0, *lift), (1, wipe[1]), (1, wipe[0]))]
    assert_matches(graph, [(task, d["joint_positions"], d["gripper_state"] == 0) for task, d in files])
    assert graph.nodes.task_names.tolist() == ["lift", "wipe"]
    assert graph.nodes.stage[graph.nodes.demo_ptr[1:] - 1].tolist() == [1, 1, 1]

    lake.ingest(write_isaaclab(tmp_path / "panda.hdf5"))
    with pytest.raises(Unsupported, match=r"different joint counts.*(?=.*has 6 joints)(?=.*has 7 joints)"):
        lake.build_graph()


def test_a_source_without_poses_has_nan_in_ee_raw(lake, tmp_path):
    lake.ingest(write_eden(tmp_path / "eden.hdf5"))
    nodes = lake.build_graph().nodes
    assert np.isnan(nodes.ee_raw).all()
    assert np.isfinite(nodes.q_raw).all()


def test_data_without_joints_is_unsupported(lake, tmp_path):
    lake.ingest(write_generic(tmp_path / "unknown.hdf5"))
    with pytest.raises(Unsupported, match="lacks the signal joints"):
        lake.build_graph()


def test_task_by_overrides_the_instruction(lake, tmp_path):
    def edit(number, demo):
        demo.attrs["seed"] = (10, 9, 10)[number]

    lake.ingest(write_isaaclab(tmp_path / "stack.hdf5", lengths=(7, 8, 9), edit=edit))
    assert lake.build_graph().nodes.task_names.tolist() == ["stack"]
    graph = lake.build_graph(task_by="seed")
    assert graph.nodes.task_names.tolist() == ["9", "10"]
    assert graph.demos["episode_index"].tolist() == [1, 0, 2]
    with pytest.raises(UsageError, match="did you mean 'seed'"):
        lake.build_graph(task_by="sead")


def test_real_isaac_lab_files(lake, real_data):
    files = sorted((real_data / "isaaclab").glob("*.hdf5"))
    lake.ingest(files, name="stack")
    lake.build_graph(task_by="source_file", knn="exact")
    graph = lake.graph()
    assert_matches(graph, isaac_demos(files))

    recorded = [demo.arrays for path in files for demo in read_demos(path).values()]
    position, wxyz = (np.concatenate([d[name] for d in recorded]) for name in ("obs/eef_pos", "obs/eef_quat"))
    for poses in (graph.nodes.ee_base, graph.nodes.ee_raw):
        np.testing.assert_allclose(poses[:, :3], position, atol=2e-6)
        error = Rotation.from_rotvec(poses[:, 3:]) * Rotation.from_quat(wxyz, scalar_first=True).inv()
        assert error.magnitude().max() < 1e-5
