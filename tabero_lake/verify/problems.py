"""What `verify` reports."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Problem:
    """`name` is a collection, a set, a run or a graph. A warning is something that could not be checked."""

    name: str
    severity: Severity
    file: str
    message: str
    episodes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Verification:
    files: int
    episodes_compared: int
    problems: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        return not any(problem.severity == "error" for problem in self.problems)
