"""The entries of the catalog: stock Intake readers, as lines of JSON."""

import json
from collections import defaultdict
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from tabero_lake.model.bindings import DERIVED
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
)

INNER = "tabero-lake/"  # starts the keys that our entries refer to, which `list(catalog)` does not show
DIRECT = ".direct"
_TABLE, _DATASET = "pandas:DataFrame", "xarray:Dataset"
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

_encode = json.JSONEncoder(ensure_ascii=False).encode
_ALIASES = {f"*lake{number}": _encode(value) for number, value in enumerate(_SHARED)}

Document = dict[str, Any]
Columns = tuple[tuple[str, ...], str]  # their names, and the letter of each one's NumPy kind
Lines = dict[str, dict[str, str]]  # by section and key


def text_of(state: State) -> tuple[set[str], dict[str, str]]:
    """The names of our entries, and the text of each section."""
    parts = [
        _of_collection(name, msgspec.json.encode(replace(entry, versions=[entry.current])))
        for name, entry in state.collections.items()
    ]
    parts.append(_of_others(state))
    texts = {section: "".join("".join(part[section].values()) for part in parts) for section in parts[-1]}
    for alias, value in _ALIASES.items():
        texts["entries"] = texts["entries"].replace(alias, f"&{alias[1:]} {value}", 1)
    return {name for part in parts for name in part["aliases"]}, texts


class _Sections:
    """Our part of the catalog. Paths start at lake/."""

    def __init__(self) -> None:
        self.aliases: Document = {}
        self.entries: Document = {}
        self.data: Document = {}

    def lines(self) -> Lines:
        def line(key: str, value: Any) -> str:
            text = f"  {_encode(key)}: {_encode(value)}\n"
            for alias, shared in _ALIASES.items():
                text = text.replace(shared, alias)
            return text

        return {
            section: {key: line(key, value) for key, value in own.items()}
            for section, own in vars(self).items()
        }

    def table(self, name: str, folder: str, file: str, about: str) -> None:
        self._data(name, "Parquet", folder, file, PARTS if file.endswith(LISTING) else None)
        self._add(name, "readers:PandasParquet", {"args": [reference(name)]}, _TABLE, {"description": about})

    def group(self, name: str, folder: str, path: str, listed: bool, metadata: Document) -> None:
        self._data(name, "Zarr", folder, path + LISTING * listed, "" if listed else None)
        arguments: Document = {"args": [reference(name)], **_UNCHUNKED, "chunks": {}}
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
        direct, chunked, chosen = name + DIRECT, f"{INNER}{name}.chunked", f"{name}.rows"
        self._data(direct, "Zarr", folder, path + LISTING * listed, "" if listed else None)
        opened = [[_OPEN, [reference(direct)], _UNCHUNKED]]
        if rows:
            self._data(chosen, "Zarr", folder, rows + LISTING, "")
            self._pipeline(f"{INNER}{chosen}.read", {}, [_OPEN, [reference(chosen)], _UNCHUNKED])
            opened.append([_METHOD, [], {"method_name": "isel", "indexers": reference(f"{chosen}.read")}])
        chunking = [_METHOD, [], {"method_name": "chunk", "chunks": chunks, "token": f"{folder}/{path}"}]
        assigning = [_METHOD, [], {"method_name": "assign", "variables": f"{{data({chunked})}}"}]
        self._pipeline(name, about, *opened, assigning)
        self._pipeline(direct, {"description": f"{name} without Dask"}, *opened)
        self._pipeline(
            chunked, {}, [f"{{data({direct})}}", [], {}], _DROP_COORDINATES, chunking, _DROP_ENCODING
        )

    def joined(self, name: str, tables: dict[str, Columns], about: str) -> None:
        """These entries end to end, so that no commit has to write the rows of other collections.

        Columns that SQL cannot tell apart become one, as text if their kinds differ.
        """
        spellings, kinds = dict[str, str](), defaultdict[str, set[str]](set)
        distinct = dict.fromkeys(tables.values())
        for column, kind in (pair for own in distinct for pair in zip(*own, strict=True)):
            kinds[spellings.setdefault(column.lower(), column)].add(kind.replace("i", "f"))
        steps = {own: _joining_steps(own[0], spellings, kinds) for own in distinct}
        parts = {}
        for number, (table, own) in enumerate(tables.items()):
            if steps[own]:
                source, table = f"{{data({table})}}", f"{INNER}{table}.joined"
                self._pipeline(table, {}, [source, [], {}], *steps[own], output=_TABLE)
            parts[str(number)] = f"{{data({table})}}"
        joining = [_FUNCTION, [], {"func": "{func(pandas:concat)}", "ignore_index": True}]
        self._pipeline(INNER + name, {}, ["{func(builtins:dict)}", [], parts], joining, output=_TABLE)
        self._pipeline(name, {"description": about}, [reference(name), [], {}], output=_TABLE)

    def _pipeline(self, name: str, about: Document, *steps: list[Any], output: str = _DATASET) -> None:
        self._add(
            name, "convert:Pipeline", {"steps": steps, "out_instances": [output] * len(steps)}, output, about
        )

    def _add(self, name: str, reader: str, arguments: Document, output: str, metadata: Document) -> None:
        self.aliases |= {} if is_inner(name) else {name: name}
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
        self.data[INNER + name] = {
            "datatype": f"intake.readers.datatypes:{datatype}",
            "kwargs": {"url": url} | ({"storage_options": options} if options else {}),
            "metadata": {},
            "user_parameters": {},
        }


def _joining_steps(
    columns: tuple[str, ...], spellings: dict[str, str], kinds: dict[str, set[str]]
) -> list[Any]:
    renamed = {column: spellings[column.lower()] for column in columns if column not in kinds}
    texts = {each: "string" for column in columns if len(kinds[each := spellings[column.lower()]]) > 1}
    steps = [{"method_name": "rename", "columns": renamed}, {"method_name": "astype", "dtype": texts}]
    return [[_METHOD, [], step] for step in steps] if renamed or texts else []


def _of_others(state: State) -> Lines:
    ours = _Sections()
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
            f"{name}.episodes": (tuple(each.get("columns", ())), each.get("kinds", ""))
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
    return ours.lines()


@lru_cache(maxsize=4096)
def _of_collection(name: str, encoded: bytes) -> Lines:
    """A commit leaves most collections as they were, so their lines are kept."""
    ours, entry = _Sections(), msgspec.json.decode(encoded, type=CollectionEntry)
    # Until a collection of an earlier format has its table, its groups have no listings either.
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
    return ours.lines()


def reference(key: str) -> str:
    return f"{{data({INNER}{key})}}"


def is_inner(key: object) -> bool:
    return str(key).startswith(INNER)
