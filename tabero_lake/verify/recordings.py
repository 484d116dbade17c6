"""HDF5 and NPZ files, read through h5py's and NumPy's ordinary interfaces rather than as ingest reads them.

Datasets have no second reader among our dependencies, so they are read through their containers.
Each message of a log is deserialised by its library, where ingest views many at once as an array.
"""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np

from tabero_lake.runtime.location import Location
from tabero_lake.sources import files
from tabero_lake.sources.container import META, SAID, Container, Header, Tree
from tabero_lake.sources.hdf5 import Hdf5Container, open_hdf5
from tabero_lake.sources.logs.framing import Framing
from tabero_lake.sources.npz import NpzContainer
from tabero_lake.sources.opening import open_container
from tabero_lake.sources.spool import SpoolContainer


class Contents(NamedTuple):
    """A function that opens each array, and the attributes, by path."""

    arrays: dict[str, Callable[[], Any]]
    attrs: dict[str, dict[str, Any]]


class Recording:
    """`demos` is {""} for a file that is one episode."""

    def __init__(self, container: Container) -> None:
        # The source may have changed since its ingest, so the container checks its links and sizes again.
        self._container = container
        self.demos = set(container.demos)

    def close(self) -> None:
        self._container.close()

    def demo(self, name: str) -> Contents:
        return self._contents(name, self._container.tree(name))

    def outside(self) -> Contents:
        """What the source holds besides its demos, by absolute path."""
        return self._contents(None, self._container.outside())

    def _contents(self, demo: str | None, tree: Tree) -> Contents:
        arrays = {
            path: partial(_Rows, self._container, demo, path, each) for path, each in tree.arrays.items()
        }
        return Contents(dict(arrays), tree.attrs)


class _Rows:
    def __init__(self, container: Container, demo: str | None, path: str, header: Header) -> None:
        self._read = partial(container.read, demo, path)
        self.shape, self.dtype = header

    def __getitem__(self, rows: slice | tuple[()]) -> np.ndarray:
        return self._read(rows or slice(None))


class _Hdf5(Recording):
    def __init__(self, container: Hdf5Container, path: str) -> None:
        super().__init__(container)
        self._home, self._file = container.home, open_hdf5(path)

    def close(self) -> None:
        self._file.close()
        super().close()

    def _contents(self, demo: str | None, tree: Tree) -> Contents:
        if demo is not None:
            contents = _walk(self._file[f"{self._home}/{demo}"], "", set())
            contents.attrs[""].pop(SAID, None)
            return contents
        if self.demos == {""}:
            return Contents({}, {})
        arrays, attrs = _walk(self._file, "/", {f"{self._home}/{name}" for name in self.demos})
        return Contents(
            arrays, attrs | ({META: tree.attrs[META]} if META in tree.attrs and not self._home else {})
        )


class _Npz(Recording):
    def __init__(self, container: Container, path: str) -> None:
        super().__init__(container)
        self._stream = files.place(path).open()
        self._file = np.load(self._stream, allow_pickle=False)

    def close(self) -> None:
        self._file.close()
        self._stream.close()
        super().close()

    def _contents(self, demo: str | None, tree: Tree) -> Contents:
        if demo is not None:
            prefix = f"{demo}/" if demo else ""
            arrays = {
                key.removeprefix(prefix): self._member(key) for key in self._file if key.startswith(prefix)
            }
            packed = arrays.pop("__attrs__", None)
            return Contents(arrays, {"": json.loads(_unpacked(packed()))} if packed else {})
        contents = Contents({}, {"/data": {}})
        for key in self._file if self.demos != {""} else ():
            if key.startswith("__meta__"):
                contents.attrs["/data"][key.removeprefix("__meta__")] = _unpacked(self._file[key])
            elif key.partition("/")[0] not in self.demos:
                contents.arrays[f"/{key}"] = self._member(key)
        return contents

    def _member(self, key: str) -> Callable[[], Any]:
        return partial(self._file.__getitem__, key)


class _Log(Recording):
    def __init__(self, path: str, framing: Framing) -> None:
        from tabero_lake.sources.logs.spooling import spool_log

        self._folder = tempfile.TemporaryDirectory(prefix="tabero-lake-")
        spool_log(path, Location(self._folder.name), framing, one_by_one=True)
        super().__init__(SpoolContainer(Location(self._folder.name)))

    def close(self) -> None:
        self._folder.cleanup()


def open_recording(path: str, framing: dict[str, Any]) -> Recording:
    if framing:
        return _Log(path, Framing.of(framing))
    container = open_container(path)
    if isinstance(container, Hdf5Container):
        return _Hdf5(container, path)
    return _Npz(container, path) if isinstance(container, NpzContainer) else Recording(container)


def _walk(top: h5py.Group, top_path: str, skip: set[str]) -> Contents:
    contents = Contents({}, {top_path: _attributes(top)})
    groups = [(top_path, top)]
    for prefix, group in groups:
        for name in group:
            if (path := prefix + _text(name)) in skip:
                continue
            node = group[name]
            if isinstance(node, h5py.Group):
                groups.append((f"{path}/", node))
            elif isinstance(node, h5py.Dataset):
                # An open array holds on to its chunk cache, so each is opened again when its turn comes.
                contents.arrays[path] = partial(group.__getitem__, name)
            else:
                continue
            contents.attrs[path] = _attributes(node)
    return contents


def _attributes(node: h5py.HLObject) -> dict[str, Any]:
    return {_text(name): value for name, value in node.attrs.items()}


def _text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def _unpacked(member: np.ndarray) -> Any:
    """Eden stores text as its bytes."""
    return (
        member.tobytes()
        if member.dtype.kind == "V" or (member.ndim, member.dtype) == (1, "u1")
        else member[()]
    )
