"""The graph in plain loops, sharing no code with the package."""

import math
from collections import defaultdict

import numpy as np

DEFAULTS = {
    "coarsen": 5,
    "dilations": (1, 2, 4, 8, 16),
    "k_sibling": 8,
    "k_align": 4,
    "nbins_align": 20,
    "kernel_bw": 0.15,
}


def plain_nodes(demos, coarsen, nbins):
    """A dict for each node. `demos` holds (task, joints, grip)."""
    nodes, offset = [], 0
    for owner, (task, joints, grip) in enumerate(demos):
        q, runs = np.asarray(joints, np.float32), []
        for t in range(len(q)):
            if not runs or len(runs[-1]) == coarsen or grip[t] != grip[t - 1]:
                runs.append([])
            runs[-1].append(t)
        for t_idx, run in enumerate(runs):
            nodes.append(
                {
                    "q": q[run[0]].tolist(),
                    "qdot": (q[run[-1]] - q[run[0]]).tolist(),
                    "grip": int(grip[run[0]]),
                    "t_idx": t_idx,
                    "t_frac": t_idx / (len(runs) - 1) if len(runs) > 1 else 0,
                    "t_raw": offset + run[0],
                    "n_members": len(run),
                    "owner": owner,
                    "task_id": task,
                    "phase": run[0] / (len(q) - 1),
                    "bin": min(nbins * run[0] // (len(q) - 1), nbins - 1),
                }
            )
        offset += len(q)
    return nodes


def legal(relation, a, b):
    if relation == "sibling":
        return a["owner"] != b["owner"] and a["task_id"] == b["task_id"] and a["grip"] == b["grip"]
    return a["task_id"] != b["task_id"] and a["bin"] == b["bin"] and a["grip"] == b["grip"]


def assert_matches(graph, demos, *, exact=True, **constants):
    """Compare every array with the loops. Returns the recall of `sibling` and `align`."""
    constants = DEFAULTS | constants
    nodes = plain_nodes(demos, constants["coarsen"], constants["nbins_align"])
    _assert_tables(graph.nodes, nodes, demos)

    edges = graph.edges
    triples = list(zip(edges.dst.tolist(), edges.rel.tolist(), edges.src.tolist(), strict=True))
    assert triples == sorted(set(triples))
    assert edges.indptr.tolist() == np.searchsorted(edges.dst, range(len(nodes) + 1)).tolist()
    pairs, weights = defaultdict(set), []
    for dst, rel, src in triples:
        pairs[rel].add((src, dst))
        distance = math.dist(nodes[src]["q"], nodes[dst]["q"]) if rel >= 10 else 0
        weights.append(math.exp(-(distance**2) / (2 * constants["kernel_bw"] ** 2)))
    np.testing.assert_allclose(edges.w, weights, rtol=1e-4, atol=1e-30)

    for slot, step in enumerate(constants["dilations"]):
        forward = {(i, i + step) for i in range(len(nodes) - step) if nodes[i + step]["t_idx"] >= step}
        assert pairs.pop(slot, set()) == forward
        assert pairs.pop(slot + 5, set()) == {(b, a) for a, b in forward}
    assert set(pairs) <= {10, 11}
    _assert_log_idf(edges.log_idf, nodes, pairs[10])
    return [
        _recall(relation, nodes, pairs[rel], constants[f"k_{relation}"], exact)
        for rel, relation in ((10, "sibling"), (11, "align"))
    ]


def _assert_tables(table, nodes, demos):
    for name in nodes[0].keys() - {"bin"}:
        expected = np.array([node[name] for node in nodes]).astype(getattr(table, name).dtype)
        np.testing.assert_array_equal(getattr(table, name), expected, err_msg=name)
    starts = [i for i, node in enumerate(nodes) if node["t_idx"] == 0]
    raw = [np.asarray(joints, np.float32) for _, joints, _ in demos]
    assert table.demo_ptr.tolist() == [*starts, len(nodes)]
    assert table.raw_ptr.tolist() == [*(nodes[i]["t_raw"] for i in starts), sum(map(len, raw))]
    np.testing.assert_array_equal(table.q_raw, [row for q in raw for row in q])
    steps = [q[t + 1] - q[t] for q in raw for t in [*range(len(q) - 1), len(q) - 2]]
    np.testing.assert_array_equal(table.qdot_raw, steps)


def _assert_log_idf(log_idf, nodes, siblings):
    reached, pool = defaultdict(set), defaultdict(set)
    for src, dst in siblings:
        reached[dst].add(nodes[src]["owner"])
    for node in nodes:
        pool[node["task_id"], node["grip"]].add(node["owner"])
    reachable = [len(pool[node["task_id"], node["grip"]]) - 1 for node in nodes]
    expected = [math.log(1 + len(reached[i]) / max(1, reachable[i])) for i in range(len(nodes))]
    np.testing.assert_allclose(log_idf, expected, rtol=1e-6)


def _recall(relation, nodes, pairs, k, exact):
    """Without ties, the checks under `exact` allow one edge set only: the symmetrised k nearest."""
    assert pairs == {(b, a) for a, b in pairs}
    assert all(legal(relation, nodes[a], nodes[b]) for a, b in pairs)
    within, hits, wanted = set(), 0, 0
    for i, node in enumerate(nodes):
        others = {j: math.dist(node["q"], b["q"]) for j, b in enumerate(nodes) if legal(relation, node, b)}
        nearest = sorted(others.values())[:k]
        found = sorted(distance for j, distance in others.items() if (i, j) in pairs)[:k]
        assert len(found) == len(nearest)
        if exact:
            np.testing.assert_allclose(found, nearest, atol=1e-9)
        kth = max(nearest, default=-1) + 1e-9
        within |= {(i, j) for j, distance in others.items() if distance <= kth}
        hits, wanted = hits + sum(distance <= kth for distance in found), wanted + len(nearest)
    assert len(pairs) <= 2 * wanted
    if exact:
        assert all((a, b) in within or (b, a) in within for a, b in pairs)
    return hits / wanted if wanted else 1.0
