"""Safety of demonstrations: what `Lake.safety` and `Lake.calibrate` return, and lazy series for each frame."""

from tabero_lake.safety.result import SafetyResult
from tabero_lake.safety.series import bbox_delta, contact_forces, deformation, marker_displacement
from tabero_lake.safety.thresholds import Thresholds

__all__ = ["SafetyResult", "Thresholds", "bbox_delta", "contact_forces", "deformation", "marker_displacement"]
