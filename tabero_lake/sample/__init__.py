"""Synthetic recordings in Tabero's format, for trying the tool and for benchmarks."""

from tabero_lake.sample.writer import write_sample

__all__ = ["write_sample"]
