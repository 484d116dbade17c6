"""Recordings, read through h5py's and NumPy's ordinary interfaces rather than as ingest reads them."""

import json
import re
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np

from tabero_lake.sources.opening import open_container


class Contents(NamedTuple):
    """A function that opens each array, and the attributes, by path."""

    arrays: dict[str, Callable[[], Any]]
    attrs: dict[str, dict[str, Any]]


class Recording:
    """`demos` is [""] for a file that is one episode."""

    def __init__(self, path: str) -> None:
        # The file may have changed since its ingest, so its links and sizes are checked again.
        self._guard = open_container(path)
        self._npz = zipfile.is_zipfile(path) and not h5py.is_hdf5(path)
        if self._npz:
            self._file = np.load(path, allow_pickle=False)
            names = {key.partition("/")[0] for key in self._file.files if "/" in key}
        else:
            self._file = h5py.File(path, "r", driver="stdio", locking=False)
            names = set(data) if isinstance(data := self._file.get("data"), h5py.Group) else set()
        self.demos = {name for name in map(_text, names) if re.fullmatch(r"demo_[0-9]+", name)} or {""}

    def close(self) -> None:
        self._file.close()
        self._guard.close()

    def demo(self, name: str) -> Contents:
        self._guard.tree(name)
        if not self._npz:
            return _walk(self._file[f"/data/{name}" if name else "/"], "", set())
        prefix = f"{name}/" if name else ""
        arrays = {key.removeprefix(prefix): self._member(key) for key in self._file if key.startswith(prefix)}
        packed = arrays.pop("__attrs__", None)
        return Contents(arrays, {"": json.loads(_unpacked(packed()))} if packed else {})

    def outside(self) -> Contents:
        """What the file holds besides its demos, by absolute path."""
        if self.demos == {""}:
            return Contents({}, {})
        self._guard.outside()
        if not self._npz:
            return _walk(self._file, "/", {f"/data/{name}" for name in self.demos})
        contents = Contents({}, {"/data": {}})
        for key in self._file:
            if key.startswith("__meta__"):
                contents.attrs["/data"][key.removeprefix("__meta__")] = _unpacked(self._file[key])
            elif key.partition("/")[0] not in self.demos:
                contents.arrays[f"/{key}"] = self._member(key)
        return contents

    def _member(self, key: str) -> Callable[[], Any]:
        return partial(self._file.__getitem__, key)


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
