"""The demonstration graph: short runs of frames, linked along each demo and to their nearest poses."""

from tabero_lake.graph.edges import EdgeSet
from tabero_lake.graph.graph import Graph
from tabero_lake.graph.grip import grip_flag
from tabero_lake.graph.nodes import NodeTable, panda_tool
from tabero_lake.graph.npz import load_npz

__all__ = ["EdgeSet", "Graph", "NodeTable", "grip_flag", "load_npz", "panda_tool"]
