"""Nothing is left out of an export unasked."""

from collections.abc import Container
from dataclasses import dataclass, field


@dataclass
class Losses:
    """Of one episode. `asked` are the names of `--leave-out`."""

    asked: Container[str] = ()
    optional: list[str] = field(default_factory=list)  # the names that it could have been given
    unasked: dict[str, str] = field(default_factory=dict)  # each with its reason, and any other cure

    def keeps(self, name: str) -> bool:
        self.optional.append(name)
        return name not in self.asked

    def add(self, name: str, reason: str) -> None:
        """The export cannot carry it, and so stops unless it is asked to leave it out."""
        if self.keeps(name):
            self.unasked[name] = reason
