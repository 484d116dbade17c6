"""What an export returns."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ExportSummary:
    """A finished export. `path` is the dataset's folder, and `name` its repo id or TFDS name."""

    path: Path
    format: str
    layout: str
    name: str
    episodes: int
    frames: int
    fps: float | None
    features: tuple[str, ...]

    def __str__(self) -> str:
        episodes = f"{self.episodes:,} episode{'s' * (self.episodes != 1)}"
        return f"Exported {episodes} ({self.frames:,} frames) as {self.format} to {self.path}"
