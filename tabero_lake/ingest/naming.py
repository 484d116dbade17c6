"""Signals that the user names, for fields whose meaning no adapter knows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.signals import Signals
from tabero_lake.errors import LakeError, UsageError, unknown_name
from tabero_lake.model.bindings import CAMERA, Binding, parse_binding
from tabero_lake.store.job import Job
from tabero_lake.store.snapshot import Snapshot

if TYPE_CHECKING:
    import pandas as pd

Named = Mapping[str, str | None]


def merged(earlier: Mapping[str, str], named: Named) -> dict[str, str]:
    """None takes a name back."""
    for signal in (signal for signal, text in named.items() if text is None and signal not in earlier):
        raise UsageError(unknown_name("named signal", signal, earlier))
    signals = {**earlier, **named}
    return {signal: str(parse_binding(signal, text)) for signal, text in signals.items() if text is not None}


def check_named(snapshot: Snapshot, named: Named) -> None:
    """Read each new signal once, so that a wrong field or shape fails now rather than in a later job."""
    for signal, text in named.items():
        if text is None:
            continue
        field = parse_binding(signal, text).field
        variables = snapshot.storage.variables
        name = variables[field].name if field in variables else field
        episode = next((episode for episode in snapshot.episodes if name in episode), None)
        if episode is None:
            raise LakeError(unknown_name("field", field, (variable.name for variable in variables.values())))
        getattr(
            Signals(Episode(episode, episode.row, {}), {signal: text}),
            "cameras" if signal.startswith(CAMERA) else signal,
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

    counts: Counter[tuple[str, str]] = Counter()
    for episode in snapshot.episodes:
        signals = Signals(Episode(episode, episode.row, {}))
        for signal, binding in signals.bindings.items():
            known = isinstance(binding, Binding) and binding._replace(field=str(signals.field_of(signal)))
            counts[signal, str(known) if known else f"ambiguous: {binding}"] += 1
    return pd.DataFrame(
        [(*key, count) for key, count in counts.items()], columns=["signal", "binding", "episodes"]
    )
