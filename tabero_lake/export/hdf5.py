"""Demos written back as their recorder wrote them, so that its own tools can replay a curated subset."""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import h5py
import numpy as np

from tabero_lake.episodes.origin import origin
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Unsupported
from tabero_lake.export.plan import job_digest
from tabero_lake.export.provenance import sole, source
from tabero_lake.export.stage import Stage
from tabero_lake.export.staging import Kind, output_folder, staged
from tabero_lake.export.summary import ExportSummary, path_of
from tabero_lake.export.survey import listed
from tabero_lake.model.fields import Attributes, Field
from tabero_lake.model.values import scalar
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import Location
from tabero_lake.sources.container import META, SAID, SIDECAR
from tabero_lake.store.rows import OVERRIDABLE, RECORDED, rate_of_videos
from tabero_lake.store.state import safe_name

_MARKER = "provenance.json"
# The group that holds demos, by the start of their names. A demo without a name is its whole file.
_HOMES = {"demo_": "/data", "traj_": "", "": ""}
_FAILED = "failed_"
_MASKS = "/mask/"
_SPLIT_MASK = re.compile(r"(.*_)?(train|valid|val|test)")
_SMALLEST_COMPRESSED = 4096


class _Demo(NamedTuple):
    episode: Track
    name: str  # in the new file; empty where the file is the demo
    split: str | None


class _File(NamedTuple):
    path: PurePosixPath  # within the export
    demos: list[_Demo]


def export(selection: Tracks, out: PathLike, *, renumber: bool = False, force: bool = False) -> ExportSummary:
    """See `Lake.export_hdf5`."""
    folder = output_folder(out, selection.repository.root.url)
    runner, episodes = selection.runner, list(selection)
    if others := [episode for episode in episodes if not _is_hdf5(episode)]:
        raise Unsupported(f"{listed(others)}: not recorded as HDF5; use `export lerobot` or `export rlds`")
    if views := [episode for episode in episodes if episode.view]:
        raise Unsupported(
            f"{listed(views)}: a replay starts from the recorded initial state and needs every action, so only "
            "whole demos can be exported as HDF5"
        )
    # Under its demo's number, a video that was a guess would pass for certain.
    if unsure := [
        one for one in episodes if any(each.status == "unconfirmed" for each in one.videos.values())
    ]:
        raise Unsupported(f"{listed(unsure)}: {unsure[0].row['video_note']}")
    frozen = any(part.frozen for part in selection.scope.parts)
    splits = [episode.row.get("split") if frozen else None for episode in episodes]
    files = _files(episodes, splits, renumber)
    job = job_digest(selection, episodes, ["hdf5", renumber, splits])
    with staged(runner, folder, _kind(folder), force, job) as stage:
        stage.map(runner, _write, files, "Writing demos")
        demos = [
            {"file": str(file.path), "demo": demo.name, "split": demo.split, **source(demo.episode)}
            for file in files
            for demo in file.demos
        ]
        entries = sorted({name.split("/")[0] for name in stage.files})
        stage.write_json(_MARKER, origin(selection) | {"hdf5_entries": entries, "episodes": demos})
    return ExportSummary(
        path_of(folder),
        "HDF5",
        "recorded",
        selection.names[0],
        len(episodes),
        sum(episode.num_frames for episode in episodes),
        sole(episode.row["fps"] for episode in episodes),
        tuple(dict.fromkeys(name for episode in episodes for name in episode.fields)),
        {split: splits.count(split) for split in dict.fromkeys(splits) if split},
    )


def _stem(demo: str) -> str:
    return re.split(r"\d", demo)[0]


def _is_hdf5(episode: Track) -> bool:
    row = episode.row
    is_other = episode.stored.source.framing or row["source_file"].lower().endswith(".npz")
    return _stem(row["source_demo"] or "") in _HOMES and not is_other


def _kind(folder: Location) -> Kind:
    """Only an earlier export's own list tells its files from recordings that must not be replaced."""
    entries = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        entries = [_MARKER, *json.loads((folder / _MARKER).read())["hdf5_entries"]]
    return Kind("an HDF5 export", _MARKER, frozenset(entries))


def _files(episodes: Sequence[Track], splits: Sequence[str | None], renumber: bool) -> list[_File]:
    """Files lie as they did to each other, with the folder above them, whose name may tell their suite."""
    groups: dict[tuple[Any, ...], list[_Demo]] = defaultdict(list)
    for position, (episode, split) in enumerate(zip(episodes, splits, strict=True)):
        name = episode.row["source_demo"] or ""
        # A file that was recorded over has given its demos different attributes.
        version = episode.stored.source.extras.digest if name else position
        groups[episode.collection, episode.row["source_file"], version].append(_Demo(episode, name, split))
    tops: dict[str, dict[PurePosixPath, None]] = defaultdict(dict)
    for collection, path, _ in groups:
        tops[collection][PurePosixPath("/", path).parent.parent] = None
    homes = {collection: _homes(list(own)) for collection, own in tops.items()}
    files, seen = [], defaultdict[PurePosixPath, int](int)
    for (collection, path, _), demos in groups.items():
        top = (whole := PurePosixPath("/", path)).parent.parent
        place = PurePosixPath(
            collection if len(tops) > 1 else "", homes[collection][top], whole.relative_to(top)
        )
        # A download cache names its files by their content.
        place = place if place.suffix else place.with_suffix(".hdf5")
        seen[place] += 1
        files.append(
            _File(place if seen[place] == 1 else f"copy_{seen[place]}" / place, _named(demos, renumber))
        )
    return files


def _homes(tops: list[PurePosixPath]) -> dict[PurePosixPath, PurePosixPath]:
    """Folders that lie far apart are numbered, as the way from one to the other would spell out their paths."""
    base = PurePosixPath(os.path.commonpath(tops))
    if len(tops) > 1 and len(base.parts) <= 2:
        return {top: PurePosixPath(f"source_{number}") for number, top in enumerate(tops, 1)}
    return {top: top.relative_to(base) for top in tops}


def _named(demos: list[_Demo], renumber: bool) -> list[_Demo]:
    """A demo that occurs again takes the next free number."""
    if not demos[0].name:
        return demos
    stem = _stem(demos[0].name)
    if renumber:
        return [demo._replace(name=f"{stem}{number}") for number, demo in enumerate(demos)]
    free = 1 + max(int(number) for demo in demos for number in re.findall(r"\d+", demo.name) or [0])
    named: dict[str, _Demo] = {}
    for demo in demos:
        name, free = (f"{stem}{free}", free + 1) if demo.name in named else (demo.name, free)
        named[name] = demo._replace(name=name)
    return list(named.values())


def _write(stage: Stage, planned: _File) -> None:
    demos, first = planned.demos, planned.demos[0].episode
    with (
        stage.writing(stage.folder / str(planned.path)) as temporary,
        h5py.File(
            temporary, "w", locking=False, track_order=not demos[0].name and "" in _ordered(first)
        ) as file,
    ):
        for demo in demos:
            _write_demo(file, f"{_HOMES[_stem(demo.name)]}/{demo.name}", demo.episode)
        arrays = first.stored.file_arrays()
        takes = _other_takes(arrays, first)
        attrs = {
            path: named
            for path, named in first.attrs().items()
            if path.startswith("/") and not f"{path}/".startswith(takes)
        }
        sidecar = attrs.pop(META)[SIDECAR] if SIDECAR in attrs.get(META, {}) else None
        arrays = _with_masks(
            {path: each for path, each in arrays.items() if not path.startswith(takes)}, demos
        )
        for path, values in arrays.items():
            file.create_dataset(path, data=values, dtype=_attribute_type(values))
        counts = {"total": sum(demo.episode.num_frames for demo in demos), "num_demos": len(demos)}
        for name in counts.keys() & attrs.get("/data", {}).keys():
            attrs["/data"][name] = counts[name]
        _write_attributes(
            file, {path: one for path, one in attrs.items() if path in arrays or not path.startswith(_MASKS)}
        )
    if sidecar:
        stage.write_json(str(planned.path.with_suffix(".json")), _narrowed(json.loads(sidecar), demos))
    for demo in demos:
        for name in demo.episode.videos:
            place = stage.folder / str(planned.path.parent.parent / _video_path(demo, name))
            with stage.opened(place) as copy, demo.episode.open_video(name) as video:
                shutil.copyfileobj(video, copy)


def _other_takes(arrays: dict[str, np.ndarray], episode: Track) -> tuple[str, ...]:
    """The groups outside the demos that hold a recording, such as one that was renamed to set it aside."""
    rows = {field.path: field.shape[1:] for field in episode.fields.values() if field.per_frame}
    takes = set()
    for path, values in arrays.items():
        for own, shape in rows.items():
            if path.endswith(f"/{own}") and (group := path.removesuffix(own)) not in ("/", "/data/", _MASKS):
                beside_demos = group.startswith("/data/") and own == "actions"
                if values.ndim and (values.shape[1:] == shape or beside_demos):
                    takes.add(group)
    return tuple(takes)


def _ordered(episode: Track) -> set[str]:
    """The groups whose members were not recorded in the order of their names. The demo itself is ""."""
    members: dict[str, dict[str, None]] = defaultdict(dict)
    for field in episode.fields.values():
        for depth, name in enumerate(names := field.path.split("/")):
            members["/".join(names[:depth])][name] = None
    return {group for group, names in members.items() if list(names) != sorted(names)}


def _said(episode: Track, labels: dict[str, Any]) -> dict[str, Any]:
    """What the lake was told of it, and its recorder's own layout has no place for."""
    record, source, row = episode.stored.record, episode.stored.source, episode.stored.row
    recorded_rate = record.facts.get("fps") or (
        not rate_of_videos(record) and record.facts.get("default_fps")
    )
    told = {
        "source": source.format if source.forced else None,
        "fps": row["fps"] if row["fps"] != recorded_rate else None,
        "task": None if record.facts.get("language") else row["language"],
        "signals": dict(episode.stored.named) or None,
    }
    kept = {name: record.said[name] for name in ("source", *OVERRIDABLE) if name in record.said}
    return kept | {name: value for name, value in told.items() if value is not None} | labels


def _write_demo(file: h5py.File, home: str, episode: Track) -> None:
    ordered = _ordered(episode)
    group = file if home == "/" else file.create_group(home, track_order="" in ordered)
    attrs = {path: named for path, named in episode.attrs().items() if not path.startswith("/")}
    for name, field in episode.fields.items():
        dtype = _field_type(field)
        if members := attrs.get(field.path, {}).pop("hdf5_enum", None):
            dtype = h5py.enum_dtype(members, dtype)
        packing = (
            {"compression": "gzip", "compression_opts": 1}
            if field.nbytes >= _SMALLEST_COMPRESSED and field.shape
            else {}
        )
        for parent in list(accumulate(field.path.split("/"), "{}/{}".format))[:-1]:
            if parent not in group:
                group.create_group(parent, track_order=parent in ordered)
        array = group.create_dataset(field.path, field.shape, dtype, **packing)
        for rows in field.blocks() if array.size else ():
            values = episode.read(name, rows.start, rows.stop)
            if h5py.check_vlen_dtype(dtype) in (None, str, bytes):
                array[rows if field.shape else ()] = values
            else:
                # h5py would take rows of one length for a matrix.
                for place, item in np.ndenumerate(values):
                    array[(place[0] + rows.start, *place[1:]) if place else ()] = item
    row = episode.row
    labels = {
        name: row[name]
        for name in OVERRIDABLE
        if row.get(RECORDED + name, row[name]) != row[name] and row[name] is not None
    }
    attrs[""] |= labels
    if said := _said(episode, labels):
        attrs[""][SAID] = json.dumps(said)
    _write_attributes(group, attrs)


def _with_masks(arrays: dict[str, np.ndarray], demos: list[_Demo]) -> dict[str, np.ndarray]:
    """The file's own masks name only the demos that are left. A set's splits take the place of its splits."""
    masks: dict[str, list[str]] = defaultdict(list)
    for demo in demos:
        # robomimic's configs call the second split "valid".
        for mask in [demo.split, *["valid"] * (demo.split == "val")] if demo.split and demo.name else ():
            masks[_MASKS + mask].append(demo.name)
    has_splits, others = bool(masks), {}
    for path, values in arrays.items():
        if not (path.startswith(_MASKS) and values.dtype.kind in "SUO"):
            others[path] = values
        elif path not in masks and not (has_splits and _SPLIT_MASK.fullmatch(path.removeprefix(_MASKS))):
            names = set(map(scalar, values.ravel()))
            masks[path] = [demo.name for demo in demos if demo.episode.row["source_demo"] in names]
    return others | {path: np.array([name.encode() for name in names], "S") for path, names in masks.items()}


def _narrowed(sidecar: dict[str, Any], demos: list[_Demo]) -> dict[str, Any]:
    """The JSON file beside a recording, with the entries of the demos that are left."""
    stem = _stem(demos[0].name)
    entries = {f"{stem}{entry['episode_id']}": entry for entry in sidecar.get("episodes", ())}
    kept = [
        entry | {"episode_id": int(demo.name.removeprefix(stem))}
        for demo in demos
        if (entry := entries.get(demo.episode.row["source_demo"]))
    ]
    return sidecar | {"episodes": kept}


def _video_path(demo: _Demo, name: str) -> PurePosixPath:
    """From the folder above the file's. A video's name holds the number of its demo."""
    row, found = demo.episode.row, PurePosixPath(demo.episode.videos[name].source)
    home = PurePosixPath(row["source_file"]).parent.parent
    if found.is_relative_to(home) and found.suffix:
        folder = found.parent.relative_to(home)
    else:
        # It was reached through a link.
        folder = PurePosixPath("video_datasets", safe_name(f"{row['suite']}_task{row['task_id']}"), "videos")
    if name.startswith(_FAILED):
        return (
            folder / f"{_FAILED}{demo.name.removeprefix(_stem(demo.name))}_{name.removeprefix(_FAILED)}.mp4"
        )
    return folder / f"{demo.name}_{name}.mp4"


def _write_attributes(group: h5py.Group, attrs: Attributes) -> None:
    for path, named in attrs.items():
        owner = group if not path else group[path] if path in group else group.create_group(path)
        for name, value in named.items():
            if value is None:
                value = h5py.Empty("f")
            elif isinstance(value, list | dict):
                # What the lake could keep only in plain form, such as references to other objects.
                value = json.dumps(value)
            owner.attrs.create(name, value, dtype=_attribute_type(value))


def _field_type(field: Field) -> np.dtype:
    kind = field.type.split(":", 1)[-1]
    if kind.startswith("vlen:"):
        return h5py.vlen_dtype(np.dtype(kind.removeprefix("vlen:")))
    return h5py.string_dtype("utf-8" if kind == "str" else "ascii") if field.dtype.hasobject else field.dtype


def _attribute_type(value: Any) -> np.dtype | None:
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return h5py.string_dtype("ascii" if isinstance(next(value.flat, ""), bytes) else "utf-8")
    return None
