"""Parquet tables that the `datasets` library reads as LeRobot expects."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabero_lake.episodes.columns import Feature
from tabero_lake.export.carried import EVENTS, PERSISTENT

BOOKKEEPING = {
    "timestamp": Feature("numbers", (), "float32"),
    **dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), Feature("numbers", (), "int64")),
}
_PICTURE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_SPOKEN = [pa.field("role", pa.string(), nullable=False), ("content", pa.string()), ("style", pa.string())]
_GROUNDS = [("camera", pa.string()), ("tool_calls", pa.list_(pa.string()))]
# LeRobot takes a column of one of these names for lists of such records. The lake holds them as JSON.
RECORDS = {
    PERSISTENT: pa.list_(
        pa.struct([*_SPOKEN, pa.field("timestamp", pa.float32(), nullable=False), *_GROUNDS])
    ),
    EVENTS: pa.list_(pa.struct([*_SPOKEN, *_GROUNDS])),
}


def schema(features: Mapping[str, Feature]) -> pa.Schema:
    plain = {key: _declaration(feature) for key, feature in features.items() if feature.kind not in RECORDS}
    declared = {"info": {"features": plain}}
    types = {key: column(np.empty(0, one.dtype), one).type for key, one in features.items()}
    return pa.schema(types, metadata={"huggingface": json.dumps(declared)})


def column(values: np.ndarray | Sequence[bytes], feature: Feature) -> pa.Array:
    if feature.is_picture:
        return pa.array([{"bytes": picture, "path": None} for picture in values], _PICTURE)
    if feature.kind in RECORDS:
        return pa.array(map(json.loads, values), RECORDS[feature.kind])
    if not feature.is_numeric:
        return pa.array(values, pa.string())
    array = pa.array(np.ravel(values))
    for size in reversed(_axes(feature)):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def nested_lists(values: np.ndarray) -> pa.Array:
    """An array with a row for each entry of the first axis, as lists of any length."""
    array = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array


def note_types(notes: Sequence[Mapping[str, Any]]) -> dict[str, pa.DataType | None]:
    """The type of each note, which all files of the table of episodes must share. None stands for JSON."""
    types = {}
    for key in dict.fromkeys(key for each in notes for key in each):
        try:
            values = pa.array([each.get(key) for each in notes])
            pq.write_table(pa.table({key: values[:0]}), io.BytesIO())
            types[key] = values.type
        except (pa.ArrowException, OverflowError):
            types[key] = None
    return types


def task_table(tasks: Sequence[str]) -> pa.Table:
    """LeRobot reads the prompt from the pandas index; without it, a prompt silently becomes a number."""
    import pandas as pd

    index = pd.Index(tasks, name="task", dtype=object)
    return pa.Table.from_pandas(pd.DataFrame({"task_index": np.arange(len(tasks))}, index=index))


def _axes(feature: Feature) -> tuple[int, ...]:
    """A feature of shape [1] is stored as a plain scalar."""
    return () if feature.shape == (1,) else feature.shape


def _declaration(feature: Feature) -> dict[str, Any]:
    if feature.is_picture:
        return {"_type": "Image"}
    value = {"_type": "Value", "dtype": feature.dtype if feature.is_numeric else "string"}
    match _axes(feature):
        case ():
            return value
        case (length,):
            # datasets 3, which openpi pins, does not know the newer name "List".
            return {"_type": "Sequence", "length": length, "feature": value}
        case axes:
            return {"_type": f"Array{len(axes)}D", "shape": list(axes), "dtype": feature.dtype}
