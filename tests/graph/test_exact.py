"""The pruned search, on pools large enough to be pruned, against a full distance matrix."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tabero_lake.graph import linking
from tabero_lake.neighbours import approx, recall
from tabero_lake.neighbours.exact import nearest
from tabero_lake.neighbours.recall import brute_force, count_hits
from tests.graph.made import clustered, graph_of

SIZE = 2200
KINDS = [
    "clusters",
    "mixed",
    "two labels",
    "a label each",
    "three strangers",
    "identical",
    "ties",
    "nearly identical",
    "far from zero",
    "close in single precision",
    "one label",
    "an outlier",
]


def make_pool(kind):
    rng = np.random.default_rng(7)
    labels = np.sort(rng.integers(0, 12, SIZE))
    noise = rng.normal(size=(SIZE, 7))
    clusters = rng.normal(size=(12, 7))[labels] + 0.05 * noise
    points, labels = {
        "clusters": (clusters, labels),
        "mixed": (noise, labels),
        "two labels": (clusters, labels // 6),
        "a label each": (noise, np.arange(SIZE)),
        "three strangers": (noise, np.arange(SIZE) >= SIZE - 3),
        "identical": (np.ones((SIZE, 7)), labels),
        "ties": (np.round(noise[:, :3]), labels),
        "nearly identical": (np.round(noise / 3) + 1e-5 * noise[::-1], labels),
        "far from zero": (clusters + 1e4, labels),
        "close in single precision": (np.sign(noise[:, :1]) + 1e-4 * noise[::-1], labels),
        "one label": (noise, labels * 0),
        "an outlier": (np.vstack([clusters[1:], np.full(7, 1e30)]), labels),
    }[kind]
    return points.astype(np.float32), labels.astype(int)


def assert_nearest(points, labels, found, queries, among):
    distances = cdist(points[queries], points)
    distances[(labels[queries, None] == labels) | ~np.isin(range(len(points)), among)] = np.inf
    got = np.where(found < 0, np.inf, np.take_along_axis(distances, found, axis=1))
    np.testing.assert_allclose(
        np.sort(got), np.sort(distances, axis=1)[:, : found.shape[1]], rtol=1e-9, atol=1e-9
    )
    assert (np.isinf(got) == (found < 0)).all()
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found)


@pytest.mark.parametrize("kind", KINDS)
def test_equals_brute_force(kind):
    points, labels = make_pool(kind)
    assert_nearest(points, labels, nearest(points, labels, 8), np.arange(SIZE), np.arange(SIZE))


@pytest.mark.parametrize("kind", KINDS)
def test_brute_force_in_pieces(kind, monkeypatch):
    monkeypatch.setattr(recall, "_POINTS_AT_ONCE", 1)
    (points, labels), queries = make_pool(kind), np.arange(0, SIZE, 7)
    found = brute_force(points, labels, points[queries], labels[queries], 8)
    assert_nearest(points, labels, found, queries, np.arange(SIZE))


def test_some_queries_among_some_candidates():
    points, labels = make_pool("clusters")
    queries, among = np.arange(0, SIZE, 3), np.flatnonzero(np.arange(SIZE) % 20)
    assert_nearest(points, labels, nearest(points, labels, 4, queries, among), queries, among)


def test_recall_counts_wrong_and_missing_neighbours():
    points, labels = np.array([[0.0], [0.5], [1], [2], [9]]), np.array([0, 0, 1, 1, 1])
    for found, hits in {(2, 3): 2, (2, 4): 1, (2, -1): 1, (1, 4): 0}.items():
        assert count_hits(points, labels, np.array([0]), np.array([found])) == (hits, 2)


def test_auto_chooses_by_the_size_of_each_pool(monkeypatch):
    offered = []
    monkeypatch.setattr(approx, "FASTER_FROM", {0: 50, 8: 1})
    monkeypatch.setattr(linking, "build_index", lambda points, *_: offered.append(len(points)))
    graph = graph_of(clustered(1, 4, 100), knn="auto")
    sizes = np.bincount(graph.nodes.grip)
    assert sizes.min() < 50 <= sizes.max()
    assert offered == [sizes.max()]


@pytest.mark.slow
def test_only_pynndescent_imports_the_compiler(request):
    script = (
        "import sys; from tests.graph.made import *; graph_of(clustered(4, 20, 100), knn='auto');"
        "graph_of(clustered(4, 20, 100), knn='approx');"
        "assert not {'numba', 'pynndescent'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=request.config.rootpath)
