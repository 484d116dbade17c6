"""The `Lake` methods that bring recordings in and check them against their sources."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tabero_lake.api.base import LakeBase, Names
from tabero_lake.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake.ingest.report import IngestReport
    from tabero_lake.verify.problems import Verification


class RecordingMethods(LakeBase):
    def ingest(
        self,
        paths: PathLike | Iterable[PathLike],
        name: str | None = None,
        *,
        source: str | None = None,
        fps: float | None = None,
        task: str | None = None,
        signals: Mapping[str, str] | None = None,
    ) -> IngestReport:
        """Add what is new or changed in these files and folders to the collection `name`.

        `name` defaults to the first path's name. `source` overrides the detected recorder. `fps` and `task`
        are for episodes that record no rate or instruction, and `signals` is as in `name_signals`.
        A file or demo that is refused gives a warning and is listed in the report; if nothing at all could
        be taken, a LakeError is raised.
        """
        from tabero_lake.ingest.draft import Options
        from tabero_lake.ingest.job import ingest

        listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        options = Options(source and source.lower(), None if fps is None else float(fps), task)
        return ingest(self._repository, self._runner, listed, name, options, signals or {})

    def signals(self, name: str) -> pd.DataFrame:
        """Where the jobs find each signal in a collection: `signal`, `binding` and the number of `episodes`."""
        from tabero_lake.ingest.naming import signal_table

        return signal_table(self._repository.view().snapshot(name))

    def name_signals(self, name: str, signals: Mapping[str, str | None]) -> None:
        """Say which field holds a signal, and in which convention: {"ee_rotation": "obs.quat:xyzw"}.

        It applies to every episode of the collection that has the field. None takes an earlier choice back.
        """
        from tabero_lake.ingest.naming import name_signals

        with self._repository.job(uses_workers=False) as job:
            name_signals(job, name, signals)

    def verify(self, names: Names = None, *, sources: bool = False) -> Verification:
        """Check stored files against their checksums, and with `sources`, every value against its recording."""
        from tabero_lake.verify.job import verify

        with self._repository.job() as job:
            return verify(job, self._runner, names, sources)
