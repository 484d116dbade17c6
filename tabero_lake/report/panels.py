"""Chooses the curves that tell an episode's story, from whatever it recorded."""

from __future__ import annotations

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.signals import readable
from tabero_lake.errors import Unsupported
from tabero_lake.model.bindings import SIGNAL
from tabero_lake.model.fields import FRAME_TIME, Field, picture_kind
from tabero_lake.physics import tactile
from tabero_lake.report.traces import Trace, trace

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track

_FULL = 3
_MOST_COLUMNS = 4096
_MOST_BYTES = 2**29  # a name is read whole


@dataclass(frozen=True)
class Panel:
    """`limits` holds the threshold of each curve that has one. With a `name`, the curves are all its columns."""

    title: str
    curves: dict[str, Trace]
    limits: dict[str, float] = field(default_factory=dict)
    name: str | None = None


def story(episode: Track, signals: Signals) -> tuple[list[Panel], list[int]]:
    """Its panels, and the frames of its peaks: that of the deformation or the markers, then each wrench's."""
    deformation, wrenches = _deformation_panel(episode, signals), _wrench_panels(episode, signals)
    panels = [deformation] if deformation else []
    panels += wrenches + _signal_panels(episode, signals, _FULL - len(panels))
    # An unknown episode's frame may be that of a non-finite value, which is no peak.
    if episode.row.get("safe") is not None and not episode.view:
        peaks = [episode.row["peak_frame"]]
    elif deformation:
        peaks = [_peak(episode, next(iter(deformation.curves.values())))]
    else:
        markers = _traces(episode, signals, "markers").values()
        peaks = [
            _peak(episode, each.of(tactile.finger_marker_displacement(each.values).mean(axis=1)))
            for each in markers
        ]
    peaks += [_peak(episode, force.curves["size"]) for force in wrenches[::2]]
    return panels or _field_panels(episode), [peak for peak in dict.fromkeys(peaks) if peak is not None]


def is_series(spec: Field) -> bool:
    timed = spec.per_frame or (spec.clock and not (spec.encoding or picture_kind(spec)))
    return bool(timed) and spec.dtype.kind in "biuf" and 0 < math.prod(spec.shape[1:]) <= _MOST_COLUMNS


def named_panel(episode: Track, name: str, title: str = "") -> Panel:
    if (spec := episode.describe(name)).nbytes > _MOST_BYTES:
        raise Unsupported(f"{name} is past the limit of {_MOST_BYTES >> 20} MiB for a plot")
    return Panel(title or name, trace(episode, name).columns(_column_names(spec)), name=name)


def columns_panel(title: str, values: np.ndarray) -> Panel:
    return Panel(title, Trace(values).columns(list(map(str, range(math.prod(values.shape[1:]))))))


def _traces(episode: Track, signals: Signals, *names: str) -> dict[str, Trace]:
    """As `readable`, but each at its own rate."""
    found = {}
    for name, values in readable(signals, *names).items():
        with suppress(Unsupported):
            own = SIGNAL + signals.key(name)
            found[name] = (
                trace(episode, own) if own in episode and episode.recipe(own).streams else Trace(values)
            )
    return found


def _peak(episode: Track, curve: Trace) -> int | None:
    if not (finite := np.isfinite(curve.values)).any():
        return None
    return min(episode.num_frames - 1, int(curve.places[np.where(finite, curve.values, -np.inf).argmax()]))


def _deformation_panel(episode: Track, signals: Signals) -> Panel | None:
    """The series that the stored rule judged; without a verdict, the best that the episode has."""
    results = episode.row
    stored = {
        name.removeprefix("fem_"): curve
        for name, curve in _traces(episode, signals, "fem_max", "fem_rms").items()
    }
    if readable(signals, "fem_nodes") and not (stored and results.get("safety_rule") == "two_threshold"):
        tau = results.get("tau")
        rms = trace(episode, "signal.deformation")
        return Panel("Deformation (% of diagonal)", {"RMS": rms}, {} if tau is None else {"RMS": tau})
    limits = {name: limit for name in stored if (limit := results.get(f"threshold_{name}")) is not None}
    return Panel("Deformation (as stored)", stored, limits) if stored else None


def _wrench_panels(episode: Track, signals: Signals) -> list[Panel]:
    """Force and then torque, of each."""
    panels = []
    for holder in signals.holders:
        of = f", {holder.arm}" if holder.arm else ""
        for wrench in _traces(episode, holder, "wrench").values():
            titles = f"Wrench force{of} (N)", f"Wrench torque{of} (N m)"
            for title, part in zip(titles, np.hsplit(wrench.values.astype(float), 2), strict=True):
                size = wrench.of(np.linalg.norm(part, axis=1))
                panels.append(Panel(title, wrench.of(part).columns([*"xyz"]) | {"size": size}))
    return panels


def _signal_panels(episode: Track, signals: Signals, room: int) -> list[Panel]:
    """Force and gripper, and then motion until `room` panels are filled."""
    panels, motion = [], []
    for holder in signals.holders:
        for force in _traces(episode, holder, "net_force").values():
            applied = np.linalg.norm(tactile.applied_force(force.values), axis=-1)
            curves = {"squeeze": force.of(tactile.squeeze(force.values)), "applied": force.of(applied)}
            panels.append(Panel(f"Force, {holder.arm} (N)" if holder.arm else "Force (N)", curves))
    for arm in signals.each_arm:
        of = f", {arm.arm}" if len(signals.each_arm) > 1 else ""
        if gripper := _traces(episode, arm, "gripper_opening", "gripper_command"):
            curves = {name.removeprefix("gripper_"): curve for name, curve in gripper.items()}
            panels.append(Panel(f"Gripper{of} (1 is open)", curves))
        motion += _motion(episode, arm, "ee_position", f"End effector{of} (m)")
        motion += _motion(episode, arm, "joints", f"Joints{of} (rad)")
    motion += _motion(episode, signals, "action", "Action")
    return panels + motion[: max(0, room * len(signals.each_arm) - len(panels))]


def _motion(episode: Track, signals: Signals, name: str, title: str) -> list[Panel]:
    with suppress(Unsupported):
        return [named_panel(episode, SIGNAL + signals.key(name), title)] if signals.has(name) else []
    return [columns_panel(title, values) for values in readable(signals, name).values()]


def _field_panels(episode: Track) -> list[Panel]:
    """For a recording in which no signal is known: its first numeric series. A log's clocks and counters come last."""
    specs = {name: spec for name, spec in episode.fields.items() if is_series(spec) and len(spec.shape) <= 2}
    names = sorted(
        specs,
        key=lambda name: name == FRAME_TIME or bool(specs[name].clock and specs[name].dtype.kind != "f"),
    )
    panels = []
    for name in names[:_FULL]:
        with suppress(Unsupported):
            panels.append(named_panel(episode, name))
    return panels


def _column_names(spec: Field) -> list[str]:
    sizes, meaning = spec.shape[1:], spec.meaning
    labels = [*[None] * len(sizes), *(axis.labels for axis in meaning.axes)][-len(sizes) :]
    if len(sizes) == 1 and not labels[0]:
        labels = [meaning.order]
    axes = [
        own if own and len(own) == len(set(own)) == size else list(map(str, range(size)))
        for own, size in zip(labels, sizes, strict=False)
        if size > 1 or own
    ]
    return [" ".join(parts) for parts in itertools.product(*axes)]
