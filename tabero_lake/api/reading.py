"""The part of a Lake that chooses and reads. The jobs are built on it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeGuard

from tabero_lake.api.collection import Collection
from tabero_lake.api.rules import RULES
from tabero_lake.api.selection import Selection, tracks_of
from tabero_lake.episodes.scope import Part, Scope
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import UsageError
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import locate
from tabero_lake.store.repository import Repository
from tabero_lake.store.view import LakeView

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake.rollouts.run import Run

# Collections or sets by name, or a selection. None is every collection.
Names = str | Iterable[str] | Collection | Selection | None


class Reading:
    def __init__(
        self, root: PathLike | None = None, *, workers: int | None = None, progress: bool = False
    ) -> None:
        location = locate(root if root is not None else os.environ.get("TABERO_LAKE_ROOT") or ".")
        self._runner = Runner(workers, progress)
        self._repository = Repository(location, self._runner, RULES)

    @property
    def root(self) -> str:
        """The folder or URL that holds `catalog.yaml` and `lake/`."""
        return self._repository.root.url

    def __repr__(self) -> str:
        return f"<Lake at {self.root}: {', '.join(self) or 'empty'}>"

    def _repr_html_(self) -> str:
        from tabero_lake.report.notebook import lake_html

        view = self._repository.view()
        return lake_html(view, self._select(view, view.names()).table)

    def __iter__(self) -> Iterator[str]:
        """The names of the collections."""
        return iter(self._repository.view().names())

    def __getitem__(self, name: str) -> Collection:
        return self.collection(name)

    def collection(self, name: str, *, version: int | str | None = None) -> Collection:
        """The current version of a collection, or an earlier one by its number or id."""
        view = self._repository.view()
        (name,) = view.names([name], sets=True)
        return Collection(Selection(Tracks(Scope(self._repository, [Part.named(view, name, version)]))))

    def select(self, names: Names | pd.DataFrame = None, where: str | None = None) -> Selection:
        """The episodes that meet the SQL condition `where`, as they are now. An empty list selects none.

        In place of names, a DataFrame lists episodes by `collection` and `episode_id` or `episode_index`. With
        `start` and `stop`, as in the result of `similar`, it selects those frames of each.
        """
        view = self._repository.view()
        if not is_table(names):
            return Selection(self._select(view, names, where))
        from tabero_lake.episodes import matching
        from tabero_lake.runtime.sheets import read_sheet

        listed = matching.listed(self._select(view, None), read_sheet(names, matching.KEYS))
        return Selection(listed.after(f"the {len(listed)} rows of a table").where(where))

    def episodes(self, names: Names = None, *, where: str | None = None) -> pd.DataFrame:
        """The episode table, joined with results and labels. `where` is a SQL condition.

        The name of a run gives its rollouts.
        """
        view = self._repository.view()
        if run := run_named(view, names):
            return self.evaluation(run).episodes(where)
        return self._select(view, names, where).table.copy()

    def evaluation(self, name: str) -> Run:
        """The run that `rollouts` stored under this name."""
        from tabero_lake.rollouts.run import Run

        return Run(self._repository.view(), name)

    def _select(self, view: LakeView, names: Names, where: str | None = None) -> Tracks:
        if isinstance(names, Collection | Selection):
            selection = tracks_of(names.select() if isinstance(names, Collection) else names)
            if selection.repository.root != self._repository.root:
                raise UsageError(
                    f"the selection is of the lake at {selection.repository.root}, not of {self.root}"
                )
            return selection.where(where)
        if isinstance(names, Iterable) and not isinstance(names, str) and not (names := list(names)):
            return Tracks(Scope(self._repository, []))
        view.check_not_empty()
        given = [names] if isinstance(names, str) else names
        if isinstance(given, list) and any(isinstance(name, str) and "@" in name for name in given):
            view.names([str(name).partition("@")[0] for name in given], sets=True)
        else:
            given = view.names(names, sets=True)
        parts = [Part.named(view, name) for name in given]
        selection = Tracks(Scope(self._repository, parts))
        len(selection)  # reads the tables now, before `gc` can free results that a later job replaces
        return selection.where(where)

    def _chosen(self, view: LakeView, names: Names, where: str | None = None) -> Tracks:
        """For a job, which must have something to work on."""
        selection = self._select(view, names, where).not_empty()
        view.protect(selection.scope.pins.values())
        return selection


def run_named(view: LakeView, names: Names) -> str | None:
    name = names[0] if isinstance(names, list) and len(names) == 1 else names
    return name if isinstance(name, str) and name in view.state.runs else None


def is_table(given: object) -> TypeGuard[pd.DataFrame]:
    import pandas as pd

    return isinstance(given, pd.DataFrame)
