"""The two npz files: their layout, the checks on loading, and what else their folder holds."""

import numpy as np
import pytest

from tabero_lake import LakeError
from tabero_lake.graph import load_npz, npz
from tabero_lake.graph.npz import output_folder, save_npz
from tests.graph.made import assert_same, clustered, graph_of, irregular

NODE_DTYPES = {
    "f4": "q qdot t_frac phase q_raw qdot_raw ee_raw a_raw",
    "u1": "grip",
    "i2": "stage n_members task_id",
    "i4": "t_idx t_raw owner demo_ptr raw_ptr",
}
EDGE_DTYPES = {"i4": "src dst indptr", "i1": "rel", "f4": "w log_idf"}


@pytest.fixture(scope="module")
def graph():
    return graph_of(clustered(2, 3, 60))


@pytest.fixture
def folder(graph, tmp_path):
    save_npz(graph, tmp_path)
    return tmp_path


def edit(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays |= change(arrays)
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def test_plain_numpy_reads_the_dtypes_of_the_spec(folder):
    assert sorted(path.name for path in folder.iterdir()) == ["g_edges.npz", "g_nodes.npz"]
    nodes, edges = (dict(np.load(folder / name)) for name in ("g_nodes.npz", "g_edges.npz"))
    for arrays, dtypes in ((nodes, NODE_DTYPES), (edges, EDGE_DTYPES)):
        for dtype, names in dtypes.items():
            assert {arrays[name].dtype for name in names.split()} == {np.dtype(dtype)}
    assert (nodes["coarsen"], nodes["phase_conv"]) == (5, "arange(T)/(T-1) full")
    assert nodes["task_names"].tolist() == ["task 0", "task 1"]


@pytest.mark.parametrize("seed", range(12))
def test_any_built_graph_loads_unchanged(seed, tmp_path):
    graph = graph_of(
        irregular(seed), **({"coarsen": 2, "dilations": (1, 3), "nbins_align": 4} if seed % 3 else {})
    )
    save_npz(graph, tmp_path)
    loaded = load_npz(tmp_path)
    assert_same(graph, loaded)
    assert (loaded.constants, loaded.record, loaded.origin(0)) == (
        graph.constants,
        graph.record,
        ("made", 0, 0),
    )


def test_files_with_only_the_arrays_of_the_spec_load(graph, folder):
    extras = ["graph_id", "constants", "record", "demo_collection", "demo_episode_index", "demo_episode_id"]
    for name in ("g_nodes.npz", "g_edges.npz"):
        edit(folder / name, lambda _: dict.fromkeys(extras))
    loaded = load_npz(folder)
    assert_same(graph, loaded)
    with pytest.raises(LakeError, match="no origin"):
        loaded.origin(0)


def phase_over_t(n):
    return ((n["t_raw"] - n["raw_ptr"][n["owner"]]) / np.diff(n["raw_ptr"])[n["owner"]]).astype("f4")


NODE_FAULTS = {
    "qdot is not the net displacement": lambda n: {
        "qdot": n["qdot"] / np.maximum(n["n_members"] - 1, 1)[:, None]
    },
    "t_frac is not": lambda n: {"t_frac": n["phase"]},
    "phase is not": lambda n: {"phase": n["t_frac"]},
    r"phase is not arange\(T\)/\(T-1\)": lambda n: {"phase": phase_over_t(n)},
    r"phase_conv is 'arange\(T\)/T'": lambda n: {"phase_conv": "arange(T)/T"},
    "phase_conv is None": lambda n: {"phase_conv": None},
    "q is not q_raw": lambda n: {"q": n["q"] + n["qdot"] / 2},
    "q is float64": lambda n: {"q": n["q"].astype(float)},
    "lacks owner": lambda n: {"owner": None},
    "grip has shape": lambda n: {"grip": n["grip"][1:]},
    "cut short": lambda n: {"grip": n["grip"] * 0},
    "demo_ptr must span": lambda n: {"demo_ptr": n["demo_ptr"] + 1},
    "t_raw disagrees": lambda n: {"t_raw": n["t_raw"] + 1},
    "n_members is not from 1 to 4": lambda n: {"coarsen": 4},
    "constants or its record": lambda n: {"constants": "[]"},
    "different builds": lambda n: {"graph_id": "another"},
    "plain arrays": lambda n: {"task_names": n["task_names"].astype(object)},
}


def first_source(e, rel, to):
    src, row = e["src"].copy(), np.argmax(e["rel"] == rel)
    src[row] = to(row)
    return {"src": src}


EDGE_FAULTS = {
    "src is not a node": lambda e: first_source(e, 10, lambda row: -1),
    "sibling joins nodes of the same demo": lambda e: first_source(e, 10, lambda row: e["dst"][row]),
    "align joins nodes of the same task": lambda e: first_source(e, 11, lambda row: e["dst"][row]),
    "sibling holds an edge twice": lambda e: first_source(e, 10, lambda row: e["src"][row + 1]),
    "next1 does not lead": lambda e: {"rel": np.where(e["rel"] < 10, (e["rel"] + 5) % 10, e["rel"])},
    "differ in task": lambda e: {"rel": np.where(e["rel"] == 11, 10, e["rel"])},
    "rel is not a relation": lambda e: {"rel": e["rel"] + 1},
    "dst is not sorted": lambda e: {"dst": e["dst"][::-1]},
    "not the kernel": lambda e: {"w": e["w"] ** 2},
    "log_idf has shape": lambda e: {"log_idf": e["log_idf"][1:]},
}


@pytest.mark.parametrize("message", NODE_FAULTS | EDGE_FAULTS)
def test_loading_names_a_broken_invariant(folder, message):
    edit(
        folder / ("g_nodes.npz" if message in NODE_FAULTS else "g_edges.npz"),
        (NODE_FAULTS | EDGE_FAULTS)[message],
    )
    with pytest.raises(LakeError, match=message):
        load_npz(folder)


def test_a_truncated_or_missing_file_is_named(folder):
    path = folder / "g_edges.npz"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(LakeError, match=r"g_edges\.npz is not a whole npz"):
        load_npz(folder)
    path.unlink()
    with pytest.raises(LakeError, match=r"g_edges\.npz does not exist"):
        load_npz(folder)


def test_other_files_in_the_folder_are_kept(folder):
    (folder / "q_flow.npz").write_text("mine")
    newer = graph_of(irregular(0), seed=1)
    save_npz(newer, output_folder(folder))
    assert_same(newer, load_npz(folder))
    assert (folder / "q_flow.npz").read_text() == "mine"


@pytest.mark.parametrize("make", [lambda path: path.mkdir(), lambda path: np.savez(path, mine=1)])
def test_something_else_under_our_name_is_refused(tmp_path, make):
    make(tmp_path / "g_nodes.npz")
    with pytest.raises(LakeError, match="not part of a graph"):
        output_folder(tmp_path)


def test_a_full_disk_leaves_the_old_pair(graph, folder, monkeypatch):
    def fail_on_edges(file, arrays):
        if "src" in arrays:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(npz, "_write", fail_on_edges)
    with pytest.raises(OSError, match="No space"):
        save_npz(graph_of(irregular(0)), folder)
    assert_same(graph, load_npz(folder))
    assert len(list(folder.iterdir())) == 2
