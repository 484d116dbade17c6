"""Reading and replacing the catalog, which is the lake's one commit point."""

import random
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tabero_lake.errors import Conflict, LakeError, warn
from tabero_lake.runtime.location import Location
from tabero_lake.store import catalog
from tabero_lake.store.checksums import FORMAT_VERSION
from tabero_lake.store.state import DATA, KINDS, State

_ATTEMPTS = 30
_LINEAGE = 500
_COPY = re.compile(r"(\d{9})(?:-([0-9a-f]{8}))?\.yaml")
_FORK = "catalog.fork-"


class Commit(NamedTuple):
    number: int
    id: str  # empty in format 1

    @classmethod
    def of(cls, state: State) -> "Commit":
        return cls(state.commit, state.lineage[-1] if state.lineage else "")

    @property
    def file(self) -> str:
        return f"{self.number:09d}{'-' * bool(self.id)}{self.id}.yaml"

    def led_to(self, state: State) -> bool:
        return self.id in state.lineage if self.id else self.number <= state.commit

    def is_forgotten_by(self, state: State) -> bool:
        """It is too old for the state to tell whether it is an ancestor."""
        return len(state.lineage) == _LINEAGE and self.number <= state.commit - _LINEAGE


class _Proposal(NamedTuple):
    base: bytes | None
    state: State
    text: bytes
    upgrades: int | None  # from this format


class CommitLog:
    """A copy of the latest catalogs is kept in lake/, from which a lost one is rebuilt.

    No two copies share a name, so one outlives a root being copied over another, and shows the fork.
    """

    def __init__(self, root: Location) -> None:
        self._root = root
        self._file = root / catalog.CATALOG
        self._copies = root / DATA / "_commits"
        self._lock = root / DATA / "_lock"

    def state(self) -> State:
        return self._read()[2]

    def commit(self, change: Callable[[State], None]) -> State:
        """Apply `change` to the latest state. If another writer commits first, apply it to theirs."""
        proposal = None
        for attempt in range(_ATTEMPTS):
            text, document, state = self._read()
            # A server may take a write and lose its answer, so only the catalog says what became of it.
            if proposal and Commit.of(proposal.state).led_to(state):
                return self._conclude(proposal)
            if proposal and Commit.of(proposal.state).is_forgotten_by(state):
                break
            if not proposal or proposal.base != text:
                change(state)
                proposal = _propose(text, document, state)
            try:
                taken = self._file.swap(text, proposal.text, self._lock)
            except (OSError, LakeError):
                if not (taken := Commit.of(proposal.state).led_to(self.state())):
                    raise
            if taken:
                return self._conclude(proposal)
            time.sleep(random.uniform(0, 0.02 * attempt))
        raise Conflict(f"other writers kept changing {self._file}; run the command again")

    def complete(self) -> State:
        """Write the copy that a job killed just after its commit left out."""
        text, _, state = self._read()
        if text and state.commit and not (self._copies / Commit.of(state).file).exists():
            self._keep_copy(state, text)
        return state

    def make_room(self) -> None:
        """On a full disk, give the copies' space to the next commit, which writes a new one."""
        state = self.state()
        for copy in self._listed():
            if copy.led_to(state):
                (self._copies / copy.file).remove()

    def forks(self) -> list[Location]:
        """The catalogs that `rebuild` set aside. Stops if any commit is neither one of these nor an ancestor."""
        self._read(strict=True)
        return [self._root / name for name in self._root.children() if name.startswith(_FORK)]

    def rebuild(self) -> State:
        """Restore our entries. A readable catalog keeps the user's; an unreadable or forked one is set aside."""
        text, texts = self._text(), {copy: (self._copies / copy.file).read() for copy in self._listed()}
        parsed: dict[Commit, tuple[catalog.Document, State]] = {}
        for copy, content in texts.items():
            with suppress(catalog.UnreadableCatalog):
                document, found = catalog.parse(content, self._copies / copy.file)
                parsed |= {copy: (document, found)} if found else {}
        if not parsed:
            raise LakeError(
                f"there is nothing to rebuild {self._file} from: {self._copies} has no readable copy"
            )
        document, state = parsed[max(parsed)]
        try:
            theirs, current = catalog.parse(text, self._file)
        except catalog.UnreadableCatalog:
            (self._root / f"{catalog.CATALOG}.broken").replace(text or b"")
        else:
            document = theirs if text else document
            if text and current:
                texts[Commit.of(current)], parsed[Commit.of(current)] = text, (theirs, current)
                state = current if current.commit >= state.commit else state
        others = {
            copy: parsed[copy][1] if copy in parsed else None for copy in texts if not copy.led_to(state)
        }
        for copy, other in others.items():
            if not any(later and later is not other and copy.led_to(later) for later in others.values()):
                self._set_aside(copy, texts[copy], other, state)
        state.commit = max(texts).number
        state.lineage += [copy.id for copy in others if copy.id]
        proposal = _propose(text, document, state)
        if not self._file.swap(text, proposal.text, self._lock):
            raise Conflict(f"{self._file} changed while it was being rebuilt; run the command again")
        return self._conclude(proposal)

    def _set_aside(self, copy: Commit, text: bytes, other: State | None, state: State) -> None:
        """Take over what only the other catalog has by name. The rest stays readable through its file."""
        name = f"{_FORK}{copy.file}"
        (self._root / name).replace(text)
        self._root.flush([name])
        if other is None:
            warn(
                f"the copy of commit {copy.number} is damaged, so commit {state.commit} is restored; `gc` frees "
                f"nothing until you delete {name}"
            )
            return
        differing = []
        for kind in KINDS:
            for each, entry in other.holdings(kind).items():
                rivals = state.sets if kind == "collection" else state.collections if kind == "set" else ()
                if each in rivals or state.holdings(kind).setdefault(each, entry) != entry:
                    differing.append(each)
        differences = f"; its {', '.join(differing[:8])} differ from the catalog's" * bool(differing)
        warn(
            f"what only the fork had is back in the catalog{differences}. Intake opens the fork as {name}, and `gc` "
            "spares its data until you delete that file"
        )

    def _conclude(self, proposal: _Proposal) -> State:
        # The commit stands even if its copy cannot be written; the next job makes up for it.
        with suppress(OSError, LakeError):
            if proposal.upgrades:
                # Under a name that earlier releases know, so that an old catalog put back stops them too.
                (self._copies / Commit(proposal.state.commit, "").file).replace(proposal.text)
            self._keep_copy(proposal.state, proposal.text)
        if proposal.upgrades:
            warn(
                f"the lake is now upgraded from format {proposal.upgrades} to {FORMAT_VERSION}; earlier releases of "
                "tabero-lake no longer open it"
            )
        return proposal.state

    def _read(self, *, strict: bool = False) -> tuple[bytes | None, catalog.Document, State]:
        text = self._text()
        document, found = catalog.parse(text, self._file)
        state = found or State()
        others = [
            copy
            for copy in self._listed()
            if not copy.led_to(state) and (strict or not copy.is_forgotten_by(state))
        ]
        if not others:
            return text, document, state
        if self._text() != text:
            return self._read(strict=strict)
        # A catalog that an editor, git or cp has put in place would let gc delete the commits that it lacks.
        if text is None:
            problem = "is missing"
        elif others[0].number > state.commit:
            problem = "is older than the lake"
        else:
            problem = (
                f"is a fork: it lacks the commit {self._copies / others[-1].file}, as when one copy of a root is "
                "copied over another"
            )
        raise LakeError(f"{self._file} {problem}; run `tabero-lake rebuild-catalog`")

    def _text(self) -> bytes | None:
        try:
            return self._file.read()
        except FileNotFoundError:
            return None

    def _listed(self) -> list[Commit]:
        matches = filter(None, map(_COPY.fullmatch, self._copies.children()))
        return sorted(Commit(int(match[1]), match[2] or "") for match in matches)

    def _keep_copy(self, state: State, text: bytes) -> None:
        (self._copies / Commit.of(state).file).replace(text)
        copies = self._listed()
        for_earlier_releases = [copy for copy in copies if not copy.id][-1:]
        for copy in copies:
            if copy.number < state.commit - 1 and copy.led_to(state) and copy not in for_earlier_releases:
                # Credentials may allow writing and not deleting.
                with suppress(LakeError):
                    (self._copies / copy.file).remove()


def _propose(base: bytes | None, document: catalog.Document, state: State) -> _Proposal:
    upgrades = state.format_version if 0 < state.format_version < FORMAT_VERSION else None
    state.format_version, state.commit = FORMAT_VERSION, state.commit + 1
    state.lineage = [*state.lineage, uuid.uuid4().hex[:8]][-_LINEAGE:]
    return _Proposal(base, state, catalog.render(document, state), upgrades)
