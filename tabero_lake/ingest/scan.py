"""Worker side: reads the headers and attributes of recordings, and decides their conventions."""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.ingest.discover import Found
from tabero_lake.ingest.report import Outcome
from tabero_lake.ingest.said import check_said
from tabero_lake.model import values
from tabero_lake.model.bindings import CAMERA, Bindings
from tabero_lake.model.fields import Field, Layout, Role
from tabero_lake.runtime.location import Location
from tabero_lake.sources import files, limits
from tabero_lake.sources.adapters import ADAPTERS, adapter_for, detect
from tabero_lake.sources.adapters.base import Adapter, Demo, Facts, bindings_of, is_initial
from tabero_lake.sources.adapters.evidence import checked
from tabero_lake.sources.container import READ_ERRORS, WHOLE_FILE, Attributes, Container, Refusal
from tabero_lake.sources.logs.framing import Framing
from tabero_lake.sources.opening import looks_like_recording, open_container
from tabero_lake.sources.spool import spool_of
from tabero_lake.store.checksums import digest, digest_file
from tabero_lake.store.content import MARKED_ROWS, mark, marked_field
from tabero_lake.store.records import Note, NoteWriter

CHANGED_WHILE_READ = (
    "the file changed while it was being ingested; ingest it again when its writer has finished"
)
EMPTY = "the file is empty: it holds no demos"
_SHORT_TEXT = 4096
_TABLE_ATTRIBUTES = 200


class ScannedDemo(NamedTuple):
    demo: str
    num_frames: int
    layout: Layout
    facts: Facts
    short_attrs: dict[str, Any]
    attrs: Note
    bindings: Bindings
    mark: str
    said: dict[str, Any]


@dataclass
class Scan:
    """`extras` is None for a file that was not opened, because the collection has its content already."""

    found: Found
    stamp: str
    digest: str
    format: str = ""
    extras: Note | None = None
    demos: list[ScannedDemo] = field(default_factory=list)
    left_out: list[Outcome] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # what it declares and lacks, for warnings
    framing: dict[str, Any] = field(default_factory=dict)  # of a log
    spooled_in: Location | None = None  # the job's folder, if that has a spool of it


class ScanTask(NamedTuple):
    files: dict[Found, str | None]  # each with the format that the user gave it, if any
    known_digests: frozenset[str]
    folder: Location
    notes_file: str
    held_notes: list[Note]  # those that the collection has of these files
    job: Location
    framing: Framing  # as the user gave it
    framed: dict[str, Framing]  # how the collection's logs were, by digest and by path
    replace: bool


def scan_files(task: ScanTask) -> list[Scan | Outcome]:
    scanner = _Scanner(task)
    results = [scanner.scan(found, forced) for found, forced in task.files.items()]
    scanner.notes.close()
    return results


def spool(work: tuple[str, Location, Framing]) -> None:
    """Decode a log into a job's folder."""
    from tabero_lake.sources.logs.spooling import spool_log

    path, job, framing = work
    spool_log(path, spool_of(job, path), framing)


def read_failure(error: BaseException) -> str:
    return str(error) if isinstance(error, Refusal) else f"damaged or unreadable: {error}"


def _digest(source: str) -> str:
    """Of its content, wherever it lies. A dataset's videos have digests of their own."""
    if source.startswith(files.MEMORY):
        return source.removeprefix(files.MEMORY)
    digests: dict[str, str] = {}
    for member in files.members(source):
        name = member.removeprefix(source) if member.startswith(source) else "sidecar"
        with files.place(member).open() as file:
            digests[f"{name}{len(digests)}" if name in digests else name] = digest_file(file)
    return digests[""] if list(digests) == [""] else digest(ascii(digests).encode())


class _Scanner:
    def __init__(self, task: ScanTask) -> None:
        self._task = task
        self.notes = NoteWriter(task.folder, task.notes_file, task.held_notes)
        self._layouts: dict[Layout, Layout] = {}

    def scan(self, found: Found, forced: str | None) -> Scan | Outcome:
        try:
            if not found.expected and not looks_like_recording(found.resolved):
                return Outcome(found.path, None, "skipped", "not a recording")
            before = files.stamp(found.resolved)
            scan = Scan(found, before, _digest(found.resolved))
            if scan.digest not in self._task.known_digests:
                with self._open(scan) as container:
                    self._scan_demos(scan, container, adapter_for(container, forced))
                if not scan.demos and not scan.left_out:
                    return Outcome(found.path, None, "skipped", EMPTY)
            if files.stamp(found.resolved) != before:
                raise Refusal(CHANGED_WHILE_READ)
        except READ_ERRORS as error:
            return Outcome(found.path, None, "refused", read_failure(error))
        return scan

    def _open(self, scan: Scan) -> Container:
        path, task = scan.found.resolved, self._task
        if files.is_log(path):
            earlier = task.framed.get(scan.digest) or task.framed.get(path)
            framing = earlier.updated(task.framing) if earlier else task.framing
            if earlier and scan.digest in task.framed and not task.replace and earlier.changes(framing):
                raise Refusal(
                    f"it was ingested with another --{earlier.changes(framing)[0]}. Add --replace to drop its "
                    "episodes and their labels for the new ones, or give another --name"
                )
            spool((path, task.job, framing))
            scan.framing = framing.to_json()
        scan.spooled_in = task.job if files.is_spooled(path) else None
        return open_container(path, scan.spooled_in)

    def _scan_demos(self, scan: Scan, container: Container, adapter: Adapter | None) -> None:
        outside = container.outside()
        if outside.nbytes > limits.METADATA_BYTES:
            raise Refusal(
                f"its arrays outside the demos are past the limit of {limits.METADATA_BYTES:,} bytes"
            )
        arrays = {path: container.read(None, path) for path in outside.arrays}
        for path, array in arrays.items():
            _type_of(path, array)
        packed = {path: values.pack(array) for path, array in arrays.items()}
        scan.extras = self.notes.add({"attrs": _packed(outside.attrs), "arrays": packed})
        masks = {
            f"mask_{values.scalar(path.removeprefix('/mask/'))}": {values.scalar(item) for item in array.flat}
            for path, array in arrays.items()
            if path.startswith("/mask/")
        }
        for name in container.demos:
            try:
                tree = container.tree(name)
                if not tree.arrays:
                    if name != WHOLE_FILE:
                        scan.left_out.append(Outcome(scan.found.path, name, "skipped", "it holds no arrays"))
                    continue
                check_said(tree)
                adapter = (
                    adapter or ADAPTERS.get(tree.said.get("source", "")) or detect(name, tree, outside.attrs)
                )
                demo = Demo(Path(scan.found.path), name, tree, outside.attrs, container)
                scan.demos.append(
                    self._scan_demo(demo, adapter, {mask: name in names for mask, names in masks.items()})
                )
                scan.format = adapter.name
            except READ_ERRORS as error:
                if name == WHOLE_FILE:
                    raise
                scan.left_out.append(Outcome(scan.found.path, name, "refused", read_failure(error)))
        path = scan.found.path
        scan.left_out += [Outcome(path, None, "refused", why) for why in dict.fromkeys(container.damage)]
        scan.left_out += [Outcome(path, name, "skipped", why) for name, why in container.absent.items()]
        for name in container.absent:
            container.report("some episodes are declared, but are not there", name)
        for each in scan.demos:
            for signal, why in each.bindings.items():
                if signal.startswith(CAMERA) and isinstance(why, str):
                    container.report(why)
        scan.gaps = container.gaps
        if outside.arrays and not container.demos:
            raise Refusal(f"expected groups /data/demo_N; found {', '.join(list(outside.arrays)[:3])}")

    def _scan_demo(self, demo: Demo, adapter: Adapter, masks: dict[str, bool]) -> ScannedDemo:
        frames = adapter.num_frames(demo.tree) if demo.tree.frames is None else demo.tree.frames
        if frames > limits.FRAMES:
            raise Refusal(f"its {frames:,} frames are past the limit of {limits.FRAMES:,}")
        facts = adapter.facts(demo) | masks
        facts["default_fps"] = facts.get("default_fps") or adapter.default_fps
        layout = tuple(_field(demo, path, frames, adapter, facts) for path in demo.tree.arrays)
        attrs = self.notes.add(_packed(demo.tree.attrs))
        bindings = checked(demo, bindings_of(adapter, layout, facts, frames))
        layout = _in_recorded_order(layout, demo.tree.order)
        # Demos share one layout object, which keeps the result small and later comparisons quick.
        return ScannedDemo(
            demo.name,
            frames,
            self._layouts.setdefault(layout, layout),
            facts,
            _short(demo),
            attrs,
            bindings,
            _mark(demo, layout, frames),
            demo.tree.said,
        )


def _in_recorded_order(layout: Layout, order: dict[str, int]) -> Layout:
    """Loaders join a group's members in its order, so an export must give it back."""

    def place(field: Field) -> list[tuple[int, str]]:
        return [(order.get(path, 0), path) for path in accumulate(field.path.split("/"), "{}/{}".format)]

    return tuple(sorted(layout, key=place)) if order else layout


def _mark(demo: Demo, layout: Layout, frames: int) -> str:
    field = marked_field(layout)
    try:
        return mark(
            frames,
            demo.container.read(demo.name, field.path, slice(0, min(frames, MARKED_ROWS))) if field else None,
        )
    except READ_ERRORS:
        return ""  # writing it meets the same error, and names the field


def _field(demo: Demo, path: str, frames: int, adapter: Adapter, facts: Facts) -> Field:
    shape, dtype = demo.tree.arrays[path]
    known = demo.tree.fields.get(path)
    if known and known.clock:
        return known
    once = is_initial(path) or path in demo.tree.once
    meaning = adapter.meaning_in(demo, path, facts)
    role: Role = "episode" if once else "frame" if shape[:1] == (frames,) else "other"
    with_final = shape[:1] == (frames + 1,) and adapter.traits(facts).extra_row == "extra_last"
    if meaning and role == "other" and not with_final:
        found = f"{shape[0]} rows" if shape else "a single value"
        raise Refusal(f"field {path} should have a row for each of the demo's {frames} frames; found {found}")
    if role == "episode" and math.prod(shape) * dtype.itemsize > limits.ROW_BYTES:
        raise Refusal(
            f"field {path} {shape} is past the limit of {limits.ROW_BYTES:,} bytes in one per-episode array"
        )

    type_, item_bytes, huge = dtype.str, dtype.itemsize, False
    if known:
        type_, item_bytes, huge = known.type, known.item_bytes, known.huge_integers
    elif not values.is_number(dtype):
        array = demo.read(path)
        type_ = _type_of(path, array)
        item_bytes = max(64, 1 << values.longest_stored(array, type_).bit_length())
    elif dtype.kind in "iu" and item_bytes == 8:
        huge = _has_huge_integers(demo, Field(path, shape, type_, role, item_bytes))
    shape = (-1, *shape[1:]) if role == "frame" else shape
    return Field(path, shape, type_, role, item_bytes, huge).described(meaning)


def _has_huge_integers(demo: Demo, field: Field) -> bool:
    blocks = (demo.container.read(demo.name, field.path, rows) for rows in field.blocks())
    return any(max(int(block.max()), -int(block.min())) > 2**53 for block in blocks if block.size)


def _type_of(path: str, array: np.ndarray) -> str:
    if (type_ := values.type_of(array)) is None:
        raise Refusal(
            f"field {path} holds HDF5 references or nested variable-length values, which cannot be stored"
        )
    return type_


def _packed(attrs: Attributes) -> dict[str, dict[str, Any]]:
    return {
        path: {name: values.pack(value) for name, value in named.items()} for path, named in attrs.items()
    }


def _short(demo: Demo) -> dict[str, Any]:
    scalars = {str(values.scalar(name)): demo.attr(name) for name in demo.tree.attrs.get("", {})}
    short = [
        (name, value)
        for name, value in scalars.items()
        if value is not None and len(str(value)) <= _SHORT_TEXT
    ]
    return dict(short[:_TABLE_ATTRIBUTES])
