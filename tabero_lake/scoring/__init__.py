"""Measures demos, ranks them within their task, and says what pulled each one down."""

from tabero_lake.scoring.result import ScoreResult

__all__ = ["ScoreResult"]
