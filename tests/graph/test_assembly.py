"""However a build is cut into tasks, blocks and shards, the graph is the same; and it opens lazily."""

import io
import pickle

import numpy as np
import pytest

from tabero_lake import Lake
from tabero_lake.graph import assembly, division, linking, load_npz, locating, pools, table
from tabero_lake.store import groups
from tests.graph.made import assert_same, clustered, graph_of, irregular
from tests.graph.oracle import assert_matches


@pytest.fixture
def in_small_pieces(monkeypatch):
    def shrink():
        monkeypatch.setattr(assembly, "_FRAMES_PER_TASK", 100)
        monkeypatch.setattr(pools, "BLOCK_NODES", 17)
        monkeypatch.setattr(linking, "_NODES_PER_TASK", 30)
        monkeypatch.setattr(division, "PART_NODES", 11)
        monkeypatch.setattr(groups, "_CHUNK_BYTES", 256)
        monkeypatch.setattr(groups, "SHARD_BYTES", 1024)
        monkeypatch.setattr(table, "_KEPT_BYTES", 0)
        monkeypatch.setattr(table, "_BLOCK_BYTES", 300)
        monkeypatch.setattr(locating, "_BLOCK_NODES", 13)

    return shrink


@pytest.mark.parametrize("seed", range(4))
def test_small_pieces_match_the_oracle(in_small_pieces, seed):
    in_small_pieces()
    assert_matches(graph_of(irregular(seed), nbins_align=2), irregular(seed), nbins_align=2)


def test_small_pieces_give_the_same_files_and_answers(in_small_pieces, suites_root, tmp_path):
    lake = Lake(suites_root, workers=1)
    whole = lake.build_graph(out=tmp_path / "whole", coarsen=2).load()
    asked = whole.nodes.q[::3] + 0.01
    located = whole.locate(asked, k=3)
    in_small_pieces()
    lake.build_graph(out=tmp_path / "pieces", coarsen=2)
    for name in ("g_nodes.npz", "g_edges.npz"):
        written = (tmp_path / "pieces" / name).read_bytes()
        np.savez(by_numpy := io.BytesIO(), **np.load(tmp_path / "whole" / name))
        assert written == (tmp_path / "whole" / name).read_bytes() == by_numpy.getvalue()
    assert not list(suites_root.rglob("scratch"))

    lazy = pickle.loads(pickle.dumps(lake.graph()))
    assert (set(vars(lazy.nodes)), set(vars(lazy.edges))) == ({"task_names"}, set())
    np.testing.assert_array_equal(lazy.locate(asked, k=3), located)
    np.testing.assert_equal(lazy.continuations(located[0], 9), whole.continuations(located[0], 9))
    np.testing.assert_array_equal(lazy.neighbours(7, "sibling"), whole.neighbours(7, "sibling"))
    assert (lazy.summary, lazy.score(), lazy.origin(40)) == (whole.summary, whole.score(), whole.origin(40))
    assert (set(vars(lazy.nodes)), set(vars(lazy.edges))) == ({"task_names", "demo_ptr", "raw_ptr"}, set())
    assert_same(lazy, load_npz(tmp_path / "whole"))


def test_a_loaded_graph_outlives_its_files(suites_root):
    lake = Lake(suites_root, workers=1)
    loaded = lake.build_graph().load()
    lake.remove("graph", graph=True)
    assert loaded.neighbours(0, "next1").tolist() == [1]
    assert loaded.summary["demos"] == 6


@pytest.mark.parametrize("pieces", [False, True])
def test_one_pool_excludes_only_the_own_demo(in_small_pieces, pieces):
    if pieces:
        in_small_pieces()
    graph = graph_of(clustered(3, 2, 40), one_pool=True, k_sibling=3)
    nodes, expected = graph.nodes, set()
    for node, q in enumerate(nodes.q):
        others = [other for other in range(len(nodes)) if nodes.owner[other] != nodes.owner[node]]
        for other in sorted(others, key=lambda other: np.linalg.norm(nodes.q[other] - q))[:3]:
            expected |= {(node, other), (other, node)}
    assert set(zip(*graph.adjacency("sibling").tocoo().coords, strict=True)) == expected
    assert graph.summary["relations"]["align"]["edges"] == 0
    reached = len({nodes.owner[other] for node, other in expected if node == 0})
    assert graph.edges.log_idf[0] == pytest.approx(np.log(1 + reached / 5))


def test_identical_points_share_their_edges_evenly():
    rng = np.random.default_rng(0)
    demos = [(0, np.vstack([np.zeros((10, 3)), rng.normal(size=(4, 3))]), np.zeros(14)) for _ in range(12)]
    graph = graph_of(demos, one_pool=True, coarsen=1, k_sibling=2)
    q, edges = graph.nodes.q, graph.adjacency("sibling")
    still = np.flatnonzero(~q.any(axis=1))
    assert set(np.diff(edges[still][:, still].indptr)) == {4}
    for node in range(len(q)):
        apart = np.linalg.norm(q - q[node], axis=1)
        true = np.sort(apart[graph.nodes.owner != graph.nodes.owner[node]])[:2]
        np.testing.assert_array_equal(np.sort(apart[graph.neighbours(node, "sibling")])[:2], true)
