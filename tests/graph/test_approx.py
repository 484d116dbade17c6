"""Both approximate searches, against the oracle and against full distance matrices."""

import warnings

import numpy as np
import pytest
from distributed import Client
from scipy.spatial.distance import cdist

from tabero_lake import Lake, LakeWarning
from tabero_lake.graph import division, linking
from tabero_lake.neighbours import approx, descent
from tests.graph.made import assert_same, clustered, graph_of, irregular, isaac_demos
from tests.graph.oracle import assert_matches
from tests.graph.test_exact import KINDS, make_pool

# While one test process compiles pynndescent, the others wait for it.
both = pytest.mark.parametrize("knn", ["approx", pytest.param("pynndescent", marks=pytest.mark.slow)])


@both
def test_recall_on_demos_that_cluster_by_task(knn):
    demos = clustered(6, 20, 180)
    graph, exact = graph_of(demos, knn=knn, nbins_align=2, seed=3), graph_of(demos, nbins_align=2)
    for name, rel in (("sibling", 10), ("align", 11)):
        found, true = (pairs(built.edges, rel) for built in (graph, exact))
        assert len(found & true) >= 0.95 * len(true)
        reported = graph.summary["relations"][name]
        assert reported["pools"]["approx"] > 2 * reported["pools"]["exact"]
        assert reported["recall"] == pytest.approx(len(found & true) / len(true), abs=0.02)


@pytest.mark.slow
@both
def test_the_same_graph_on_any_workers(knn, monkeypatch):
    demos = clustered(6, 20, 180)
    graph = graph_of(demos, knn=knn, nbins_align=2, seed=3)
    assert_same(graph, graph_of(demos, knn=knn, nbins_align=2, seed=3, workers=2))
    monkeypatch.setattr(division, "PART_NODES", 1000)
    divided = graph_of(demos, knn=knn, nbins_align=2, seed=3)
    with Client(
        processes=False,
        n_workers=1,
        threads_per_worker=2,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ):
        assert_same(divided, graph_of(demos, knn=knn, nbins_align=2, seed=3, workers=None))


@both
def test_no_illegal_or_missing_edge(knn):
    identical = [(task, np.zeros((90, 7)), np.zeros(90)) for task in (0, 0, 0, 1, 1, 1)]
    for case in [identical, *map(irregular, range(10))]:
        assert (
            min(assert_matches(graph_of(case, knn=knn, nbins_align=1), case, exact=False, nbins_align=1))
            >= 0.95
        )


@pytest.mark.parametrize("kind", KINDS)
def test_cells_give_distinct_legal_neighbours_and_nearly_all(kind, monkeypatch):
    monkeypatch.setattr(approx, "_VISITS_AT_ONCE", 2000)
    points, labels = make_pool(kind)
    queries = np.arange(0, len(points), 3)
    index = approx.build_index(points, labels, 8, np.random.default_rng(0))
    found = approx.approximate(points, labels, 8, queries, index)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found)
    assert (labels[found] != labels[queries, None])[found >= 0].all()
    # Single precision cannot rank these, which the search notices; see the next test.
    if kind not in ("nearly identical", "close in single precision", "an outlier"):
        distances = np.where(labels[queries, None] == labels, np.inf, cdist(points[queries], points))
        got = np.where(found < 0, np.inf, np.take_along_axis(distances, found, axis=1))
        assert (got <= np.sort(distances)[:, 7:8]).mean() >= 0.98


@pytest.mark.parametrize("part", [10_000, 100])
def test_a_pool_with_poor_recall_is_searched_exactly(part, monkeypatch):
    monkeypatch.setattr(division, "PART_NODES", part)
    rng = np.random.default_rng(0)
    close = [rng.integers(0, 5, (100, 1)) + rng.normal(0, 1e-5, (100, 7)) for _ in range(8)]
    case = [(0, q.astype(np.float32), np.zeros(100)) for q in close]
    rescued = graph_of(case, knn="approx")
    assert_matches(rescued, case)
    assert rescued.summary["relations"]["sibling"]["method"] == "exact"


def test_parts_change_nothing_and_the_reported_recall_is_the_true_one(monkeypatch):
    monkeypatch.setattr(approx, "_AIMED_RECALL", 0.7)
    monkeypatch.setattr(linking, "_LEAST_RECALL", 0)
    rng, answers, finish = np.random.default_rng(0), [], linking.pool_edges
    monkeypatch.setattr(linking, "pool_edges", lambda *given: answers.append(given[2]) or finish(*given))
    demos = [(0, rng.normal(size=(50, 12)), np.zeros(50)) for _ in range(20)]
    whole = graph_of(demos, knn="approx", one_pool=True, coarsen=1)
    monkeypatch.setattr(division, "PART_NODES", 300)
    assert_same(whole, graph_of(demos, knn="approx", one_pool=True, coarsen=1))

    q, owner = whole.nodes.q, whole.nodes.owner
    true = np.where(owner[:, None] == owner, np.inf, cdist(q, q)).argsort()[:, :8]
    recall = np.mean([len(set(one) & set(other)) / 8 for one, other in zip(true, answers[0], strict=True)])
    assert 0.65 < recall < 0.85
    assert whole.summary["relations"]["sibling"]["recall"] == pytest.approx(recall)


@pytest.mark.slow
def test_compiling_is_announced_until_it_is_done(tmp_path, monkeypatch):
    monkeypatch.setattr(descent, "_stamp", lambda: tmp_path / "stamp")
    descent._compile.cache_clear()
    with pytest.warns(LakeWarning, match="compiling pynndescent"):
        graph_of(clustered(1, 8, 100), knn="pynndescent")
    with warnings.catch_warnings(action="error", category=LakeWarning):
        graph_of(clustered(1, 8, 100), knn="pynndescent")


@both
def test_real_isaac_lab_files(knn, real_data, tmp_path):
    files = sorted((real_data / "isaaclab").glob("*.hdf5"))
    lake = Lake(tmp_path, workers=1)
    lake.ingest(files, name="stack")
    graph = lake.build_graph(task_by="source_file", knn=knn)
    assert min(assert_matches(graph, isaac_demos(files), exact=False)) >= 0.95
    assert all(graph.summary["relations"][name]["pools"]["approx"] for name in ("sibling", "align"))


def pairs(edges, rel):
    return set(zip(edges.src[edges.rel == rel].tolist(), edges.dst[edges.rel == rel].tolist(), strict=True))
