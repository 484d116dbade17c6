"""The pynndescent search. It is one test, so that parallel test runs compile pynndescent only once."""

import warnings

import numpy as np
import pytest
from distributed import Client

from tabero_lake import Lake, LakeWarning
from tabero_lake.graph import division
from tabero_lake.neighbours import approx, compiling, walk
from tabero_lake.neighbours.exact import nearest
from tests.graph.made import assert_same, clustered, graph_of, irregular, isaac_demos
from tests.graph.oracle import assert_matches


@pytest.mark.slow
def test_approximate_search(subtests, request, tmp_path, monkeypatch):
    demos = clustered(12, 30, 180)
    graph = graph_of(demos, knn="approx", nbins_align=4, seed=3)

    with subtests.test("recall on demos that cluster by task"):
        exact = graph_of(demos, nbins_align=4)
        for name, rel in (("sibling", 10), ("align", 11)):
            found, true = (pairs(built.edges, rel) for built in (graph, exact))
            assert len(found & true) >= 0.95 * len(true)
            reported = graph.summary["relations"][name]
            assert reported["pools"]["approx"] > 2 * reported["pools"]["exact"]
            assert reported["recall"] == pytest.approx(len(found & true) / len(true), abs=0.02)

    with subtests.test("the same graph on worker processes"):
        assert_same(graph, graph_of(demos, knn="approx", nbins_align=4, seed=3, workers=2))

    with (
        subtests.test("the same graph on a worker with threads"),
        Client(
            processes=False,
            n_workers=1,
            threads_per_worker=2,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ),
    ):
        assert_same(graph, graph_of(demos, knn="approx", nbins_align=4, seed=3, workers=None))

    with subtests.test("no illegal or missing edge"):
        identical = [(task, np.zeros((90, 7)), np.zeros(90)) for task in (0, 0, 0, 1, 1, 1)]
        for case in [identical, *map(irregular, range(10))]:
            recalls = assert_matches(
                graph_of(case, knn="approx", nbins_align=1), case, exact=False, nbins_align=1
            )
            assert min(recalls) >= 0.95

    with subtests.test("a pool with poor recall is searched exactly"), monkeypatch.context() as patch:
        patch.setattr(approx, "_link", lambda points, links, _: np.zeros((len(points), links), int))
        patch.setattr(walk, "walk", lambda points, labels, *_: nearest(points[::-1], labels, 8))
        case = clustered(1, 8, 100)
        rescued = graph_of(case, knn="approx")
        assert_matches(rescued, case)
        assert rescued.summary["relations"]["sibling"]["method"] == "exact"

    with subtests.test("one pool, split into overlapping parts"), monkeypatch.context() as patch:
        whole = graph_of(demos, one_pool=True)
        patch.setattr(division, "PART_NODES", 4000)
        searched = []
        patch.setattr(
            approx,
            "neighbour_links",
            lambda points, *rest: searched.append(len(points)) or compiling.neighbour_links(points, *rest),
        )
        split = graph_of(demos, knn="approx", one_pool=True)
        assert len(searched) == 4 * 5
        assert sum(searched) < 2 * len(split.nodes)
        found, true = pairs(split.edges, 10), pairs(whole.edges, 10)
        assert split.summary["relations"]["sibling"]["method"] == "approx"
        assert len(found & true) >= 0.97 * len(true)

    with subtests.test("compiling is announced until it is done"), monkeypatch.context() as patch:
        patch.setattr(compiling, "_stamp", lambda: tmp_path / "stamp")
        compiling._compile.cache_clear()
        with pytest.warns(LakeWarning, match="compiling pynndescent"):
            graph_of(clustered(1, 8, 100), knn="approx")
        with warnings.catch_warnings(action="error", category=LakeWarning):
            graph_of(clustered(1, 8, 100), knn="approx")

    with subtests.test("real Isaac Lab files"):
        files = sorted((request.getfixturevalue("real_data") / "isaaclab").glob("*.hdf5"))
        lake = Lake(tmp_path, workers=1)
        lake.ingest(files, name="stack")
        lake.build_graph(task_by="source_file", knn="approx")
        assert min(assert_matches(lake.graph(), isaac_demos(files), exact=False)) >= 0.95
        assert all(
            lake.graph().summary["relations"][name]["pools"]["approx"] for name in ("sibling", "align")
        )


def pairs(edges, rel):
    return set(zip(edges.src[edges.rel == rel].tolist(), edges.dst[edges.rel == rel].tolist(), strict=True))
