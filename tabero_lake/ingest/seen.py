"""The digests of files that a version's records do not vouch for, such as touched files and copies.

They lie outside the versions, since a touched file is no reason for a new one. Losing them costs a reading.
"""

import json
from contextlib import suppress

from tabero_lake.errors import DamagedLake
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import read_json
from tabero_lake.store.state import DATA, SEEN


class Seen:
    def __init__(self, root: Location, collection: str) -> None:
        self._file = root / DATA / SEEN / f"{collection}.json"
        self._earlier: dict[str, list[str]] = {}
        with suppress(DamagedLake):
            self._earlier = read_json(self._file)
        self._now = dict(self._earlier)

    def digest(self, path: str, stamp: str) -> str | None:
        """None unless the file has been read with this very stamp."""
        found = self._earlier.get(path)
        return found[1] if found and found[0] == stamp else None

    def last_digest(self, path: str) -> str | None:
        return self._earlier[path][1] if path in self._earlier else None

    def remember(self, path: str, stamp: str, digest: str) -> None:
        self._now[path] = [stamp, digest]

    def forget(self, path: str) -> None:
        self._now.pop(path, None)

    def save(self) -> None:
        if self._now != self._earlier:
            self._file.replace(json.dumps(self._now).encode())
