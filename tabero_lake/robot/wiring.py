"""The recipes that an interface's file describes, and whether a robot can run them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tabero_lake.errors import Unsupported
from tabero_lake.model.bindings import VIDEO
from tabero_lake.model.clocks import SECOND, Seconds
from tabero_lake.model.views import OF_VIEW
from tabero_lake.recipes.cameras import Camera
from tabero_lake.recipes.motion import Motion, command_fields
from tabero_lake.recipes.names import Book
from tabero_lake.recipes.own import OwnRecipe
from tabero_lake.recipes.parts import observed_cells
from tabero_lake.recipes.recipe import Input, Recipe
from tabero_lake.robot.commands import Commands
from tabero_lake.robot.entries import Entry
from tabero_lake.robot.live import Memory
from tabero_lake.robot.needs import Need, is_guided, live_tree, needs
from tabero_lake.robot.recorder import kind_from_json

_RELATIVE = "the state that relative= takes for "


class Wiring:
    """`leaves` has a leaf for each input, and `watched` what `act` needs of the present step."""

    def __init__(self, document: Mapping[str, Any], recipes: Iterable[OwnRecipe]) -> None:
        self._book = book = Book(kind_from_json(document["recorder"], recipes), "the interface", 0, set())
        book.motion, book.aligned, book.resampled = True, document["aligned"], document["resampled"]
        self.observations, self.outputs = (
            {key: Entry(book, stored) for key, stored in document[side].items()}
            for side in ("observations", "outputs")
        )
        # Where nothing was commanded, the outputs are all that could be.
        self.has_own_commands = any(name in book.kind.fields for name, _ in Motion(book).actions)
        self.commands = None
        if document["as_recorded"] and self.has_own_commands and self.outputs:
            self.commands = Commands(book, {key: each.recipe for key, each in self.outputs.items()})
        states = [each.state for each in self.outputs.values() if each.state]
        self.watched = [*states, *(self.commands.observed if self.commands else ())]
        wanted = [(key, each.need) for key, each in self.observations.items()]
        entries = (self.observations | self.outputs).items()
        wanted += [(_RELATIVE + key, Input(each.state)) for key, each in entries if each.state]
        wanted += [("the pose that a command needs", Input(each)) for each in self.watched[len(states) :]]
        self.period = round(SECOND / (document["rate"] or 1))
        self.steps = self._steps(document["as_recorded"])
        self.leaves: dict[str, Recipe] = {}
        self.cameras: dict[str, Camera] = {}
        self.streams: set[str] = set()
        self.memory = self._surveyed(wanted, np.array(document.get("first_rotations", ())))

    def _surveyed(self, wanted: list[tuple[str, Input]], starts: np.ndarray) -> Memory:
        sources, converters, first, reach = {}, {}, dict[str, int](), 0
        for key, given in wanted:
            for need in (each for each in needs(given, self.period) if each.leaf.holder != "frame"):
                leaf, name = need.leaf, need.leaf.given_as or need.leaf.name.removeprefix(OF_VIEW)
                if leaf.holder == "camera" and (camera := self._book.camera(leaf.name)):
                    name = camera.field or VIDEO + str(camera.video)
                    self.cameras[name], converters[leaf] = camera, camera.converted
                with blaming(key):
                    self._check(key, name, need)
                sources[leaf], reach = name, max(reach, -need.earliest)
                if leaf.holder == "camera" or name not in self.cameras:
                    self.leaves[name] = leaf
                first[name] = max(first.get(name, 0), need.first)
                self.streams |= {name} if leaf.clock and need.between else set()
        tree = [each for _, given in wanted for each in live_tree(given.recipe)]
        inputs = [*(given for _, given in wanted), *(one for each in tree for one in each.inputs)]
        kept = {each for each in tree if each.unwraps or is_guided(each)}
        kept |= {each.recipe for each in inputs if isinstance(each.offsets, tuple)}
        self.guided = [each for each in kept if is_guided(each)]
        return Memory(sources, converters, frozenset(kept), self.period, reach, first, starts)

    def _check(self, key: str, name: str, need: Need) -> None:
        book = self._book
        seen = {source for source, _ in observed_cells(book)}
        # A recorder may keep the last command among its observations.
        for holder in book.holders:
            command = holder.bound("gripper_command")
            seen |= {book.name_of(command.field)} if command and command.timing == "previous" else set()
        if book.observation_timing != "after_action" and name in command_fields(book) - seen:
            raise Unsupported(
                f"{key} is made of {name}, and an interface takes no command or reward as an input; name it in "
                "outputs=, or leave it out"
            )
        if book.resampled and (need.lags or (not need.leaf.clock and need.between and need.first != 1)):
            raise Unsupported(
                f"{key} counts recorded frames of {name}, which a robot at the lower rate does not see; train at the "
                "recorded rate, or without that lag, tare or offset in seconds"
            )
        if need.latest > 2:  # two roundings to a nanosecond
            far = f"{need.latest / SECOND:g} s" if need.between else f"{need.latest // self.period} frames"
            cure = "take it at offsets that end so much earlier, or name it in outputs="
            cure = (
                cure
                if key in self.observations
                else "train without that lag, or on the recorded action, and not relative"
            )
            raise Unsupported(f"{key} looks {far} ahead in {name}, which a robot cannot; {cure}")

    def _steps(self, as_recorded: bool) -> np.ndarray | None:
        """The steps that the rows of a chunk are for, unless they may be any. 0 is the present one."""
        offsets = {each.need.offsets for each in self.outputs.values() if each.timed}
        if len(offsets) > 1:
            raise Unsupported("the outputs must have the same offsets, to become one chunk of commands")
        for own in offsets:
            steps = np.ravel(
                np.divide(own.offsets, self.period).round(3) if isinstance(own, Seconds) else own
            )
            # Such a recorder's row holds the action that is done already.
            now = int(self._book.observation_timing == "after_action" and not self._book.aligned)
            if now in steps and (np.diff(steps) == 1).all():
                return steps - now
            if as_recorded:
                raise Unsupported(
                    f"a robot needs a command for each step from the present one on, as at the offsets range({now}, "
                    f"{now + len(steps)}); to get these rows as they are, pass as_recorded=False"
                )
        return None


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """A refusal says in its details which entry it is about."""
    try:
        yield
    except Unsupported as error:
        error.details = {"key": key}
        raise
