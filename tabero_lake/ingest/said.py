"""What the lake that exported a demo as HDF5 had been told of it, which the demo brings along."""

from collections import defaultdict
from collections.abc import Container
from typing import Annotated, Any

import msgspec

from tabero_lake.errors import Refusal, UsageError
from tabero_lake.model.bindings import check_signal, parse_binding
from tabero_lake.sources.adapters import ADAPTERS
from tabero_lake.sources.container import SAID, Tree
from tabero_lake.store.records import Records
from tabero_lake.store.snapshot import Manifest


class _Said(msgspec.Struct, forbid_unknown_fields=True):
    source: str = ""
    fps: Annotated[float, msgspec.Meta(gt=0, lt=1e12)] | None = None
    task: str | None = None
    language: str | None = None  # this and `success` were labels, and so stand over what is recorded
    success: bool | None = None
    signals: dict[str, str] = {}


def check_said(tree: Tree) -> None:
    try:
        said = msgspec.convert(tree.said, _Said)
        for signal, text in said.signals.items():
            check_signal(signal)
            parse_binding(signal, text, {*tree.arrays, *(path.replace("/", ".") for path in tree.arrays)})
    except (msgspec.ValidationError, UsageError) as error:
        raise Refusal(f"its attribute {SAID} cannot be read: {error}") from None
    if said.source and said.source not in ADAPTERS:
        raise Refusal(f"its attribute {SAID} names the unknown source format {said.source!r}")


def with_said(
    manifest: Manifest, earlier: Records, records: Records, named: Container[str], job: str
) -> Manifest:
    """Only what a file says anew counts, so that it undoes neither what was said since, nor what is `named` now."""
    before = {record.id: record for record in earlier.episodes}
    texts: dict[str, dict[str, str]] = defaultdict(dict)
    for record in records.episodes:
        old = before.get(record.id)
        if old and old.file_key != record.file_key:
            continue
        was: dict[str, Any] = old.said.get("signals", {}) if old else {}
        now = record.said.get("signals", {})
        for signal in was | now:
            if was.get(signal) != now.get(signal) and signal not in named:
                texts[signal][record.id] = now.get(signal) or manifest.signals.get(signal, "")
    for signal, own in texts.items():
        dates = manifest.dates(signal) | dict.fromkeys(own, job)
        manifest = manifest.excepting(signal, own).dating(signal, dates)
    return manifest
