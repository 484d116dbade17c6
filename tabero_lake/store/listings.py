"""A listing names the immutable files of one Zarr group or long table, wherever they lie.

So a commit writes only the files that it changes. A listing is an fsspec reference file, which stock readers open.
"""

import gzip
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tabero_lake.errors import DamagedLake
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import FORMAT_VERSION, check_format, digest, read_checked, read_json
from tabero_lake.store.state import ResultEntry

LISTING = ".refs.json.gz"
PARTS = "parts"  # the folder in which stock readers see a table's parts
PART_ROWS = 1024
_ROOT = "{{root}}/"
# fsspec takes any brace in a path for a template's.
_BRACES = {"open": "{", "close": "}"}
_ESCAPES = str.maketrans({brace: "{{" + name + "}}" for name, brace in _BRACES.items()})


class File(NamedTuple):
    path: str  # from the folder of the collection, set or graph
    checksum: str


class Listing(NamedTuple):
    files: dict[str, File]  # by key
    texts: Mapping[str, str]  # Zarr's metadata, which the listing holds itself
    # The checksums of those texts, where the group's folder is a Zarr store too.
    plain: Mapping[str, str]

    def to_bytes(self) -> bytes:
        refs = {key: [_ROOT + file.path.translate(_ESCAPES)] for key, file in self.files.items()}
        document = {
            "version": 1,
            "format_version": FORMAT_VERSION,
            "templates": {"root": "", **_BRACES},
            "refs": {**refs, **self.texts},
            "checksums": [file.checksum for file in self.files.values()],
            "plain": dict(self.plain),
        }
        return gzip.compress(json.dumps(document).encode(), 3, mtime=0)

    @classmethod
    def read(cls, file: Location, checksum: str | None = None) -> "Listing":
        document = read_json(file, checksum)
        check_format(document.get("format_version"), file)
        refs = document["refs"]
        paths = {key: _unescaped(ref[0]) for key, ref in refs.items() if isinstance(ref, list)}
        files = dict(zip(paths, map(File, paths.values(), document["checksums"]), strict=True))
        return cls(files, {key: ref for key, ref in refs.items() if key not in paths}, document["plain"])


@lru_cache(maxsize=16)
def listed_files(listing: Location) -> dict[str, File]:
    """For workers, whose tasks would otherwise each carry every shard's path."""
    return Listing.read(listing).files


def stock_address(folder: str, listing: str, inside: str = "") -> tuple[str, dict[str, Any]]:
    """The URL and the storage options by which fsspec opens a listing. Zarr's readers are asynchronous.

    The listing stands in the URL, so that a Dataset says where it came from. That fills `target_options`, and
    `ref_storage_args` is the same under its older name.
    """
    options: dict[str, Any] = {
        "template_overrides": {"root": folder},
        "ref_storage_args": {"compression": "gzip"},
    }
    options |= {} if inside == PARTS else {"remote_options": {"asynchronous": True}}
    return f"reference://{inside}::{folder}/{listing}", options


def write_unless_held(folder: Location, path: str, data: bytes, *held: File | None) -> File:
    """One of the files that are `held` serves if it has these very bytes, so damage is never handed on."""
    checksum = digest(data)
    for file in (file for file in held if file and file.checksum == checksum):
        try:
            read_checked(folder / file.path, checksum)
        except DamagedLake:
            continue
        return file
    (folder / path).write(data)
    return File(path, checksum)


def write_parts(
    folder: Location, path: str, parts: Sequence[bytes], *earlier: ResultEntry | None
) -> ResultEntry:
    """One part is a plain file, and several have a listing. Those that `earlier` entries have are not written."""
    held = []
    for entry in filter(None, earlier):
        try:
            held.append((entry, parts_of(folder, entry)))
        except DamagedLake:
            continue

    def write(number: int) -> File:
        own = path if len(parts) == 1 else f"{path}.{number}"
        same_place = (files[number] for _, files in held if number < len(files))
        return write_unless_held(folder, own, parts[number], *same_place)

    files = folder.each(write, range(len(parts)))
    if len(files) == 1:
        return ResultEntry(*files[0])
    listing = Listing({f"{PARTS}/{number:06}": file for number, file in enumerate(files)}, {}, {})
    listings = (File(entry.file, entry.checksum) for entry, _ in held)
    return ResultEntry(*write_unless_held(folder, path + LISTING, listing.to_bytes(), *listings))


def parts_of(folder: Location, entry: ResultEntry) -> list[File]:
    if not entry.file.endswith(LISTING):
        return [File(entry.file, entry.checksum)]
    return list(Listing.read(folder / entry.file, entry.checksum).files.values())


def read_parts(folder: Location, entry: ResultEntry) -> list[bytes]:
    return folder.each(lambda file: read_checked(folder / file.path, file.checksum), parts_of(folder, entry))


def _unescaped(url: str) -> str:
    path = url.removeprefix(_ROOT)
    return path.replace("{{", "{").replace("}}", "}").format(**_BRACES) if "{" in path else path
