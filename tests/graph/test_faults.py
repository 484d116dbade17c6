"""A graph build that is killed, and one on a cluster."""

import signal
import subprocess
import sys

import pytest
from distributed import Client

from tabero_lake import Lake, LakeError
from tabero_lake.graph import load_npz
from tests.graph.made import assert_same

# Builds a graph, and kills itself just before the first audited event that matches.
KILLED_BUILD = """
import os, signal, sys
from tabero_lake import Lake

root, out, event, ending = sys.argv[1:]

def kill(name, args):
    if name == event and any(ending in str(arg) for arg in args[:2]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
Lake(root, workers=1).build_graph(coarsen=3, out=out)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "path", "in_lake", "in_files"),
    [
        ("open", "nodes.zarr", 5, 5),
        ("open", "edges.zarr", 5, 5),
        ("os.rename", "catalog.yaml", 5, 5),
        ("open", ".g_edges.npz.tmp", 3, 5),
        ("os.rename", "g_nodes.npz", 3, None),
        ("os.rename", "g_edges.npz", 3, None),
    ],
)
def test_sigkill_never_leaves_a_mix(suites_root, tmp_path, event, path, in_lake, in_files):
    lake, out = Lake(suites_root, workers=1), tmp_path / "out"
    by_coarsen = {coarsen: lake.build_graph(coarsen=coarsen, out=out) for coarsen in (3, 5)}
    killed = subprocess.run([sys.executable, "-c", KILLED_BUILD, suites_root, out, event, path])
    assert killed.returncode == -signal.SIGKILL

    assert_same(by_coarsen[in_lake], lake.graph())
    if in_files:
        assert_same(by_coarsen[in_files], load_npz(out))
    else:
        with pytest.raises(LakeError, match=r"g_edges\.npz does not exist"):
            load_npz(out)

    lake.build_graph(coarsen=3, out=out)
    assert_same(by_coarsen[3], lake.graph())
    assert_same(by_coarsen[3], load_npz(out))
    assert sorted(file.name for file in out.iterdir()) == ["g_edges.npz", "g_nodes.npz"]


@pytest.mark.slow
def test_a_cluster_builds_the_same_files(suites_root, tmp_path):
    Lake(suites_root, workers=1).build_graph(out=tmp_path / "local")
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        Lake(suites_root).build_graph(out=tmp_path / "cluster")
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2
    for name in ("g_nodes.npz", "g_edges.npz"):
        assert (tmp_path / "cluster" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()
