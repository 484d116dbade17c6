"""The account of every file and demo that an ingest found."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from tabero_lake.errors import LakeError
from tabero_lake.model.text import printable

Status = Literal["ingested", "unchanged", "skipped", "refused"]
STATUSES: tuple[Status, ...] = ("ingested", "unchanged", "skipped", "refused")
REVISED = "it changed, and replaces its episode"


@dataclass(frozen=True)
class Outcome:
    """What became of a file (`demo` is None) or of one demo."""

    file: str
    demo: str | None
    status: Status
    reason: str = ""
    episode_index: int | None = None
    left_behind: int = 0  # the episodes that stay, although this file no longer holds their demos

    def __str__(self) -> str:
        return printable(f"{self.file}{f', {self.demo}' if self.demo else ''}: {self.reason}")


@dataclass(frozen=True)
class IngestReport:
    """`version`, `episodes` and `frames` describe the collection afterwards."""

    collection: str
    version: int | None
    episodes: int
    frames: int
    files: tuple[Outcome, ...]
    demos: tuple[Outcome, ...]

    @property
    def refused(self) -> tuple[Outcome, ...]:
        return self.with_status("refused")

    def with_status(self, status: Status) -> tuple[Outcome, ...]:
        """A file is left out where its demos give the reasons."""
        return tuple(each for each in (*self.files, *self.demos) if each.status == status and each.reason)

    def counts(self) -> dict[str, dict[str, int]]:
        tallies = {
            "files": Counter(each.status for each in self.files),
            "demos": Counter(each.status for each in self.demos),
        }
        return {kind: {status: tally[status] for status in STATUSES} for kind, tally in tallies.items()}


class NothingIngested(LakeError):
    def __init__(self, report: IngestReport) -> None:
        causes = report.refused or report.with_status("skipped")
        listed = "; ".join(map(str, causes[:3])) + ("; ..." if len(causes) > 3 else "")
        super().__init__(f"nothing was ingested: {listed}")
        self.report = report
