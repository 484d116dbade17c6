"""Tells a recording's container from its content. Each is imported late, as it needs a large library."""

import zipfile
from pathlib import PurePosixPath

from tabero_lake.runtime.location import Location
from tabero_lake.sources import files
from tabero_lake.sources.container import Container, Refusal
from tabero_lake.sources.spool import SpoolContainer, spool_of

_HDF5 = b"\x89HDF\r\n\x1a\n"


def looks_like_recording(path: str) -> bool:
    """For a file whose name does not tell. HDF5's signature may follow a block of the user's."""
    file = files.place(path)
    size = file.status()[0]
    places = [(offset, len(_HDF5)) for offset in (0, *(2**power for power in range(9, 21))) if offset < size]
    return bool(places) and _HDF5 in file.read_ranges(places)


def open_container(path: str, job: Location | None = None) -> Container:
    """A log, or an episode from memory, is read from the spool that the `job` has made of it."""
    if job and files.is_spooled(path):
        return SpoolContainer(spool_of(job, path))
    if not files.is_file(path) and (kind := files.dataset_at(path)):
        return _open_folder(path, kind)
    with files.place(path).open() as file:
        start = file.read(8)
    if start.startswith(b"PK"):
        return _open_archive(path)
    if looks_like_recording(path):
        from tabero_lake.sources.hdf5 import Hdf5Container

        return Hdf5Container(path)
    if start.startswith(b"PAR1") or ".tfrecord" in PurePosixPath(path).name or path.endswith(".json"):
        raise Refusal(
            "it is at most a part of a dataset; name the folder with meta/info.json or features.json"
        )
    found = "a Git LFS pointer; run `git lfs pull`" if start == b"version " else f"{start!r} at its start"
    raise Refusal(f"expected an HDF5 or NPZ file, found {found if start else 'an empty file'}")


def open_archive(path: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(files.place(path).open() if files.is_remote(path) else path)
    except zipfile.BadZipFile:
        raise Refusal("the file is truncated or damaged: its list of members is missing") from None


def _open_archive(path: str) -> Container:
    archive = open_archive(path)
    for kind in (files.ZARR, files.ZARR_3):
        if any(name.endswith(kind.mark) for name in archive.namelist()):
            from tabero_lake.sources.replay_buffer import ReplayBufferContainer

            return ReplayBufferContainer(path, kind, archive)
    from tabero_lake.sources.npz import NpzContainer

    return NpzContainer(archive)


def _open_folder(path: str, kind: files.Dataset) -> Container:
    if kind is files.LEROBOT:
        from tabero_lake.sources.lerobot import LeRobotContainer

        return LeRobotContainer(path)
    if kind is files.RLDS:
        from tabero_lake.sources.rlds import RldsContainer

        return RldsContainer(path)
    from tabero_lake.sources.replay_buffer import ReplayBufferContainer

    return ReplayBufferContainer(path, kind)
