"""What one commit says the lake holds."""

import re
import time
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from tabero_lake.errors import UsageError
from tabero_lake.store.checksums import FORMAT_VERSION

DATA = "lake"
EXPORTS = "exports"  # beside DATA; where `run` puts its files
GRAPHS = "_graphs"
ALL_EPISODES = "_episodes"
JOB_ID = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}")
_NAME = re.compile(r"[^\W_][\w-]{0,63}")


@dataclass
class VersionEntry:
    number: int
    id: str
    created: str
    episodes: int
    frames: int


@dataclass
class ResultEntry:
    file: str  # from the collection's folder
    checksum: str


@dataclass
class CollectionEntry:
    versions: list[VersionEntry]  # oldest first
    content: str
    data: str
    chunks: dict[str, int]
    results: dict[str, ResultEntry] = field(default_factory=dict)

    @property
    def current(self) -> VersionEntry:
        return self.versions[-1]


@dataclass
class GraphState:
    id: str
    built_from: dict[str, str]  # each collection's content at the time
    summary: dict[str, Any]


@dataclass
class State:
    format_version: int = FORMAT_VERSION
    commit: int = 0
    episodes: ResultEntry | None = None  # the table of all collections, from ALL_EPISODES
    collections: dict[str, CollectionEntry] = field(default_factory=dict)
    graphs: dict[str, GraphState] = field(default_factory=dict)

    def is_stale(self, graph: str) -> bool:
        contents = {name: entry.content for name, entry in self.collections.items()}
        return not self.graphs[graph].built_from.items() <= contents.items()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "State":
        def collection(entry: dict[str, Any]) -> CollectionEntry:
            versions = [VersionEntry(**version) for version in entry["versions"]]
            results = {kind: ResultEntry(**result) for kind, result in entry["results"].items()}
            return CollectionEntry(versions, entry["content"], entry["data"], entry["chunks"], results)

        return cls(
            stored["format_version"],
            stored["commit"],
            ResultEntry(**stored["episodes"]) if stored["episodes"] else None,
            {name: collection(entry) for name, entry in stored["collections"].items()},
            {name: GraphState(**graph) for name, graph in stored["graphs"].items()},
        )


def new_job_id() -> str:
    """Names everything that one job writes, so no two jobs ever share a file."""
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:8]}"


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
