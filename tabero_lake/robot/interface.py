"""All that lies between a recorder and a policy, as one JSON file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tabero_lake.errors import LakeError, UsageError
from tabero_lake.recipes.names import INSTRUCTION
from tabero_lake.recipes.own import OwnRecipe, history_of
from tabero_lake.recipes.padding import IS_PAD, PART, Slot, padded
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.robot import rehearsal, steps
from tabero_lake.robot.live import Live, NotYet
from tabero_lake.robot.wiring import Wiring

FORMAT, VERSION = "tabero-lake interface", 1
_LARGEST_MIB = 64


class Interface:
    """Gives a policy on a robot what it had in training, and turns its outputs into the recorder's commands.

    `inputs` are the recorded names that each step must give, and `streams` those of them that come as times and rows.
    `rate` is the steps a second, and `warm_up` the first steps that give no observation, or None with `streams`.
    `outputs` are what the policy gives, and `commands` what `act` makes of them. `origin` names the set and the
    versions that it came from.
    """

    def __init__(self, document: dict[str, Any], recipes: Iterable[OwnRecipe]) -> None:
        self._document, self._recipes = document, list(recipes)
        self._wiring = wiring = Wiring(document, self._recipes)
        self.inputs, self.outputs = sorted(wiring.leaves), list(wiring.outputs)
        self.streams = sorted(wiring.streams)
        self.rate: float | None = document["rate"]
        self.origin: dict[str, Any] = document["origin"]
        self._slots = {
            name: Slot(tuple(time_axis), tuple(row), *rest)
            for name, (time_axis, row, *rest) in document.get("padding", {}).items()
        }
        entries = (wiring.observations | wiring.outputs).items()
        self._history = {key: history_of(each.need.offsets) for key, each in entries}
        self.reset()
        warm_up = self._rehearse()
        self.warm_up = None if self.streams else warm_up  # it depends on when a stream's rows come
        self.commands = list(wiring.commands.columns if wiring.commands else self.outputs)
        self.reset()

    def __repr__(self) -> str:
        return f"<Interface: from {', '.join(self.inputs)} to {', '.join(self.commands) or 'no commands'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Interface, (self._document, self._recipes)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write it as JSON, for `load_interface`."""
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(json.dumps(document_of(self), indent=1))

    def reset(self, task: str | None = None) -> None:
        """Start a run. Observations hold `task` if you give one, or if all the demos had the same."""
        self._run, self._task = Live(self._wiring.memory), self._document["task"] if task is None else task
        self._present: dict[Recipe, np.ndarray] | None = None
        self._chunk: tuple[int, dict[str, np.ndarray], bool] | None = None

    def observe(self, step: Mapping[str, Any], time: float | None = None) -> dict[str, Any] | None:
        """What a sample holds, without its outputs and its origin, from one step as the recorder would write it.

        Call it at every step. It gives None while it warms up. `time` is in seconds, and is needed where an input
        comes at its own rate, as a pair of times and rows. With it, steps that were missed hold the last values.
        """
        run, wiring, before = self._run, self._wiring, self._run.streams
        # After a refusal it is not known which step the chunk has reached.
        self._present, self._chunk, chunk = None, None, self._chunk
        run.add(*self._checked(step, time))
        now, batch = np.array([run.now]), {}
        try:
            for key, entry in wiring.observations.items():
                if run.now < run.valued(entry.need.recipe).start:
                    return None
                batch[key], is_pad = entry.read(run, now)
                batch |= {key + IS_PAD: is_pad} if entry.timed else {}
            self._present = {recipe: run.rows(recipe, now) for recipe in wiring.watched}
        except NotYet:
            return None
        except LakeError:
            run.take_back(before)
            raise
        run.forget()
        self._chunk = chunk
        if PART in self._document:
            slots = {
                name: slot for name, slot in self._slots.items() if name not in self._document["all_outputs"]
            }
            batch = padded(batch, slots, 1, self._history) | {PART: np.array([self._document[PART]])}
        task = step.get(INSTRUCTION, self._task)
        return {key: values[0] for key, values in batch.items()} | ({} if task is None else {"task": task})

    def act(self, output: Any = None) -> Any:
        """The recorder's commands for the policy's `output`, a row for each step from the present one on.

        Several outputs come as a dict, and so do commands that are more than one recorded field. Where a command
        depends on the pose at its own step, only the present one is given; after the next `observe`, call `act()`
        without an output for the next.
        """
        wiring, run = self._wiring, self._run
        if self._present is None and wiring.watched:
            raise UsageError(
                "these commands depend on the robot's state, so `observe` must give an observation first"
            )
        if output is not None:
            self._chunk = run.now, *self._restored(output)
        if not self._chunk:
            raise UsageError("act needs the policy's output")
        since, chunks, is_single = self._chunk
        planned = np.arange(len(next(iter(chunks.values())))) if wiring.steps is None else wiring.steps
        offsets = planned - (run.now - since)
        if not (left := offsets >= 0).any():
            raise UsageError("the last chunk is used up; give the policy's next output")
        found = {key: rows[left] for key, rows in chunks.items()}
        if wiring.commands:
            try:
                found = wiring.commands(found, (self._present or {}).__getitem__)
            except ValueError as error:
                raise UsageError(f"{' and '.join(self.outputs)} holds no rotation: {error}") from None
        found = {key: rows[0] if is_single else rows for key, rows in found.items()}
        # An array must never pass for the recorder's action if it is something else.
        plain = len(found) == 1 and (wiring.commands or not wiring.has_own_commands)
        return next(iter(found.values())) if plain else found

    def _checked(
        self, step: Mapping[str, Any], time: float | None
    ) -> tuple[int, dict[str, Any], dict[str, Any]]:
        if not isinstance(step, Mapping):
            raise UsageError(f"a step is a dict with {', '.join(self.inputs)}; found {type(step).__name__}")
        wiring, forms = self._wiring, self._document["inputs"]
        step = step if self._task is None else {INSTRUCTION: self._task, **step}
        if missing := [name for name in self.inputs if name not in step]:
            raise UsageError(f"the step lacks {', '.join(missing)}")
        if time is None and wiring.streams:
            raise UsageError(f"{min(wiring.streams)} is read at its own rate, so each step needs its time=")
        now = (self._run.now + 1) / (self.rate or 1) if time is None else time
        rows = {
            name: steps.row_of(name, step[name], forms[name], wiring.cameras.get(name))
            for name in self.inputs
            if name not in wiring.streams
        }
        streams = {name: steps.stream_of(name, step[name], forms[name]) for name in wiring.streams}
        return int(steps.nanoseconds(steps.numbers("time", now, (1,), float))[0]), rows, streams

    def _restored(self, output: Any) -> tuple[dict[str, np.ndarray], bool]:
        """In their own units, each with a time axis, and whether they came without one."""
        if not self.outputs:
            raise UsageError("this interface has no outputs; name them with interface(outputs=...)")
        if not isinstance(output, Mapping) and len(self.outputs) == 1:
            output = {self.outputs[0]: output}
        if not isinstance(output, Mapping) or not output.keys() >= set(self.outputs):
            raise UsageError(f"act takes a dict with {' and '.join(self.outputs)}")
        chunks, axis = {}, None
        for key, entry in self._wiring.outputs.items():
            if axis is None:
                axis = (
                    entry.steps
                    if entry.timed
                    else np.shape(output[key])[: np.ndim(output[key]) > len(entry.row)]
                )
            slot = self._slots.get(key, Slot(axis, entry.row, ""))
            values = steps.numbers(key, output[key], (*slot.steps, *slot.row), float)
            first = slot.history - self._history[key] if axis and key in self._slots else 0
            values = (values[first:] if first else values)[tuple(map(slice, (*axis, *entry.row)))].reshape(
                -1, *entry.row
            )
            state = self._present[entry.state] if entry.state and self._present else None
            try:
                chunks[key] = entry.restored(values, state).reshape(
                    len(values), *entry.recipe.shape or entry.row
                )
            except ValueError as error:
                raise UsageError(f"{key} holds no rotation: {error}") from None
        return chunks, not axis

    def _rehearse(self) -> int:
        """Run the file's own example, and refuse if it gives other numbers here. Returns the steps of warming up."""
        check, wiring = self._document["check"], self._wiring
        examples = rehearsal.example_steps(wiring, self._document["inputs"], check["step"])
        results = (self.observe(step, time) for time, step in examples)
        warm_up = next(number for number, result in enumerate(results) if result is not None)
        observed = next(results)
        found, chunks = dict(observed or {}), {}
        present: Callable[[Recipe], np.ndarray] = (self._present or {}).__getitem__
        for key, entry in wiring.outputs.items():
            rows = np.broadcast_to(check["outputs"][key], (1, *entry.steps, *np.shape(check["outputs"][key])))
            state = present(entry.state) if entry.state else None
            found[key] = entry.treated(rows, state)
            chunks[key] = np.array([check["outputs"][key]], float)
        if wiring.commands:
            wiring.commands.learn(chunks, present)
            found |= {f"the command {name}": rows for name, rows in wiring.commands(chunks, present).items()}
        rehearsal.compare(found, check.setdefault("gives", rehearsal.summary(found)))
        return warm_up


def document_of(interface: Interface) -> dict[str, Any]:
    return interface._document | {"checksum": _checksum(interface._document)}


def _checksum(document: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


def load_interface(file: str | os.PathLike[str], recipes: Iterable[OwnRecipe] = ()) -> Interface:
    """Read what `Interface.save` or an export wrote. `recipes` are your own that it uses.

    It needs only NumPy, SciPy and Pillow, and runs no code that the file names.
    """
    recipes = [recipes] if isinstance(recipes, OwnRecipe) else list(recipes)
    if not all(isinstance(each, OwnRecipe) for each in recipes):
        raise UsageError("recipes= takes a list of functions under @tabero_lake.recipe")
    if Path(file).stat().st_size > _LARGEST_MIB * 2**20:
        raise UsageError(f"{file} is past the limit of {_LARGEST_MIB} MiB for an interface")
    try:
        document = json.loads(Path(file).read_bytes())
        if document["format"] != FORMAT:
            raise ValueError(f"it is no {FORMAT}")
        if document["version"] > VERSION:
            raise UsageError(f"{file} was written by {document['origin']['generator']}; install that here")
        if document.pop("checksum") != _checksum(document):
            raise UsageError(f"{file} was changed after it was saved; make it again from the samples")
        return Interface(document, recipes)
    except LakeError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        StopIteration,
    ) as error:
        raise UsageError(f"{file} is not a whole interface ({type(error).__name__}: {error})") from None
