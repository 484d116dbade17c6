"""A demonstration graph, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tabero_lake.errors import LakeError, UsageError, unknown_name
from tabero_lake.graph import locating
from tabero_lake.graph.checks import check_edges, check_nodes, validating
from tabero_lake.graph.constants import ALIGN, INT16_MAX, INT32_MAX, whole_number
from tabero_lake.graph.contents import Contents
from tabero_lake.graph.table import blocks
from tabero_lake.neighbours.exact import NONE
from tabero_lake.runtime.files import PICTURE, check_suffix

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike
    from scipy.sparse import csr_array

    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.tracks import Tracks
    from tabero_lake.runtime.files import PathLike
    from tabero_lake.store.repository import Repository

_RAW = {"q": "q_raw", "qdot": "qdot_raw", "ee": "ee_raw", "a": "a_raw"}


class Origin(NamedTuple):
    """Where a node's first frame lies in the lake."""

    collection: str
    episode_index: int
    frame: int


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Contents):
    """`nodes` and `edges` hold the arrays, each of which is read from the lake on first use.

    `demos` maps `collection`, `episode_index` and `episode_id` to an array with a value per demo, and `record`
    says how the graph was built. Both are empty if another program wrote the graph. `stale` is true if something
    that it read has changed since.
    """

    repository: Repository | None = None
    revisions: list[str] | None = None

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes, {len(self.edges)} edges>"

    def load(self) -> Self:
        """Read every array into memory and check the invariants. The graph then no longer needs its files."""
        for table in (self.nodes, self.edges):
            for name in type(table).__annotations__:
                getattr(table, name, None)
        self.check(f"the graph {self.name!r}")
        return self

    def locate(
        self,
        q: ArrayLike | Mapping[str, ArrayLike],
        *,
        grip: ArrayLike | None = None,
        k: int = 1,
        task: int | str | Iterable[int | str] | None = None,
        demo: ArrayLike | None = None,
        exclude_demo: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `k` nearest nodes to each row of `q`, and their distances: both (n, k), nearest first.

        `q` holds joints or, for a graph built with `on`, those names' values (a dict, if there are several).
        `task` (numbers or names) and `demo` (numbers) list where all answers may lie. `grip` (1 is closed) and
        `exclude_demo` are one value, or one for each query. The search is exact. Where fewer than `k` nodes are
        allowed, the rest are -1, at an infinite distance.
        """
        points, demos = locating.as_points(self, q), len(self.nodes.demo_ptr) - 1
        closed = np.array(NONE) if grip is None else locating.grips(grip)
        excluded = locating.numbers(
            "exclude_demo", NONE if exclude_demo is None else exclude_demo, demos, NONE
        )
        return locating.search(
            self,
            points,
            whole_number("k", k, 1, INT16_MAX),
            locating.for_each_query("grip", closed, len(points)),
            locating.allowed_demos(self, task, demo),
            locating.for_each_query("exclude_demo", excluded, len(points)),
        )

    def origins(self, nodes: ArrayLike) -> dict[str, np.ndarray]:
        """Each node's `phase`, `task`, `demo`, `collection`, `episode_index` and first recorded `frame`.

        The arrays have the shape of `nodes`. For the node -1 they hold NaN, -1 or "". A graph that another
        program wrote has no `collection` or `episode_index`.
        """
        real, nodes = self._nodes(nodes)
        demo = self.nodes.take("owner", nodes)
        found = {
            "phase": self.nodes.take("phase", nodes),
            "task": self.nodes.take("task_id", nodes),
            "demo": demo,
        }
        found |= {name: self.demos[name][demo] for name in ("collection", "episode_index") if self.demos}
        found["frame"] = self._frames(self.nodes.take("t_raw", nodes), demo)
        return {name: _blanked(values, real) for name, values in found.items()}

    def origin(self, node: int) -> Origin:
        """The collection, episode and recorded frame at which the node starts."""
        found = self.origins(self._node(node))
        if not self.demos:
            raise LakeError("this graph was not built from a lake, so its nodes have no origin")
        return Origin(*(found[name].item() for name in Origin._fields))

    def continuations(self, nodes: ArrayLike, length: int) -> dict[str, np.ndarray]:
        """`length` raw frames from each node's first: `q`, `qdot`, `ee`, `a`, the recorded `frame` and a `mask`.

        Each array's shape starts with that of `nodes`, and `length`. Past the end of a demo its last frame
        repeats and `mask` is False. For the node -1, `mask` is False and the rest is NaN or -1. `a` is the command that
        follows its frame, and `record` says what it and `ee` hold.
        """
        real, nodes = self._nodes(nodes)
        demo = self.nodes.take("owner", nodes)[..., None]
        wanted = self.nodes.take("t_raw", nodes)[..., None] + np.arange(
            whole_number("length", length, 0, INT32_MAX)
        )
        rows = np.minimum(wanted, self.nodes.raw_ptr[demo + 1] - 1)
        found = {key: self.nodes.take(name, rows) for key, name in _RAW.items()}
        found |= {"frame": self._frames(rows, demo), "mask": rows == wanted}
        if self.record.get("a_ahead"):
            # Its recorder observes after acting, so no command follows a demo's last frame.
            found["mask"] = wanted < (last := self.nodes.raw_ptr[demo + 1] - 1)
            found["a"] = self.nodes.take("a_raw", np.minimum(wanted + 1, last))
        return {name: _blanked(values, real) for name, values in found.items()}

    def segment(self, node: int, length: int, *, pad: bool = False) -> dict[str, np.ndarray]:
        """One node's continuation, without the mask. It stops at the end of its demo, unless `pad`."""
        node, length = self._node(node), whole_number("length", length, 0, INT32_MAX)
        left = self.nodes.raw_ptr[self.nodes.take("owner", node) + 1] - self.nodes.take("t_raw", node)
        found = self.continuations(node, length if pad else min(length, int(left)))
        return {name: values for name, values in found.items() if name != "mask"}

    def stretch(self, node: int, length: int | None = None) -> Episode:
        """The node's frames as an episode, from which any name can be read: its pictures, its touch.

        With `length`, that many of the graph's frames from the node's first, or up to the end of its demo.
        """
        members = int(self.nodes.take("n_members", self._node(node)))
        frames = self.segment(
            node, members if length is None else whole_number("length", length, 1, INT32_MAX)
        )["frame"]
        selection, position = self._episode_of(int(self.nodes.take("owner", node)))
        from tabero_lake.episodes.episode import Episode

        return Episode(selection.stretches([position], [int(frames[0])], [int(frames[-1]) + 1])[0])

    @property
    def relations(self) -> dict[str, int]:
        """The value of `edges.rel` for each relation's name."""
        return self.constants.relations

    def neighbours(self, node: int, relation: str) -> np.ndarray:
        """The nodes that `relation` leads to from `node`, in ascending order: `next4` gives `node + 4`."""
        node = self._node(node)
        self._relation(relation)
        # Edges are stored by `dst`, and each has a twin that runs the other way.
        twin = {"next": "prev", "prev": "next"}.get(relation[:4], relation[:4]) + relation[4:]
        rows = self.edges.rows("indptr", node, node + 2).tolist()
        return np.sort(self.edges.rows("src", *rows)[self.edges.rows("rel", *rows) == self.relations[twin]])

    @property
    def edge_index(self) -> np.ndarray:
        """(2, edges) int64: sources, then targets, as PyTorch Geometric takes them."""
        return np.stack([self.edges.src, self.edges.dst], dtype=np.int64)

    @property
    def edge_type(self) -> np.ndarray:
        """(edges,) int64: each edge's relation."""
        return self.edges.rel.astype(np.int64)

    def adjacency(self, relation: str) -> csr_array:
        """A SciPy matrix with the weight of each edge of this relation at `[src, dst]`."""
        from scipy.sparse import csr_array

        edges, chosen = self.edges, self.edges.rel == self._relation(relation)
        return csr_array((edges.w[chosen], (edges.src[chosen], edges.dst[chosen])), (len(self.nodes),) * 2)

    def score(self, *, within_task: bool = False, sample: int = 20_000, seed: int = 0) -> dict[str, Any]:
        """How often a node, located with its own demo left out, is right within 0.05 of phase and 0.10 rad.

        Gives the shares `right`, `phase_right` and `pose_right` of at most `sample` `nodes`, and `tasks`, with
        the share of each. The answer has the node's grip, unless the graph is one pool. With `within_task`, it
        also lies in the node's task.
        """
        sample, seed = whole_number("sample", sample, 1, INT32_MAX), whole_number("seed", seed, 0, 2**63 - 1)
        return locating.score(self, within_task, sample, seed)

    def plot(self, out: PathLike | None = None) -> Figure:
        """Draw the graph by task and phase. `out` also saves the figure as PNG, SVG or PDF."""
        from tabero_lake.graph.picture import draw_graph
        from tabero_lake.runtime.style import save

        if out is None:
            return draw_graph(self)
        check_suffix(out, *PICTURE)
        save(figure := draw_graph(self), out)
        return figure

    @property
    def summary(self) -> dict[str, Any]:
        """Counts, and for each relation its edges and mean degree, with the kNN method and recall."""
        searches, counts = self.record.get("searches", {}), self._edge_counts
        frames, joints = self.nodes.source("q_raw").shape
        return {
            "name": self.name,
            "nodes": len(self.nodes),
            "edges": len(self.edges),
            "demos": len(self.nodes.demo_ptr) - 1,
            "tasks": len(self.nodes.task_names),
            "frames": frames,
            "joints": joints,
            "relations": {
                name: {
                    "edges": counts[rel],
                    "mean_degree": counts[rel] / len(self.nodes),
                    **searches.get(name, {}),
                }
                for name, rel in self.relations.items()
            },
            "constants": asdict(self.constants),
            **{key: value for key, value in self.record.items() if key != "searches"},
        }

    # The rest is not part of the public interface.

    def check(self, place: str) -> None:
        with validating(place):
            check_nodes(self.nodes, self.constants.coarsen)
            check_edges(self.nodes, self.edges, self.constants, self.record)

    @cached_property
    def _edge_counts(self) -> list[int]:
        counts = np.zeros(ALIGN + 1, np.int64)
        for block in blocks(self.edges.source("rel")):
            # bincount would widen the block eightfold.
            counts += [np.count_nonzero(block == rel) for rel in range(len(counts))]
        return counts.tolist()

    def _node(self, node: int) -> int:
        return whole_number("a node", node, 0, len(self.nodes) - 1)

    def _nodes(self, nodes: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Which are real, and the nodes with 0 in place of the others."""
        numbers = locating.numbers("nodes", nodes, len(self.nodes), NONE)
        return numbers != NONE, np.maximum(numbers, 0)

    def _relation(self, name: str) -> int:
        if name not in self.relations:
            raise UsageError(unknown_name("relation", str(name), self.relations))
        return self.relations[name]

    def _frames(self, rows: np.ndarray, demo: np.ndarray) -> np.ndarray:
        if self.nodes.source("recorded_raw") is None:
            return rows - self.nodes.raw_ptr[demo]
        return self.nodes.take("recorded_raw", rows)

    def _episode_of(self, demo: int) -> tuple[Tracks, int]:
        """The newest version that holds the demo's episode unchanged, and its position there."""
        if self.repository is None:
            raise LakeError("a graph from files does not know its lake; open it with `Lake.graph`")
        name, wanted = str(self.demos["collection"][demo]), self.demos["episode_id"][demo]
        for selection in self._versions(name):
            for position in np.flatnonzero(selection.table["episode_id"].to_numpy() == wanted).tolist():
                if self.revisions:
                    unchanged = selection[position].revision == self.revisions[demo].partition("+")[0]
                else:  # format 1 kept no revisions
                    unchanged = selection.pins[name].pin.version.number == self.record["versions"][name]
                    unchanged &= selection[position].num_frames == np.diff(self.nodes.raw_ptr)[demo]
                if unchanged:
                    return selection, position
        raise LakeError(
            f"{name} episode {wanted} has changed or gone since the graph was built; build it again"
        )

    def _versions(self, name: str) -> list[Tracks]:
        from tabero_lake.episodes.scope import Part, Scope
        from tabero_lake.episodes.tracks import Tracks

        assert self.repository
        opened = vars(self).setdefault("_opened", {})
        if name not in opened:
            view = self.repository.view()
            kept = view.state.collections[name].versions if name in view.state.collections else []
            parts = [Part.named(view, name, version.id) for version in reversed(kept)]
            opened[name] = [Tracks(Scope(self.repository, [part])) for part in parts]
        return opened[name]


def _blanked(values: np.ndarray, real: np.ndarray) -> np.ndarray:
    values = np.asarray(values)
    blank = np.array({"f": np.nan, "U": "", "b": False}.get(values.dtype.kind, NONE), values.dtype)
    return np.where(np.reshape(real, np.shape(real) + (1,) * (values.ndim - np.ndim(real))), values, blank)
