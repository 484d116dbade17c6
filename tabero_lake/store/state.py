"""What one commit says the lake holds."""

import json
import re
import time
import uuid
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from tabero_lake.errors import Conflict, LakeError, UsageError
from tabero_lake.model.bindings import DERIVED, ROW
from tabero_lake.model.views import OF_VIEW

DATA = "lake"
EXPORTS = "exports"  # beside DATA; where `run` puts its files
GRAPHS = "_graphs"
SETS = "_sets"
# Of the catalog's Dataset of a set: its arrays, and which rows it has.
SET_GROUPS = (
    "data.zarr",
    "rows.zarr",
)
RUNS = "_runs"
ALL_EPISODES = "_episodes"  # formats 1 and 2 kept a table of all collections there
SEEN = "_seen"  # hints: the files that need no hashing again, and those that `verify` found damaged
# What a lake holds by name, and the start of its folder's path below DATA.
KINDS = {"collection": "", "set": f"{SETS}/", "run": f"{RUNS}/", "graph": f"{GRAPHS}/"}
JOB_ID = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}")
_NAME = re.compile(r"[^\W_][\w-]{0,63}")

# Kinds of results. One that ends in a dot is followed by a name.
LABELS, HISTORY, COMPUTED, CACHE = "labels", "history", "computed.", "cache."
SPLITS = "splits"  # the split that each episode has been given, for each way of splitting
MEASURES = "peaks"  # what a job keeps for itself


def is_joined(kind: str) -> bool:
    """Whether results of this kind are columns of the episode table."""
    return kind.startswith(COMPUTED) or ("." not in kind and kind not in (HISTORY, MEASURES, SPLITS))


def is_derived(kind: str) -> bool:
    """Whether results of this kind are arrays, of episodes or of views."""
    return kind.removeprefix(OF_VIEW).startswith(DERIVED)


def is_by_episode(kind: str) -> bool:
    """Whether a table of this kind has a row for each episode of its version, in their order."""
    return kind not in (HISTORY, SPLITS) and not kind.startswith(OF_VIEW)


class _Record(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A damaged key must not pass for an absent one, or `gc` would free what it names."""


class ResultEntry(_Record):
    """A table, and the files or folders that its rows point into. Paths start at its owner's folder."""

    file: str
    checksum: str
    holds: list[str] = []
    about: dict[str, Any] = {}

    @property
    def files(self) -> list[str]:
        return [self.file, *self.holds]


Results = dict[str, ResultEntry]


def group_of(entry: ResultEntry) -> str | None:
    """The Zarr group that a table's rows point into."""
    return next((path for path in entry.holds if path.endswith(".zarr")), None)


class VersionEntry(_Record):
    number: int
    id: str
    created: str
    episodes: int
    frames: int
    rules: int = 0  # the version of the recorders' rules that its records follow
    home: str = ""  # the job that wrote its records again under newer rules
    last_results: Results = {}  # as they stood when the next version came
    bytes: int = 0  # this and the next are format 2's, and mean nothing now
    own_bytes: int = 0

    @property
    def folder(self) -> str:
        return self.home or self.id

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("number", "id", "created", "episodes", "frames")}


class Pin(_Record):
    """One version of a collection, with the results as they stood."""

    version: VersionEntry
    results: Results
    current: bool  # the results have a row for each episode of this very version
    frozen: bool = False  # it is a set's, so later rules do not change how its signals are read

    @property
    def tables(self) -> list[ResultEntry]:
        return [*self.results.values(), *self.version.last_results.values()]


class CollectionEntry(_Record):
    versions: list[VersionEntry]  # oldest first
    content: str
    data: str
    chunks: dict[str, int]
    results: Results = {}
    shown: ResultEntry | None = None  # the catalog's table: its episodes with their labels and results

    @property
    def current(self) -> VersionEntry:
        return self.versions[-1]


class SetEntry(_Record):
    table: ResultEntry  # from SETS/NAME
    pins: dict[str, Pin]
    created: str
    episodes: int
    frames: int
    shown: ResultEntry | None = None  # the catalog's table, with what the set has gained
    data: str = ""  # the folder of the catalog's Dataset, from SETS/NAME
    chunks: dict[str, int] = {}

    def __post_init__(self) -> None:
        self.pins = {name: replace(pin, frozen=True) for name, pin in self.pins.items()}


class GraphState(_Record):
    id: str
    built_from: dict[str, str]  # each collection's content then; "" once something that it read has changed
    summary: dict[str, Any]
    reads: dict[str, dict[str, str]] = {}  # by collection, a digest of each such name
    listed: bool = False  # its groups have listings


class State(_Record):
    format_version: int = 0  # until the first commit
    commit: int = 0
    episodes: ResultEntry | None = None  # from ALL_EPISODES
    collections: dict[str, CollectionEntry] = {}
    graphs: dict[str, GraphState] = {}
    sets: dict[str, SetEntry] = {}
    runs: Results = {}  # each from RUNS/NAME
    lineage: list[str] = []  # the ids of the latest commits; the last is this one's

    def is_stale(self, graph: str) -> bool:
        if self.graphs[graph].summary.get("sets"):
            # A set changes only in what is computed on the set itself.
            return any(
                name in self.sets
                and (pin := self.sets[name].pins.get(collection))
                and own_stamp(pin.results, read) != stamp
                for name, collection, read, stamp in self.graphs[graph].summary.get("gained", ())
            )
        contents = {name: entry.content for name, entry in self.collections.items()}
        return not self.graphs[graph].built_from.items() <= contents.items()

    def check_free(self, name: str, kind: str) -> None:
        """Collections and sets are selected by name alike, so they cannot share one."""
        check_name(name, kind, [*self.collections, *self.sets])
        if name in (self.sets if kind == "collection" else self.collections):
            other = "set" if kind == "collection" else "collection"
            raise UsageError(f"{name!r} is the name of a {other}; choose another for the {kind}")

    def holdings(self, kind: str) -> dict[str, Any]:
        return getattr(self, f"{kind}s")

    def holder(self, collection: str, owner: str = "") -> tuple[Results, VersionEntry]:
        """The results of the current version, or those that a set or an earlier version keeps, by name or id."""
        if (entry := self.collections.get(collection)) and not owner:
            return entry.results, entry.current
        if owner in self.sets and (pin := self.sets[owner].pins.get(collection)):
            return pin.results, pin.version
        for version in (version for version in (entry.versions if entry else ()) if version.id == owner):
            return version.last_results, version
        raise Conflict(f"{owner or collection!r} was removed during this job")

    def forget(self, kind: str, name: str) -> None:
        if kind == "collection" and (sets := [each for each in self.sets if name in self.sets[each].pins]):
            raise LakeError(
                f"the frozen set {sets[0]!r} needs {name!r}; remove that first, with `tabero-lake rm {sets[0]}`"
            )
        self.holdings(kind).pop(name, None)

    def pins(self, *, history: bool = True) -> list[tuple[str, Pin]]:
        """Each version that a collection or a set holds, with its collection's name."""
        held = [item for frozen in self.sets.values() for item in frozen.pins.items()]
        return held + [
            (name, Pin(version, entry.results, version is entry.current))
            for name, entry in self.collections.items()
            for version in (entry.versions if history else [entry.current])
        ]


def to_json(value: object) -> str:
    """One line of ASCII, for anything made of the records above."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def new_job_id() -> str:
    """Names everything that one job writes, so no two jobs ever share a file. A later id sorts later."""
    return moment(time.time()) + uuid.uuid4().hex[:3]


def moment(seconds: float) -> str:
    """The start of the id of a job at this time."""
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(seconds))}-{int(seconds % 1 * 16**5):05x}"


def check_name(name: str, kind: str, existing: Iterable[str]) -> None:
    if not _NAME.fullmatch(name) or name.lower() == "episodes":
        raise UsageError(
            f"{name!r} cannot name a {kind}: use up to 64 letters, digits, '_' and '-', start with a letter or "
            "digit, and avoid 'episodes'"
        )
    for other in existing:
        if other != name and other.casefold() == name.casefold():
            raise UsageError(f"{kind} {other!r} exists, and some disks cannot tell {name!r} from it")


def safe_name(text: str) -> str:
    name = re.sub(r"[^\w-]+", "_", text).strip("_-")[:64]
    return "demos" if name.lower() in ("", "episodes") else name


def own_stamp(results: Results, name: str) -> str:
    """It changes with the values that views, or a set, have of their own under a name that can be read."""
    entry = results.get(OF_VIEW + (COMPUTED + name.removeprefix(ROW) if name.startswith(ROW) else name))
    return entry.checksum if entry else ""
