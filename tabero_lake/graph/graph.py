"""A demonstration graph in memory."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.errors import LakeError, UsageError, unknown_name
from tabero_lake.graph.constants import INT32_MAX, Constants, whole_number
from tabero_lake.graph.edges import EdgeSet
from tabero_lake.graph.nodes import NodeTable


class Origin(NamedTuple):
    """Where a node's first frame lies in the lake."""

    collection: str
    episode_index: int
    frame: int


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """`nodes` and `edges` hold the arrays. `demos` maps `collection`, `episode_index` and `episode_id` to an
    array with a value per demo, and `record` says how the graph was built. Both are empty if another program
    wrote the graph. `stale` is true if the lake has changed since.
    """

    name: str
    nodes: NodeTable
    edges: EdgeSet
    constants: Constants
    demos: dict[str, np.ndarray]
    record: dict[str, Any]
    stale: bool = False

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes, {len(self.edges)} edges>"

    @property
    def relations(self) -> dict[str, int]:
        """The value of `edges.rel` for each relation's name."""
        return self.constants.relations

    def neighbours(self, node: int, relation: str) -> np.ndarray:
        """The nodes that `relation` leads to from `node`, in ascending order: `next4` gives `node + 4`."""
        node = self._node(node)
        if relation not in self.relations:
            raise UsageError(unknown_name("relation", relation, self.relations))
        # Edges are stored by `dst`, and each has a twin that runs the other way.
        twin = {"next": "prev", "prev": "next"}.get(relation[:4], relation[:4]) + relation[4:]
        rows = slice(self.edges.indptr[node], self.edges.indptr[node + 1])
        return np.sort(self.edges.src[rows][self.edges.rel[rows] == self.relations[twin]])

    def segment(self, node: int, length: int, *, pad: bool = False) -> dict[str, np.ndarray]:
        """`length` raw frames from the node's first: `q`, `qdot`, `ee`, `a` and each row's `frame`.

        A segment stops at the end of its demo, unless `pad` repeats the last frame up to `length`.
        """
        nodes, node = self.nodes, self._node(node)
        length = whole_number("length", length, 0, INT32_MAX)
        start, (first, end) = int(nodes.t_raw[node]), nodes.raw_ptr[nodes.owner[node] :][:2].tolist()
        rows = np.minimum(start + np.arange(length if pad else min(length, end - start)), end - 1)
        tables = {"q": nodes.q_raw, "qdot": nodes.qdot_raw, "ee": nodes.ee_raw, "a": nodes.a_raw}
        return {name: table[rows] for name, table in tables.items()} | {"frame": rows - first}

    def origin(self, node: int) -> Origin:
        """The collection, episode and frame at which the node starts."""
        demo = self.nodes.owner[self._node(node)]
        if not self.demos:
            raise LakeError("this graph was not built from a lake, so its nodes have no origin")
        frame = int(self.nodes.t_raw[node] - self.nodes.raw_ptr[demo])
        return Origin(str(self.demos["collection"][demo]), int(self.demos["episode_index"][demo]), frame)

    @property
    def summary(self) -> dict[str, Any]:
        """Counts, and for each relation its edges and mean degree, with the kNN method and recall."""
        searches = self.record.get("searches", {})
        relations = {}
        for name, rel in self.relations.items():
            count = int(np.count_nonzero(self.edges.rel == rel))
            relations[name] = {
                "edges": count,
                "mean_degree": count / len(self.nodes),
                **searches.get(name, {}),
            }
        return {
            "name": self.name,
            "nodes": len(self.nodes),
            "edges": len(self.edges),
            "demos": len(self.nodes.demo_ptr) - 1,
            "tasks": len(self.nodes.task_names),
            "frames": len(self.nodes.q_raw),
            "joints": self.nodes.q.shape[1],
            "relations": relations,
            "constants": asdict(self.constants),
            **{key: value for key, value in self.record.items() if key != "searches"},
        }

    def _node(self, node: int) -> int:
        return whole_number("a node", node, 0, len(self.nodes) - 1)
