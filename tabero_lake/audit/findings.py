"""What an audit finds."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

AUDIT = "audit"
SEVERITY = {
    "non_finite": "error",
    "rotation_jump": "error",
    "copy_mismatch": "error",
    "deformation_mismatch": "error",
    "frame_count": "error",
    "timestamps": "error",
    "stale_signal": "error",
    "empty": "error",
    "video_length": "error",
    "damaged_video": "error",
    "dead_camera": "error",
    "convention": "error",
    "too_large": "error",
    "duplicate": "warning",
    "idle": "warning",
    "pose_jump": "warning",
    "dead_sensor": "warning",
    "absent_camera": "warning",
    "timestamp_gap": "warning",
    "stream_gap": "warning",
    "backward_stamps": "warning",
    "latency": "warning",
    "missing_values": "warning",
}


class Fault(NamedTuple):
    """A finding as a check reports it, for the episode at hand."""

    check: str
    field: str | None
    frame: int | None
    message: str
    stop: int | None = None  # the frame after the stretch that starts at `frame`

    @classmethod
    def at(cls, check: str, field: str | None, frames: np.ndarray, message: str) -> Fault:
        """In these ascending frames. It spans their first unbroken stretch."""
        unbroken = int((frames - frames[0] == np.arange(len(frames))).sum())
        return cls(check, field, int(frames[0]), message, int(frames[0]) + unbroken)


class Fingerprint(NamedTuple):
    """What an episode's row keeps, as JSON, for finding its duplicates."""

    digest: str  # of its motion; it starts with the signal and its shape
    field: str | None  # that holds the motion
    source: str
    near: list[str] | None = None  # the digests of motions that nearly repeat it; None until they are sought

    @property
    def frames(self) -> int:
        return int(self.digest.partition("(")[2].partition(",")[0])


@dataclass(frozen=True)
class Finding:
    """Its first stretch runs from `frame` up to `stop`. Both are None where the fault has no place in time."""

    collection: str
    episode_index: int
    source_file: str
    source_demo: str
    check: str
    severity: str
    field: str | None
    frame: int | None
    message: str
    stop: int | None = None


@dataclass(frozen=True, eq=False)
class AuditResult:
    """How many episodes were audited, how many errors and warnings they have, and each finding."""

    episodes: int
    errors: int
    warnings: int
    findings: tuple[Finding, ...] = field(repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """A row per finding."""
        import pandas as pd

        rows = [vars(finding) for finding in self.findings]
        return pd.DataFrame(rows, columns=list(Finding.__dataclass_fields__)).astype(
            {"frame": "Int64", "stop": "Int64"}
        )


def counted(frames: int) -> str:
    """The end of a message about a fault's first frame."""
    return f" ({frames} frames in all)" if frames > 1 else ""


def runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The start and the stop of each stretch of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[0::2], edges[1::2], strict=True))


def findings_row(faults: list[dict[str, Any]], duplicate_of: str | None = None) -> dict[str, Any]:
    errors = sum(fault["severity"] == "error" for fault in faults)
    return {
        "audit_errors": errors,
        "audit_warnings": len(faults) - errors,
        "audit_checks": ",".join(sorted({fault["check"] for fault in faults})),
        "duplicate_of": duplicate_of,
        "audit_findings": json.dumps(faults),
    }
