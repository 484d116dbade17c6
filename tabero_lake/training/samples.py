"""Training samples: each name at its own offsets from a frame."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from tabero_lake.episodes.agreement import one_rate
from tabero_lake.episodes.columns import Column
from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.interfaces import Policy, interface_of, recorded_alike
from tabero_lake.episodes.reader import Grid, Reader, composed, reader, sampled
from tabero_lake.episodes.splits import of_training_part
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Unsupported, UsageError, unknown_name, warn
from tabero_lake.model.clocks import SECOND, Seconds
from tabero_lake.model.fields import INSTRUCTION_FIELDS, picture_kind
from tabero_lake.physics.statistics import NEARLY_CONSTANT, Statistics, as_lists
from tabero_lake.recipes.names import INSTRUCTION
from tabero_lake.recipes.own import checked_offsets, frames_back, history_of
from tabero_lake.recipes.padding import IS_PAD
from tabero_lake.recipes.pictures import Fit
from tabero_lake.recipes.recipe import Input, Offsets, Recipe, made, steps_of
from tabero_lake.recipes.relative import Relative, Vector
from tabero_lake.recipes.scaling import Scaler, check_mode
from tabero_lake.robot.entries import picture_to_json
from tabero_lake.robot.interface import Interface
from tabero_lake.robot.recorder import offsets_to_json
from tabero_lake.training.cache import QUALITY, CachedPictures
from tabero_lake.training.indexing import Batch, Batches
from tabero_lake.training.statistics import UNITS, statistics_of

STATE, ACTION = "signal.state", "signal.action"
_BOOKKEEPING = ("task", "episode_index", "frame_index", "episode_id", "recorded_frame")
_RELATIVE_TO = "relative_to"  # the entry that marks the statistics of relative chunks


@dataclass
class _Key:
    name: str
    offsets: Offsets
    still: tuple[int, ...]  # the columns that are zero in padding
    relative: Relative | None = None
    scaler: Scaler | None = None
    picture: dict[str, Any] | None = None

    @property
    def reference(self) -> str:
        """What its values are relative to. A longer chunk strays further, so the offsets are part of that."""
        return f"{self.relative.reference} at the offsets {_spelled(self.offsets)}" if self.relative else ""

    @property
    def chunked(self) -> bool:
        return isinstance(steps_of(self.offsets), tuple)

    @property
    def treatment(self) -> str:
        taken = (
            f"relative to {self.reference}" if self.relative else f"at the offsets {_spelled(self.offsets)}"
        )
        return taken + (f", scaled by {self.scaler.mode}" if self.scaler else "")

    @property
    def need(self) -> Input:
        """What a sample holds under this key, as a recipe whose leaves are names."""
        need = Input(Recipe(self.name, None, holder="field"), self.offsets, self.still)
        if self.relative:
            need = Input(
                made(self.name, self.relative, need, Recipe(self.relative.state, None, holder="field"))
            )
        return Input(made(self.name, self.scaler, need)) if self.scaler else need


class Samples(Batches):
    """One sample for each frame, numbered by episode and then by frame. Get them from `Selection.samples`."""

    def __init__(
        self, selection: Tracks, grid: Grid, readers: dict[str, Reader], keys: dict[str, _Key]
    ) -> None:
        self._starts, self._stops = sampled(readers.values())
        super().__init__(np.maximum(0, self._stops - self._starts))
        if not len(self):
            raise Unsupported("the lags of these names leave no frame in which all have a value")
        self._selection, self._grid, self._readers, self._keys = selection, grid, readers, keys
        self._selections, self.fps, table = [selection], one_rate(selection), selection.table
        self._indices, self._ids = (
            table["episode_index"].to_numpy(np.int64),
            table["episode_id"].to_numpy(object),
        )
        self._tasks = table["language"].fillna("").to_numpy(object)
        # Where a dataset has an instruction for each frame, that stands.
        timed = np.flatnonzero(
            table["source_format"].isin(INSTRUCTION_FIELDS).to_numpy() & (self._tasks != "")
        )
        self._timed = np.full(len(table), -1)
        self._timed[timed] = np.arange(len(timed))
        self._instructions = (
            reader(selection[timed], Grid(selection[timed]), INSTRUCTION) if len(timed) else None
        )

    def __repr__(self) -> str:
        return f"<Samples: {len(self)} from {len(self._selection)} episodes, with {', '.join(self._keys)}>"

    @cached_property
    def statistics(self) -> dict[str, dict[str, Any]]:
        """By name and as plain JSON, of the values before they are normalised. Where no name is, of all numbers."""
        used = {name: key.scaler.statistics for name, key in self._keys.items() if key.scaler}
        return as_lists(
            used or {name: self._measure(name) for name in self._keys if _is_numbers(self._readers[name])}
        )

    def interface(
        self,
        outputs: str | Iterable[str] | None = None,
        *,
        like: Episode | None = None,
        as_recorded: bool = True,
    ) -> Interface:
        """All that lies between the recorder and a policy that is trained on these samples, to run it on a robot.

        `outputs` are the names that the policy gives, by default those that start with signal.action. They become
        the recorder's own commands, or without `as_recorded` keep their own form. Where the episodes were recorded in
        several ways, `like` is an episode of the robot at hand.
        """
        return self._interface(self._outputs(outputs), like, as_recorded, {})

    def unnormalize(self, name: str, values: Any, state: Any = None) -> np.ndarray:
        """Values of a name, such as a policy's output, back in their own units. Leading axes are free.

        A relative chunk stays relative, unless `state` gives the current state, in its own units.
        """
        key, values = self._key_for(name, values)
        values = key.scaler.inverse(values) if key.scaler else values
        if state is None:
            return values
        if not key.relative:
            raise UsageError(f"{name} is not relative, so it takes no state")
        return key.relative.inverse(values, self._state_for(key, values, state))

    def normalize(self, name: str, values: Any, state: Any = None, *, relative: bool = False) -> np.ndarray:
        """Values of a name, such as a live observation, as the samples hold them.

        Where those are relative, give the current `state`, or say that the values are `relative` already.
        """
        key, values = self._key_for(name, values)
        if bool(key.relative) != (state is not None or relative) or (state is not None and relative):
            wanted = (
                "either state=, or relative=True if they are relative already" if key.relative else "no state"
            )
            raise UsageError(f"{name} is {'not ' * (not key.relative)}relative, so its values take {wanted}")
        if key.relative and state is not None:
            present = self._state_for(key, values, state)
            steps = values.shape[-2:] if key.chunked else values.shape[-1:]
            rows = key.relative(values.reshape(-1, *steps), present.reshape(-1, present.shape[-1]))
            values = rows.reshape(values.shape)
        return key.scaler(values) if key.scaler else values

    def episode(self, index: int) -> Episode:
        """The episode that a sample is from."""
        return Episode(self._selection[self._split_one(index)[0]].aligned(False))

    def _interface(
        self, outputs: list[str], like: Episode | None, as_recorded: bool, more: dict[str, Any]
    ) -> Interface:
        entries = {name: self._entry(key) for name, key in self._keys.items()}
        gives = {name: entries.pop(name) for name in outputs if name in entries}
        policy = Policy(entries, gives, self.fps, as_recorded, more)
        groups = recorded_alike(list(self._selection), policy.names)
        if like is not None:
            groups = (
                []
                if not isinstance(like, Episode)
                else [
                    one
                    for one in groups
                    if any((e.collection, e.id) == (like.collection, like.id) for e in one)
                ]
            )
        if not groups:
            raise UsageError("like= takes an episode of these samples, such as samples.episode(0)")
        if len(groups) > 1:
            raise Unsupported(
                f"{groups[0][0].label} and {groups[1][0].label} were recorded in different ways, so each needs an "
                "interface of its own; say which robot it is for with like=EPISODE"
            )
        return interface_of(self._selection, groups[0], policy)

    def _entry(self, key: _Key) -> dict[str, Any]:
        field = self._readers[key.name].field
        entry = {"name": key.name, **offsets_to_json(key.offsets), "shape": field.shape[1:]}
        entry |= {
            "dtype": field.dtype.str,
            "meaning": field.meaning.description,
            "columns": field.meaning.labels,
        }
        if key.relative:
            frame = "tool" if key.relative.in_tool_frame else "base"
            entry |= {_RELATIVE_TO: key.relative.state, "relative_frame": frame}
        if key.scaler:
            entry |= {"normalize": key.scaler.mode, "statistics": self.statistics[key.name]}
        return entry | ({"picture": key.picture} if key.picture else {})

    def _history(self) -> dict[str, int]:
        return {name: history_of(key.offsets) for name, key in self._keys.items()}

    def _treatments(self) -> dict[str, str]:
        return {name: key.treatment for name, key in self._keys.items()}

    def _state_for(self, key: _Key, values: np.ndarray, state: Any) -> np.ndarray:
        assert key.relative
        chunked = key.chunked
        state, leading = np.asarray(state), values.shape[: -1 - chunked]
        if state.shape != (expected := (*leading, *self._readers[key.relative.state].field.shape[1:])):
            raise UsageError(f"values of {values.shape} need a state of {expected}; found {state.shape}")
        return state[..., None, :] if chunked else state

    def _check_angles(self, name: str, rule: Relative) -> None:
        """Columns of unknown kind are subtracted plainly, which is wrong where they are angles that wrap."""
        if all(pair.target.role != "unknown" for pair in rule.pairs):
            return
        for place, (start, stop) in enumerate(zip(self._starts, self._stops, strict=True)):
            frames = np.arange(start, stop)
            rows = (
                self._readers[each].read(np.full(len(frames), place), frames) for each in (name, rule.state)
            )
            if (column := rule.wrapping(*rows)) is not None:
                episode = self._selection[place]
                raise Unsupported(
                    f"{episode.label}: column {column} of {name} jumps as an angle does at half a turn, so it cannot "
                    f"just be subtracted. Say what it is, as with `tabero-lake signals {episode.collection} --set "
                    "'ee_rotation=FIELD[3:6]:axis_angle'` (or euler_xyz, wxyz, xyzw), or `joints=FIELD[START:STOP]`"
                )

    @cached_property
    def _needs(self) -> dict[str, Input]:
        return {name: key.need for name, key in self._keys.items()}

    def _read(self, indices: np.ndarray) -> Batch:
        places, numbers = self._split(indices)
        now, batch = self._starts[places] + numbers, Batch()

        def read(name: str) -> Batch:
            padded: list[np.ndarray] = []
            return {
                name: composed(self._needs[name], self._readers, places, now, padded),
                name + IS_PAD: padded[0],
            }

        # On a server, the cameras wait for their answers together.
        cameras = [name for name in self._needs if self._readers[name].is_picture]
        pictures = dict(zip(cameras, self._selection.repository.root.each(read, cameras), strict=True))
        for name in self._needs:
            batch |= pictures.get(name) or read(name)
        tasks = self._tasks[places]
        if self._instructions:
            own = self._timed[places] >= 0
            tasks[own] = self._instructions.read(self._timed[places[own]], now[own])
        origin = (
            tasks,
            self._indices[places],
            now,
            self._ids[places],
            np.array(self._grid.recorded(places, now)),
        )
        return batch | dict(zip(_BOOKKEEPING, origin, strict=True))

    def _key_for(self, name: str, values: Any) -> tuple[_Key, np.ndarray]:
        if name not in self._keys:
            raise UsageError(unknown_name("name", name, self._keys))
        values, row = np.asarray(values), self._readers[name].field.shape[1:]
        if values.shape[values.ndim - len(row) :] != row:
            raise UsageError(f"a frame of {name} is {row}, so values cannot be {values.shape}")
        return self._keys[name], values

    def _measure(self, name: str) -> Statistics:
        return of_training_part(self._selection, partial(self._measure_in, name))

    def _measure_in(self, name: str, selection: Tracks) -> Statistics:
        key, episodes, bounds = self._keys[name], list(selection), (self._starts, self._stops)
        if selection is not self._selection:
            one_rate(selection)
            grid = Grid(selection)
            bounds = sampled(reader(selection, grid, each) for each in self._readers)
        for episode, low, high in zip(episodes, *bounds, strict=True):
            episode.usable = range(low, high)
        rows = partial(_rows, name, key.offsets, key.relative)
        found = statistics_of(
            self._selection.runner,
            episodes,
            name,
            rows,
            np.size(steps_of(key.offsets)) if key.relative else 1,
        )
        about = {_RELATIVE_TO: key.reference, UNITS: self._readers[name].example.meaning.units}
        return found | {entry: np.array(text) for entry, text in about.items() if text}


def samples(
    selection: Tracks,
    offsets: Mapping[str, int | Iterable[int] | Seconds],
    fit: Fit,
    cached: bool,
    normalize: Mapping[str, str] | None,
    statistics: Mapping[str, Mapping[str, Any]] | None,
    relative: bool | Mapping[str, str],
    relative_frame: str,
    align: str,
) -> Samples:
    """See `Selection.samples`."""
    wanted = _checked_offsets(offsets)
    references = _among(wanted, "relative", {ACTION: STATE} if relative is True else relative or {})
    modes = _among(wanted, "normalize", normalize or {})
    for mode in modes.values():
        check_mode(mode)
    if statistics is not None and not (modes and isinstance(statistics, Mapping)):
        raise UsageError(
            "statistics= takes another's `samples.statistics`, and needs normalize= to say how to use them"
        )
    one_rate(selection := selection.not_empty().aligning(align))
    grid, reach = Grid(selection), {name: frames_back(steps) for name, steps in wanted.items()}
    readers = {
        name: reader(selection, grid, name, fit, reach.get(name, 0))
        for name in (*wanted, *references.values())
    }
    keys = {name: _Key(name, steps, readers[name].example.still) for name, steps in wanted.items()}
    for name in wanted:
        if (fit.size or cached) and not readers[name].is_picture and picture_kind(readers[name].field):
            raise UsageError(
                f"{name} is a field as recorded; to resize or cache it, ask for its signal.camera.NAME"
            )
    for name in (name for name in (*modes, *references) if not _is_numbers(readers[name])):
        raise UsageError(f"{name} holds pictures or text, so it is neither normalised nor made relative")
    for name, state in references.items():
        targets, present = Vector.pair(
            (name, readers[name].example), (state, readers[state].example), selection.own_names
        )
        keys[name].relative = Relative.of(targets, present, relative_frame)
    found = Samples(selection, grid, readers, keys)
    if any(isinstance(each, Seconds) for each in wanted.values()):
        found[[0]]  # says now what cannot be read in seconds
    for name in references:
        found._check_angles(name, keys[name].relative)  # type: ignore[arg-type]
    for name, mode in modes.items():
        if statistics is not None and name not in statistics:
            raise UsageError(
                f"the statistics are of {', '.join(map(str, statistics)):.200}, and not of {name}"
            )
        measured = found._measure(name) if statistics is None else statistics[name]
        field = readers[name].field
        _check_transform(keys[name], readers[name].example.meaning.units, measured)
        keys[name].scaler = scaler = Scaler(name, mode, measured, field.shape[1:], field.meaning.labels)
        if scaler.flat:
            warn(
                f"{name} is nearly constant in {scaler.flat}: its spread is under {NEARLY_CONSTANT:g} there, so "
                "those are centred and not scaled"
            )
    for name, each in readers.items():
        framed = not isinstance(wanted.get(name), Seconds)
        if cached and framed and each.is_picture and not each.is_depth and selection[0].camera(name):
            readers[name] = CachedPictures(selection, grid, name, fit, each)
        if each.is_picture:
            keys[name].picture = picture_to_json(
                fit, depth=each.is_depth, jpeg=QUALITY * (readers[name] is not each)
            )
    return found


def _checked_offsets(offsets: Mapping[str, Any]) -> dict[str, Offsets]:
    if not isinstance(offsets, Mapping) or not offsets or not all(isinstance(name, str) for name in offsets):
        raise UsageError(
            f"samples take offsets by name, as in {{'{STATE}': 0, '{ACTION}': range(16)}}; found {offsets!r:.60}"
        )
    for name in offsets:
        if name in _BOOKKEEPING or (name.endswith(IS_PAD) and name.removesuffix(IS_PAD) in offsets):
            raise UsageError(f"samples hold a {name!r} of their own, so it cannot be asked for")
    return {name: checked_offsets(name, given) for name, given in offsets.items()}


def _among(known: Mapping[str, object], option: str, given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping) or not all(
        isinstance(each, str) for pair in given.items() for each in pair
    ):
        example = STATE if option == "relative" else "quantile"
        raise UsageError(
            f"{option}= takes a mapping such as {{'{ACTION}': '{example}'}}; found {given!r:.60}"
        )
    for name in given:
        if name not in known:
            raise UsageError(f"{option}=: {unknown_name('name', name, known)}")
    return dict(given)


def _check_transform(key: _Key, units: str, statistics: Any) -> None:
    """Statistics that do not say otherwise are of absolute values, as those of `stats` are."""
    if not isinstance(statistics, Mapping):
        return
    if units and (given := str(statistics.get(UNITS, units))) != units:
        raise UsageError(
            f"the statistics of {key.name} are in {given:.60}, but these values in {units}; leave out statistics="
        )
    if (given := str(statistics.get(_RELATIVE_TO, ""))) != (needed := key.reference):
        theirs, ours = (f"relative to {each:.100}" if each else "absolute" for each in (given, needed))
        raise UsageError(
            f"the statistics of {key.name} are of values that are {theirs}, but these are {ours}; leave out "
            "statistics=, or pass the `.statistics` of samples with the same offsets and relative options"
        )


def _spelled(offsets: Offsets) -> str:
    if isinstance(offsets, Seconds):
        return ", ".join(f"{each / SECOND:g}" for each in np.atleast_1d(offsets.offsets)) + " s"
    steps = np.atleast_1d(offsets).tolist()
    is_run = len(steps) > 1 and steps == list(range(steps[0], steps[-1] + 1))
    return f"{steps[0]} to {steps[-1]}" if is_run else ", ".join(map(str, steps))


def _is_numbers(source: Reader) -> bool:
    return source.field.dtype.kind in "biuf" and not source.is_picture


def _rows(name: str, offsets: Offsets, rule: Relative | None, episode: Track) -> Column:
    """Its rows in the frames that are samples. With a rule, every row of every chunk but for padding."""
    now = np.arange(episode.usable.start, episode.usable.stop)
    if not rule or not len(now):
        return Column(episode.take(name, now))
    chunks, padded = episode.around(Input(episode.recipe(name), offsets), now)
    return Column(rule(chunks, episode.take(rule.state, now))[~padded])
