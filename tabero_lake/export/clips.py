"""What a layout makes of one episode, whichever format it is then written in."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tabero_lake.episodes.columns import Column, Feature
from tabero_lake.episodes.footage import Footage
from tabero_lake.episodes.track import Track


class Pictures(Protocol):
    """A stream of pictures, decoded only as it is read."""

    @property
    def feature(self) -> Feature: ...

    @property
    def cameras(self) -> list[Footage]: ...

    @property
    def source(self) -> dict[str, Any]:
        """How a robot's interface makes them."""

    def frames(self) -> Iterator[np.ndarray]: ...


@dataclass
class Losses:
    """Nothing of an episode is left out of an export unasked. `asked` are the names of `--leave-out`."""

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


@dataclass(frozen=True)
class Clip:
    length: int
    columns: dict[str, Column]
    pictures: dict[str, Pictures] = field(default_factory=dict)
    # In words, for the provenance file: how the recording became these features.
    conventions: dict[str, str] = field(default_factory=dict)
    # Each frame's instruction, where they differ from frame to frame.
    tasks: np.ndarray | None = None
    losses: Losses = field(default_factory=Losses)
    # What its dataset says of the episode as a whole, as JSON.
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def features(self) -> dict[str, Feature]:
        parts: dict[str, Column | Pictures] = {**self.columns, **self.pictures}
        return {key: part.feature for key, part in parts.items()}

    @property
    def sources(self) -> dict[str, dict[str, Any]]:
        named = {key: {"name": column.source} for key, column in self.columns.items() if column.source}
        return named | {key: pictures.source for key, pictures in self.pictures.items()}

    @property
    def cameras(self) -> list[Footage]:
        return [camera for each in self.pictures.values() for camera in each.cameras]

    def values(self, features: dict[str, Feature]) -> dict[str, np.ndarray]:
        """The columns, in the dtypes that all episodes of the export share."""
        return {key: one.values.astype(features[key].dtype, copy=False) for key, one in self.columns.items()}


Layout = Callable[[Track], Clip]
