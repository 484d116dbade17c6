"""Columns whose rows came in pieces of different types and shapes, or not at all."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.errors import Refusal
from tabero_lake.model.values import BYTE_RUNS, numpy_type, objects

TEXT = "text:str"
_MOST_PADDING, _HARMLESS_ITEMS = 16, 2**22
# By path. A row is a message. Texts are objects, and so are runs of bytes.
Table = dict[str, np.ndarray]
Rows = slice | np.ndarray


class Form(NamedTuple):
    """Of each row of a column."""

    type: str
    shape: tuple[int, ...]
    huge: bool  # it has integers that float64 would round

    @classmethod
    def of(cls, values: np.ndarray) -> "Form":
        if values.dtype.hasobject:
            is_bytes = values.size and isinstance(values.flat[0], bytes)
            return cls(BYTE_RUNS if is_bytes else TEXT, values.shape[1:], False)
        wide = values.dtype.kind in "iu" and values.itemsize == 8 and values.size
        huge = wide and max(int(values.max()), -int(values.min())) > 2**53
        return cls(values.dtype.str, values.shape[1:], bool(huge))


def distinct_rows(values: np.ndarray) -> np.ndarray:
    """Only the first, where the others are a broadcast of it. Comparing texts is slow."""
    return values if values.strides[0] else values[:1]


def common_form(forms: Iterable[Form], complete: bool) -> Form:
    """Integers that need filling become floats, since a zero would pass for a value; or text, if those round."""
    types, shapes, huge = map(set, zip(*forms, strict=True))
    shape = tuple(map(max, zip_longest(*shapes, fillvalue=1)))
    if types & {TEXT, BYTE_RUNS}:
        return Form(BYTE_RUNS if types == {BYTE_RUNS} else TEXT, shape, False)
    dtype = np.result_type(*types) if len(types) > 1 else np.dtype(types.pop())
    if dtype.kind in "biu" and not (complete and len(shapes) == 1):
        dtype = np.dtype(float)
    return Form(
        TEXT if any(huge) and dtype.kind == "f" else dtype.str, shape, any(huge) and dtype.kind != "f"
    )


def joined(count: int, parts: Sequence[tuple[Rows, np.ndarray]], given: Form | None = None) -> np.ndarray:
    """So many rows, of which `parts` has some. The rest is NaN or empty."""
    complete = sum(len(values) for _, values in parts) == count
    form = given or common_form((Form.of(values) for _, values in parts), complete)
    real = sum(values.size for _, values in parts)
    if not given and count * math.prod(form.shape) > max(_HARMLESS_ITEMS, _MOST_PADDING * real):
        raise Refusal(
            f"padding rows to {form.shape} would pass the limit of {_MOST_PADDING} times their values"
        )
    whole = np.empty((count, *form.shape), numpy_type(form.type))
    if not complete or any(values.shape[1:] != form.shape for _, values in parts):
        whole[...] = {TEXT: "", BYTE_RUNS: b""}.get(form.type, np.nan)
    for rows, values in parts:
        if form.type == TEXT and Form.of(values).type != TEXT:
            values = objects(list(map(str, values.flat)), whole.dtype).reshape(values.shape)
        values = values.reshape(values.shape + (1,) * (whole.ndim - values.ndim))
        whole[(rows, *map(slice, values.shape[1:]))] = values
    return whole


def merged(count: int, parts: Sequence[tuple[Rows, Table]]) -> Table:
    """Tables that each have some of the rows, in ascending order."""
    if len(parts) == 1:
        return parts[0][1]
    paths = dict.fromkeys(chain.from_iterable(table for _, table in parts))
    return {path: joined(count, [(rows, own[path]) for rows, own in parts if path in own]) for path in paths}


def stacked(rows: Sequence[dict[str, Any]]) -> Table:
    """Each row has numbers, texts, bytes or arrays, by path."""
    table = {}
    for path in dict.fromkeys(chain.from_iterable(rows)):
        found = [row.get(path) for row in rows]
        if len({(type(each), getattr(each, "shape", ()), getattr(each, "dtype", 0)) for each in found}) == 1:
            table[path] = _column(found)
        else:
            own = [(slice(n, n + 1), _column([each])) for n, each in enumerate(found) if each is not None]
            table[path] = joined(len(rows), own)
    return table


def _column(alike: list[Any]) -> np.ndarray:
    return objects(alike, np.dtype(object)) if isinstance(alike[0], str | bytes) else np.array(alike)
