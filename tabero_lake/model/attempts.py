"""What is read from a policy's evaluation."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

# An episode of a run. Results under different protocols or grips must never be pooled.
EPISODE_KEYS = ["suite", "task", "episode", "condition"]
PROTOCOL_KEYS = ["version", "evaluation_protocol", "total_width_tighten_m"]
IN_DISTRIBUTION = "id"


class Attempt(NamedTuple):
    """One try at one episode. `success` is missing from the `fields` of one that did not finish."""

    fields: dict[str, Any]
    source: str
    log: Path | None = None  # JSON Lines, a line for each step


class Problem(NamedTuple):
    kind: str
    place: str


@dataclass
class Found:
    attempts: list[Attempt] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
