"""Reading and replacing the catalog, which is the lake's one commit point."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tabero_lake.errors import Conflict, LakeError, warn
from tabero_lake.runtime.location import Location
from tabero_lake.store import catalog
from tabero_lake.store.checksums import FORMAT_VERSION
from tabero_lake.store.state import DATA, State

_ATTEMPTS = 30


class CommitLog:
    """A copy of the latest catalogs is kept in lake/, from which a lost one is rebuilt."""

    def __init__(self, root: Location) -> None:
        self._file = root / catalog.CATALOG
        self._copies = root / DATA / "_commits"
        self._lock = root / DATA / "_lock"

    def state(self) -> State:
        return self._read()[2]

    def commit(self, change: Callable[[State], None]) -> State:
        """Apply `change` to the latest state. If another writer commits first, apply it to theirs."""
        for attempt in range(_ATTEMPTS):
            text, document, state = self._read()
            change(state)
            state.commit += 1
            earlier, state.format_version = state.format_version, FORMAT_VERSION
            updated = catalog.render(document, state)
            if self._file.swap(text, updated, self._lock):
                # The commit stands even if its copy cannot be written; the next job makes up for it.
                with suppress(OSError):
                    self._keep_copy(state, updated)
                if earlier != FORMAT_VERSION:
                    warn(
                        f"the lake is now upgraded from format {earlier} to {FORMAT_VERSION}; earlier releases of "
                        "tabero-lake no longer open it"
                    )
                return state
            time.sleep(random.uniform(0, 0.02 * attempt))
        raise Conflict(f"other writers kept changing {self._file}; run the command again")

    def complete(self) -> State:
        """Write the copy that a job killed just after its commit left out."""
        text, _, state = self._read()
        if text and state.commit and not self._copy(state.commit).exists():
            self._keep_copy(state, text)
        return state

    def rebuild(self) -> State:
        """Restore our entries. A readable catalog keeps the user's; an unreadable one is set aside."""
        document, state = self._latest_copy()
        text = self._text()
        try:
            found, current = catalog.parse(text, self._file)
        except catalog.UnreadableCatalog:
            type(self._file)(f"{self._file.url}.broken").replace(text or b"")
        else:
            document = found if text else document
            state = current if current and current.commit >= state.commit else state
        if not self._file.swap(text, catalog.render(document, state), self._lock):
            raise Conflict(f"{self._file} changed while it was being rebuilt; run the command again")
        return state

    def _latest_copy(self) -> tuple[catalog.Document, State]:
        numbers = self._copy_numbers()
        for number in reversed(numbers):
            with suppress(catalog.UnreadableCatalog):
                document, state = catalog.parse(self._copy(number).read(), self._copy(number))
                if state:
                    if number != numbers[-1]:
                        warn(f"the copy of the latest commit is damaged, so commit {number} is restored")
                    return document, replace(state, commit=numbers[-1])
        raise LakeError(f"there is nothing to rebuild {self._file} from: {self._copies} has no readable copy")

    def _read(self) -> tuple[bytes | None, catalog.Document, State]:
        text = self._text()
        document, state = catalog.parse(text, self._file)
        if max(self._copy_numbers(), default=0) > (state.commit if state else 0):
            if self._text() != text:
                return self._read()
            # An old catalog that an editor or git has put back would let gc delete the newer commits.
            problem = "is missing" if text is None else "is older than the lake"
            raise LakeError(f"{self._file} {problem}; run `tabero-lake rebuild-catalog`")
        return text, document, state or State()

    def _text(self) -> bytes | None:
        try:
            return self._file.read()
        except FileNotFoundError:
            return None

    def _copy(self, number: int) -> Location:
        return self._copies / f"{number:09d}.yaml"

    def _copy_numbers(self) -> list[int]:
        return [
            int(name[:9]) for name in self._copies.children() if name[:9].isdigit() and name[9:] == ".yaml"
        ]

    def _keep_copy(self, state: State, text: bytes) -> None:
        self._copy(state.commit).replace(text)
        for number in self._copy_numbers():
            if number < state.commit - 1:
                self._copy(number).remove()
