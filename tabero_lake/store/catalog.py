"""catalog.yaml: an Intake v2 catalog of stock readers, which also carries the lake's state.

It is only ever parsed as plain YAML here, since an Intake catalog names code to import. YAML is slow, and
our entries grow with the lake, so they are written as lines of JSON in sealed blocks that `parse` can skip.
"""

import json
import re
from functools import lru_cache
from typing import Any

import msgspec
import yaml

from tabero_lake.errors import LakeError
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import check_format, digest
from tabero_lake.store.entries import DIRECT, INNER, Document, is_inner, reference, text_of
from tabero_lake.store.state import (
    State,
    to_json,
)

CATALOG = "catalog.yaml"
_STATE_KEY = "tabero_lake"
_SECTIONS = ("aliases", "entries", "data", "user_parameters", "metadata")
_OPENING, _CLOSING = "  # Each commit writes these lines anew. Checksum: ", "  # Add your own below.\n"
_BLOCK = re.compile(rf"^{_OPENING}(\w+)\n((?:  \".*\n)*){_CLOSING}".encode(), re.MULTILINE)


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
        return document, msgspec.convert(_load_state(stored["state"]) if "state" in stored else stored, State)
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


_load_state = lru_cache(maxsize=1)(json.loads)  # shared too, but for the records that are made of it


def _unless_sealed(block: re.Match[bytes]) -> bytes:
    """A block that someone has edited is parsed, since it may hold an entry of theirs. So is what aliases need."""
    if digest(block[2]) != block[1].decode():
        return block[0]
    upto = block[2][: block[2].find(b"\n", max(block[2].rfind(b"&lake"), 0)) + 1]
    return b"".join(line for line in upto.splitlines(keepends=True) if b"&lake" in line)


def render(document: Document, state: State) -> bytes:
    """Replace our entries and keep the user's."""
    theirs = _without_ours(document)
    names, ours = text_of(state)
    for name in names & {*theirs["entries"], *theirs["aliases"]}:
        raise LakeError(
            f"{CATALOG} has an entry {name!r} that someone added; rename it or choose another name"
        )
    stored = {"format_version": state.format_version, "commit": state.commit, "state": to_json(state)}
    updated = document | {"metadata": document["metadata"] | {_STATE_KEY: stored}}
    places = {section: f"{INNER}{section}" for section in ours if ours[section]}
    for section in ours:
        updated[section] = ({places[section]: None} if section in places else {}) | theirs[section]
    text = yaml.dump(updated, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=2**30)
    for section, place in places.items():
        block = f"{_OPENING}{digest(ours[section].encode())}\n{ours[section]}{_CLOSING}"
        text = text.replace(f"\n  {place}: null\n", f"\n{block}", 1)
    return text.encode()


def _without_ours(document: Document) -> Document:
    """Ours refer to an inner key of their own name, or to NAME.direct's."""
    entries = document["entries"]
    ours = {
        name
        for name, entry in entries.items()
        if is_inner(name) or any(reference(key) in repr(entry) for key in (name, f"{name}{DIRECT}"))
    }
    theirs = {name: entry for name, entry in entries.items() if name not in ours}
    return {
        "aliases": {
            name: target
            for name, target in document["aliases"].items()
            if name != target or name in theirs or name in document["data"]
        },
        "entries": theirs,
        "data": {key: entry for key, entry in document["data"].items() if not is_inner(key)},
    }
