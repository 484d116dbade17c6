"""Decides which found files must be read, and has workers scan those, or take over a killed job's scans."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

from tabero_lake.errors import LakeError
from tabero_lake.ingest.discover import Found
from tabero_lake.ingest.draft import Base, Options
from tabero_lake.ingest.receipts import Receipt, Receipts
from tabero_lake.ingest.report import Outcome
from tabero_lake.ingest.scan import Scan, ScannedDemo, ScanTask, scan_files
from tabero_lake.ingest.seen import Seen
from tabero_lake.model.bindings import bindings_from_json, bindings_to_json
from tabero_lake.model.fields import layout_from_json, layout_to_json
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.sources.adapters import RULES_VERSION
from tabero_lake.sources.files import exists, stamp
from tabero_lake.sources.logs.framing import Framing
from tabero_lake.store.checksums import digest
from tabero_lake.store.records import Note

_FILES_PER_TASK = 64


def scan_sources(
    candidates: list[Found],
    base: Base,
    options: Options,
    seen: Seen,
    receipts: Receipts,
    runner: Runner,
) -> list[Scan | Outcome]:
    """A file is opened only if its content is new, or if the collection lacks demos of it that are wanted."""
    records, sources = base.records, base.records.live_sources
    notes: dict[str, list[Note]] = {key: [source.extras] for key, source in records.sources.items()}
    for record in records.episodes:
        notes[record.source].append(record.attrs)
    homes = {record.id: records.sources[record.source] for record in records.episodes}
    is_gone = cache(lambda path: not exists(path))
    framings = {source.key: Framing.of(source.framing) for source in sources if source.framing}
    settled = [
        source
        for source in sources
        if source.complete
        and options.source in (None, source.format)
        and not ((own := framings.get(source.key)) and own.changes(own.updated(options.framing)))
        and not (options.restore and records.dropped)
        and not any(note.file in base.damaged for note in notes[source.key])
        # A copy of a demo becomes its home once the first is gone.
        and not any(
            homes[id_].is_former or is_gone(homes[id_].path)
            for id_ in source.repeats.values()
            if id_ in homes
        )
    ]
    digests = frozenset(source.digest for source in settled)
    outgrown = {each for source in settled for each in source.earlier}
    by_path = {source.path: source for source in sources}
    results: dict[Found, Scan | Outcome] = {}
    for found in candidates:
        source = by_path.get(found.resolved)
        if source or seen.last_digest(found.resolved):
            now = stamp_now(found.resolved)
            content = source.digest if source and source.stamp == now else seen.digest(found.resolved, now)
            if content and (content in digests or (content in outgrown and not source)):
                results[found] = Scan(found, now, content)

    unread = [found for found in candidates if found not in results]
    # The stray files beside a single source, such as a dataset's statistics, are no reason to start workers.
    shares = 1 if sum(found.expected for found in unread) == 1 else 8 * runner.workers
    per_task = min(_FILES_PER_TASK, math.ceil(len(unread) / shares))
    forced = {source.path: source.format for source in sources if source.forced}
    known = digest(" ".join(sorted(digests)).encode())
    logs = (source for source in sources if source.framing)
    framed = {each: framings[source.key] for source in logs for each in (source.digest, source.path)}
    tasks = []
    for number, files in enumerate(batches(unread, [1] * len(unread), per_task)):
        formats = {found: options.source or forced.get(found.resolved) for found in files}
        keys = (by_path[found.resolved].key for found in files if found.resolved in by_path)
        held = [note for key in keys for note in notes[key] if note.file not in base.damaged]
        folder, file = receipts.collection, f"{receipts.job}/attrs/{number}.jsonl.gz"
        task = ScanTask(
            formats,
            digests,
            folder,
            file,
            held,
            folder / receipts.job,
            options.framing,
            framed,
            options.replace,
        )
        stamps = [stamp_now(found.resolved) for found in files]
        tasks.append((task, receipts.of(RULES_VERSION, number, formats, stamps, known, held)))
    for (task, _), scans in zip(tasks, runner.map(_scan_once, tasks, "Scanning"), strict=True):
        results |= zip(task.files, scans, strict=True)
    return [results[found] for found in candidates]


def stamp_now(path: str) -> str:
    """Empty if the source is out of reach."""
    with suppress(OSError, LakeError):
        return stamp(path)
    return ""


def _scan_once(work: tuple[ScanTask, Receipt]) -> list[Scan | Outcome]:
    """Worker side."""
    task, receipt = work
    if taken := receipt.take():
        return [_from_json(each, task) for each in taken[1]]
    results = scan_files(task)
    # A refusal, such as of a file in use, may not hold the next time.
    refused = any(isinstance(each, Outcome) and each.status == "refused" for each in results)
    # A spool goes with its job.
    spooled = any(isinstance(each, Scan) and each.spooled_in for each in results)
    if not refused and not spooled and any(isinstance(each, Scan) and each.extras for each in results):
        file = task.folder / task.notes_file
        notes = {task.notes_file.partition("/")[2]: digest(file.read())} if file.exists() else {}
        receipt.leave(notes, [_to_json(each) for each in results])
    return results


def _to_json(result: Scan | Outcome) -> dict[str, Any]:
    if isinstance(result, Outcome):
        return vars(result)
    layouts = {id(demo.layout): demo.layout for demo in result.demos}
    numbers = {key: number for number, key in enumerate(layouts)}
    return vars(result) | {
        "layouts": [layout_to_json(layout) for layout in layouts.values()],
        "demos": [
            demo._asdict() | {"layout": numbers[id(demo.layout)], "bindings": bindings_to_json(demo.bindings)}
            for demo in result.demos
        ],
        "left_out": [vars(outcome) for outcome in result.left_out],
    }


def _from_json(stored: dict[str, Any], task: ScanTask) -> Scan | Outcome:
    def note(listed: list[Any]) -> Note:
        return held.get(listed[3]) or Note(task.notes_file, *listed[1:])

    held = {each.digest: each for each in task.held_notes}
    if "status" in stored:
        return Outcome(**stored)
    layouts = [layout_from_json(layout) for layout in stored.pop("layouts")]
    for demo in stored["demos"]:
        demo["layout"], demo["bindings"] = layouts[demo["layout"]], bindings_from_json(demo["bindings"])
        demo["attrs"] = note(demo["attrs"])
    stored["found"] = Found(*stored["found"])
    stored["extras"] = stored["extras"] and note(stored["extras"])
    stored["demos"] = [ScannedDemo(**demo) for demo in stored["demos"]]
    stored["left_out"] = [Outcome(**outcome) for outcome in stored["left_out"]]
    return Scan(**stored)
