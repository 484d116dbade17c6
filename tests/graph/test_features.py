"""Graphs on other names than the joints, of views and sets, and of other robots."""

import warnings

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.graph import load_npz
from tests.graph.made import assert_same
from tests.inside import stretches
from tests.recorders import read_demos, write_generic, write_libero, write_tabero

MARKERS, MOVED = "obs/gripper_marker_motion", "signal.marker_displacement"


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


def touching(lake, folder, rank):
    """Ingests demos whose marker displacement has this rank, and returns that of all frames."""

    def edit(number, demo):
        markers = demo.arrays[MARKERS]
        modes = np.random.default_rng(0).normal(size=(rank, *markers[0, :, 0].shape))
        weights = np.random.default_rng(number + 1).normal(size=(len(markers), rank))
        markers[:, :, 1] = markers[:, :, 0] + np.tensordot(weights, modes, 1)

    file = write_tabero(folder, lengths=(30, 25, 28), edit=edit)
    lake.ingest(file, name="soft")
    markers = np.concatenate([demo.arrays[MARKERS] for demo in read_demos(file).values()])
    return (markers[:, :, 1] - markers[:, :, 0]).reshape(len(markers), -1)


def assert_neighbours(graph, features, legal, k):
    apart = np.where(legal, cdist(features, features), np.inf)
    expected = np.zeros_like(legal)
    np.put_along_axis(expected, np.argsort(apart, axis=1)[:, :k], True, axis=1)
    expected = (expected | expected.T) & legal
    found = graph.adjacency("sibling").tocoo()
    assert set(zip(*found.coords, strict=True)) == set(zip(*np.nonzero(expected), strict=True))
    weights = np.exp(-(apart[found.coords] ** 2) / (2 * graph.constants.kernel_bw**2))
    np.testing.assert_allclose(found.data, weights, atol=1e-4)


@pytest.mark.parametrize(("rank", "dims"), [(3, 32), (396, 396)])
def test_wide_features_are_projected_only_where_little_is_lost(lake, tmp_path, rank, dims):
    moved = touching(lake, tmp_path / "files", rank)
    graph = lake.build_graph(on=MOVED, k_sibling=2, out=tmp_path / "out")
    nodes = graph.nodes
    assert nodes.embedding.shape == (len(nodes), dims)
    assert graph.constants.kernel_bw == pytest.approx(0.15 * np.sqrt(moved.var(axis=0).sum()), rel=1e-4)
    legal = (nodes.owner[:, None] != nodes.owner) & (nodes.grip[:, None] == nodes.grip)
    assert_neighbours(graph, moved[nodes.t_raw], legal, 2)

    from_files = load_npz(tmp_path / "out")
    assert_same(graph, from_files)
    found, distances = from_files.locate(lake.select()[0][MOVED][nodes.t_raw[:3]])
    assert (found.ravel().tolist(), distances.max()) == ([0, 1, 2], pytest.approx(0, abs=1e-4))


def test_a_projection_follows_its_seed(lake, tmp_path, cli):
    touching(lake, tmp_path / "files", 396)
    one, again, other = (lake.build_graph(on=MOVED, dims=4, seed=seed).load() for seed in (1, 1, 2))
    assert_same(one, again)
    assert not np.array_equal(one.nodes.embedding, other.nodes.embedding)
    ran = cli("graph", "--on", MOVED, "--dims", 4, "--seed", 1, "--root", lake.root, "--workers", 1)
    assert f"396 values, projected to 4 that keep {one.record['on']['variance_kept']:.1%}" in ran.stdout
    assert one.record["on"]["variance_kept"] < 0.2


def test_several_names_count_equally_in_one_pool(lake, tmp_path):
    touching(lake, tmp_path / "files", 3)
    lake.select().map(lambda episode: {"code": 1e4 * episode[MOVED][:, 0, 0]}, store=True)
    lake.ingest(write_libero(tmp_path / "libero", image_size=None), name="libero")
    names = ["derived.code", "signal.joints"]
    with pytest.warns(LakeWarning, match=r"(?s)2 episodes are left out.*derived\.code"):
        graph = lake.build_graph(on=names, one_pool=True, k_sibling=3)
    values = {name: np.concatenate([episode[name] for episode in lake.select("soft")]) for name in names}
    scaled = np.hstack([each / np.sqrt(each.var(axis=0).sum()) for each in values.values()])
    nodes = graph.nodes
    assert_neighbours(graph, scaled[nodes.t_raw], nodes.owner[:, None] != nodes.owner, 3)
    assert graph.locate({name: each[nodes.t_raw[4:5]] for name, each in values.items()})[0] == 4
    with pytest.raises(LakeError, match="a dict with an array for each"):
        graph.locate(nodes.q)


def test_features_need_no_joints_but_must_be_finite(lake, tmp_path):
    touch = np.random.default_rng(0).normal(size=(3, 12, 5))
    touch[2, 7, 1] = np.inf
    lake.ingest(write_generic(tmp_path / "touch.hdf5", [{"actions": each, "touch": each} for each in touch]))
    with pytest.warns(LakeWarning) as caught:
        graph = lake.build_graph(on="touch").load()
    assert "touch is not finite at frame 7" in str(caught[0].message)
    np.testing.assert_array_equal(graph.nodes.embedding, touch[:2, ::5].reshape(-1, 5).astype("f4"))
    for options, message in [
        ({"on": "tuoch"}, "did you mean 'touch'"),
        ({"dims": 3}, "give --on too"),
        ({"on": "touch", "one_pool": True, "k_align": 2}, "no align edges"),
    ]:
        with pytest.raises(LakeError, match=message):
            lake.build_graph(**options)


def test_views_and_sets_lead_back_to_recorded_frames(lake, tmp_path):
    touching(lake, tmp_path / "files", 3)
    whole = lake.select()
    stretches(whole, [0, 1, 1], [4, 0, 12], [20, 9, 25]).freeze("parts")
    lake.build_graph(lake.select("parts").resample(10), coarsen=2)
    lake.ingest(write_tabero(tmp_path / "more", task=1, seed=4), name="soft")
    graph = lake.graph().load()
    assert (graph.stale, graph.demos["episode_index"].tolist()) == (False, [0, 1, 1])
    assert graph.segment(0, 3)["frame"].tolist() == [4, 6, 8]
    for node, q in enumerate(graph.nodes.q):
        _, episode, frame = graph.origin(node)
        np.testing.assert_array_equal(q, whole[episode]["signal.joints"][frame])
        np.testing.assert_array_equal(q, graph.stretch(node)["signal.joints"][0])


def test_two_arms_of_which_one_may_have_no_gripper(lake, tmp_path):
    left, right = np.random.default_rng(0).normal(size=(2, 6, 7)).astype("f4")
    fields = {
        "actions": left,
        "l": left,
        "r": right,
        "lg": np.array([1.0, 0, 0, 1, 1, 1]),
        "rg": np.array([1.0, 1, 0, 0, 1, 1]),
    }
    signals = {"right.joints": "r", "left.joints": "l", "left.gripper_opening": "lg:closed=0,open=1"}
    file = write_generic(tmp_path / "arms.hdf5", [fields])
    lake.ingest(file, name="both", signals=signals | {"right.gripper_opening": "rg:closed=0,open=1"})
    lake.ingest(file, name="one", signals=signals | {"right.gripper_opening": "none"})

    nodes = lake.build_graph("both", coarsen=1).nodes
    np.testing.assert_array_equal(nodes.q, np.hstack([left, right]))
    assert (nodes.grip.tolist(), nodes.stage.tolist()) == ([0, 1, 1, 1, 0, 0], [0, 0, 0, 1, 2, 2])
    nodes = lake.build_graph(stretches(lake.select("both"), [0], [1], [6]), coarsen=1, arm="right").nodes
    np.testing.assert_array_equal(nodes.q, right[1:])
    assert nodes.grip.tolist() == [0, 1, 1, 0, 0]
    with warnings.catch_warnings(action="error", category=LakeWarning):
        assert lake.build_graph("one", coarsen=1).nodes.grip.tolist() == [0, 1, 1, 0, 0, 0]
    with pytest.raises(LakeError, match="did you mean 'left'"):
        lake.build_graph("both", arm="lef")
