"""The columns of a Parquet file, as arrays of one episode's rows."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabero_lake.errors import Refusal
from tabero_lake.model.values import ENCODED, TEXTS, objects
from tabero_lake.runtime.location import Location
from tabero_lake.sources import limits

_STRETCH_BYTES = 8 * 2**20


class Table:
    """Writers often give each episode a row group, so several are read at once and kept for the next."""

    def __init__(self, file: Location) -> None:
        self._stream = file.open()
        try:
            self._file = pq.ParquetFile(self._stream, pre_buffer=False)
        except (pa.ArrowException, OSError):
            self.close()
            raise Refusal(f"{file} is not a whole Parquet file; copy or download it again") from None
        groups = list(map(self._file.metadata.row_group, range(self._file.num_row_groups)))
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self._bytes = np.cumsum([0, *(group.total_byte_size for group in groups)])
        self.names: list[str] = self._file.schema_arrow.names
        self.rows = int(self._starts[-1])
        self._held: dict[str, tuple[int, pa.ChunkedArray]] = {}
        for group in groups:
            # Repeated values take almost no room in the file, so they are counted too.
            count = sum(group.column(number).num_values for number in range(group.num_columns))
            if max(group.total_byte_size, 4 * count) > limits.BLOCK_BYTES:
                self.close()
                raise Refusal(f"{file} is past the limit of {limits.BLOCK_BYTES:,} bytes in one row group")

    def close(self) -> None:
        self._stream.close()

    def column(self, name: str, rows: np.ndarray) -> pa.Array:
        low, high = int(rows.min()), int(rows.max()) + 1
        start, held = self._held.get(name, (0, ()))
        if not start <= low < high <= start + len(held):
            first = int(np.searchsorted(self._starts, low, "right")) - 1
            ahead = np.searchsorted(self._bytes, self._bytes[first] + _STRETCH_BYTES, "right") - 1
            groups = range(first, int(max(np.searchsorted(self._starts, high), ahead)))
            self._held.pop(name, None)
            held = self._file.read_row_groups(groups, [name], use_threads=False).column(name)
            self._held[name] = start, held = int(self._starts[first]), held
        in_order = high - low == len(rows) and bool((rows[1:] > rows[:-1]).all())
        taken = held.slice(low - start, high - low) if in_order else held.take(rows - start)
        return taken.chunk(0) if taken.num_chunks == 1 else taken.combine_chunks()


def arrays_of(name: str, column: pa.Array) -> dict[str, np.ndarray]:
    """By path. A column without any value gives none, and a record one for each member."""
    column = _plain(column)
    if column.null_count == len(column):
        return {}
    if not pa.types.is_struct(column.type):
        return {name: _values(name, column)}
    members = dict(zip(column.type.names, column.flatten(), strict=True))
    # A picture is a record of its bytes and its file's name.
    paths = {key: name if key == "bytes" else f"{name}/{key}" for key in members}
    return {path: array for key in members for path, array in arrays_of(paths[key], members[key]).items()}


def _plain(column: pa.Array) -> pa.Array:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _values(name: str, column: pa.Array) -> np.ndarray:
    shape, items, lengths = [len(column)], column, []
    empty = False
    while isinstance(items, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        empty |= items.null_count > 0
        if isinstance(items, pa.FixedSizeListArray):
            lengths.append(np.array([items.type.list_size]))
        else:
            lengths.append(np.diff(items.offsets.to_numpy()))
        shape.append(int(lengths[-1].max(initial=0)))
        items = _plain(items.flatten())
    even = all((each == size).all() for each, size in zip(lengths, shape[1:], strict=True))
    kind = items.type
    binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    if binary or pa.types.is_primitive(kind):
        # An empty float is NaN. Anything else would have to be made up.
        if empty or (items.null_count and not pa.types.is_floating(kind)):
            raise Refusal(f"column {name} has rows without a value")
        flat = items.to_numpy(zero_copy_only=False)
        if binary and even:
            return objects([np.frombuffer(item, np.uint8) for item in flat], ENCODED).reshape(shape)
        if even and not flat.dtype.hasobject:
            return flat.reshape(shape)
        if len(lengths) == 1 and flat.dtype.kind in "biuf":
            ragged = np.dtype(object, metadata={"vlen": flat.dtype})
            return objects(np.split(flat, np.cumsum(lengths[0])[:-1]), ragged)
    elif (pa.types.is_string(kind) or pa.types.is_large_string(kind)) and even and not empty:
        return objects([text or "" for text in items.to_pylist()], TEXTS).reshape(shape)
    return objects([json.dumps(row, default=str) for row in column.to_pylist()], TEXTS)
