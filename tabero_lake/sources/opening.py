"""Tells a recording's container from its content."""

from pathlib import Path

from tabero_lake.sources.container import Container, Refusal


def looks_like_hdf5(path: str) -> bool:
    # h5py is imported late because a process that only plans an ingest does not need it.
    import h5py

    return h5py.is_hdf5(path)


def open_container(path: str) -> Container:
    from tabero_lake.sources.hdf5 import Hdf5Container
    from tabero_lake.sources.npz import NpzContainer

    with Path(path).open("rb") as file:
        start = file.read(8)
    if start.startswith(b"PK"):
        return NpzContainer(path)
    if start == b"\x89HDF\r\n\x1a\n" or looks_like_hdf5(path):
        return Hdf5Container(path)
    found = "a Git LFS pointer; run `git lfs pull`" if start == b"version " else f"{start!r} at its start"
    raise Refusal(f"expected an HDF5 or NPZ file, found {found if start else 'an empty file'}")
