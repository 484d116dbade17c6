"""catalog.yaml: an Intake v2 catalog of stock readers, which also carries the lake's state.

It is only ever parsed as plain YAML here, since an Intake catalog names code to import. YAML is slow, and
our entries grow with the lake, so they are written as lines of JSON in sealed blocks that `parse` can skip.
"""

import json
import re
from collections import defaultdict
from functools import lru_cache
from typing import Any

import msgspec
import yaml

from tabero_lake.errors import LakeError
from tabero_lake.model.bindings import DERIVED
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import check_format, digest
from tabero_lake.store.listings import LISTING, PARTS, stock_address
from tabero_lake.store.snapshot import TABLE
from tabero_lake.store.state import (
    DATA,
    GRAPHS,
    HISTORY,
    LABELS,
    RUNS,
    SET_GROUPS,
    SETS,
    CollectionEntry,
    State,
    is_joined,
    to_json,
)

CATALOG = "catalog.yaml"
_STATE_KEY = "tabero_lake"
_INNER = "tabero-lake/"  # starts the keys that our entries refer to, which `list(catalog)` does not show
_DIRECT = ".direct"
_TABLE, _DATASET = "pandas:DataFrame", "xarray:Dataset"
_SECTIONS = ("aliases", "entries", "data", "user_parameters", "metadata")
_OPENING, _CLOSING = "  # Each commit writes these lines anew. Checksum: ", "  # Add your own below.\n"
_BLOCK = re.compile(rf"^{_OPENING}(\w+)\n((?:  \".*\n)*){_CLOSING}".encode(), re.MULTILINE)

_OPEN, _METHOD = (
    "{func(intake.readers.readers:XArrayDatasetReader)}",
    "{func(intake.readers.transform:Method)}",
)
_FUNCTION = "{func(intake.readers.convert:GenericFunc)}"
# Values stay as recorded: nothing is masked, scaled or read as a date.
_UNCHUNKED = {
    "chunks": None,
    "consolidated": True,
    "cache": False,
    "mask_and_scale": False,
    "decode_times": False,
}
_DROP_ENCODING = [_METHOD, [], {"method_name": "drop_encoding"}]
_DROP_COORDINATES = [_METHOD, [], {"method_name": "reset_coords", "drop": True}]
# Written once and then by alias, since Intake takes as long to open a catalog as that has values.
_SHARED = (_UNCHUNKED, _DROP_ENCODING, _DROP_COORDINATES, [_DATASET] * 2, [_DATASET] * 3, _OPEN, _METHOD)

Document = dict[str, Any]


class UnreadableCatalog(LakeError):
    """Damaged or foreign, as opposed to written by a later release."""


def parse(text: bytes | None, file: Location) -> tuple[Document, State | None]:
    """The state is None in a catalog that this package has never written to."""
    try:
        document: Any = {"version": 2} if text is None else _load(text)
        if not isinstance(document, dict) or document.get("version") != 2:
            raise ValueError("it is not an Intake catalog of version 2")
        document = document | {section: dict(document.get(section) or {}) for section in _SECTIONS}
        if (stored := document["metadata"].get(_STATE_KEY)) is None:
            return document, None
        check_format(stored["format_version"], file)
        return document, msgspec.convert(json.loads(stored["state"]) if "state" in stored else stored, State)
    except (
        yaml.YAMLError,
        msgspec.ValidationError,
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
    ) as error:
        raise UnreadableCatalog(
            f"cannot read {file}: {error}. Mend it, choose another root, or if it was this lake's catalog, "
            "run `tabero-lake rebuild-catalog`"
        ) from None


@lru_cache(maxsize=1)
def _load(text: bytes) -> Any:
    """A job reads the same catalog several times. The result is shared, so never change it."""
    return yaml.load(_BLOCK.sub(_unless_sealed, text), yaml.CSafeLoader)


def _unless_sealed(block: re.Match[bytes]) -> bytes:
    """A block that someone has edited is parsed, since it may hold an entry of theirs. So is what aliases need."""
    if digest(block[2]) != block[1].decode():
        return block[0]
    return b"".join(line for line in block[2].splitlines(keepends=True) if b"&lake" in line)


def render(document: Document, state: State) -> bytes:
    """Replace our entries and keep the user's."""
    theirs = _without_ours(document)
    ours = _sections(state)
    for name in ours["entries"].keys() & {*theirs["entries"], *theirs["aliases"]}:
        raise LakeError(
            f"{CATALOG} has an entry {name!r} that someone added; rename it or choose another name"
        )
    stored = {"format_version": state.format_version, "commit": state.commit, "state": to_json(state)}
    updated = document | {"metadata": document["metadata"] | {_STATE_KEY: stored}}
    places = {section: f"{_INNER}{section}" for section in ours if ours[section]}
    for section in ours:
        updated[section] = ({places[section]: None} if section in places else {}) | theirs[section]
    text = yaml.dump(updated, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=2**30)
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for section, place in places.items():
        lines = "".join(f"  {encode(key)}: {encode(value)}\n" for key, value in ours[section].items())
        for number, value in enumerate(map(encode, _SHARED)):
            lines = lines.replace(value, f"*lake{number}").replace(
                f"*lake{number}", f"&lake{number} {value}", 1
            )
        block = f"{_OPENING}{digest(lines.encode())}\n{lines}{_CLOSING}"
        text = text.replace(f"\n  {place}: null\n", f"\n{block}", 1)
    return text.encode()


def _without_ours(document: Document) -> Document:
    """Ours refer to an inner key of their own name, or to NAME.direct's."""
    entries = document["entries"]
    ours = {
        name
        for name, entry in entries.items()
        if _is_inner(name) or any(_reference(key) in repr(entry) for key in (name, f"{name}{_DIRECT}"))
    }
    theirs = {name: entry for name, entry in entries.items() if name not in ours}
    return {
        "aliases": {
            name: target
            for name, target in document["aliases"].items()
            if name != target or name in theirs or name in document["data"]
        },
        "entries": theirs,
        "data": {key: entry for key, entry in document["data"].items() if not _is_inner(key)},
    }


class _Sections:
    """Our part of the catalog. Paths start at lake/."""

    def __init__(self) -> None:
        self.aliases: Document = {}
        self.entries: Document = {}
        self.data: Document = {}

    def table(self, name: str, folder: str, file: str, about: str) -> None:
        self._data(name, "Parquet", folder, file, PARTS if file.endswith(LISTING) else None)
        self._add(name, "readers:PandasParquet", {"args": [_reference(name)]}, _TABLE, {"description": about})

    def group(self, name: str, folder: str, path: str, listed: bool, metadata: Document) -> None:
        self._data(name, "Zarr", folder, path + LISTING * listed, "" if listed else None)
        arguments: Document = {"args": [_reference(name)], **_UNCHUNKED, "chunks": {}}
        self._add(name, "readers:XArrayDatasetReader", arguments, _DATASET, metadata)

    def frames(
        self,
        name: str,
        folder: str,
        path: str,
        listed: bool,
        chunks: Document,
        about: Document,
        rows: str = "",
    ) -> None:
        """NAME is the opened store, which says where it came from, with Dask arrays assigned to it.

        So its coordinates stay out of Dask, as `groupby` needs. Asked at once for chunks that are smaller than a
        shard, xarray would warn, and with the stored shards in a variable's encoding, `to_zarr` fails on a slice.
        The encoding goes last, because xarray 2025.7 loads an array outside Dask in dropping it.
        `rows` is the group that says which rows of its collections a set has.
        """
        direct, chunked, chosen = name + _DIRECT, f"{_INNER}{name}.chunked", f"{name}.rows"
        self._data(direct, "Zarr", folder, path + LISTING * listed, "" if listed else None)
        opened = [[_OPEN, [_reference(direct)], _UNCHUNKED]]
        if rows:
            self._data(chosen, "Zarr", folder, rows + LISTING, "")
            self._pipeline(f"{_INNER}{chosen}.read", {}, [_OPEN, [_reference(chosen)], _UNCHUNKED])
            opened.append([_METHOD, [], {"method_name": "isel", "indexers": _reference(f"{chosen}.read")}])
        chunking = [_METHOD, [], {"method_name": "chunk", "chunks": chunks, "token": f"{folder}/{path}"}]
        assigning = [_METHOD, [], {"method_name": "assign", "variables": f"{{data({chunked})}}"}]
        self._pipeline(name, about, *opened, assigning)
        self._pipeline(direct, {"description": f"{name} without Dask"}, *opened)
        self._pipeline(
            chunked, {}, [f"{{data({direct})}}", [], {}], _DROP_COORDINATES, chunking, _DROP_ENCODING
        )

    def joined(self, name: str, tables: dict[str, dict[str, str]], about: str) -> None:
        """These entries end to end, so that no commit has to write the rows of other collections.

        Each has the kinds of its columns. Those that SQL cannot tell apart become one, as text if their kinds differ.
        """
        spellings, kinds, parts = dict[str, str](), defaultdict[str, set[str]](set), {}
        for column, kind in (item for own in tables.values() for item in own.items()):
            kinds[spellings.setdefault(column.lower(), column)].add(kind.replace("i", "f"))
        for number, (table, own) in enumerate(tables.items()):
            renamed = {column: spellings[column.lower()] for column in own if column not in kinds}
            texts = {each: "string" for column in own if len(kinds[each := spellings[column.lower()]]) > 1}
            if renamed or texts:
                steps = [
                    {"method_name": "rename", "columns": renamed},
                    {"method_name": "astype", "dtype": texts},
                ]
                source, table = f"{{data({table})}}", f"{_INNER}{table}.joined"
                self._pipeline(
                    table, {}, [source, [], {}], *([_METHOD, [], step] for step in steps), output=_TABLE
                )
            parts[str(number)] = f"{{data({table})}}"
        joining = [_FUNCTION, [], {"func": "{func(pandas:concat)}", "ignore_index": True}]
        self._pipeline(_INNER + name, {}, ["{func(builtins:dict)}", [], parts], joining, output=_TABLE)
        self._pipeline(name, {"description": about}, [_reference(name), [], {}], output=_TABLE)

    def _pipeline(self, name: str, about: Document, *steps: list[Any], output: str = _DATASET) -> None:
        self._add(
            name, "convert:Pipeline", {"steps": steps, "out_instances": [output] * len(steps)}, output, about
        )

    def _add(self, name: str, reader: str, arguments: Document, output: str, metadata: Document) -> None:
        self.aliases |= {} if _is_inner(name) else {name: name}
        self.entries[name] = {
            "reader": f"intake.readers.{reader}",
            "kwargs": arguments,
            "output_instance": output,
            "metadata": metadata,
            "user_parameters": {},
        }

    def _data(self, name: str, datatype: str, folder: str, path: str, inside: str | None) -> None:
        """`inside` is the place within a listing, and None for a plain file or folder."""
        top = f"{{CATALOG_DIR}}/{DATA}/{folder}".removesuffix("/")
        url, options = (f"{top}/{path}", None) if inside is None else stock_address(top, path, inside)
        self.data[_INNER + name] = {
            "datatype": f"intake.readers.datatypes:{datatype}",
            "kwargs": {"url": url} | ({"storage_options": options} if options else {}),
            "metadata": {},
            "user_parameters": {},
        }


def _sections(state: State) -> Document:
    ours = _Sections()
    for name, entry in state.collections.items():
        _add_collection(ours, name, entry)
    for name, frozen in state.sets.items():
        about = f"Frozen set of {frozen.episodes} episodes of {', '.join(frozen.pins)}"
        ours.table(f"{name}.episodes", f"{SETS}/{name}", (frozen.shown or frozen.table).file, about)
        if frozen.data:
            data, rows = (f"{SETS}/{name}/{frozen.data}/{part}" for part in SET_GROUPS)
            ours.frames(name, "", data, True, frozen.chunks, {"description": about}, rows)
    for name, run in state.runs.items():
        ours.table(f"{name}.rollouts", f"{RUNS}/{name}", run.file, f"Rollouts of the run {name}")
    if state.collections:
        said = {name: entry.shown.about if entry.shown else {} for name, entry in state.collections.items()}
        tables = {
            f"{name}.episodes": dict(zip(each.get("columns", ()), each.get("kinds", ""), strict=True))
            for name, each in said.items()
        }
        ours.joined("episodes", tables, "Episodes of all collections")
    for name, graph in state.graphs.items():
        stale = state.is_stale(name)
        about = (
            f"graph of {', '.join(graph.built_from)}" + "; OUT OF DATE: episodes have changed since" * stale
        )
        for part in ("nodes", "edges"):
            metadata = {"description": f"{part.capitalize()} of the {about}", "stale": stale}
            ours.group(
                f"{name}.{part}", f"{GRAPHS}/{name}/{graph.id}", f"{part}.zarr", graph.listed, metadata
            )
    return vars(ours)


def _add_collection(ours: _Sections, name: str, entry: CollectionEntry) -> None:
    """Until a collection of an earlier format has its table, its groups have no listings either."""
    version, listed = entry.current, bool(entry.shown)
    about = {
        "description": f"{version.episodes} episodes, {version.frames} frames",
        "version": version.number,
    }
    ours.frames(name, name, entry.data, listed, entry.chunks, about)
    table = entry.shown.file if entry.shown else f"{version.folder}/{TABLE}"
    ours.table(f"{name}.episodes", name, table, f"Episodes of {name}, with their labels and results")
    for kind, result in entry.results.items():
        if is_joined(kind) or kind == HISTORY:
            usual = f"Latest {kind} results of {name}; empty for episodes added or changed since"
            texts = {LABELS: f"Labels of {name}", HISTORY: f"Every change to the labels of {name}"}
            ours.table(f"{name}.{kind}", name, result.file, texts.get(kind, usual))
        elif kind.startswith(DERIVED) and result.about["content"] == entry.content:
            metadata = {"description": f"{kind} of {name}", "stale": False}
            ours.group(f"{name}.{kind}", name, result.holds[0], listed, metadata)


def _reference(key: str) -> str:
    return f"{{data({_INNER}{key})}}"


def _is_inner(key: object) -> bool:
    return str(key).startswith(_INNER)
