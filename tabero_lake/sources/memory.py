"""An episode that is a dict. Nested dicts are paths, arrays are fields, and the rest are attributes."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xxhash

from tabero_lake.errors import Refusal
from tabero_lake.model.fields import Attributes
from tabero_lake.model.values import is_number, objects
from tabero_lake.runtime.location import Location
from tabero_lake.sources import limits
from tabero_lake.sources.adapters.base import positive
from tabero_lake.sources.container import WHOLE_FILE
from tabero_lake.sources.files import MEMORY
from tabero_lake.sources.spool import Spool, SpooledDemo, spool_of
from tabero_lake.sources.tables import Table

_ONCE = ("success", "seed")  # a vector of one environment gives these as arrays
_PIECE_BYTES = 16 * 2**20


def spool_episode(episode: Any, job: Location, signals: Collection[str]) -> str:
    """Returns its path, which follows from its content. `signals` are the texts that name its signals."""
    if not isinstance(episode, Mapping):
        raise Refusal(f"expected a dict of arrays and attributes; found {type(episode).__name__}")
    arrays, attrs = Table(), Attributes()
    _sort_out(episode, "", arrays, attrs)
    if not arrays:
        raise Refusal("it holds no arrays")
    arrays = dict(sorted(arrays.items()))
    digest = xxhash.xxh3_128(json.dumps(attrs, sort_keys=True).encode())
    for path, values in arrays.items():
        digest.update(ascii((path, values.shape, values.dtype.str)).encode())
        if not values.dtype.hasobject:
            digest.update(values.reshape(-1).view(np.uint8).data)
        for item in values.flat if values.dtype.hasobject else ():
            digest.update(xxhash.xxh3_128_digest(item if isinstance(item, bytes) else ascii(item).encode()))
    spool = Spool(spool_of(job, source := MEMORY + digest.hexdigest()))
    for path, values in arrays.items():
        step = max(1, _PIECE_BYTES * len(values) // max(1, values.nbytes))
        for start in range(0, max(1, len(values)), step):
            spool.append(path, values[start : start + step])
    rows = {path: (0, len(values)) for path, values in arrays.items()}
    said = {"fps": rate} if (rate := positive(attrs.get("", {}).get("fps"))) else {}
    demo = SpooledDemo(_frames(arrays, signals), rows, attrs, said)
    spool.finish([spool.columns[path].field(path) for path in arrays], {WHOLE_FILE: demo}, "generic", {}, [])
    return source


def _sort_out(group: Mapping[Any, Any], owner: str, arrays: Table, attrs: Attributes) -> None:
    for key, value in group.items():
        path = f"{owner}/{key}".strip("/")
        if not path or path in arrays or path.count("/") >= limits.DEPTH:
            raise Refusal(
                f"the key {path[:200]!r} is empty, given twice, or nested past {limits.DEPTH} levels"
            )
        try:
            if isinstance(value, Mapping):
                _sort_out(value, path, arrays, attrs)
            elif not owner and key in _ONCE and isinstance(value, np.ndarray) and value.size == 1:
                attrs.setdefault(owner, {})[key] = value.item()
            elif (values := _array(value)) is not None:
                arrays[path] = values
            else:
                plain = np.asarray(value).item() if hasattr(value, "__array__") else value
                attrs.setdefault(owner, {})[str(key)] = json.loads(json.dumps(plain))
        except (TypeError, ValueError, RuntimeError) as error:
            raise Refusal(f"{path} is neither an array of one shape nor a plain value: {error}") from None


def _array(value: Any) -> np.ndarray | None:
    """None for an attribute."""
    if isinstance(value, list | tuple):
        if not value or all(isinstance(each, str | Mapping) for each in value):
            return None
        if all(isinstance(each, bytes) for each in value):
            return objects(list(value), np.dtype(object))
    elif not hasattr(value, "__array__"):
        return None
    if not (values := np.asarray(value)).ndim:
        return None
    if is_number(values.dtype):
        return np.ascontiguousarray(values)
    items = values.ravel().tolist()
    if set(map(type, items)) not in ({str}, {bytes}) or (
        isinstance(value, list | tuple) and values.ndim == 1
    ):
        raise TypeError("it holds neither only numbers, nor only texts, nor only bytes")
    return objects(items, np.dtype(object)).reshape(values.shape)


def _frames(arrays: Table, signals: Collection[str]) -> int:
    """The length of the actions, or else the most common one among the arrays that are not named as streams."""
    if actions := [path for path in ("actions", "action") if path in arrays]:
        return len(arrays[actions[0]])
    streams = (text for text in signals if re.search(r"[:,](times|rate)=", text))
    named = {name for text in streams for name in re.split(r"\s*[\[\]+:,=]\s*", text.replace("/", "."))}
    own = {len(values) for path, values in arrays.items() if path.replace("/", ".") in named}
    lengths = Counter(len(values) for path, values in arrays.items() if not path.startswith("initial_state/"))
    return max(lengths, key=lambda length: (length not in own, lengths[length], length), default=0)
