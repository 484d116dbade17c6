"""What an export returns."""

from dataclasses import dataclass, field
from pathlib import Path

from tabero_lake.runtime.location import Location


@dataclass(frozen=True)
class ExportSummary:
    """A finished export.

    `path` is the dataset's folder, or its URL as text, and `name` its repo id or TFDS name. `splits` counts the
    episodes of each split, and `notes` say what to know before training on it.
    """

    path: Path | str
    format: str
    layout: str
    name: str
    episodes: int
    frames: int
    fps: float | None
    features: tuple[str, ...]
    splits: dict[str, int] = field(default_factory=dict, hash=False)
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        episodes = f"{self.episodes:,} episode{'s' * (self.episodes != 1)}"
        return f"Exported {episodes} ({self.frames:,} frames) as {self.format} to {self.path}"


def path_of(folder: Location) -> Path | str:
    return Path(folder.url) if folder.is_local else folder.url
