"""What users say of an episode's signals, laid over what its recorder says."""

import re
from collections.abc import Mapping

from tabero_lake.model.bindings import (
    CAMERA,
    DERIVED,
    FRAMES_IN,
    NO_GRIPPER,
    ROW,
    SIGNAL,
    VIDEO,
    Binding,
    Bindings,
    Traits,
    arm_and_signal,
    parse_binding,
    says_no_gripper,
)

# A stored value notes each binding that it relied on under this prefix. The others stand for several.
BINDING = "binding."
ARMS, CAMERAS, EVERY_NAME = f"{BINDING}*arms", f"{BINDING}*cameras", f"{BINDING}*"
FILE = f"{BINDING}*file"  # what its file holds outside the demos, which changes no episode's revision

Resolved = dict[str, Binding | str]


def video_name(suffix: str) -> str:
    """The name of the camera that a video is, until a user names it."""
    return re.sub(r"^observation\.(images\.)?", "", suffix)


def corrected(recorded: Bindings, named: Mapping[str, str], sources: Mapping[str, str]) -> Resolved:
    """An episode's bindings. `sources` has the name of each of its fields and videos, by path and by name.

    A text holds where the episode has its first source. A computed source holds everywhere, so that where it is
    missing or stale the signal is missing too, and never falls back on values that were meant to be replaced.
    """
    found = {signal: each for signal, each in recorded.items() if not isinstance(each, Traits)}
    for signal, text in named.items():
        if says_no_gripper(signal, text):
            found[signal] = NO_GRIPPER
            continue
        binding = parse_binding(signal, text, sources)
        if binding.field not in sources and not binding.field.startswith((SIGNAL, DERIVED, ROW, FRAMES_IN)):
            continue
        if signal.startswith(CAMERA) and binding.field in sources:
            # A camera that the user names takes its field from any other.
            for other, each in list(found.items()):
                same = isinstance(each, Binding) and sources.get(each.field) == sources[binding.field]
                if same and other.startswith(CAMERA):
                    del found[other]
        own = recorded.get(signal)
        if isinstance(own, Binding) and sources.get(own.field, "") == sources.get(binding.field):
            binding = binding.keeping(own)
        found[signal] = binding
    return found


def binding_facts(bindings: Resolved) -> dict[str, str]:
    """What a stored value may have relied on, as text. What is left out is ""."""
    facts = {BINDING + signal: str(each) for signal, each in bindings.items()}
    cameras = {signal: each for signal, each in bindings.items() if signal.startswith(CAMERA)}
    for each in cameras.values():
        if isinstance(each, Binding) and each.field.startswith(VIDEO):
            facts.setdefault(BINDING + CAMERA + video_name(each.field.removeprefix(VIDEO)), "renamed")
    facts[CAMERAS] = "; ".join(f"{signal}={each}" for signal, each in cameras.items())
    facts[ARMS] = " ".join(dict.fromkeys(arm for signal in bindings if (arm := arm_and_signal(signal)[0])))
    return facts
