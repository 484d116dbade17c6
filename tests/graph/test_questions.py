"""What a graph answers, against plain loops."""

import math

import numpy as np
import pytest
from PIL import Image

from tabero_lake import Lake, LakeError
from tabero_lake.graph import load_npz, locating
from tests.graph.made import clustered, graph_of
from tests.recorders import read_demos, write_libero


@pytest.fixture(scope="module")
def graph():
    return graph_of(clustered(3, 4, 40), coarsen=2)


def plain_locate(nodes, q, k, allowed):
    ranked = sorted((math.dist(q, nodes.q[node]), node) for node in range(len(nodes)) if allowed(node))
    return (ranked + [(math.inf, -1)] * k)[:k]


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize(
    ("filters", "tasks", "demos"),
    [
        ({}, range(3), range(12)),
        ({"task": ["task 2", 0]}, (0, 2), range(12)),
        ({"task": "task 1", "demo": [0, 5]}, [1], [5]),
        ({"task": 0, "demo": 11}, [], []),
    ],
)
def test_locate(graph, monkeypatch, pruned, filters, tasks, demos):
    monkeypatch.setattr(locating, "_PRUNE_FROM", 0 if pruned else 999)
    nodes, rng = graph.nodes, np.random.default_rng(0)
    q, grip, own = rng.normal(0, 0.3, (20, 7)), rng.integers(0, 2, 20), rng.integers(0, 12, 20)
    found, distances = graph.locate(q, grip=grip, k=12, exclude_demo=own, **filters)
    for row in range(20):

        def allowed(node, row=row):
            listed = nodes.task_id[node] in tasks and nodes.owner[node] in demos
            return listed and nodes.grip[node] == grip[row] and nodes.owner[node] != own[row]

        apart, nearest = zip(*plain_locate(nodes, q[row], 12, allowed), strict=True)
        assert (found[row].tolist(), distances[row].tolist()) == (list(nearest), pytest.approx(apart))


def test_one_query_or_none(graph):
    assert [each.tolist() for each in graph.locate(graph.nodes.q[5])] == [[[5]], [[0]]]
    assert graph.locate(np.empty((0, 7)), k=3)[0].shape == (0, 3)


@pytest.mark.parametrize(
    ("q", "options", "message"),
    [
        (np.zeros((2, 6)), {}, "a row of 7 values"),
        ([[0] * 7, [np.nan] * 7], {}, "not finite"),
        (np.zeros((2, 7)), {"grip": [0.04, 0.01]}, "1 for closed"),
        (np.zeros((2, 7)), {"grip": [1, 0, 1]}, "each of the 2 queries"),
        (np.zeros((2, 7)), {"task": "task 9"}, "unknown task"),
        (np.zeros((2, 7)), {"demo": 12}, "from 0 to 11"),
        (np.zeros((2, 7)), {"k": 0}, "k must be"),
    ],
)
def test_bad_questions(graph, q, options, message):
    with pytest.raises(LakeError, match=message):
        graph.locate(q, **options)


def test_continuations_and_origins_in_any_shape(graph):
    demos, last = clustered(3, 4, 40), int(graph.nodes.demo_ptr[6]) - 1
    found = graph.continuations([[1, last], [-1, 0]], 6)
    frame = int(graph.nodes.t_raw[last] - graph.nodes.raw_ptr[5])
    left = len(demos[5][1]) - frame
    assert found["mask"].tolist() == [[[True] * 6, [n < left for n in range(6)]], [[False] * 6, [True] * 6]]
    np.testing.assert_array_equal(found["q"][0, 0], demos[0][1][2:8].astype("f4"))
    np.testing.assert_array_equal(
        found["q"][0, 1, left - 1 :], np.tile(demos[5][1][-1].astype("f4"), (7 - left, 1))
    )
    assert np.isnan(found["q"][1, 0]).all()

    origins = {name: values.tolist() for name, values in graph.origins([last, -1]).items()}
    assert origins.pop("phase") == pytest.approx([frame / (frame + left - 1), np.nan], nan_ok=True)
    assert origins == {
        "task": [1, -1],
        "demo": [5, -1],
        "collection": ["made", ""],
        "episode_index": [5, -1],
        "frame": [frame, -1],
    }


def test_matrices_hold_every_edge(graph):
    assert (graph.edge_index.dtype, graph.edge_type.dtype) == (np.int64, np.int64)
    for name, rel in graph.relations.items():
        dense, chosen = np.zeros((len(graph.nodes),) * 2, "f4"), graph.edge_type == rel
        dense[tuple(graph.edge_index[:, chosen])] = graph.edges.w[chosen]
        np.testing.assert_array_equal(graph.adjacency(name).toarray(), dense)
    assert graph.adjacency("next4")[[0], [4]] == 1


@pytest.mark.parametrize("within_task", [False, True])
def test_score(within_task):
    # The two tasks run the same way backwards and forwards, so that the filter matters.
    forwards = [(0, q * 0.6, grip) for _, q, grip in clustered(1, 4, 40)]
    graph = graph_of(forwards + [(1, q[::-1] + 0.01, grip[::-1]) for _, q, grip in forwards[:2]], coarsen=2)
    nodes, verdicts = graph.nodes, []
    for node in range(len(nodes)):

        def allowed(other, node=node):
            same = nodes.grip[other] == nodes.grip[node] and (
                not within_task or nodes.task_id[other] == nodes.task_id[node]
            )
            return same and nodes.owner[other] != nodes.owner[node]

        ((apart, other),) = plain_locate(nodes, nodes.q[node], 1, allowed)
        verdicts.append((abs(nodes.phase[other] - nodes.phase[node]) <= 0.05, apart <= 0.10))
    score, right = graph.score(within_task=within_task), np.all(verdicts, axis=1)
    assert 0 < score["right"] == right.mean() < 1
    assert [score["phase_right"], score["pose_right"]] == np.mean(verdicts, axis=0).tolist()
    assert [task["right"] for task in score["tasks"]] == [right[nodes.task_id == n].mean() for n in (0, 1)]


def test_a_node_leads_to_its_pictures_until_its_episode_changes(tmp_path):
    lake, file = Lake(tmp_path / "root", workers=1), write_libero(tmp_path / "files", lengths=(9, 14))
    lake.ingest(file, name="libero")
    graph = lake.build_graph(out=tmp_path / "out")
    node = int(graph.nodes.demo_ptr[1]) + 1
    frame, recorded = graph.origin(node).frame, read_demos(file)["demo_1"].arrays["obs/agentview_rgb"]
    np.testing.assert_array_equal(
        graph.stretch(node)["obs.agentview_rgb"], recorded[frame:][: graph.nodes.n_members[node]]
    )
    with pytest.raises(LakeError, match="does not know its lake"):
        load_npz(tmp_path / "out").stretch(node)

    lake.ingest(write_libero(tmp_path / "files", lengths=(9, 15), seed=5), name="libero", replace=True)
    np.testing.assert_array_equal(
        lake.graph(allow_stale=True).stretch(node, 99)["obs.agentview_rgb"], recorded[frame:]
    )
    lake.gc(older_than=0)
    with pytest.raises(LakeError, match="has changed or gone"):
        lake.graph(allow_stale=True).stretch(node)


def test_the_command_scores_and_draws(cli, suites_root, tmp_path):
    ran = cli("graph", "--root", suites_root, "--workers", 1, "--score", "--plot", tmp_path / "g.png")
    assert f"{Lake(suites_root).graph().score()['right']:.1%} of" in ran.stdout
    assert Image.open(tmp_path / "g.png").format == "PNG"
