"""The picture cache: each camera's frames, resized, as JPEGs that decode one at a time.

One camera at one size is one kind of result. An episode's row names a file, which starts with an entry for each
recorded frame (its JPEG's offset, length and CRC-32C) and goes on with the JPEGs.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import google_crc32c
import numpy as np
import pandas as pd
from PIL import Image

from tabero_lake.episodes import names
from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.selection import Selection
from tabero_lake.errors import Conflict, DamagedLake, Unsupported, UsageError
from tabero_lake.model.fields import Field
from tabero_lake.physics.pictures import encode
from tabero_lake.runtime.cluster import batches
from tabero_lake.runtime.location import Location
from tabero_lake.store import results
from tabero_lake.store.checksums import digest
from tabero_lake.store.job import Job
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import CACHE, DATA, Results, State, safe_name
from tabero_lake.training.batches import Reader, spread
from tabero_lake.training.pictures import Fit, Pictures, camera_of, shows_depth
from tabero_lake.training.timeline import Timeline

QUALITY = 90
# An interrupted build loses at most this much of each worker's work.
FRAMES_PER_COMMIT = 5_000
_ENTRY = struct.Struct("<QII")

Key = tuple[str, str, str]  # an episode's collection, id and revision
Files = dict[Key, tuple[str, int, str]]  # its file, from the collection's folder, with its size and checksum


@dataclass(frozen=True)
class Cached:
    """`built` of the `videos`, one for each episode and camera, were missing."""

    cameras: tuple[str, ...]
    videos: int
    built: int
    bytes: int


class CachedPictures(Reader):
    def __init__(self, timeline: Timeline, name: str, fit: Fit, field: Field) -> None:
        self._timeline, self.field = timeline, field
        files, _ = _build(timeline, name, fit._replace(size=(field.shape[1], field.shape[2])))
        self._data = timeline.selection.repository.root / DATA
        # Bytes in one array, which forked workers share without copying.
        self._files = np.array(
            [f"{key[0]}/{files[key][0]}".encode() for key in map(_key, timeline.selection)]
        )

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        rows, recorded = self._empty(len(places)), self._timeline.recorded(places, frames)

        def fill(chosen: Sequence[int]) -> None:
            for place in chosen:
                targets = np.flatnonzero(places == place)
                pictures = _pictures(self._data / self._files[place].decode(), recorded[targets].tolist())
                for target, picture in zip(targets, pictures, strict=True):
                    rows[target] = picture

        spread(fill, sorted(set(places.tolist())), rows.nbytes)
        return rows


def cache(
    selection: Selection,
    image_size: int | tuple[int, int],
    *,
    letterbox: bool = False,
    cameras: str | Iterable[str] | None = None,
) -> Cached:
    """Build what the picture cache lacks for these episodes. `cameras` default to all that show colours."""
    fit, timeline = Fit.of(image_size, letterbox), Timeline(selection)
    if fit.size is None:
        raise UsageError("the cache needs an image size")
    holders: dict[str, Timeline] = {}
    if cameras is None:
        places: dict[str, list[int]] = {}
        for place, episode in enumerate(timeline):
            for camera in episode.signals.cameras.values():
                if not shows_depth(camera):
                    places.setdefault(camera.name, []).append(place)
        holders = {camera: Timeline(selection[chosen]) for camera, chosen in places.items()}
    for name in [cameras] if isinstance(cameras, str) else cameras or ():
        holders[name := name.removeprefix(names.CAMERA)] = timeline
        if Pictures(timeline, names.CAMERA + name, fit).is_depth:
            raise UsageError(f"{name} shows depths, which a JPEG cannot hold")
    if not holders:
        raise Unsupported("these episodes have no camera to cache")
    done = [_build(holder, names.CAMERA + camera, fit) for camera, holder in holders.items()]
    sizes = [size for files, _ in done for _, size, _ in files.values()]
    return Cached(tuple(holders), len(sizes), sum(built for _, built in done), sum(sizes))


def _key(episode: Episode) -> Key:
    return episode.collection, episode.id, episode.stored.revision


def _cached_as(episode: Episode, name: str) -> str:
    """`video.NAME` shares the cache of its camera, unless an array has taken that camera's name."""
    camera = camera_of(episode, name)
    return camera.name if camera_of(episode, names.CAMERA + camera.name).video == camera.video else name


def _build(timeline: Timeline, name: str, fit: Fit) -> tuple[Files, int]:
    """The files of these episodes, and how many were missing."""
    selection, camera = timeline.selection, _cached_as(timeline.episode(0), name)
    assert fit.size
    about = {"camera": camera, "height": fit.size[0], "width": fit.size[1], "letterbox": fit.letterbox}
    plain = (
        camera
        if safe_name(camera) == camera.lower()
        else f"{safe_name(camera)}-{digest(camera.encode())[:8]}"
    )
    kind = f"{CACHE}{plain}.{fit.size[0]}x{fit.size[1]}" + "-letterbox" * fit.letterbox
    places = {_key(episode): place for place, episode in enumerate(selection)}

    def found(state: State) -> Files:
        held = _files(selection.repository.root / DATA, kind, state, selection.pins)
        return {key: held[key] for key in places if key in held}

    files = found(selection.repository.view().state)
    if not (missing := [key for key in places if key not in files]):
        return files, 0
    weights = [selection[places[key]].stored.num_frames for key in missing]
    with selection.repository.job() as job:
        for number, wave in enumerate(
            batches(missing, weights, FRAMES_PER_COMMIT * selection.runner.workers)
        ):
            paths = [f"{job.id}/{kind}/{number}/{count}.jpegs" for count in range(len(wave))]
            tasks = [
                (timeline.episode(places[key]).whole, job.collection_folder(key[0]) / path)
                for key, path in zip(wave, paths, strict=True)
            ]
            outcomes = selection.runner.map(partial(_write, name, fit), tasks, f"Caching {camera}")
            written = {
                key: (path, *outcome) for key, path, outcome in zip(wave, paths, outcomes, strict=True)
            }
            snapshots = [selection.snapshots[each] for each in dict.fromkeys(key[0] for key in wave)]
            state = job.commit(
                partial(_publish, job, kind, about, written, snapshots, f"{job.id}/{kind}/{number}")
            )
    if len(files := found(state)) < len(places):
        raise Conflict(f"another job changed the episodes or {kind} while it was built; run this again")
    return files, len(missing)


def _holders(state: State, name: str) -> list[tuple[str, Results]]:
    """Everything that keeps results of a collection, each with the id of the version that they are of."""
    if not (entry := state.collections.get(name)):
        return []
    pins = [frozen.pins[name] for frozen in state.sets.values() if name in frozen.pins]
    return [
        (entry.current.id, entry.results),
        *((pin.version.id, pin.results) for pin in pins),
        *((version.id, version.last_results) for version in entry.versions[:-1]),
    ]


def _files(data: Location, kind: str, state: State, collections: Iterable[str]) -> Files:
    files: Files = {}
    holders = [(name, held) for name in collections for _, held in _holders(state, name)]
    for name, held in holders:
        if kind in held and (table := results.read_kind(data / name, kind, held[kind])) is not None:
            for row in table[results.filled(table)].to_dict("records"):
                files.setdefault(
                    (name, row["episode_id"], row["revision"]),
                    (row["file"], int(row["bytes"]), row["checksum"]),
                )
    return files


def _publish(
    job: Job,
    kind: str,
    about: Mapping[str, Any],
    files: Files,
    snapshots: list[Snapshot],
    stem: str,
    state: State,
) -> None:
    """The cache goes to the current version, or, for an earlier one, to the set or the history that keeps it."""
    for snapshot in snapshots:
        name = snapshot.name
        held = next((held for version, held in _holders(state, name) if version == snapshot.version), None)
        if held is None:
            raise Conflict(f"this version of {name!r} was removed while its pictures were cached")
        # Where another job was first, its files stay, as it may be training on them.
        known = files | _files(job.root / DATA, kind, state, [name])
        rows = [(*key, *known[name, *key]) for key in snapshot.revisions if (name, *key) in known]
        table = pd.DataFrame(rows, columns=["episode_id", "revision", "file", "bytes", "checksum"])
        written = results.write_table(
            job.collection_folder(name), f"{stem}.parquet", results.aligned(table, snapshot)
        )
        held[kind] = replace(
            written,
            holds=sorted({file.rpartition("/")[0] for file in table["file"]}),
            about={**about, "episodes": len(table), "bytes": int(table["bytes"].sum())},
        )


def _write(name: str, fit: Fit, task: tuple[Episode, Location]) -> tuple[int, str]:
    episode, file = task
    camera = camera_of(episode, name)
    if camera.video and (video := episode.videos[camera.video]).status != "ok":
        camera = replace(camera, rows=np.arange(min(video.frames, episode.num_frames)))
    jpegs = [encode(fit(picture), "JPEG", quality=QUALITY) for picture in camera.frames()]
    offset, entries = len(jpegs) * _ENTRY.size, []
    for jpeg in jpegs:
        entries.append(_ENTRY.pack(offset, len(jpeg), google_crc32c.value(jpeg)))
        offset += len(jpeg)
    file.replace(data := b"".join([*entries, *jpegs]))
    return len(data), digest(data)


def _pictures(file: Location, frames: list[int]) -> Iterator[np.ndarray]:
    try:
        found = file.read_ranges([(frame * _ENTRY.size, _ENTRY.size) for frame in frames])
        entries = [_ENTRY.unpack(entry) for entry in found]
        # A damaged entry must not ask for more than a machine can give.
        jpegs = file.read_ranges([(offset % 2**48, length % 2**27) for offset, length, _ in entries])
        sound = all(
            jpeg and google_crc32c.value(jpeg) == entry[2] for jpeg, entry in zip(jpegs, entries, strict=True)
        )
    except (FileNotFoundError, struct.error):
        sound = False
    if not sound:
        raise DamagedLake(
            f"{file} of the picture cache is missing or corrupt; remove that cache with `tabero-lake forget`, "
            "and make the samples again"
        )
    return (np.asarray(Image.open(io.BytesIO(jpeg), formats=["JPEG"])) for jpeg in jpegs)
