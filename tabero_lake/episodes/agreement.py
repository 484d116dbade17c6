"""Asks the check of agreement about episodes, and says how to settle what it finds."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from contextlib import suppress

import numpy as np

from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import MissingSignal, UnknownName, Unsupported
from tabero_lake.model.agreement import BLURRED_RATE, Difference, difference
from tabero_lake.model.bindings import SIGNAL
from tabero_lake.model.fields import Meaning
from tabero_lake.model.robots import PANDA
from tabero_lake.model.views import SAME_RATE
from tabero_lake.physics.rotations import TURN
from tabero_lake.recipes.own import OwnRecipe

Described = tuple[Track, Meaning]
# Rates are compared for whole selections, and timing matters only where commands meet observations.
OF_VALUES = ("rate", "timing")
_OTHER_UNIT = 20  # times as large; degrees are 57 times
_APART = "select one kind with where= or --where"


def check_agreement(name: str, described: Sequence[Described], ignoring: Container[str] = ("rate",)) -> None:
    """Raise Unsupported, and name the cure, unless the name means the same in all these episodes."""
    for other in described[1:]:
        if found := difference(described[0][1], other[1], ignoring):
            raise Unsupported(explained(name, described[0], other, found))
    check_sizes(name, [episode for episode, _ in described])


def check_sizes(name: str, episodes: Iterable[Track]) -> None:
    """States or actions in unknown units pass for alike, unless only one collection's can be in radians or metres."""
    if (signal := name.removeprefix(SIGNAL)) not in ("state", "action") or signal == name:
        return
    firsts = {episode.collection: episode for episode in reversed(list(episodes))}
    sizes = []
    for episode in (each for each in firsts.values() if len(firsts) > 1 and name in each):
        recipe, binding = episode.recipe(name), episode.signals.bound(signal)
        columns = [
            at for part in recipe.parts if not (part.unit or part.ends) for at in range(part.start, part.stop)
        ]
        if columns and not (binding and episode.signals.is_named(signal)):
            rows = np.nan_to_num(episode.whole.rows(recipe, range(min(episode.length, 1024))))
            sizes.append((float(np.median(np.abs(rows[:, columns]).max(axis=0, initial=0))), episode))
    sizes.sort(key=lambda each: each[0])
    for (small, one), (large, other) in zip(sizes[:1], sizes[-1:], strict=True):
        if 0 < small < TURN < large and large > _OTHER_UNIT * small:
            raise Unsupported(
                f"{name} reaches about {small:.3g} in {one.label}, but {large:.3g} in {other.label}, so their units "
                "seem to differ. Name the joints and the action of each with `tabero-lake signals`, adding :degrees "
                f"where that holds, or say that they agree with {other.signals.option(signal)}"
            )


def check_names(
    episodes: Sequence[Track], names: Iterable[str], ignoring: Container[str] = OF_VALUES
) -> None:
    """Of those of the episodes that have each name. A user's recipe agrees where its inputs do."""
    for name in names:
        if episodes and isinstance(own := episodes[0].kind.names.get(name), OwnRecipe):
            check_names(episodes, [source for source, _ in own.inputs.values()], ignoring)
        check_agreement(name, described_in(episodes, name), ignoring)


def described_in(episodes: Iterable[Track], name: str) -> list[Described]:
    found = []
    for episode in episodes:
        with suppress(MissingSignal, UnknownName):
            found.append((episode, episode.meaning(name)))
    return found


def one_rate(selection: Tracks, *others: Track) -> float | None:
    """A step of one frame means one time only at one rate. A single frame has no rate of its own."""
    rates = selection.table["fps"].to_numpy(float, na_value=0)
    timed = np.flatnonzero((rates > 0) | (selection.frames > 1))
    ends = [selection[int(timed[choose(rates[timed])])] for choose in (np.argmin, np.argmax) if len(timed)]
    ends = sorted([*ends, *others], key=lambda episode: episode.row["fps"] or 0)
    if not ends:
        return None
    low, high = ((each, Meaning(rate=each.row["fps"] or None)) for each in (ends[0], ends[-1]))
    # One recording session has one nominal rate, which its wall clock blurs.
    blurred = len({each.collection for each in ends}) == 1 and all(each.signals.wall_clock for each in ends)
    if found := difference(low[1], high[1], rates_within=BLURRED_RATE if blurred else SAME_RATE):
        raise Unsupported(explained("each step", low, high, found))
    return float(np.quantile(rates[timed], 0.5, method="lower")) or None if len(timed) else high[1].rate


def explained(name: str, first: Described, second: Described, found: Difference) -> str:
    said = f"{name} is {found.first} in {first[0].label}, but {found.second} in {second[0].label}"
    return f"{said}; {_cure(name, first, second, found.aspect)}{_APART}"


def _cure(name: str, first: Described, second: Described, aspect: str) -> str:
    match aspect:
        case "rate" if first[1].rate:
            return f"bring all to one with resample({first[1].rate:g}) or --resample {first[1].rate:g}, or "
        case "rate":
            return "give the missing one with `ingest --fps N` or resample(N, fps=N), or "
        case "frame":
            return _frame_cure(*(second, first) if first[1].frame == "base" else (first, second))
        case "timing":
            return 'leave out align="recorded" or --align recorded, or '
        case "labels" | "order":
            return _order_cure(name, first[1], second[0])
        case "polarity" if cure := _polarity_cure(name, first[0], second[0]):
            return cure
        case "unit" | "polarity":
            return "convert one with `tabero-lake signals`, or "
    if "action" in name:
        return "take signal.action_delta, which is the same for every arm with a pose and is what RLDS holds, or "
    if "state" in name:
        state = "state=signal.ee_position+signal.ee_rotvec+signal.gripper_opening"
        return f"give each the same state, as with `tabero-lake signals NAME --set {state}`, or "
    return ""


def _polarity_cure(name: str, model: Track, odd: Track) -> str:
    signal = "gripper_command" if "action" in name else "gripper_opening"
    wanted, own = (each.signals.bound(signal) for each in (model, odd))
    if not (wanted and wanted.ends and own and own.ends) or own.corrections:
        return ""
    scale = (wanted.ends[1] - wanted.ends[0]) / (own.ends[1] - own.ends[0])
    offset = wanted.ends[0] - own.ends[0] * scale
    return f"convert it with {odd.signals.option(signal, ends=wanted.ends, scale=scale, offset=offset)}, or "


def _frame_cure(odd: Described, usual: Described) -> str:
    arms = odd[0].signals.each_arm
    if odd[0].row["robot"] == PANDA and usual[1].frame == "base" and all(arm.has("joints") for arm in arms):
        return f"convert it with {' and '.join(arm.option('ee_position', 'to_base') for arm in arms)}, or "
    if {odd[1].frame, usual[1].frame} - {"base", "world", "unknown"}:
        options = (each[0].signals.each_arm[0].option("ee_position", "base") for each in (odd, usual))
        return f"if both are the base's, say so with {' and '.join(options)}, or "
    if "unknown" not in (odd[1].frame, usual[1].frame):
        return ""
    unknown, known = (odd, usual) if odd[1].frame == "unknown" else (usual, odd)
    option = unknown[0].signals.each_arm[0].option("ee_position", known[1].frame.split()[0])
    return f"if both are in one frame, say so with {option}, or "


def _order_cure(name: str, wanted: Meaning, episode: Track) -> str:
    """Where the same columns come in another order."""
    signals = episode.signals
    for signal in ("action",) if "action" in name else ("state", "joints"):
        labels = signals.labels(signal) if signals.has(signal) else ()
        for order in (wanted.labels, wanted.order):
            if labels and sorted(labels) == sorted(order):
                cells = [signals.cells(signal)[labels.index(label)] for label in order]
                words = ",".join(signals.binding(signal).words)
                text = "+".join(f"{source}[{at}]" for source, at in cells) + f":{words}" * bool(words)
                command = f"tabero-lake signals {episode.collection} --set '{signal}={text}'"
                return f"put them in one order with `{command}`, or "
    return ""
