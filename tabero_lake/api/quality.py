"""The `Lake` methods that judge recordings and draw them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tabero_lake.api.base import LakeBase, Names
from tabero_lake.errors import UsageError
from tabero_lake.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tabero_lake.audit import AuditResult
    from tabero_lake.safety import SafetyResult, Thresholds
    from tabero_lake.safety.thresholds import ThresholdsLike


class QualityMethods(LakeBase):
    def safety(
        self,
        names: Names = None,
        *,
        threshold_max: float | None = None,
        threshold_rms: float | None = None,
        thresholds: ThresholdsLike | None = None,
        out: PathLike | None = None,
    ) -> SafetyResult:
        """Score every episode of these collections (default: all), and store the results for `where=`.

        `threshold_max` and `threshold_rms` limit the peaks of the stored deformation series. `thresholds`
        chooses the per-asset rule, which recomputes deformation from the FEM nodes: give "softvtbench-v1",
        a file, a mapping of asset to threshold, or the result of `calibrate`. With neither, the peaks are
        reported and `safe` is unknown. `out` also writes a row per episode as CSV, Parquet or JSON.
        """
        from tabero_lake.safety.job import score
        from tabero_lake.safety.rules import choose_rule
        from tabero_lake.tables import check_table_path, write_table

        rule = choose_rule(threshold_max, threshold_rms, thresholds)
        if out is not None:
            check_table_path(out)
            _check_not_input(out, [thresholds] if isinstance(thresholds, str | os.PathLike) else [])
        with self._repository.job() as job:
            result = score(job, self._runner, job.select(names, None), rule)
        if out is not None:
            write_table(result.table, out)
        return result

    def calibrate(
        self,
        sweeps: PathLike | Iterable[PathLike] | None = None,
        *,
        kappa: float | None = None,
        percentile: float | None = None,
        names: Names = None,
        out: PathLike | None = None,
    ) -> Thresholds:
        """Derive per-asset thresholds for `safety`; `out` also writes them in SoftVTBench's schema.

        From `sweeps` (JSON Lines files of compression trials), a threshold is `kappa` (default 0.5) times
        the asset's largest stable peak. With `percentile` instead, it is that percentile of the peaks of
        the successful episodes in the collections `names` (default: all), and is labelled as such.
        """
        from tabero_lake.safety import calibration
        from tabero_lake.safety.job import measured_peaks
        from tabero_lake.safety.thresholds import from_document

        files = [sweeps] if isinstance(sweeps, str | os.PathLike) else list(sweeps or [])
        if out is not None:
            _check_not_input(out, files)
            _check_suffix(out, ".json")
        if percentile is None:
            if not files or names is not None:
                raise UsageError("give files of compression trials, or --percentile to calibrate from demos")
            document = calibration.from_sweeps(files, calibration.DEFAULT_KAPPA if kappa is None else kappa)
        else:
            if files or kappa is not None:
                raise UsageError("--percentile calibrates from demos, so it takes no sweeps and no --kappa")
            calibration.check_percentile(percentile)
            with self._repository.job() as job:
                selection = job.select(names, None)
                peaks, _ = measured_peaks(job, self._runner, selection)
            outcomes = selection.table[["collection", "success"]].reset_index(drop=True)
            document = calibration.from_demos(outcomes.join(peaks), percentile)
        if out is not None:
            calibration.write_document(document, out)
        return from_document(document, "calibrate" if out is None else os.fspath(out))

    def audit(self, names: Names = None, *, out: PathLike | None = None) -> AuditResult:
        """Look for faults in the recordings of these collections (default: all).

        The counts are stored, so that `where="audit_errors = 0"` leaves faulty episodes out. Duplicates are
        sought among all the collections of one call. `out` also writes the findings as CSV, Parquet or JSON.
        """
        from tabero_lake.audit.job import audit
        from tabero_lake.tables import check_table_path, write_table

        if out is not None:
            check_table_path(out)
        with self._repository.job() as job:
            result = audit(job, self._runner, job.select(names, None))
        if out is not None:
            write_table(result.table, out)
        return result

    def report(self, names: Names = None, *, out: PathLike) -> Path:
        """Write one self-contained HTML page on these collections (default: all), and return its path.

        It shows the results that `safety` and `audit` stored, and computes none of its own.
        """
        from tabero_lake.report.page import write_report

        _check_suffix(out, ".html", ".htm")
        with self._repository.job(uses_workers=False) as job:
            write_report(job.select(names, None), out)
        return Path(out)

    def show(self, name: str, episode: int, *, out: PathLike | None = None) -> Figure:
        """Draw one episode: its cameras, its markers at the peak, and its signals over time.

        The threshold is the one that `safety` last stored. The Matplotlib figure displays in a notebook;
        `out` also saves it as PNG, SVG or PDF.
        """
        from tabero_lake.report.episode import draw_episode, save

        if out is not None:
            _check_suffix(out, ".png", ".svg", ".pdf")
        with self._repository.job(uses_workers=False) as job:
            figure = draw_episode(job.select(name, None), episode)
        if out is not None:
            save(figure, out)
        return figure


def _check_suffix(out: PathLike, *suffixes: str) -> None:
    if Path(out).suffix.lower() not in suffixes:
        raise UsageError(f"cannot write {out}; end its name in {' or '.join(suffixes)}")


def _check_not_input(out: PathLike, inputs: Iterable[PathLike]) -> None:
    if Path(out).resolve() in [Path(path).resolve() for path in inputs]:
        raise UsageError(f"{out} is an input of this command; write to another file")
