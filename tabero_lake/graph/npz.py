"""A graph as the two files `g_nodes.npz` and `g_edges.npz`."""

import fcntl
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tabero_lake.errors import LakeError, UsageError
from tabero_lake.graph.graph import Graph
from tabero_lake.graph.layout import flatten, restore
from tabero_lake.graph.table import blocks
from tabero_lake.runtime.files import PathLike
from tabero_lake.store.shards import StoredArray

NODES_FILE = "g_nodes.npz"
EDGES_FILE = "g_edges.npz"
_TELLTALES = {NODES_FILE: "demo_ptr.npy", EDGES_FILE: "indptr.npy"}


def load_npz(folder: PathLike) -> Graph:
    """Load the graph in `folder`, checking its `phase_conv` stamp and invariants. Nothing is unpickled."""
    path = Path(folder).expanduser()
    nodes, edges = (_read(path / name) for name in (NODES_FILE, EDGES_FILE))
    graph = restore(path.resolve().name, nodes, edges, str(path))
    graph.check(str(path))
    return graph


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise LakeError(f"{path} does not exist; give the folder that `tabero-lake graph --out` wrote")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise LakeError(f"{path} is not a whole npz file of plain arrays ({error}); build it again") from None


def output_folder(out: PathLike) -> Path:
    """Refuse, before any work, a place where the two files cannot go or would replace something else."""
    if "://" in os.fspath(out):
        raise UsageError("--out must be a local folder, not a URL")
    folder = Path(out).expanduser().absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise LakeError(f"{existing} is a file; --out must be a folder")
    if not os.access(existing, os.W_OK):
        raise LakeError(f"{existing} cannot be written to; choose another --out")
    for name, telltale in _TELLTALES.items():
        if (path := folder / name).exists() and telltale not in _members(path):
            raise LakeError(f"{path} is not part of a graph, so it is not replaced; move it, or change --out")
    return folder


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, IsADirectoryError):
        return []


def save_npz(graph: Graph, folder: Path) -> None:
    """Replace the two files, and touch nothing else in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    # Fixed names, so that the next run takes over whatever a killed one left.
    drafts = {name: folder / f".{name}.tmp" for name in (NODES_FILE, EDGES_FILE)}
    with _locked(folder):
        try:
            for draft, arrays in zip(drafts.values(), flatten(graph), strict=True):
                with draft.open("wb") as file:
                    _write(file, arrays)
                    file.flush()
                    os.fsync(file.fileno())
            # Two files cannot be renamed at once. With the old edges gone first, a crash between the
            # renames leaves a file missing, which every reader notices, and never a mixed pair.
            (folder / EDGES_FILE).unlink(missing_ok=True)
            for name, draft in drafts.items():
                draft.replace(folder / name)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)


def _write(file: BinaryIO, arrays: dict[str, Any]) -> None:
    """What `np.savez` would write, without holding a whole array."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if not isinstance(array, StoredArray):
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
                    continue
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                for block in blocks(array):
                    member.write(block.tobytes())


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder itself, which leaves no lock file among the user's own."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
