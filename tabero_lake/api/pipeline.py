"""`Lake.run`: the main jobs, one after another."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tabero_lake.errors import LakeError, Unsupported, UsageError
from tabero_lake.runtime.files import PathLike
from tabero_lake.store.state import DATA, EXPORTS

if TYPE_CHECKING:
    from tabero_lake.export.summary import ExportSummary
    from tabero_lake.graph import Graph
    from tabero_lake.ingest.report import IngestReport
    from tabero_lake.safety import SafetyResult
    from tabero_lake.store.repository import Repository

Result = TypeVar("Result")


@dataclass(frozen=True)
class RunReport:
    """A step that the data cannot support is None, with its reason in `skipped`."""

    ingest: IngestReport
    safety: SafetyResult
    lerobot: ExportSummary | None
    rlds: ExportSummary | None
    graph: Graph | None
    skipped: dict[str, str]


class Steps:
    """Goes on past a step that the data cannot support."""

    def __init__(self, out: Path, name: str) -> None:
        self._out, self._name = out, name
        self.skipped: dict[str, str] = {}

    def attempt(self, step: str, job: Callable[[], Result]) -> Result | None:
        try:
            return job()
        except Unsupported as reason:
            earlier = self._out / step / self._name
            self.skipped[step] = str(reason) + f"\n{earlier} is from an earlier run" * earlier.exists()
            return None


def exports_folder(repository: Repository, exports: PathLike | None) -> Path:
    root = repository.root
    held = [child for child in root.children() if not child.startswith(".")]
    # A run that was killed before its first commit leaves only lake/_jobs and what it was writing.
    if (
        not repository.view().state.commit
        and held
        and not (held == [DATA] and (root / DATA / "_jobs").exists())
    ):
        raise LakeError(
            f"{root} holds other things ({', '.join(held[:3])}) and no lake; choose an empty or new folder"
        )
    if exports is None and not root.is_local:
        raise UsageError("exports are written to a folder; with an s3:// root, name one with --exports")
    return Path(root.url, EXPORTS) if exports is None else Path(os.fspath(exports))
