"""Expected failures and warnings. The command line prints these without a traceback."""

import difflib
import warnings
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any


class LakeError(Exception):
    """An expected failure. Its message names the cause and what to do."""

    details: Mapping[str, Any] = MappingProxyType({})  # lists too long for the message, for --json


class UsageError(LakeError):
    """An option or argument is wrong."""


class Unsupported(LakeError):
    """The selected recordings lack something that a job needs."""


class MissingSignal(Unsupported):
    """An episode has no field that is known to hold a signal."""


class UnknownName(Unsupported, KeyError):
    """An episode has nothing by this name."""

    __str__ = Exception.__str__  # KeyError would quote the message


class EpisodeIndexError(LakeError, IndexError):
    """There is no episode at this position."""


class Refusal(LakeError):
    """A file or demo cannot be ingested. The caller adds which one."""


class Conflict(LakeError):
    """Another writer changed the lake first. Running the job again is safe."""


class DamagedLake(LakeError):
    """A file of the lake is missing or corrupt."""


class LakeWarning(UserWarning):
    """The job went on, but its result needs a look."""


def warn(message: str) -> None:
    warnings.warn(message, LakeWarning, stacklevel=3)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not one of `known`, and offer what was probably meant."""
    choices = list(known)
    if close := difflib.get_close_matches(name, choices, n=3):
        return f"unknown {kind} {name!r}; did you mean {' or '.join(map(repr, close))}?"
    if not choices:
        return f"unknown {kind} {name!r}; there are none"
    listed = ", ".join(choices[:12]) + (", ..." if len(choices) > 12 else "")
    return f"unknown {kind} {name!r}; choose from {listed}"
