"""The one checksum of the lake, and reading of the small files that describe it."""

import gzip
import hashlib
import json
import zlib
from typing import Any, BinaryIO

import xxhash

from tabero_lake.errors import DamagedLake, LakeError
from tabero_lake.runtime.location import Location

FORMAT_VERSION = 3

# By path from the folder that they describe.
Checksums = dict[str, str]


def digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def digest_file(file: BinaryIO) -> str:
    return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[call-overload]


def write_checked(file: Location, data: bytes) -> str:
    file.write(data)
    return digest(data)


def read_checked(file: Location, checksum: str | None = None) -> bytes:
    try:
        data = file.read()
    except FileNotFoundError:
        raise DamagedLake(f"{file} is missing: it was deleted, or `gc` has freed this version") from None
    if checksum is not None:
        check_digest(data, checksum, file)
    return data


def check_digest(data: bytes, checksum: object, file: Location) -> None:
    if digest(data) != checksum:
        raise DamagedLake(f"{file} is corrupt: it does not match its checksum")


def read_json(file: Location, checksum: str | None = None) -> Any:
    return parse_json(read_checked(file, checksum), file)


def parse_json(data: bytes, file: Location) -> Any:
    try:
        return json.loads(gzip.decompress(data) if ".json.gz" in file.url.rpartition("/")[2] else data)
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DamagedLake(f"{file} is corrupt: {error}") from None


def check_format(found: object, where: Location) -> None:
    if found is None:
        raise DamagedLake(f"{where} is corrupt: it has no format version")
    if found not in range(1, FORMAT_VERSION + 1):
        raise LakeError(
            f"{where} has format version {found}, and this release reads format version 1 to {FORMAT_VERSION}; "
            "upgrade tabero-lake"
        )
