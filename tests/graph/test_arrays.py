"""The node table, the relations and the graph object, against the spec and the plain loops."""

import math

import numpy as np
import pytest

from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.graph import grip_flag, limits
from tabero_lake.graph.nodes import phase_bins
from tests.graph.made import assert_same, clustered, graph_of, irregular
from tests.graph.oracle import assert_matches


def still(task, frames, pose=0.0):
    return task, np.full((frames, 7), pose), np.zeros(frames)


@pytest.fixture(scope="module")
def graph():
    return graph_of(clustered(2, 3, 100))


@pytest.mark.parametrize("seed", range(30))
def test_random_demos_match_the_loops(seed):
    demos = irregular(seed)
    assert_matches(graph_of(demos), demos)


@pytest.mark.parametrize(
    "constants",
    [
        {"coarsen": 3, "dilations": (2, 3), "k_sibling": 2, "k_align": 7, "nbins_align": 3, "kernel_bw": 0.5},
        {"coarsen": 1, "k_sibling": 0, "k_align": 1},
        {"coarsen": np.int64(500), "k_sibling": 30000, "k_align": 0},
    ],
)
def test_other_constants_match_the_loops(constants):
    demos = clustered(3, 2, 30)
    assert_matches(graph_of(demos, **constants), demos, **constants)


@pytest.mark.parametrize(
    "demos",
    [[still(0, 2)], clustered(1, 1, 100), clustered(1, 4, 40), clustered(4, 1, 40)],
    ids=["one node", "one demo", "one task", "one demo a task"],
)
def test_graphs_without_some_relations(demos):
    assert_matches(graph_of(demos), demos)


@pytest.mark.parametrize("knn", ["auto", "exact", "approx"])
def test_a_pool_of_three_gives_fewer_edges(knn):
    graph = graph_of([still(0, 2, pose) for pose in (0, 0.1, 0.3)], knn=knn)
    assert [graph.neighbours(node, "sibling").tolist() for node in range(3)] == [[1, 2], [0, 2], [0, 1]]
    assert graph.edges.log_idf == pytest.approx([math.log(2)] * 3)


@pytest.mark.parametrize("knn", ["auto", "exact", "approx"])
def test_twenty_identical_poses(knn):
    demos = [still(0, 25)] * 2 + [still(1, 25)] * 2
    graph = graph_of(demos, knn=knn)
    assert len(graph.nodes) == 20
    assert_matches(graph, demos)
    assert_same(graph, graph_of(demos, knn=knn))


def test_the_worked_example_of_the_spec():
    frames = np.arange(263)
    joints = frames[:, None] * np.full(7, 0.01)
    nodes = graph_of([(0, joints, (frames >= 97) & (frames < 210))]).nodes
    assert nodes.n_members[:20].tolist() == [5] * 19 + [2]
    assert nodes.t_raw[18:22].tolist() == [90, 95, 97, 102]
    assert nodes.t_raw[42:45].tolist() == [207, 210, 215]
    assert nodes.grip.tolist() == [0] * 20 + [1] * 23 + [0] * 11
    # The net displacement over four steps, and over one.
    assert nodes.qdot[[0, 19], 0] == pytest.approx([0.04, 0.01], abs=1e-6)
    assert (nodes.t_frac[20], nodes.phase[20]) == pytest.approx((20 / 53, 97 / 262))


def test_a_phase_of_seven_tenths_is_in_bin_fourteen():
    assert phase_bins(graph_of([still(0, 101)]).nodes, 20).tolist() == [*range(20), 19]


def test_features_hold_neither_task_nor_stage(graph):
    nodes = graph.nodes
    expected = [
        [
            *q,
            *qdot,
            grip,
            *(wave(2**k * math.pi * float(t)) for k in range(4) for wave in (math.sin, math.cos)),
        ]
        for q, qdot, grip, t in zip(nodes.q, nodes.qdot, nodes.grip, nodes.t_frac, strict=True)
    ]
    features = nodes.features()
    assert (features.shape, features.dtype) == ((len(nodes), 23), np.float32)
    np.testing.assert_allclose(features, expected, atol=1e-6)


def test_the_relation_order_is_fixed(graph):
    names = [f"{way}{step}" for way in ("next", "prev") for step in (1, 2, 4, 8, 16)] + ["sibling", "align"]
    assert list(graph.relations.items()) == list(zip(names, range(12), strict=True))
    fewer = graph_of([still(0, 2)], dilations=[3]).relations
    assert fewer == {"next3": 0, "prev3": 5, "sibling": 10, "align": 11}


def test_neighbours_follow_the_edges_that_leave_a_node(graph):
    edges = graph.edges
    for name, rel in graph.relations.items():
        for node in range(len(graph.nodes)):
            expected = edges.dst[(edges.src == node) & (edges.rel == rel)]
            assert graph.neighbours(node, name).tolist() == expected.tolist()
    assert graph.neighbours(3, "next4").tolist() == [7]
    with pytest.raises(UsageError, match="did you mean 'sibling'"):
        graph.neighbours(0, "siblings")
    for node in (-1, len(graph.nodes), 1.5):
        with pytest.raises(UsageError, match="a node must be"):
            graph.neighbours(node, "align")


def test_a_segment_never_enters_the_next_demo():
    demos = [(0, np.arange(12.0)[:, None] + 100 * n, np.zeros(12)) for n in range(3)]
    graph = graph_of(demos)
    assert graph.segment(4, 3)["q"].ravel().tolist() == [105, 106, 107]
    assert graph.segment(4, 10**9)["frame"].tolist() == list(range(5, 12))
    assert graph.segment(8, 4, pad=True)["q"].ravel().tolist() == [210, 211, 211, 211]
    assert graph.origin(4) == ("made", 1, 5)


def test_ee_base_refuses_another_robot():
    with pytest.raises(Unsupported, match="a Panda has 7 joints"):
        _ = graph_of([(0, np.zeros((2, 6)), [0, 0])]).nodes.ee_base


def test_grip_flag_is_one_when_closed():
    fingers = [[0.04, -0.04], [0.001, -0.001], [0.035, -0.035], [0.0349, 0.0349]]
    assert grip_flag(fingers).tolist() == [0, 1, 0, 1]
    assert grip_flag(fingers).dtype == np.uint8
    assert grip_flag([0.02, -0.02]) == 1
    assert grip_flag([0.02, -0.02], threshold=0.01) == 0
    assert grip_flag(opening=[1, 0.9, 0.8, 0]).tolist() == [0, 0, 1, 1]
    assert grip_flag(None, close_command=[-1, 1]).tolist() == [0, 1]
    assert grip_flag([[0.04, -0.04]], close_command=[1]).tolist() == [0]


@pytest.mark.parametrize(
    ("fingers", "message"), [(None, "needs fingers"), ([0.04] * 5, "shape"), ([np.nan, 0], "NaN")]
)
def test_grip_flag_does_not_guess(fingers, message):
    with pytest.raises(UsageError, match=message):
        grip_flag(fingers)


@pytest.mark.parametrize(
    "options",
    [
        {"coarsen": 0},
        {"coarsen": 2.5},
        {"coarsen": 40000},
        {"k_align": -1},
        {"kernel_bw": 0},
        {"grip_open_thr": math.nan},
        {"dilations": (2, 1)},
        {"dilations": 4},
        {"dilations": range(1, 7)},
        {"seed": -1},
        {"k_siblings": 3},
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        graph_of([still(0, 2)], **options)


def test_too_many_edges_are_refused_before_the_search():
    demos = [still(0, 40_000)] * 2
    with pytest.raises(Unsupported, match=r"2,400,000,000 edges, and indptr \(int32\)"):
        graph_of(demos, coarsen=1, k_sibling=30_000)


@pytest.mark.parametrize(("what", "most"), [("tasks", 2**15), ("frames", 2**31 - 1), ("releases", 2**15 - 1)])
def test_limits_are_those_of_the_dtypes(what, most):
    limits.check_size(**{what: most})
    with pytest.raises(Unsupported, match=what):
        limits.check_size(**{what: most + 1})
