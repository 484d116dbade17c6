"""The arrays of a stored graph, which are the same in the lake and in the npz files."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, TypeVar

import numpy as np

from tabero_lake.errors import LakeError, UsageError
from tabero_lake.graph.checks import InvalidGraph, check_edges, check_nodes, require
from tabero_lake.graph.constants import Constants
from tabero_lake.graph.edges import EdgeSet
from tabero_lake.graph.graph import Graph
from tabero_lake.graph.nodes import ACTION_WIDTH, PHASE_CONV, POSE_WIDTH, NodeTable

Table = TypeVar("Table", NodeTable, EdgeSet)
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


def flatten(graph: Graph) -> tuple[dict[str, Any], dict[str, Any]]:
    """The nodes and the edges, each as arrays of VARIABLES and as plain scalars."""
    identity = {"graph_id": graph.record["graph_id"]}
    nodes = _arrays(graph.nodes) | {f"demo_{column}": graph.demos[column] for column in _DEMO_COLUMNS}
    nodes |= identity | {"coarsen": graph.constants.coarsen, "phase_conv": PHASE_CONV}
    nodes |= {"constants": json.dumps(asdict(graph.constants)), "record": json.dumps(graph.record)}
    return nodes, _arrays(graph.edges) | identity | {"relations": json.dumps(graph.relations)}


def restore(name: str, nodes: Stored, edges: Stored, place: str, stale: bool = False) -> Graph:
    """The reverse of `flatten`, with every check. `place` names the files in a message."""
    try:
        stamp = _text(nodes, "phase_conv")
        require(stamp == PHASE_CONV, f"its phase_conv is {stamp!r}, and only {PHASE_CONV!r} can be read")
        same_build = _text(nodes, "graph_id") == _text(edges, "graph_id")
        require(same_build, "its nodes and its edges come from different builds")
        constants, record = _settings(nodes)
        sizes = {"pose": POSE_WIDTH, "action": ACTION_WIDTH}
        node_table = _table(NodeTable, nodes, sizes)
        sizes |= {"node_bound": sizes["node"] + 1, "demo": sizes["demo_bound"] - 1}
        edge_set = _table(EdgeSet, edges, sizes)
        demos = {column: _array(nodes, f"demo_{column}", sizes) for column in _DEMO_COLUMNS if record}
        check_nodes(node_table, constants.coarsen)
        check_edges(node_table, edge_set, constants, constants_recorded=bool(record))
    except InvalidGraph as error:
        raise LakeError(
            f"{place} is not a valid graph: {error}. Build it again with `tabero-lake graph`"
        ) from None
    return Graph(name, node_table, edge_set, constants, demos, record, stale)


def _arrays(table: NodeTable | EdgeSet) -> dict[str, Any]:
    return {field.name: getattr(table, field.name) for field in fields(table)}


def _table(kind: type[Table], stored: Stored, sizes: dict[str, int]) -> Table:
    return kind(**{field.name: _array(stored, field.name, sizes) for field in fields(kind)})


def _array(stored: Stored, name: str, sizes: dict[str, int]) -> np.ndarray:
    """The first array along a dimension fixes its entry in `sizes`."""
    dims, dtype, _ = VARIABLES[name]
    require(name in stored, f"it lacks {name}")
    array = np.asarray(stored[name])
    if dtype == "U":
        array = np.array(array.tolist(), str)
    else:
        require(array.dtype == dtype, f"{name} is {array.dtype} and should be {np.dtype(dtype)}")
    require(array.ndim == len(dims), f"{name} has shape {array.shape} and should have the axes {dims}")
    shape = tuple(sizes.setdefault(dim, size) for dim, size in zip(dims, array.shape, strict=True))
    require(array.shape == shape, f"{name} has shape {array.shape} and should have {shape}")
    return array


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
