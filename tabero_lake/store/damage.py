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
from tabero_lake.store.view import LakeView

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


def restore_shared(view: LakeView, collection: str) -> None:
    """Where a set or an earlier version has lost a file that the current one has again, put it back."""
    folder, state, held = view.root / DATA / collection, view.state, []
    for pin in (pin for name, pin in state.pins() if name == collection):
        files: dict[str, str | None] = {}
        with suppress(DamagedLake):
            files |= LakeView(view.root, state, view.rules).snapshot_of(collection, pin.version).files()
        for entry in pin.tables:
            with suppress(DamagedLake):
                files |= files_of(folder, entry)
        held.append(files)
    every = {path: checksum for files in held for path, checksum in files.items() if checksum}
    lost = damaged(view.root, collection, every)
    # The current version comes last.
    sound = {checksum: path for path, checksum in held[-1].items() if path not in lost}
    for path in (path for path in lost if every[path] in sound):
        with suppress(DamagedLake):
            (folder / path).replace(read_checked(folder / sound[every[path]], every[path]))


def reported(root: Location, collection: str) -> set[str]:
    with suppress(DamagedLake):
        return set(read_json(_report_file(root, collection)))
    return set()


def _report_file(root: Location, collection: str) -> Location:
    return root / DATA / SEEN / f"{collection}.damaged.json"
