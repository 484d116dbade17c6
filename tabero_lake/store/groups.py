"""Zarr groups with consolidated metadata, and a list of checksums beside each."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tabero_lake.model.values import TEXT
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import (
    FORMAT_VERSION,
    Checksums,
    check_digest,
    check_format,
    parse_json,
    read_checked,
    read_json,
    write_checked,
)
from tabero_lake.store.shards import SHARD_BYTES, ArraySpec, StoredArray, encode_shard

FORMAT_ATTRIBUTE = "tabero_lake_format_version"
_TEXT_BYTES = 64
_CHUNK_BYTES = 2**20


class GroupWriter:
    """Collects the arrays of one group. Their shards may be written elsewhere and reported in `checksums`."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.checksums: Checksums = {}
        self._arrays: dict[str, dict[str, Any]] = {}

    def declare(self, name: str, spec: ArraySpec, dims: Sequence[str], attrs: Mapping[str, Any]) -> None:
        self._arrays[name] = spec.metadata(dims, dict(attrs))

    def add(
        self, name: str, dims: Sequence[str], values: np.ndarray, attrs: Mapping[str, Any] | None = None
    ) -> None:
        """Write an array that is in memory."""
        self.add_rows(name, dims, values.shape, values.dtype, values.__getitem__, attrs)

    def add_rows(
        self,
        name: str,
        dims: Sequence[str],
        shape: tuple[int, ...],
        dtype: np.dtype,
        rows: Callable[[slice], np.ndarray],
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        """Write an array whose rows are made a shard at a time."""
        type_, item_bytes = (TEXT, _TEXT_BYTES) if dtype.kind in "OUT" else (dtype.name, dtype.itemsize)
        # Such arrays are mostly read whole, so they get few, large chunks.
        chunk = max(1, min(shape[0], _CHUNK_BYTES // max(1, math.prod(shape[1:]) * item_bytes)))
        chunks_per_shard = min(SHARD_BYTES // _CHUNK_BYTES, max(1, -(-shape[0] // chunk)))
        spec = ArraySpec(shape, type_, chunk, chunk * chunks_per_shard)
        self.declare(name, spec, dims, attrs or {})
        for shard in range(spec.shards):
            data = encode_shard(spec, rows(slice(shard * spec.shard, (shard + 1) * spec.shard)))
            self._write(f"{name}/{spec.key(shard)}", data)

    def finish(self, attrs: Mapping[str, Any]) -> None:
        files = [
            (f"{name}/zarr.json", json.dumps(metadata).encode()) for name, metadata in self._arrays.items()
        ]
        self.location.each(lambda file: self._write(*file), files)
        group = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": {**attrs, FORMAT_ATTRIBUTE: FORMAT_VERSION},
            "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": self._arrays},
        }
        self._write("zarr.json", json.dumps(group).encode())
        checksums_file(self.location).write(json.dumps(self.checksums, indent=0, sort_keys=True).encode())

    def _write(self, key: str, data: bytes) -> None:
        self.checksums[key] = write_checked(self.location / key, data)


class Group:
    def __init__(
        self, location: Location, checksum: str | None = None, sparse: Mapping[str, list[int]] | None = None
    ) -> None:
        """`checksum` is that of its zarr.json; giving it saves reading the whole list.

        `sparse` has the shards of each array that has only some.
        """
        held = {name: frozenset(shards) for name, shards in (sparse or {}).items()}
        self.location = location
        file = location / "zarr.json"
        text = read_checked(file)
        document = parse_json(text, file)
        check_format(document.get("attributes", {}).get(FORMAT_ATTRIBUTE), file)
        check_digest(text, checksum or self.checksums["zarr.json"], file)
        self.attrs: dict[str, Any] = document["attributes"]
        self.metadata: dict[str, dict[str, Any]] = document["consolidated_metadata"]["metadata"]
        self.arrays = {
            name: StoredArray(location / name, ArraySpec.from_metadata(metadata), held.get(name))
            for name, metadata in self.metadata.items()
        }

    @cached_property
    def checksums(self) -> Checksums:
        return read_json(checksums_file(self.location))


def checksums_file(group: Location) -> Location:
    """Beside the group, since Zarr readers warn about foreign files inside one."""
    return group.suffixed(".checksums.json")
