"""Which stored files are lost or corrupt, for the jobs that can make them again.

A missing file shows in a listing. A corrupt one shows only when it is read, so `verify` leaves word of those.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress

from tabero_lake.errors import DamagedLake, LakeError
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import read_checked, read_json
from tabero_lake.store.groups import Group
from tabero_lake.store.listings import parts_of
from tabero_lake.store.state import DATA, SEEN, ResultEntry, group_of

Files = Mapping[str, str | None]  # checksums by path, where a file has one


def report(root: Location, collection: str, paths: Iterable[str]) -> None:
    with suppress(OSError, LakeError):  # the lake may be read-only
        if new := set(paths) - (known := reported(root, collection)):
            _report_file(root, collection).replace(json.dumps(sorted(known | new)).encode())


def damaged(root: Location, collection: str, files: Files) -> set[str]:
    folder = root / DATA / collection
    found = folder.missing(files)
    for path in reported(root, collection) & files.keys():
        try:
            read_checked(folder / path, files[path] or "")
        except DamagedLake:
            found.add(path)
    return found


def files_of(folder: Location, entry: ResultEntry) -> dict[str, str]:
    """Those of a table, and of the Zarr group that it holds."""
    files = {entry.file: entry.checksum} | dict(parts_of(folder, entry))
    return files | (dict(Group(folder, path).files.values()) if (path := group_of(entry)) else {})


def clear_report(root: Location, collection: str, but: Iterable[str]) -> None:
    left, file = sorted(reported(root, collection).intersection(but)), _report_file(root, collection)
    file.replace(json.dumps(left).encode()) if left else file.discard()


def reported(root: Location, collection: str) -> set[str]:
    with suppress(DamagedLake):
        return set(read_json(_report_file(root, collection)))
    return set()


def _report_file(root: Location, collection: str) -> Location:
    return root / DATA / SEEN / f"{collection}.damaged.json"
