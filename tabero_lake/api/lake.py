"""The lake at one root."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from tabero_lake.api.base import Names
from tabero_lake.api.collection import Collection
from tabero_lake.api.pipeline import PipelineMethods
from tabero_lake.store.garbage import Freed, collect
from tabero_lake.store.state import GRAPHS

if TYPE_CHECKING:
    import pandas as pd


class Lake(PipelineMethods):
    """`root` is a folder or an s3:// URL; by default $TABERO_LAKE_ROOT, else the working folder.

    Jobs run on the current `distributed.Client` if there is one, and otherwise on local processes.
    `workers` asks for that many local processes, and 1 keeps the work in this one. `progress` shows bars.
    Every call sees the latest commit.
    """

    def __repr__(self) -> str:
        return f"<Lake at {self.root}: {', '.join(self) or 'empty'}>"

    def _repr_html_(self) -> str:
        from tabero_lake.report.notebook import lake_html

        return lake_html(self._repository.view())

    def __iter__(self) -> Iterator[str]:
        """The names of the collections."""
        return iter(self._repository.view().names())

    def __getitem__(self, name: str) -> Collection:
        return self.collection(name)

    def collection(self, name: str, *, version: int | str | None = None) -> Collection:
        """The current version of a collection, or an earlier one by its number or id."""
        return Collection(self._repository.view(), name, version)

    def episodes(self, names: Names = None, *, where: str | None = None) -> pd.DataFrame:
        """The episode tables (default: all), joined with the latest results. `where` is a SQL condition."""
        view = self._repository.view()
        view.check_not_empty()
        return view.table(names, where)

    def versions(self, name: str) -> list[dict[str, int | str]]:
        """A collection's kept versions, oldest first: `number`, `id`, `created`, `episodes` and `frames`."""
        view = self._repository.view()
        return [asdict(version) for version in view.state.collections[view.snapshot(name).name].versions]

    def remove(self, name: str, *, graph: bool = False) -> None:
        """Delete a collection with all its versions and results, or with `graph`, the graph of that name."""
        with self._repository.job(uses_workers=False) as job:
            job.drop(name, graph=graph)
        collect(self._repository, keep=None, dry_run=False, only=f"{GRAPHS}/{name}" if graph else name)

    def gc(self, *, keep: int = 1, dry_run: bool = False) -> Freed:
        """Free abandoned work, and all but each collection's latest `keep` versions. Running jobs are safe."""
        return collect(self._repository, keep=keep, dry_run=dry_run)

    def rebuild_catalog(self) -> None:
        """Restore a lost or damaged `catalog.yaml` from `lake/`."""
        self._repository.log.rebuild()
