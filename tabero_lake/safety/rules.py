"""The two safety rules. Each turns an episode's peaks into a verdict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.errors import UsageError
from tabero_lake.safety.parsing import folded, non_negative
from tabero_lake.safety.thresholds import Thresholds, ThresholdsLike, load_thresholds

Peaks = dict[str, Any]


class Verdict(NamedTuple):
    safe: bool | None
    safety_reason: str | None
    peak_frame: int | None
    tau: float | None = None


@dataclass(frozen=True)
class TwoThresholdRule:
    threshold_max: float | None
    threshold_rms: float | None

    def settings(self) -> dict[str, Any]:
        limits = {"threshold_max": self.threshold_max, "threshold_rms": self.threshold_rms}
        return {"safety_rule": "two_threshold", **limits}

    def remembered(self) -> dict[str, Any]:
        return self.settings()

    def judge(self, peaks: Peaks) -> Verdict:
        names = ("fem_max_peak", "fem_rms_peak")
        if problems := [peaks[f"{name}_problem"] for name in names if peaks[name] is None]:
            frames = [peaks[f"{name}_frame"] for name in sorted(names, key=lambda n: peaks[n] is not None)]
            return Verdict(None, "; ".join(problems), next((f for f in frames if f is not None), None))
        if self.threshold_max is None or self.threshold_rms is None:
            return Verdict(None, "no thresholds given", peaks["fem_max_peak_frame"])

        limits = dict(zip(names, (self.threshold_max, self.threshold_rms), strict=True))
        over = [name for name in names if _exceeds(peaks[name], limits[name])]
        worst = max(over or names, key=lambda name: peaks[name] / limits[name] if limits[name] else np.inf)
        reason = "; ".join(_excess(name, peaks[name], limits[name]) for name in over)
        return Verdict(not over, reason or None, peaks[f"{worst}_frame"])


@dataclass(frozen=True)
class PerAssetRule:
    thresholds: Thresholds

    def settings(self) -> dict[str, Any]:
        origin = {"thresholds": self.thresholds.source, "thresholds_method": self.thresholds.method}
        return {"safety_rule": "per_asset", **origin}

    def remembered(self) -> dict[str, Any]:
        return self.settings() | {"tau": self.thresholds.tau, "added": self.thresholds.added}

    @cached_property
    def _taus(self) -> dict[str, float]:
        return {folded(asset): tau for asset, tau in (self.thresholds.added | self.thresholds.tau).items()}

    def tau(self, asset: str) -> float | None:
        return self._taus.get(folded(asset))

    def judge(self, peaks: Peaks) -> Verdict:
        asset, peak, frame = peaks["asset"], peaks["d_peak"], peaks["d_peak_frame"]
        tau = None if asset is None else self.tau(asset)
        if peak is None:
            return Verdict(None, peaks["d_peak_problem"], frame, tau)
        if tau is None:
            return Verdict(None, f"no threshold for {asset}" if asset else "no asset_name", frame)
        return Verdict(peak <= tau, None if peak <= tau else _excess("d_peak", peak, tau), frame, tau)


Rule = TwoThresholdRule | PerAssetRule


NO_RULE = TwoThresholdRule(None, None)


def recalled(said: dict[str, Any]) -> Rule:
    if said["safety_rule"] == "two_threshold":
        return TwoThresholdRule(said["threshold_max"], said["threshold_rms"])
    found = {"source": said["thresholds"], "method": said["thresholds_method"], "tau": said["tau"]}
    return PerAssetRule(Thresholds(**found, added=said.get("added", {})))


def choose_rule(
    threshold_max: float | None, threshold_rms: float | None, thresholds: ThresholdsLike | None
) -> Rule:
    if threshold_max is None and threshold_rms is None:
        return NO_RULE if thresholds is None else PerAssetRule(load_thresholds(thresholds))
    if thresholds is not None:
        raise UsageError("choose one rule: --thresholds, or --threshold-max with --threshold-rms")
    if threshold_max is None or threshold_rms is None:
        raise UsageError("the two-threshold rule needs both --threshold-max and --threshold-rms")
    return TwoThresholdRule(
        non_negative(threshold_max, "--threshold-max", UsageError),
        non_negative(threshold_rms, "--threshold-rms", UsageError),
    )


def _exceeds(peak: float, threshold: float) -> bool:
    """A stored float32 of 0.1 is a little above the number 0.1, yet it is at that threshold."""
    return peak > threshold and peak != float(np.float32(threshold))


def _excess(name: str, peak: float, threshold: float) -> str:
    digits = next((n for n in range(4, 17) if f"{peak:.{n}g}" != f"{threshold:.{n}g}"), 17)
    return f"{name} {peak:.{digits}g} > {threshold:.{digits}g}"
