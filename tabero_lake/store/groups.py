"""Zarr groups with consolidated metadata, each with a listing of its files beside it."""

import base64
import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tabero_lake.errors import DamagedLake
from tabero_lake.model.values import TEXT
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import (
    FORMAT_VERSION,
    Checksums,
    check_digest,
    check_format,
    digest,
    parse_json,
    read_checked,
    read_json,
)
from tabero_lake.store.dimensions import COLLECTION, EPISODE, EPISODE_ID, FRAME
from tabero_lake.store.listings import LISTING, File, Listing, write_unless_held
from tabero_lake.store.shards import SHARD_BYTES, SHARD_ROWS, ArraySpec, StoredArray, encode_shard

FORMAT_ATTRIBUTE = "tabero_lake_format_version"
METADATA = "zarr.json"
_CHECKSUMS = ".checksums.json"  # what formats 1 and 2 had in place of a listing
_ADDED = ".added"  # holds the coordinates that a group of those formats has gained
_TEXT_BYTES = 64
_CHUNK_BYTES = 2**20
_INLINE_BYTES = 4096
_EPISODES_PER_SHARD = 2048


class Group:
    def __init__(
        self,
        folder: Location,
        path: str,
        checksum: str | None = None,
        sparse: Mapping[str, list[int]] | None = None,
    ) -> None:
        """`checksum` is that of its metadata. `sparse` has the shards of each array that has only some."""
        self.folder, self.path, self.location = folder, path, folder / path
        listed, file = folder / (path + LISTING), self.location / METADATA
        try:
            self._listing: Listing | None = Listing.read(listed)
            text = self._listing.texts[METADATA].encode()
        except DamagedLake:
            if not (folder / (path + _CHECKSUMS)).exists():
                raise
            self._listing, text = None, read_checked(file)
        document = parse_json(text, file)
        check_format(document.get("attributes", {}).get(FORMAT_ATTRIBUTE), file)
        if not self._listing:
            check_digest(text, checksum or self.files[METADATA].checksum, file)
        elif checksum and checksum != self._listing.plain.get(METADATA):
            check_digest(text, checksum, listed)
        self.attrs: dict[str, Any] = document["attributes"]
        self.metadata: dict[str, dict[str, Any]] = document["consolidated_metadata"]["metadata"]
        self.arrays: dict[str, StoredArray] = {}
        for name, metadata in self.metadata.items():
            held = frozenset(sparse[name]) if sparse and name in sparse else None
            in_place = not self._listing or f"{name}/{METADATA}" in self._listing.plain
            self.arrays[name] = StoredArray(
                self.location / name,
                ArraySpec.from_metadata(metadata),
                held,
                None if in_place else (folder, path),
            )

    @cached_property
    def files(self) -> dict[str, File]:
        """By key: its shards, and the metadata that lie in its folder."""
        own = self._listing.plain if self._listing else read_json(self.folder / (self.path + _CHECKSUMS))
        plain = {key: File(f"{self.path}/{key}", checksum) for key, checksum in own.items()}
        return plain | (self._listing.files if self._listing else {})

    @property
    def shards(self) -> dict[str, File]:
        return {key: file for key, file in self.files.items() if not key.endswith(METADATA)}

    def paths_in_use(self) -> set[str]:
        """Its own folder and what lies beside that, and its files in the folders of earlier jobs."""
        elsewhere = (file.path for file in self._listing.files.values()) if self._listing else ()
        own = {self.path + suffix for suffix in ("", LISTING, _CHECKSUMS, _ADDED)}
        return own | {path for path in elsewhere if not path.startswith(f"{self.path}/")}

    def write_listing(self, collection: str = "", ids: Sequence[str] = ()) -> None:
        """For a group of an earlier format, which stays as it is. A collection's gains the coordinates of today."""
        if self._listing:
            return
        writer = GroupWriter(self.folder, self.path + _ADDED)
        writer.arrays, attrs = dict(self.metadata), self.attrs
        if collection:
            added = writer.add_origins(collection, ids, self.arrays["frame_index"].shape[0])
            attrs = attrs | {"coordinates": " ".join([attrs["coordinates"], *added])}
        plain = {key: file.checksum for key, file in self.files.items() if key.endswith(METADATA)}
        listing = Listing(self.shards | writer.files, writer.texts(attrs), plain)
        (self.folder / (self.path + LISTING)).replace(listing.to_bytes())
        self.folder.flush([self.path + _ADDED, self.path + LISTING])


def coarse_spec(shape: tuple[int, ...], type_: str, item_bytes: int) -> ArraySpec:
    """Few, large chunks, for an array that is mostly read whole."""
    chunk = max(1, min(shape[0], _CHUNK_BYTES // max(1, math.prod(shape[1:]) * item_bytes)))
    return ArraySpec(
        shape, type_, chunk, chunk * max(1, min(SHARD_BYTES // _CHUNK_BYTES, -(-shape[0] // chunk)))
    )


class GroupWriter:
    """Collects the arrays of one group. Their shards may be written by others, or be an `earlier` group's."""

    def __init__(
        self, folder: Location, path: str, earlier: Group | None = None, *, as_folder: bool = True
    ) -> None:
        """`as_folder` makes it a plain Zarr store too, where that is free. Otherwise only stock readers open it."""
        self._as_folder, self._inline = as_folder, dict[str, str]()
        self.folder, self.path, self.location = folder, path, folder / path
        self.files: dict[str, File] = {}
        self.arrays: dict[str, dict[str, Any]] = {}
        self._earlier = earlier.files if earlier else {}

    def wrote(self, checksums: Checksums) -> None:
        self.files |= {key: File(f"{self.path}/{key}", checksum) for key, checksum in checksums.items()}

    def keep(self, key: str) -> None:
        self.files[key] = self._earlier[key]

    def declare(self, name: str, spec: ArraySpec, dims: Sequence[str], attrs: Mapping[str, Any]) -> None:
        self.arrays[name] = spec.metadata(dims, dict(attrs))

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
        spec = coarse_spec(shape, type_, item_bytes)
        if dims[0] == EPISODE:  # it grows at the end
            spec = spec._replace(chunk=(chunk := min(spec.chunk, _EPISODES_PER_SHARD)), shard=chunk)
        self.declare(name, spec, dims, attrs or {})
        for shard in range(spec.shards):
            data = encode_shard(spec, rows(slice(shard * spec.shard, (shard + 1) * spec.shard)))
            key = spec.path(name, shard)
            if not self._as_folder and len(data) <= _INLINE_BYTES:
                self._inline[key] = f"base64:{base64.b64encode(data).decode()}"
                continue
            self.files[key] = write_unless_held(
                self.folder, f"{self.path}/{key}", data, self._earlier.get(key)
            )

    def add_origins(self, collection: str, ids: Sequence[str], frames: int) -> list[str]:
        """The coordinates that say whose its frames are, unless a field has such a name."""
        taken = {
            each.casefold() for name, one in self.arrays.items() for each in (name, *one["dimension_names"])
        }
        if COLLECTION not in taken:
            # As the fill value of an array without shards, it takes no space.
            self.declare(COLLECTION, ArraySpec((frames,), TEXT, SHARD_ROWS, SHARD_ROWS), [FRAME], {})
            self.arrays[COLLECTION]["fill_value"] = collection
        if EPISODE_ID not in taken:
            self.add(EPISODE_ID, [EPISODE], np.array(ids, object))
        return [name for name in (COLLECTION, EPISODE_ID) if name not in taken]

    def texts(self, attrs: Mapping[str, Any]) -> dict[str, str]:
        group = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": {FORMAT_ATTRIBUTE: FORMAT_VERSION, **attrs},
            "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": self.arrays},
        }
        nodes = {f"{name}/{METADATA}": metadata for name, metadata in self.arrays.items()} | {METADATA: group}
        return {key: json.dumps(node) for key, node in nodes.items()}

    def finish(self, attrs: Mapping[str, Any]) -> str:
        """Returns the checksum of its metadata."""
        if self._as_folder:
            self._share_identical()
        if self._as_folder and self.folder.is_local:
            self._link()
        texts, plain = self.texts(attrs), {}
        # A folder that lacks some shards must not open, since Zarr would fill them in.
        if self._as_folder and all(file.path == f"{self.path}/{key}" for key, file in self.files.items()):
            self.location.each(lambda key: (self.location / key).write(texts[key].encode()), texts)
            plain = {key: digest(text.encode()) for key, text in texts.items()}
        (self.folder / (self.path + LISTING)).write(
            Listing(self.files, texts | self._inline, plain).to_bytes()
        )
        return digest(texts[METADATA].encode())

    def _share_identical(self) -> None:
        """Recorders repeat whole fields."""
        firsts: dict[str, File] = {}
        own = {key: file for key, file in self.files.items() if file.path.startswith(f"{self.path}/")}
        repeats = {key: file for key, file in own.items() if firsts.setdefault(file.checksum, file) != file}
        self.files |= {key: firsts[file.checksum] for key, file in repeats.items()}
        self.folder.each(lambda file: (self.folder / file.path).discard(), repeats.values())

    def _link(self) -> None:
        for key, file in self.files.items():
            if file.path != (own := f"{self.path}/{key}"):
                try:
                    (self.folder / own).copy_from(self.folder / file.path)
                except FileNotFoundError:
                    raise DamagedLake(
                        f"shard {self.folder / file.path} is missing; `tabero-lake verify` names what mends it"
                    ) from None
                self.files[key] = file._replace(path=own)
