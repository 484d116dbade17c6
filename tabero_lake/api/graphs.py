"""The `Lake` methods that build and open demonstration graphs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tabero_lake.api.base import LakeBase, Names
from tabero_lake.files import PathLike

if TYPE_CHECKING:
    from tabero_lake.graph import Graph


class GraphMethods(LakeBase):
    def build_graph(
        self,
        names: Names = None,
        *,
        name: str = "graph",
        out: PathLike | None = None,
        suite: str | Iterable[str] | None = None,
        where: str | None = None,
        knn: str = "auto",
        task_by: str | Iterable[str] | None = None,
        seed: int = 0,
        **constants: Any,
    ) -> Graph:
        """Build one demonstration graph from these collections (default: all), and store it as `name`.

        `suite` and `where` narrow the episodes; the suites "long", "object", "spatial" and "goal" stand for
        LIBERO's. `out` is a folder that also gets `g_nodes.npz` and `g_edges.npz`. `knn` is "auto", "exact"
        or "approx", and the same `seed` gives the same graph. `task_by` names the columns of the episode
        table that make a task within a collection, in place of the source file or the instruction.

        The `constants` are `coarsen=5`, `dilations=(1, 2, 4, 8, 16)`, `k_sibling=8`, `k_align=4`,
        `nbins_align=20`, `kernel_bw=0.15` and `grip_open_thr=0.035`.

        Episodes without finite joints, or of under two frames, are left out with a warning.
        """
        from tabero_lake.graph import job as graphs
        from tabero_lake.graph.build import Recipe

        recipe = Recipe.from_options(knn, seed, task_by, constants)
        with self._repository.job() as job:
            return graphs.run(job, self._runner, name, graphs.select(job, names, where, suite), recipe, out)

    def build_suite_graphs(
        self,
        names: Names = None,
        *,
        name: str = "graph",
        out: PathLike | None = None,
        suite: str | Iterable[str] | None = None,
        where: str | None = None,
        knn: str = "auto",
        task_by: str | Iterable[str] | None = None,
        seed: int = 0,
        **constants: Any,
    ) -> dict[str, Graph]:
        """As `build_graph`, with a graph for each suite: `NAME_SUITE` in the lake, and files in `out/SUITE`.

        Returns the graphs by suite. Each is published as soon as it is built.
        """
        from tabero_lake.graph import job as graphs
        from tabero_lake.graph.build import Recipe

        recipe = Recipe.from_options(knn, seed, task_by, constants)
        with self._repository.job() as job:
            selection = graphs.select(job, names, where, suite)
            return graphs.run_per_suite(job, self._runner, name, selection, recipe, out)

    def graph(self, name: str = "graph") -> Graph:
        """Load a stored graph into memory, checking its invariants. Warns if the lake has changed since."""
        from tabero_lake.graph.job import load

        return load(name, self._repository.view().graph(name))
