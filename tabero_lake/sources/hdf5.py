"""HDF5 recordings, through h5py's low-level calls, which open an array about three times as fast."""

import fcntl
import math
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5p, h5s, h5t, h5z

from tabero_lake.model import values
from tabero_lake.sources import files, limits
from tabero_lake.sources.container import (
    META,
    SAID,
    SIDECAR,
    WHOLE_FILE,
    Container,
    Header,
    Refusal,
    Tree,
    demo_order,
    demos_among,
    json_in,
)
from tabero_lake.sources.deflated import SMALLEST_BYTES, read_deflated

_memory_type = lru_cache(256)(h5t.py_create)
_SOFT_LINK_HOPS = 16
_TRAJECTORY = re.compile(r"traj_[0-9]+")
_IN_USE = "the file is in use: another program has it open for writing; ingest it when that has finished"


def open_hdf5(path: str) -> h5py.File:
    if files.is_remote(path):
        return h5py.File(files.place(path).open(), "r")
    _refuse_if_locked(path)
    try:
        # Without locks, as cluster filesystems lack them. HDF5 refuses to open a file twice with different
        # locking through one driver, so we leave the default driver to the user's own h5py calls.
        return h5py.File(path, "r", driver="stdio", locking=False)
    except OSError:
        _explain_failure_to_open(path)
        raise


class Hdf5Container(Container):
    """Its demos are /data/demo_N, or ManiSkill's /traj_N, or else the whole file."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path, self._file = path, open_hdf5(path)
        self._root = h5g.open(self._file.id, b"/")
        try:
            data = _open(self._root, b"data", "/data") if self._root.links.exists(b"data") else None
            grouped = isinstance(data, h5g.GroupID)
            self.home, self._data = ("/data", data) if grouped else ("", self._root)
            names = _members(self._data)
        except BaseException:
            self.close()
            raise
        trajectories = sorted(filter(_TRAJECTORY.fullmatch, names), key=demo_order)
        self.demos = demos_among(names) if grouped else trajectories or [WHOLE_FILE]
        self.recorder = "maniskill" if trajectories and not grouped else None
        self._others = sorted(set(names) - set(self.demos), key=demo_order) if grouped else []

    def close(self) -> None:
        self._file.close()

    def tree(self, demo: str) -> Tree:
        group = self._root if demo == WHOLE_FILE else _open(self._data, _raw(demo), demo)
        if not isinstance(group, h5g.GroupID):
            raise Refusal("expected a group of arrays, found a single array")
        return _Walk(self._file).run(group, "")

    def outside(self) -> Tree:
        if self.demos == [WHOLE_FILE]:
            return Tree()
        tree = _Walk(self._file, skip={f"{self.home}/{demo}" for demo in self.demos}).run(self._root, "/")
        for name in self._others:
            if f"/data/{name}/actions" in tree.arrays:
                self.report("a group is not named demo_N, and is kept outside the episodes", f"/data/{name}")
        if not self.home and (sidecar := files.sidecar(self._path)):
            tree.attrs.setdefault(META, {})[SIDECAR] = files.read_text(sidecar)
        elif not self.home:
            self.report("the JSON file that ManiSkill writes beside it is missing, so its task is not known")
        return tree

    def read(self, demo: str | None, path: str, rows: slice = slice(None)) -> np.ndarray:
        dataset = h5d.open(self._root, _raw(f"{self.home}/{demo}/{path}" if demo else path))
        try:
            return _read(dataset, rows)
        except OSError:
            _refuse_missing_filter(dataset)
            raise


@lru_cache(256)
def _dtype(encoded: bytes) -> np.dtype:
    """Working out NumPy's type takes half as long as opening the array, and a file has few types."""
    return h5t.decode(encoded).dtype


def _read(dataset: h5d.DatasetID, rows: slice) -> np.ndarray:
    shape, dtype = dataset.shape, _dtype(dataset.get_type().encode())
    if shape is None:
        return np.empty(0, dtype)
    if values.is_number(dtype):
        wanted = range(shape[0])[rows] if shape else range(1)
        large = shape and len(wanted) * math.prod(shape[1:]) * dtype.itemsize >= SMALLEST_BYTES
        if large and wanted.step == 1 and (found := read_deflated(dataset, shape, dtype, wanted)) is not None:
            return found
        if not shape or wanted == range(shape[0]):
            whole = np.empty(shape, dtype)
            if whole.size:
                # An enum equals its base type, so it must not go through the cache.
                dataset.read(h5s.ALL, h5s.ALL, whole, None if dtype.metadata else _memory_type(dtype))
            return whole
    if shape:
        return h5py.Dataset(dataset)[rows]
    item = np.empty((), dtype)
    item[()] = h5py.Dataset(dataset)[()]
    return item[rows] if item.ndim else item


class _Walk:
    """Lists one group without following a link out of the file or round a cycle."""

    def __init__(self, file: h5py.File, skip: set[str] | None = None) -> None:
        self._file = file
        self._skip = skip or set()
        self._tree = Tree()
        self._groups = 0
        self._attribute_bytes = 0

    def run(self, group: h5g.GroupID, path: str) -> Tree:
        self._group(group, path, [])
        return self._tree

    def _group(self, group: h5g.GroupID, path: str, ancestors: list[tuple[h5g.GroupID, str]]) -> None:
        self._groups += 1
        if len(ancestors) >= limits.DEPTH or self._groups > limits.FIELDS:
            _refuse_runaway([*ancestors, (group, path)])
        self._keep_attributes(group, path)
        prefix = path if path in ("", "/") else f"{path}/"
        if group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED:
            for name in _members(group):
                self._tree.order[prefix + name] = group.links.get_info(_raw(name)).corder
        for name in _members(group):
            child_path = prefix + name
            if child_path in self._skip:
                continue
            child = _open(group, _raw(name), child_path)
            if isinstance(child, h5g.GroupID):
                self._group(child, child_path, [*ancestors, (group, path)])
            elif isinstance(child, h5d.DatasetID):
                self._dataset(child, child_path)

    def _dataset(self, dataset: h5d.DatasetID, path: str) -> None:
        storage = dataset.get_create_plist()
        if storage.get_layout() == h5d.VIRTUAL or storage.get_external_count():
            raise Refusal(
                f"field {path} has virtual or external storage, which points outside the file; "
                "copy its values into the file"
            )
        shape, dtype = dataset.shape, _dtype(dataset.get_type().encode())
        self._tree.add(path, Header((0,) if shape is None else shape + dtype.shape, dtype.base))
        if dtype.hasobject and shape and storage.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            # Each item that was never written is read as a copy of it.
            fill = h5py.Dataset(dataset).fillvalue if h5py.check_string_dtype(dtype) else b""
            if math.prod(shape) * len(fill) > limits.TEXT_BYTES:
                raise Refusal(
                    f"field {path} {shape}, with a fill value of {len(fill):,} bytes, is past the limit of "
                    f"{limits.TEXT_BYTES:,} bytes of text in one field"
                )
        self._keep_attributes(dataset, path)
        if dtype.metadata and (members := h5py.check_enum_dtype(dtype)):
            self._tree.attrs.setdefault(path, {})["hdf5_enum"] = members

    def _keep_attributes(self, node: Any, path: str) -> None:
        if not h5a.get_num_attrs(node):
            return
        attributes = h5py.HLObject(node).attrs
        kept: dict[str, Any] = {}
        for name in attributes:
            self._attribute_bytes += h5a.get_info(node, _raw(_text(name))).data_size
            if self._attribute_bytes > limits.METADATA_BYTES:
                raise Refusal(f"attribute {name!r} is past the limit of {limits.METADATA_BYTES:,} bytes")
            value = attributes[name]
            if (path, name) == ("", SAID):
                self._tree.said = json_in(str(value), f"the attribute {SAID}")
                continue
            keepable = not isinstance(value, np.ndarray | np.generic) or values.type_of(np.asarray(value))
            special = isinstance(value, h5py.Empty | h5py.Reference) or not keepable
            kept[_text(name)] = self._plain(value) if special else value
        if kept:
            self._tree.attrs[path] = kept

    def _plain(self, value: Any) -> Any:
        """References, which dimension scales use, become the paths that they point to."""
        if isinstance(value, h5py.Reference):
            return self._file[value].name if value else None
        if isinstance(value, np.ndarray | np.generic):
            return self._plain(value.tolist())
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        return values.scalar(value)


def _members(group: Any) -> list[str]:
    names: list[bytes] = []
    group.links.iterate(names.append)
    return list(map(_text, names))


def _refuse_runaway(chain: list[tuple[h5g.GroupID, str]]) -> None:
    for depth, (group, path) in enumerate(chain):
        if any(group == earlier for earlier, _ in chain[:depth]):
            raise Refusal(f"{path} is a link cycle: it leads back to a group that holds it")
    limit = f"{limits.DEPTH} levels of nesting" if len(chain) > limits.DEPTH else f"{limits.FIELDS:,} groups"
    raise Refusal(f"group {chain[-1][1]} is past the limit of {limit}")


def _open(group: Any, name: bytes, path: str, hops: int = 0) -> Any:
    """Open one member. Soft links are followed step by step, since a step may be an external link."""
    kind = group.links.get_info(name).type
    if kind == h5l.TYPE_HARD:
        return h5o.open(group, name)
    if kind != h5l.TYPE_SOFT:
        raise Refusal(
            f"{path} is an external link, which points outside the file; copy its values into the file"
        )
    if hops >= _SOFT_LINK_HOPS:
        raise Refusal(f"{path} is a link cycle: its soft links never reach an array")
    target = group.links.get_val(name)
    node = h5g.open(group, b"/") if target.startswith(b"/") else group
    for step in (step for step in target.split(b"/") if step not in (b"", b".")):
        if not isinstance(node, h5g.GroupID) or not node.links.exists(step):
            raise Refusal(f"{path} is a soft link to {_text(target)}, which does not exist")
        node = _open(node, step, path, hops + 1)
    return node


def _text(name: bytes | str) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def _raw(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _explain_failure_to_open(path: str) -> None:
    """The stdio driver loses the cause, which the default driver tells."""
    try:
        h5py.File(path, "r", locking=False).close()
    except OSError as error:
        if "already open for write" in str(error):
            raise Refusal(f"{_IN_USE}, or run `h5clear -s` on it if the recorder crashed") from None
        if sizes := re.search(r"truncated file: eof = (\d+).*stored_eof = (\d+)", str(error)):
            found, expected = map(int, sizes.groups())
            raise Refusal(
                f"the file is truncated: expected {expected:,} bytes, found {found:,}; copy or download it again"
            ) from None
        raise


def _refuse_missing_filter(dataset: h5d.DatasetID) -> None:
    storage = dataset.get_create_plist()
    for number, *_ in map(storage.get_filter, range(storage.get_nfilters())):
        if not h5z.filter_avail(number):
            raise Refusal(
                f"compressed with HDF5 filter {number}, which is not installed; "
                "set HDF5_PLUGIN_PATH to the folder of its plug-in"
            ) from None


def _refuse_if_locked(path: str) -> None:
    """A writer holds an exclusive lock, where the filesystem has locks."""
    with Path(path).open("rb") as file, suppress(OSError):
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(_IN_USE) from None
