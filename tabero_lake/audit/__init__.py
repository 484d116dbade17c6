"""Finds faults in what was recorded, and says where: episode, field and frame."""

from tabero_lake.audit.findings import AuditResult, Finding

__all__ = ["AuditResult", "Finding"]
