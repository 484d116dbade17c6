"""The arrays of a stored graph, which are the same in the lake and in the npz files."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from tabero_lake.errors import UsageError
from tabero_lake.graph.checks import InvalidGraph, require, validating
from tabero_lake.graph.constants import Constants
from tabero_lake.graph.edges import EdgeSet
from tabero_lake.graph.embedding import Embedding
from tabero_lake.graph.graph import Graph
from tabero_lake.graph.nodes import ACTION_WIDTH, PHASE_CONV, POSE_WIDTH, NodeTable
from tabero_lake.store.shards import StoredArray

GROUPS = ("nodes.zarr", "edges.zarr")
# Of each demo's episode. They differ from lake to lake, so they lie beside the groups, which follow the content.
REVISIONS = "revisions.json"
Stored = Mapping[str, Any]

# Dimensions, dtype ("U" is text) and meaning.
VARIABLES = {
    "q": (("node", "joint"), "f4", "joints at the node's first frame"),
    "qdot": (("node", "joint"), "f4", "joints at the node's last frame minus those at its first"),
    "grip": (("node",), "u1", "1 closed, 0 open"),
    "stage": (("node",), "i2", "gripper releases so far"),
    "t_idx": (("node",), "i4", "index of the node in its demo"),
    "t_frac": (("node",), "f4", "t_idx / (nodes in the demo - 1)"),
    "t_raw": (("node",), "i4", "row of the node's first frame in the raw tables"),
    "n_members": (("node",), "i2", "frames in the node"),
    "owner": (("node",), "i4", "demo"),
    "task_id": (("node",), "i2", "task"),
    "phase": (("node",), "f4", "first frame / (frames in the demo - 1)"),
    "demo_ptr": (("demo_bound",), "i4", "first node of each demo"),
    "raw_ptr": (("demo_bound",), "i4", "first raw frame of each demo"),
    "q_raw": (("frame", "joint"), "f4", "joints"),
    "qdot_raw": (("frame", "joint"), "f4", "forward difference of the joints"),
    "ee_raw": (("frame", "pose"), "f4", "recorded position and axis-angle"),
    "a_raw": (("frame", "action"), "f4", "first 7 columns of the recorded action"),
    "task_names": (("task",), "U", "file name or instruction"),
    "embedding": (("node", "feature"), "f4", "the --on features at the node's first frame"),
    "recorded_raw": (("frame",), "i4", "recorded frame behind each raw frame of a view"),
    "projection_mean": (("value",), "f8", "subtracted from the scaled features"),
    "projection_basis": (("value", "feature"), "f8", "projects what is left into the embedding"),
    "demo_collection": (("demo",), "U", "collection that holds the demo"),
    "demo_episode_index": (("demo",), "i8", "its episode_index there"),
    "demo_episode_id": (("demo",), "U", "its episode_id there"),
    "src": (("edge",), "i4", "node that the edge leaves"),
    "dst": (("edge",), "i4", "node that the edge enters"),
    "rel": (("edge",), "i1", "relation"),
    "w": (("edge",), "f4", "weight"),
    "indptr": (("node_bound",), "i4", "first edge into each node"),
    "log_idf": (("node",), "f4", "log(1 + demos reached by sibling / demos reachable)"),
}
_DEMO_COLUMNS = ("collection", "episode_index", "episode_id")
_OPTIONAL = ("embedding", "recorded_raw")


def description(name: str) -> tuple[tuple[str, ...], dict[str, str]]:
    """An array's dimensions and attributes in the lake."""
    return VARIABLES[name][0], {"long_name": VARIABLES[name][2]}


def scalars(constants: Constants, record: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the nodes, and those of the edges."""
    identity = {"graph_id": record["graph_id"]}
    nodes = identity | {"coarsen": constants.coarsen, "phase_conv": PHASE_CONV}
    nodes |= {"constants": json.dumps(asdict(constants)), "record": json.dumps(record)}
    return nodes, identity | {"relations": json.dumps(constants.relations)}


def flatten(graph: Graph) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the two files hold. An array that is still in the lake is not read."""
    nodes, edges = (
        {name: array for name in type(table).__annotations__ if (array := table.source(name)) is not None}
        for table in (graph.nodes, graph.edges)
    )
    nodes |= graph.embedding.arrays if graph.embedding else {}
    nodes |= {f"demo_{column}": graph.demos[column] for column in _DEMO_COLUMNS}
    of_nodes, of_edges = scalars(graph.constants, graph.record)
    return nodes | of_nodes, edges | of_edges


def restore(name: str, nodes: Stored, edges: Stored, place: str) -> Graph:
    """The reverse of `flatten`. It checks stamps, types and shapes; `place` names the files in a message."""
    with validating(place):
        stamp = _text(nodes, "phase_conv")
        require(stamp == PHASE_CONV, f"its phase_conv is {stamp!r}, and only {PHASE_CONV!r} can be read")
        same_build = _text(nodes, "graph_id") == _text(edges, "graph_id")
        require(same_build, "its nodes and its edges come from different builds")
        constants, record = _settings(nodes)
        sizes = {"pose": POSE_WIDTH, "action": ACTION_WIDTH}
        names = [each for each in NodeTable.__annotations__ if each not in _OPTIONAL or each in nodes]
        node_table = NodeTable(
            record.get("other_robots", ()), **{each: _array(nodes, each, sizes) for each in names}
        )
        sizes |= {"node_bound": sizes["node"] + 1, "demo": sizes["demo_bound"] - 1}
        edge_set = EdgeSet(**{each: _array(edges, each, sizes) for each in EdgeSet.__annotations__})
        demos = {column: _whole(_array(nodes, f"demo_{column}", sizes)) for column in _DEMO_COLUMNS if record}
        embedding = _embedding(record["on"], nodes, sizes) if "on" in record else None
    return Graph(name, node_table, edge_set, constants, demos, record, embedding=embedding)


def _embedding(record: Any, nodes: Stored, sizes: dict[str, int]) -> Embedding:
    require("embedding" in nodes, "it lacks embedding")
    names = ("projection_mean", "projection_basis") if "projection_basis" in nodes else ()
    arrays = {name: _whole(_array(nodes, name, sizes)) for name in names}
    try:
        embedding = Embedding.restored(record, arrays)
        require(embedding.dims == sizes["feature"], "embedding is not as wide as its record says")
    except (KeyError, TypeError, ValueError):
        raise InvalidGraph("its record of --on cannot be read") from None
    return embedding


def _array(stored: Stored, name: str, sizes: dict[str, int]) -> np.ndarray | StoredArray:
    """The first array along a dimension fixes its entry in `sizes`."""
    dims, dtype, _ = VARIABLES[name]
    require(name in stored, f"it lacks {name}")
    array = stored[name] if isinstance(stored[name], StoredArray) else np.asarray(stored[name])
    if dtype == "U":
        array = np.array(_whole(array).tolist(), str)
    else:
        require(array.dtype == dtype, f"{name} is {array.dtype} and should be {np.dtype(dtype)}")
    require(array.ndim == len(dims), f"{name} has shape {array.shape} and should have the axes {dims}")
    shape = tuple(sizes.setdefault(dim, size) for dim, size in zip(dims, array.shape, strict=True))
    require(array.shape == shape, f"{name} has shape {array.shape} and should have {shape}")
    return array


def _whole(array: np.ndarray | StoredArray) -> np.ndarray:
    return array.read() if isinstance(array, StoredArray) else array


def _text(stored: Stored, name: str) -> str | None:
    return str(np.asarray(stored[name]).astype(str)) if name in stored else None


def _settings(nodes: Stored) -> tuple[Constants, dict[str, Any]]:
    require("coarsen" in nodes, "it lacks coarsen")
    try:
        given = json.loads(_text(nodes, "constants") or "{}") | {
            "coarsen": np.asarray(nodes["coarsen"]).item()
        }
        return Constants(**given), dict(json.loads(_text(nodes, "record") or "{}"))
    except (ValueError, TypeError, UsageError) as error:
        raise InvalidGraph(f"its constants or its record cannot be read ({error})") from None
