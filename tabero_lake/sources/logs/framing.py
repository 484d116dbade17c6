"""The options that make episodes and frames of a log. Each log remembers its own."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from tabero_lake.errors import UsageError, unknown_name
from tabero_lake.runtime.files import PathLike

_CLOCKS = ("auto", "stamp", "log")
_NEUTRAL = {"cut": "none", "clock": "auto"}  # these take back what is remembered
_SHAPING = ("fps", "cut", "clock", "msgs")


class Framing(NamedTuple):
    fps: float | None = None
    cut: str | float = ""  # a marker topic, or the seconds of a gap
    clock: str = ""
    msgs: str = ""
    recover: bool = False
    msgs_digest: str = ""
    signals: Mapping[str, str] = {}  # those that had been named when it was first framed

    @classmethod
    def given(
        cls,
        fps: float | None,
        cut: str | float | None,
        clock: str | None,
        msgs: PathLike | None,
        recover: bool,
    ) -> "Framing":
        if isinstance(cut, str) and (seconds := re.fullmatch(r"([-+]?[\d.]*\d(?:e-?\d+)?)s?", cut)):
            cut = float(seconds[1])
        if cut is not None and not (cut.strip("/") if isinstance(cut, str) else 0 < cut < math.inf):
            raise UsageError(f"--cut takes a topic, a positive number of seconds, or none; found {cut!r}")
        if clock not in (None, *_CLOCKS):
            raise UsageError(unknown_name("--clock", str(clock), _CLOCKS))
        folder = "" if msgs is None else os.path.realpath(Path(msgs).expanduser())
        texts = [file.read_bytes() for file in sorted(Path(folder).rglob("*.msg"))] if folder else []
        if folder and not texts:
            raise UsageError(f"--msgs takes a folder that holds PACKAGE/msg/NAME.msg; found none in {folder}")
        cut = cut.strip("/") if isinstance(cut, str) else float(cut or 0) or ""
        return cls(fps and float(fps), cut, clock or "", folder, recover, _digest(texts) if texts else "")

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Framing":
        return cls(**stored)

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    def said(self, option: str) -> Any:
        """None where it is the default."""
        value = getattr(self, option)
        return value if value and value != _NEUTRAL.get(option) else None

    def updated(self, given: "Framing") -> "Framing":
        """Naming another signal is no reason to move the frames, unless they move anyway."""
        new = self._replace(
            **{name: said for name in (*_SHAPING, "recover", "msgs_digest") if (said := getattr(given, name))}
        )
        return new._replace(signals=given.signals) if self.changes(new) else new

    def changes(self, other: "Framing") -> list[str]:
        """The options by which the other makes other episodes."""
        changed = [name for name in _SHAPING if self.said(name) != other.said(name)]
        return changed or ["msgs"] * (self.msgs_digest != other.msgs_digest)

    def mixed_into(self, digest: str) -> str:
        """A log's digest, such that no lake gives an id made of it to an episode with other frames."""
        options = [self.said(name) for name in ("fps", "cut", "clock", "msgs_digest")]
        return _digest([digest, options, sorted(self.signals.items())])


def _digest(values: list[Any]) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())
