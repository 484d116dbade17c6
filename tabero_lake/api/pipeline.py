"""`Lake.run`: the main jobs, one after another."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tabero_lake.errors import LakeError, Unsupported, UsageError, warn
from tabero_lake.runtime.files import PathLike
from tabero_lake.store.state import DATA, EXPORTS

if TYPE_CHECKING:
    from tabero_lake.api.lake import Lake
    from tabero_lake.export.summary import ExportSummary
    from tabero_lake.graph import Graph
    from tabero_lake.ingest.report import IngestReport
    from tabero_lake.safety import SafetyResult
    from tabero_lake.safety.thresholds import ThresholdsLike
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


def run(
    lake: Lake,
    repository: Repository,
    paths: PathLike | Iterable[PathLike],
    name: str | None,
    *,
    source: str | None,
    fps: float | None,
    task: str | None,
    signals: Mapping[str, str] | None,
    threshold_max: float | None,
    threshold_rms: float | None,
    thresholds: ThresholdsLike | None,
    where: str | None,
    codebase_version: str | None,
    knn: str,
    exports: PathLike | None,
) -> RunReport:
    from tabero_lake.safety.rules import choose_rule

    choose_rule(threshold_max, threshold_rms, thresholds)
    out = _exports_folder(repository, exports)
    ingested = lake.ingest(paths, name, source=source, fps=fps, task=task, signals=signals)
    name = ingested.collection
    safety = lake.safety(
        name, threshold_max=threshold_max, threshold_rms=threshold_rms, thresholds=thresholds
    )
    skipped = {}

    def attempt(step: str, job: Callable[[], Result]) -> Result | None:
        try:
            return job()
        except Unsupported as reason:
            earlier = out / step / name
            skipped[step] = str(reason) + f"\n{earlier} is from an earlier run" * earlier.exists()
            return None

    lerobot = attempt(
        "lerobot",
        lambda: lake.export_lerobot(
            name, out / "lerobot" / name, where=where, codebase_version=codebase_version, force=True
        ),
    )
    rlds = attempt("rlds", lambda: lake.export_rlds(name, out / "rlds", where=where, force=True))
    if (earlier := repository.view().state.graphs.get("graph")) and set(earlier.built_from) != {name}:
        warn(f"the lake's graph 'graph', of {', '.join(earlier.built_from)}, gives way to that of {name}")
    graph = attempt("graph", lambda: lake.build_graph(name, out=out / "graph" / name, where=where, knn=knn))
    return RunReport(ingested, safety, lerobot, rlds, graph, skipped)


def _exports_folder(repository: Repository, exports: PathLike | None) -> Path:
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
