"""Derives per-asset thresholds, as documents in the schema of SoftVTBench's thresholds file."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from tabero_lake.errors import LakeError, Unsupported, UsageError, warn
from tabero_lake.physics.deformation import METRIC_ID
from tabero_lake.runtime.files import PathLike, replacing
from tabero_lake.safety import parsing
from tabero_lake.safety.thresholds import PUBLISHED, SCHEMA_VERSION

DEFAULT_KAPPA = 0.5
PERCENTILE_METHOD = "demo_percentile"

# The published file has six decimals.
_DECIMALS = 6


def from_sweeps(sweeps: Sequence[PathLike], kappa: float) -> dict[str, Any]:
    if not 0 < kappa <= 1:
        raise UsageError(f"kappa must be above 0 and at most 1; found {kappa}")
    spellings: dict[str, str] = {}
    stable_peaks: dict[str, list[float]] = {}
    for sweep in sweeps:
        for asset, stable, peak in _trials(Path(sweep).expanduser()):
            peaks = stable_peaks.setdefault(spellings.setdefault(parsing.folded(asset), asset), [])
            if stable:
                peaks.append(peak)

    entries = {
        asset: {
            "tau": round(kappa * max(peaks), _DECIMALS),
            "d_ref": round(max(peaks), _DECIMALS),
            "kappa": kappa,
            "n_stable_trials": len(peaks),
        }
        for asset, peaks in sorted(stable_peaks.items())
        if peaks
    }
    sources = [str(sweep) for sweep in sweeps]
    if not entries:
        raise LakeError(f"{', '.join(sources)}: no trial is stable, so there is nothing to calibrate from")
    if left_out := sorted(stable_peaks.keys() - entries.keys()):
        warn(f"no threshold for {', '.join(left_out)}: no trial is stable")
    method = {
        "method": "compression_sweep",
        "definition": "tau_o = kappa * max_stable_d_peak",
        "kappa": kappa,
    }
    return _document(PUBLISHED, method, sources, entries)


def _trials(path: Path) -> Iterator[tuple[str, bool, float]]:
    """The asset, stability and peak deformation of each line."""
    lines = parsing.read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if not any(line.strip() for line in lines):
        raise LakeError(f"{path} holds no trials")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        trial = parsing.parse_json(line, path, number)
        if not isinstance(trial, dict):
            raise LakeError(
                f'{place}: expected a trial such as {{"asset": "soft_pastry005", "stable": true, '
                f'"d_peak": 1.2}}; found {parsing.shown(trial)}'
            )
        trial = parsing.by_folded_key(trial, place)
        parsing.check_metric(trial, place)
        asset, stable = trial.get("asset"), trial.get("stable")
        if not isinstance(asset, str) or not asset.strip():
            raise LakeError(f'{place}: "asset" must be a name; found {parsing.shown(asset)}')
        if (answer := parsing.folded(str(stable))) not in ("true", "false"):
            raise LakeError(f'{place}: "stable" must be true or false; found {parsing.shown(stable)}')
        yield asset.strip(), answer == "true", parsing.non_negative(trial.get("d_peak"), f'{place}: "d_peak"')


def check_percentile(percentile: float) -> None:
    if not 0 < percentile <= 100:
        raise UsageError(f"the percentile must be above 0 and at most 100; found {percentile}")


def from_demos(peaks: pd.DataFrame, percentile: float) -> dict[str, Any]:
    """`peaks` has the collection, success, asset and d_peak of each episode."""
    sources = list(peaks["collection"].unique())
    successful = peaks[peaks["success"].fillna(False)]
    usable = successful.dropna(subset=["asset", "d_peak"])
    if usable.empty:
        raise Unsupported(
            f"{', '.join(sources)}: none of the {len(successful)} successful episodes has usable FEM nodes, "
            "so there is nothing to calibrate from"
        )
    if len(usable) < len(successful):
        warn(f"left out {len(successful) - len(usable)} successful episodes without usable FEM nodes")
    # Not rounded: that could put the very demo that set a threshold above it.
    entries = {
        str(group["asset"].iloc[0]): {
            "tau": float(group["d_peak"].quantile(percentile / 100)),
            "n_demos": len(group),
        }
        for _, group in usable.groupby(usable["asset"].map(parsing.folded))
    }
    if left_out := sorted(set(peaks["asset"].dropna()) - set(usable["asset"])):
        warn(f"no threshold for {', '.join(left_out)}: no successful episode has usable FEM nodes")
    method = {
        "method": PERCENTILE_METHOD,
        "definition": "tau_o = percentile of d_peak over successful demos; not the benchmark's calibration",
        "percentile": percentile,
    }
    return _document("demo-percentile", method, sources, entries)


def _document(
    protocol: str, method: dict[str, Any], sources: list[str], entries: dict[str, Any]
) -> dict[str, Any]:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "schema_version": SCHEMA_VERSION,
        "protocol_id": protocol,
        "metric_id": METRIC_ID,
        "metric": "rigid-aligned D_peak in percent of reference bbox diagonal",
        "calibration": {**method, "sources": sources, "generated_at": now},
        "thresholds": entries,
    }


def write_document(document: dict[str, Any], out: PathLike) -> None:
    with replacing(out) as temporary:
        temporary.write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
