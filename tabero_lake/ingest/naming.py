"""Signals that the user names, for fields whose meaning no adapter knows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.signals import Signals
from tabero_lake.errors import LakeError, UsageError, unknown_name, warn
from tabero_lake.model.bindings import (
    CAMERA,
    NO_GRIPPER,
    Binding,
    arm_and_signal,
    parse_binding,
    says_no_gripper,
)
from tabero_lake.store.job import Job
from tabero_lake.store.snapshot import Snapshot

if TYPE_CHECKING:
    import pandas as pd

Named = Mapping[str, str | None]


def merged(earlier: Mapping[str, str], named: Named) -> dict[str, str]:
    """None takes a name back."""
    for signal in (signal for signal, text in named.items() if text is None and signal not in earlier):
        raise UsageError(unknown_name("named signal", signal, earlier))
    # Earlier texts stay as they were written, since each episode's revision depends on them.
    new = {
        signal: None if text is None else str(parse_binding(signal, text)) for signal, text in named.items()
    }
    return {signal: text for signal, text in {**earlier, **new}.items() if text is not None}


def check_named(snapshot: Snapshot, named: Named) -> None:
    """Read each new signal once, so that a wrong field or shape fails now rather than in a later job."""
    for signal, text in named.items():
        if text is None or says_no_gripper(signal, text):
            continue
        field = parse_binding(signal, text).field
        variables = snapshot.storage.variables
        name = variables[field].name if field in variables else field
        episode = next((episode for episode in snapshot.episodes if name in episode), None)
        if episode is None:
            raise LakeError(unknown_name("field", field, (variable.name for variable in variables.values())))
        signals, (arm, own) = (
            Signals(Episode(episode, episode.row, {}), {signal: text}),
            arm_and_signal(signal),
        )
        if signal.startswith(CAMERA):
            signals.cameras[signal.removeprefix(CAMERA)].take(range(min(1, episode.num_frames)))
        else:
            holder = signals.arms[arm] if arm else signals
            getattr(holder, own)
            if own in ("gripper_opening", "gripper_command") and holder.outside_ends(own):
                warn(
                    f"{signal}={text} never comes between those ends in the first episode that has the field, "
                    "so the signal is constant there; check the field's range, and name it again"
                )


def name_signals(job: Job, name: str, named: Named) -> None:
    base = job.snapshot(name)
    signals = merged(base.manifest.signals, named)
    check_named(base, named)
    if signals != base.manifest.signals:
        manifest = replace(base.manifest, signals=signals)
        job.publish_version(job.write_snapshot(name, base.records, manifest))


def signal_table(snapshot: Snapshot) -> pd.DataFrame:
    import pandas as pd

    counts: Counter[tuple[str, str, str | None, str | None]] = Counter()
    for episode in snapshot.episodes:
        signals = Signals(Episode(episode, episode.row, {}))
        for signal, binding in signals.bindings.items():
            if isinstance(binding, Binding):
                text = str(replace(binding, field=str(signals.field_of(signal)), frame=""))
                evidence = "; ".join(filter(None, (binding.evidence, binding.doubt)))
                counts[signal, text, binding.frame or None, evidence or None] += 1
            else:
                counts[signal, "none" if binding == NO_GRIPPER else f"ambiguous: {binding}", None, None] += 1
    rows = [(signal, text, count, *more) for (signal, text, *more), count in counts.items()]
    return pd.DataFrame(rows, columns=["signal", "binding", "episodes", "frame", "evidence"])
