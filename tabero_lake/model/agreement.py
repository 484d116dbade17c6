"""The one check of agreement: whether the values that two descriptions are of may stand in one column."""

from collections.abc import Callable, Container
from typing import NamedTuple

from tabero_lake.model.fields import Meaning
from tabero_lake.model.views import SAME_RATE

# A wall clock blurs the one nominal rate of a recording session by up to this ratio.
BLURRED_RATE = 1.1

# How each aspect is put in words, in the order in which they are compared: the most telling first.
_ASPECTS: dict[str, Callable[[Meaning], str]] = {
    "rate": lambda one: f"at {one.rate:g} Hz" if one.rate else "at an unknown rate",
    "frame": lambda one: f"in the {one.frame} frame".replace("the unknown", "an unknown"),
    "unit": lambda one: f"in {one.units or 'no stated unit'}",
    "polarity": lambda one: one.polarity or "without a known gripper",
    "timing": lambda one: f"a command that comes {one.timing} its row's observation",
    "labels": lambda one: f"the columns {', '.join(one.labels):.120}" if one.labels else "without labels",
    "order": lambda one: f"the joints {', '.join(one.order):.120}",
    "kind": lambda one: repr(one.description) if one.description else "of no stated meaning",
}


class Difference(NamedTuple):
    """The aspect in which two descriptions differ, and what each says of it."""

    aspect: str
    first: str
    second: str


def difference(
    first: Meaning, second: Meaning, ignoring: Container[str] = (), rates_within: float = SAME_RATE
) -> Difference | None:
    """What is unknown agrees only with what is unknown."""
    low, high = sorted(one.rate or 0 for one in (first, second))
    differs = {
        "rate": high > low * rates_within,
        # Where only one holds a position or a command, their kinds differ, which says more.
        "frame": first.frame != second.frame and all((first.frame, second.frame)),
        "unit": first.units != second.units,
        "polarity": first.polarity != second.polarity,
        "timing": first.timing != second.timing and all((first.timing, second.timing)),
        "labels": not _fits(first.labels, second.labels),
        # Recorders name the same joints differently, so only the same names in another order show a mismatch.
        "order": first.order != second.order and sorted(first.order) == sorted(second.order),
        "kind": first.description != second.description,
    }
    if not (found := [aspect for aspect in _ASPECTS if differs[aspect] and aspect not in ignoring]):
        return None
    # Other kinds of value have other units and labels too, and converting those would not help.
    aspect = "kind" if "kind" in found and found[0] not in ("rate", "polarity") else found[0]
    return Difference(aspect, _ASPECTS[aspect](first), _ASPECTS[aspect](second))


def is_padding(label: str) -> bool:
    return "pad" in label.split("_")


def _fits(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Arms of different lengths may be padded to one."""
    return len(first) == len(second) and all(
        one == other or is_padding(one) or is_padding(other) for one, other in zip(first, second, strict=True)
    )
