"""Per-asset thresholds: the published ones, a file in SoftVTBench's schema, or a plain mapping."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tabero_lake.errors import LakeError
from tabero_lake.runtime.files import PathLike
from tabero_lake.safety import parsing

PUBLISHED = "softvtbench-v1"
SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Thresholds:
    """The largest safe peak deformation of each asset, in percent of its bounding-box diagonal."""

    tau: dict[str, float]
    source: str
    """A file, `softvtbench-v1`, `mapping` or `calibrate`."""
    method: str | None
    """How the values were calibrated, where that is stated: `compression_sweep` or `demo_percentile`."""
    added: dict[str, float] = field(default_factory=dict, repr=False)
    """Thresholds that the benchmark published later, for new assets."""


ThresholdsLike = Thresholds | Mapping[str, Any] | PathLike


def load_thresholds(given: ThresholdsLike) -> Thresholds:
    if isinstance(given, Thresholds):
        return replace(given, tau=_taus(given.tau, given.source))
    if isinstance(given, Mapping):
        return from_document(dict(given), "mapping")
    source = os.fspath(given)
    path = Path(__file__).with_name(f"{PUBLISHED}.yaml") if source == PUBLISHED else Path(source).expanduser()
    if not path.exists():
        raise LakeError(f"thresholds file {source} does not exist; name a file, or {PUBLISHED}")
    parse = parsing.parse_yaml if path.suffix.lower() in (".yaml", ".yml") else parsing.parse_json
    document = parse(parsing.read_text(path), path)
    thresholds = from_document(document, source)
    return replace(thresholds, added=_taus(document["added"], source)) if source == PUBLISHED else thresholds


def from_document(document: Any, source: str) -> Thresholds:
    fields = parsing.by_folded_key(_mapping(document, source), source)
    parsing.check_metric(fields, source)
    if "thresholds" not in fields:
        if "metric_id" in fields or "schema_version" in fields:
            raise LakeError(f'{source}: there is no "thresholds" entry; list the assets under that name')
        return Thresholds(_taus(document, source), source, None)

    version = fields.get("schema_version", SCHEMA_VERSION)
    if parsing.non_negative(version, f"{source}: schema_version") != SCHEMA_VERSION:
        raise LakeError(f"{source}: schema_version is {version}, and only {SCHEMA_VERSION} is known")
    calibration = fields.get("calibration")
    method = calibration.get("method") if isinstance(calibration, dict) else None
    return Thresholds(
        _taus(fields["thresholds"], source), source, method if isinstance(method, str) else None
    )


def _taus(entries: Any, source: str) -> dict[str, float]:
    # Refuses two spellings of one asset.
    parsing.by_folded_key(_mapping(entries, source), source)
    taus = {}
    for asset, entry in entries.items():
        what = f"{source}: the threshold of {asset!r}"
        if isinstance(entry, dict):
            fields = parsing.by_folded_key(entry, what)
            parsing.check_metric(fields, f"{source}, asset {asset!r}")
            entry, what = fields.get("tau"), f'{what} ("tau")'
        taus[str(asset).strip()] = parsing.non_negative(entry, what)
    return taus


def _mapping(value: Any, source: str) -> dict[Any, Any]:
    if not isinstance(value, dict) or not value:
        raise LakeError(
            f'{source}: expected assets with their thresholds, such as {{"soft_pastry005": 0.8}}; '
            f"found {parsing.shown(value)}"
        )
    return value
