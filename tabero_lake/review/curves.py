"""An episode's numbers as curves to plot."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any

import numpy as np

from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported
from tabero_lake.model.fields import Field
from tabero_lake.report.panels import Panel

_AT_ONCE = 16


def is_curve(episode: Track, name: str) -> bool:
    if field := episode.fields.get(name):
        return field.per_frame and field.dtype.kind in "biuf" and 0 < math.prod(field.shape[1:]) <= 4096
    once = name.startswith("derived.") and name in episode and episode.recipe(name).holder == "once"
    return not (
        once or episode.camera(name) or name.startswith(("video.", "signal.camera.", "signal.instruction"))
    )


def named(episode: Track, name: str, column: str | None = None) -> dict[str, Any]:
    """One column, or the first few. Those that are not finite somewhere go before the others."""
    if not is_curve(episode, name) and name in episode:
        raise Unsupported(f"{name} has no numbers for each frame to plot")
    columns, names = episode[name].reshape(episode.num_frames, -1).T, _column_names(episode.describe(name))
    chosen = np.argsort(np.isfinite(columns).all(axis=1), kind="stable")[:_AT_ONCE].tolist()
    curves = {names[place]: columns[place] for place in ([names.index(column)] if column else sorted(chosen))}
    return _plain(Panel(name, curves)) | {"name": name, "columns": names}


def usual(episode: Track, panel: Panel) -> dict[str, Any]:
    """The report's panel. Where that has only a name's first columns, by number, the page has them all."""
    if "0" not in panel.curves:
        return _plain(panel)
    title = panel.title.partition(", first ")[0]
    name = "signal.action" if title == "Action" else title
    if joints := re.fullmatch(r"Joints(?:, (.+))? \(rad\)", title):
        name = ".".join(filter(None, ["signal", joints[1], "joints"]))
    whole = name in episode and is_curve(episode, name)
    return named(episode, name) | {"title": title} if whole else _plain(panel)


def _column_names(field: Field) -> list[str]:
    sizes = field.shape[1:]
    labels = [*[None] * len(sizes), *(axis.labels for axis in field.meaning.axes)][-len(sizes) :]
    axes = [
        own if own and len(set(own)) == size else list(map(str, range(size)))
        for own, size in zip(labels, sizes, strict=False)
        if size > 1 or own
    ]
    return [" ".join(parts) for parts in itertools.product(*axes)]


def _plain(panel: Panel) -> dict[str, Any]:
    curves = [
        (name, np.where(np.isfinite(values), values.astype(float).astype(object), None).tolist())  # type: ignore[call-overload]
        for name, values in panel.curves.items()
    ]
    return {"title": panel.title, "curves": curves, "limits": list(panel.limits.values())}
