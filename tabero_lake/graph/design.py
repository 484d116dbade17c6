"""Everything that a user can choose about a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from tabero_lake.episodes.features import MOST_VALUES
from tabero_lake.errors import UsageError, unknown_name
from tabero_lake.graph.constants import Constants, whole_number
from tabero_lake.model.text import listed, names_in

METHODS = ("auto", "exact", "approx", "pynndescent")
_CONSTANTS = [field.name for field in fields(Constants)]
_OPTIONS = [*_CONSTANTS, "on", "dims", "one_pool", "arm"]


@dataclass(frozen=True)
class Design:
    constants: Constants
    knn: str
    seed: int
    task_by: tuple[str, ...]
    on: tuple[str, ...]  # none for the joints
    dims: int | None
    one_pool: bool
    arm: str | None
    bandwidth_given: bool

    @classmethod
    def from_options(
        cls, knn: str, seed: int, task_by: str | Iterable[str] | None, options: Mapping[str, Any]
    ) -> Design:
        if knn not in METHODS:
            raise UsageError(unknown_name("kNN method", str(knn), METHODS))
        if unknown := [option for option in options if option not in _OPTIONS]:
            raise UsageError(unknown_name("graph option", unknown[0], _OPTIONS))
        on, dims, one_pool = options.get("on"), options.get("dims"), bool(options.get("one_pool"))
        if dims is not None and on is None:
            raise UsageError("--dims reduces the features that --on names; give --on too")
        if one_pool and (unused := [name for name in ("k_align", "nbins_align") if name in options]):
            raise UsageError(f"--one-pool makes no align edges, so {unused[0]} has no use; set k_sibling")
        return cls(
            Constants(**{name: options[name] for name in _CONSTANTS if name in options}),
            knn,
            whole_number("seed", seed, 0, 2**63 - 1),
            tuple(listed(task_by)),
            () if on is None else names_in(on),
            None if dims is None else whole_number("dims", dims, 1, MOST_VALUES),
            one_pool,
            options.get("arm"),
            "kernel_bw" in options,
        )

    @property
    def points(self) -> str:
        """The array of the nodes in which neighbours are near."""
        return "embedding" if self.on else "q"
