"""catalog.yaml: an Intake v2 catalog of stock readers, which also carries the lake's state.

It is only ever parsed as plain YAML here, since an Intake catalog names code to import.
"""

from collections.abc import Iterator
from typing import Any

import yaml

from tabero_lake.errors import LakeError
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import check_format
from tabero_lake.store.snapshot import TABLE
from tabero_lake.store.state import (
    ALL_EPISODES,
    DATA,
    DERIVED,
    GRAPHS,
    HISTORY,
    LABELS,
    RUNS,
    SETS,
    State,
    is_joined,
)

CATALOG = "catalog.yaml"
_STATE_KEY = "tabero_lake"
_INNER = "tabero-lake/"  # starts the keys that our entries refer to, which `list(catalog)` does not show
_STORE = ".zarr"
_TABLE, _DATASET = "pandas:DataFrame", "xarray:Dataset"
_SECTIONS = ("aliases", "entries", "data", "user_parameters", "metadata")

Document = dict[str, Any]


class UnreadableCatalog(LakeError):
    """Damaged or foreign, as opposed to written by a later release."""


def parse(text: bytes | None, file: Location) -> tuple[Document, State | None]:
    """The state is None in a catalog that this package has never written to."""
    try:
        document = {"version": 2} if text is None else yaml.load(text, yaml.CSafeLoader)
        if not isinstance(document, dict) or document.get("version") != 2:
            raise ValueError("it is not an Intake catalog of version 2")
        document |= {section: dict(document.get(section) or {}) for section in _SECTIONS}
        if (stored := document["metadata"].get(_STATE_KEY)) is None:
            return document, None
        check_format(stored["format_version"], file)
        return document, State.from_dict(stored)
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise UnreadableCatalog(
            f"cannot read {file}: {error}. Mend it, choose another root, or if it was this lake's catalog, "
            "run `tabero-lake rebuild-catalog`"
        ) from None


def render(document: Document, state: State) -> bytes:
    """Replace our entries and keep the user's."""
    ours = {
        name
        for name, entry in document["entries"].items()
        if _reference(name) in repr(entry) or _is_inner(name)
    }
    entries = {name: entry for name, entry in document["entries"].items() if name not in ours}
    aliases = {name: target for name, target in document["aliases"].items() if not name == target in ours}
    data = {key: entry for key, entry in document["data"].items() if not _is_inner(key)}
    for name, path, metadata, chunks in _entries(state):
        if name in entries or name in aliases:
            raise LakeError(
                f"{CATALOG} has an entry {name!r} that someone added; rename it or choose another name"
            )
        aliases[name] = name
        key = name + _STORE * bool(chunks)
        datatype = "Parquet" if path.endswith(".parquet") else "Zarr"
        data[_INNER + key] = {
            "datatype": f"intake.readers.datatypes:{datatype}",
            "kwargs": {"url": f"{{CATALOG_DIR}}/{DATA}/{path}"},
            "metadata": {},
            "user_parameters": {},
        }
        if datatype == "Parquet":
            entries[name] = _entry("readers:PandasParquet", {"args": [_reference(key)]}, _TABLE, metadata)
        elif not chunks:
            entries[name] = _zarr_entry(key, {}, metadata)
        else:
            # Chunked after opening: asked at once for chunks that are smaller than a shard, xarray warns.
            entries[_INNER + name] = _zarr_entry(key, None, {})
            chunking = {"method_name": "chunk", "chunks": chunks, "token": path}
            steps = [[_reference(name), [], {}], ["{func(intake.readers.transform:Method)}", [], chunking]]
            arguments = {"steps": steps, "out_instances": [_DATASET, _DATASET]}
            entries[name] = _entry("convert:Pipeline", arguments, _DATASET, metadata)
    metadata = document["metadata"] | {_STATE_KEY: state.to_dict()}
    updated = document | {"aliases": aliases, "entries": entries, "data": data, "metadata": metadata}
    return yaml.dump(updated, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, encoding="utf-8")


def _zarr_entry(key: str, chunks: dict[str, int] | None, metadata: dict[str, Any]) -> dict[str, Any]:
    # Values stay as recorded: nothing is masked, scaled or read as a date.
    options = {"consolidated": True, "cache": False, "mask_and_scale": False, "decode_times": False}
    return _entry(
        "readers:XArrayDatasetReader",
        {"args": [_reference(key)], "chunks": chunks, **options},
        _DATASET,
        metadata,
    )


def _entry(reader: str, arguments: dict[str, Any], output: str, metadata: dict[str, Any]) -> dict[str, Any]:
    return {
        "reader": f"intake.readers.{reader}",
        "kwargs": arguments,
        "output_instance": output,
        "metadata": metadata,
        "user_parameters": {},
    }


def _entries(state: State) -> Iterator[tuple[str, str, dict[str, Any], dict[str, int]]]:
    for name, entry in state.collections.items():
        version = entry.current
        about = f"{version.episodes} episodes, {version.frames} frames"
        yield (
            name,
            f"{name}/{entry.data}",
            {"description": about, "version": version.number},
            dict(entry.chunks),
        )
        yield (
            f"{name}.episodes",
            f"{name}/{version.folder}/{TABLE}",
            {"description": f"Episode table of {name}"},
            {},
        )
        for kind, result in entry.results.items():
            about = f"Latest {kind} results of {name}; empty for episodes added or changed since"
            about = {LABELS: f"Labels of {name}", HISTORY: f"Every change to the labels of {name}"}.get(
                kind, about
            )
            if is_joined(kind) or kind == HISTORY:
                yield f"{name}.{kind}", f"{name}/{result.file}", {"description": about}, {}
            elif kind.startswith(DERIVED):
                stale = result.about["content"] != entry.content
                about = f"{kind} of {name}" + "; OUT OF DATE: episodes have changed since" * stale
                yield (
                    f"{name}.{kind}",
                    f"{name}/{result.holds[0]}",
                    {"description": about, "stale": stale},
                    {},
                )
    for name, frozen in state.sets.items():
        about = f"Frozen set of {frozen.episodes} episodes of {', '.join(frozen.pins)}"
        yield f"{name}.episodes", f"{SETS}/{name}/{frozen.table.file}", {"description": about}, {}
    for name, run in state.runs.items():
        yield (
            f"{name}.rollouts",
            f"{RUNS}/{name}/{run.file}",
            {"description": f"Rollouts of the run {name}"},
            {},
        )
    if state.episodes:
        yield (
            "episodes",
            f"{ALL_EPISODES}/{state.episodes.file}",
            {"description": "Episodes of all collections"},
            {},
        )
    for name, graph in state.graphs.items():
        stale = state.is_stale(name)
        about = f"graph of {', '.join(graph.built_from)}" + (
            "; OUT OF DATE: episodes have changed since" * stale
        )
        for part in ("nodes", "edges"):
            metadata = {"description": f"{part.capitalize()} of the {about}", "stale": stale}
            yield f"{name}.{part}", f"{GRAPHS}/{name}/{graph.id}/{part}.zarr", metadata, {}


def _reference(key: str) -> str:
    return f"{{data({_INNER}{key})}}"


def _is_inner(key: object) -> bool:
    return str(key).startswith(_INNER)
