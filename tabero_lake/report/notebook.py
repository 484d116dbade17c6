"""How `Lake` and `Collection` display in a notebook. Neither reads a frame."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from tabero_lake.report.holdings import holdings
from tabero_lake.report.html import render

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake.model.fields import Field
    from tabero_lake.store.snapshot import Snapshot
    from tabero_lake.store.view import LakeView

_MOST_INSTRUCTIONS = 20


def lake_html(view: LakeView, table: pd.DataFrame) -> str:
    graphs = {name: view.graph(name).stale for name in view.state.graphs}
    return render("lake.html", root=view.root.url, collections=holdings(table), graphs=graphs)


def collection_html(snapshot: Snapshot) -> str:
    instructions = snapshot.table["language"].value_counts()
    videos = Counter(
        (f"video.{suffix}", f"({video.height}, {video.width})")
        for record in snapshot.records.episodes
        for suffix, video in record.videos.items()
        if video.status == "ok"
    )
    return render(
        "collection.html",
        summary=holdings(snapshot.table)[0],
        version=snapshot.version,
        instructions=list(instructions.head(_MOST_INSTRUCTIONS).items()),
        instruction_count=len(instructions),
        fields=_fields(snapshot),
        videos=videos,
    )


def _fields(snapshot: Snapshot) -> list[dict[str, Any]]:
    layouts, numbers = snapshot.records.layouts()
    forms: dict[str, Counter[Field]] = defaultdict(Counter)
    for number, episodes in Counter(numbers).items():
        for field in layouts[number]:
            forms[snapshot.manifest.variables[field.path][0]][field] += episodes
    return [
        {
            "name": name,
            "shape": _alternatives([_shape(field) for field in found]),
            "dtype": _alternatives([field.dtype.name for field in found]),
            "meaning": _alternatives([field.meaning.description for field in found]),
            "units": _alternatives([field.meaning.units for field in found]),
            "episodes": found.total(),
        }
        for name, found in sorted(forms.items())
    ]


def _shape(field: Field) -> str:
    sizes = ("frame", *field.shape[1:]) if field.per_frame else field.shape
    return f"({', '.join(map(str, sizes))})"


def _alternatives(texts: list[str]) -> str:
    distinct = list(dict.fromkeys(filter(None, texts)))
    return " or ".join(distinct) if len(distinct) <= 2 else "varies"
