"""A binding as a recipe: its sources, cut to their columns, joined, and corrected."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from tabero_lake.errors import UsageError, unknown_name
from tabero_lake.model.actions import Part, with_parts
from tabero_lake.model.bindings import BUILT_IN, SIGNAL, UNITS, Binding, Columns
from tabero_lake.model.clocks import SECOND, TIME_UNITS, Clock, seconds
from tabero_lake.model.fields import Axis, Meaning
from tabero_lake.recipes.bound import OWN, Bound, runs_of
from tabero_lake.recipes.recipe import (
    BadRows,
    Input,
    Recipe,
    columns_of,
    indexed,
    made,
    parted,
    put_at,
    shifted,
    undone_by,
    windowed,
)


@contextmanager
def resolving(bound: Bound, name: str) -> Iterator[None]:
    if name in bound.pending:
        circle = " -> ".join([*bound.pending[bound.pending.index(name) :], name])
        problem = (
            f"{name} would be made of itself, in a circle ({circle}); give a recorded field as its source"
        )
        raise UsageError(problem.replace(f" {OWN}", " ").replace(f"({OWN}", "(").removeprefix(OWN))
    bound.pending.append(name)
    try:
        yield
    finally:
        bound.pending.pop()


def lag_of(bound: Bound, signal: str, binding: Binding) -> int:
    """In frames. A time is taken to the nearest one, unless it is of a stream."""
    if not binding.lag_seconds:
        return binding.lag
    if not (rate := bound.kind.facts.get("fps")):
        raise bound.missing(signal, "it records no rate, so give its lag in frames")
    return int(np.sign(binding.lag_seconds) * np.floor(abs(binding.lag_seconds) * rate + 0.5))


def sourced(bound: Bound, signal: str, binding: Binding) -> Recipe:
    """The values of a binding, before its convention applies."""
    with resolving(bound, signal if signal.startswith(OWN) else SIGNAL + bound.key(signal)):
        parts = [part for source in binding.sources for part in _source(bound, signal, binding, *source)]
    recipe = _joined(bound, signal, binding, parts) if parts[1:] else parts[0]
    relabels = (
        binding.units and not binding.scale and binding.field.startswith(SIGNAL) and signal not in UNITS
    )
    if relabels and recipe.meaning.units not in ("", binding.units):
        raise UsageError(
            f"{binding.field} is in {recipe.meaning.units}; to have it in {binding.units}, give scale= too"
        )
    first = Input(recipe, first=binding.tare)
    if binding.lag_seconds and all(leaf.clock for leaf in recipe.tree if leaf.holder):
        recipe = _delayed(recipe, round(binding.lag_seconds * SECOND))
    else:
        recipe = _lagged(recipe, lag_of(bound, signal, binding))
    recipe = _in_unit(binding, recipe, first)
    if not binding.window:
        return recipe
    span, _, count = binding.window.partition("s/")
    return windowed(recipe, seconds(np.linspace(-float(span), 0, int(count))))


def clock_of(bound: Bound, signal: str, binding: Binding, source: str, rows: int) -> Clock | None:
    """That of a source with so many rows: the one that the binding gives it, or else its own."""
    if binding.rate:
        return Clock(rate=binding.rate, said=True)
    if not binding.times:
        field = bound.kind.fields.get(source)
        return Clock(bound.name_of(field.clock)) if field and field.clock else None
    name = bound.name_of(binding.times)
    if not (times := bound.kind.fields.get(name)):
        raise bound.missing(
            signal, f"times={binding.times}: {unknown_name('field', name, bound.kind.fields)}"
        )
    if times.shape[:1] != (rows,) and -1 not in (rows, *times.shape[:1]):
        raise bound.missing(signal, f"{source} has {rows} rows, but {name} has the shape {times.shape}")
    usual = (
        times.meaning.units if times.meaning.units in TIME_UNITS else "s" if times.dtype.kind == "f" else "ns"
    )
    return Clock(name, binding.time_unit or usual, said=True)


def _in_unit(binding: Binding, recipe: Recipe, first: Input) -> Recipe:
    if not (binding.tare or binding.scale or binding.offset):
        return replace(recipe, meaning=recipe.meaning._replace(units=binding.units or recipe.meaning.units))
    units = binding.units or ("" if binding.scale else recipe.meaning.units)
    return made(
        recipe.name,
        partial(_rescaled, binding.scale or 1, binding.offset),
        *([recipe, first] if binding.tare else [recipe]),
        shape=recipe.shape,
        meaning=recipe.meaning._replace(units=units),
        deltas=() if binding.tare or binding.offset else recipe.still,
    )


def _source(bound: Bound, signal: str, binding: Binding, source: str, columns: Columns) -> list[Recipe]:
    name = bound.name_of(source)
    field, timing = bound.kind.fields.get(name), binding.timing or bound.traits.extra_row
    # A built-in signal knows whether it is a command. Its stream may hold another signal that is one.
    if binding.times or binding.rate or (field and field.clock and signal in BUILT_IN):
        if not field or not field.shape:
            bound.recipe(name)  # says why, if there is no such name
            raise bound.missing(
                signal, f"times= and rate= are for recorded fields with rows, which {name} is not"
            )
        clock = clock_of(bound, signal, binding, name, field.shape[0])
        recipe = Recipe(name, field.shape[1:], holder="field", meaning=field.meaning, clock=clock)
    elif not field or field.per_frame or field.clock:
        recipe = bound.recipe(name)
    elif name in bound.kind.extra and timing.startswith("extra_"):
        recipe = Recipe(name, field.shape[1:], holder="field", skip=int(timing == "extra_first"))
    else:
        hint = (
            "; add extra_first or extra_last to say which row is the extra one" * (name in bound.kind.extra)
            or "; if it has a clock of its own, add times=FIELD or rate=HZ"
        )
        problem = (
            f"expected a row for each of {bound.frames} frames in {source}, found {field.dtype} {field.shape}"
        )
        raise bound.missing(signal, problem + hint)
    try:
        runs = runs_of(recipe, columns)
    except LookupError as error:
        raise bound.missing(signal, f"{name} {error}") from None
    return [recipe if run is None else _cut(bound, signal, binding, recipe, run) for run in runs]


def _cut(bound: Bound, signal: str, binding: Binding, recipe: Recipe, columns: slice | int) -> Recipe:
    if recipe.shape is None:
        return recipe.then(_checked_columns, columns)
    *leading, size = recipe.shape or (1,)
    if not _within(columns, size):
        raise bound.missing(signal, f"{binding} lies outside the field's {size} columns")
    kept = range(size)[columns]
    axes, meaning = recipe.meaning.axes[:-1], recipe.meaning
    if recipe.parts:
        touched = [part for part in recipe.parts if np.isin(kept, range(part.start, part.stop)).any()]
        meaning = with_parts(meaning, touched)
    if isinstance(kept, int):
        meaning = meaning._replace(axes=axes)
        return recipe.then(_checked_columns, columns, shape=tuple(leading), meaning=meaning, parts=())
    if recipe.meaning.axes:
        axes += (Axis(f"{signal.removeprefix(OWN)}_value", recipe.labels[kept.start : kept.stop] or None),)
    parts = tuple(
        part.moved(-kept.start)
        for part in recipe.parts
        if kept.start <= part.start and part.stop <= kept.stop
    )
    covered = sum(part.stop - part.start for part in parts) == len(kept)
    return recipe.then(
        _checked_columns,
        columns,
        shape=(*leading, len(kept)),
        meaning=meaning._replace(axes=axes),
        parts=parts if covered else (),
        deltas=tuple(at - kept.start for at in recipe.still if at in kept),
    )


def _within(columns: slice | int, size: int) -> bool:
    """A slice past the end would silently give fewer columns than were asked for."""
    if isinstance(columns, int):
        return -size <= columns < size
    return max(abs(columns.start or 0), abs(columns.stop or 0)) <= size and bool(range(size)[columns])


@undone_by(lambda columns, values, blank: put_at((..., columns), values, blank))
def _checked_columns(columns: slice | int, values: np.ndarray) -> np.ndarray:
    values = values[:, None] if values.ndim < 2 else values
    if not _within(columns, values.shape[-1]):
        raise BadRows(f"the columns that are asked for lie outside the {values.shape[-1]} that there are")
    return indexed((..., columns), values)


def _joined(bound: Bound, signal: str, binding: Binding, parts: list[Recipe]) -> Recipe:
    """Along the last axis. A recorder's own parts are flattened, whatever their shapes."""
    shapes = [part.shape or (1,) for part in parts]
    units = {part.meaning.units for part in parts}
    said = {
        aspect: " and ".join(dict.fromkeys(filter(None, (getattr(part.meaning, aspect) for part in parts))))
        for aspect in ("frame", "polarity", "timing")
    }
    meaning = Meaning(str(binding), units.pop() if len(units) == 1 else "")._replace(**said)  # type: ignore[arg-type]
    users = bound.key(signal) in bound.kind.named or signal.startswith(OWN)
    if users and any(np.prod(shape[:-1]) > 1 for shape in shapes):
        if len({shape[:-1] for shape in shapes}) > 1:
            found = " and ".join(f"{part.name} {part.shape}" for part in parts)
            raise bound.missing(signal, f"the rows of {found} cannot be joined along their last axis")
        shape = (*shapes[0][:-1], sum(shape[-1] for shape in shapes))
        return made(parts[0].name, _along_last, *parts, shape=shape, meaning=meaning)
    joined, starts = columns_of(*parts), np.cumsum([0, *(part.width for part in parts)]).tolist()
    labels = tuple(label for part in parts if len(part.shape or ()) == 1 for label in part.labels)
    if len(set(labels)) == starts[-1]:
        meaning = meaning._replace(axes=(Axis(f"{signal.removeprefix(OWN)}_value", labels),))
    deltas = tuple(start + at for start, part in zip(starts, parts, strict=False) for at in part.still)
    own = (each.parts or (Part("unknown", 0, each.width),) for each in parts)
    known = tuple(part.moved(start) for start, each in zip(starts, own, strict=False) for part in each)
    return replace(joined, meaning=meaning, deltas=deltas, parts=known * any(each.parts for each in parts))


@undone_by(parted, of=None)
def _along_last(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, axis=-1)


def _lagged(recipe: Recipe, lag: int) -> Recipe:
    """A lag counts recorded frames, so it goes below whatever a view does to them."""
    if not lag or recipe.holder == "frame":
        return recipe
    if recipe.holder or recipe.recorded:
        return shifted(recipe, lag, lag=lag, recorded=True, merge=recipe.merge, deltas=recipe.deltas)
    inputs = (one if one.first else one._replace(recipe=_lagged(one.recipe, lag)) for one in recipe.inputs)
    return replace(recipe, inputs=tuple(inputs))


def _delayed(recipe: Recipe, by: int) -> Recipe:
    """A stream takes a lag in seconds exactly."""
    if recipe.holder:
        return replace(recipe, delay=recipe.delay + by)
    inputs = (one if one.first else one._replace(recipe=_delayed(one.recipe, by)) for one in recipe.inputs)
    return replace(recipe, inputs=tuple(inputs))


@undone_by(lambda scale, offset, values, _: (values - offset) / scale)
def _rescaled(scale: float, offset: float, values: np.ndarray, first: np.ndarray | None = None) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise BadRows("only numbers take tare, scale and offset")
    bias = 0.0 if first is None or not len(first) else first.mean(axis=0, dtype=np.float64)
    if not np.isfinite(bias).all():
        raise BadRows("a value is not finite in the rows that tare is taken from")
    exact = (values.astype(np.float64) - bias) * scale + offset
    return exact.astype(np.result_type(values.dtype, np.float32), copy=False)
