"""The features that TensorFlow Datasets declares, and how each is restored from a record's lists."""

import io
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.model.values import ENCODED, TEXTS, is_number, objects
from tabero_lake.sources import limits
from tabero_lake.sources.container import Header, Refusal
from tabero_lake.sources.tfrecord import Values

STEPS = "steps/"


class Leaf(NamedTuple):
    key: str
    dtype: str  # NumPy's name, or "string"
    shape: tuple[int, ...]  # of one item; -1 where it varies
    encoding: str  # "none", "bytes", "zlib" or "image"
    sequences: int  # how many it lies within, `steps` included
    description: str

    @property
    def stays_encoded(self) -> bool:
        return self.encoding == "image" and self.dtype == "uint8"


class Column(NamedTuple):
    """An array whose rows are decoded only when they are read."""

    header: Header
    read: Callable[[slice], np.ndarray]

    @classmethod
    def of(cls, array: np.ndarray) -> "Column":
        return cls(Header(array.shape, array.dtype), lambda rows: array[rows] if array.ndim else array)


def leaves(node: Any, key: str = "", sequences: int = 0) -> Iterator[Leaf]:
    """Those of features.json. The lists of a kind of feature that is not known here are kept as they are."""
    if key.count("/") + sequences > limits.DEPTH:
        raise Refusal(f"features.json is past the limit of {limits.DEPTH} levels of nesting")
    description = str(node.get("description", ""))
    if "featuresDict" in node:
        for name, child in node["featuresDict"].get("features", {}).items():
            yield from leaves(child, f"{key}/{name}" if key else name, sequences)
    elif "sequence" in node:
        yield from leaves(node["sequence"]["feature"], key, sequences + 1)
    elif "text" in node or "classLabel" in node:
        yield Leaf(key, "string" if "text" in node else "int64", (), "none", sequences, description)
    elif body := node.get("tensor") or node.get("image"):
        shape = tuple(int(size) for size in body.get("shape", {}).get("dimensions", ()))
        encoding = "image" if "image" in node else str(body.get("encoding") or "none").lower()
        dtype = str(body.get("dtype", "uint8"))
        yield Leaf(
            key, "string" if dtype in ("str", "object") else dtype, shape, encoding, sequences, description
        )


def columns(leaf: Leaf, lists: dict[str, Values]) -> dict[str, Column]:
    """`lists` and the result are by what follows the leaf's key, which is mostly nothing."""
    if set(lists) == {""}:
        column = _items(leaf, lists[""])
        if leaf.sequences:
            return {"": column}
        if column.header.shape[0] != 1:
            raise Refusal(f"it holds {column.header.shape[0]} items, and one is declared")
        return {"": Column.of(column.read(slice(None)).reshape(column.header.shape[1:]))}
    if set(lists) == {"/shape", "/value"}:
        shapes = np.asarray(lists["/shape"]).reshape(-1, len(leaf.shape))
        if len(np.unique(shapes, axis=0)) == 1:
            return columns(leaf._replace(shape=tuple(shapes[0].tolist())), {"": lists["/value"]})
        return {"": _items(leaf._replace(shape=(-1,)), lists["/value"]), "/shape": Column.of(shapes)}
    flat = "/ragged_flat_values"
    if flat in lists:
        items = _items(leaf, lists[flat])
        lengths = [np.asarray(lists[f"/ragged_row_lengths_{level}"]) for level in range(len(lists) - 1)]
        if lengths and all(len(np.unique(each)) == 1 for each in lengths):
            shape = (len(lengths[0]), *(int(each[0]) for each in lengths), *items.header.shape[1:])
            return {"": Column.of(items.read(slice(None)).reshape(shape))}
        return {end: items if end == flat else as_found(each) for end, each in lists.items()}
    return {end: as_found(each) for end, each in lists.items()}


def as_found(values: Values) -> Column:
    return Column.of(values if isinstance(values, np.ndarray) else _strings(values))


def _items(leaf: Leaf, values: Values) -> Column:
    """One row for each item."""
    if len(values) and isinstance(values, list) != (leaf.dtype == "string" or leaf.encoding != "none"):
        raise Refusal(f"it is not stored as {leaf.dtype} with the encoding {leaf.encoding}")
    if leaf.stays_encoded:
        return Column.of(objects([np.frombuffer(item, np.uint8) for item in values], ENCODED))
    if leaf.encoding == "none":
        flat = _strings(list(values)) if leaf.dtype == "string" else _cast(np.asarray(values), _dtype(leaf))
        size = math.prod(leaf.shape)
        if size > 0 and len(flat) % size:
            raise Refusal(f"its {len(flat):,} values do not make items of the shape {leaf.shape}")
        return Column.of(flat.reshape(-1 if size > 0 else 1, *leaf.shape) if size else flat.reshape(0, 0))

    def read(rows: slice) -> np.ndarray:
        found = np.empty((len(values[rows]), *leaf.shape), _dtype(leaf))
        for number, item in enumerate(values[rows]):
            found[number] = _decode(leaf, item)
        return found

    if -1 not in leaf.shape:
        return Column(Header((len(values), *leaf.shape), _dtype(leaf)), read)
    items, total = [], 0
    for item in values:
        items.append(_decode(leaf, item))
        if (total := total + items[-1].nbytes) > limits.TEXT_BYTES:
            raise Refusal(f"it is past the limit of {limits.TEXT_BYTES:,} bytes in a field of varying shape")
    if len({item.shape for item in items}) == 1:
        return Column.of(np.stack(items))
    return Column.of(
        objects([item.ravel() for item in items], np.dtype(object, metadata={"vlen": _dtype(leaf)}))
    )


def _dtype(leaf: Leaf) -> np.dtype:
    if not is_number(dtype := np.dtype(leaf.dtype)):
        raise Refusal(f"its type {leaf.dtype} is not one of numbers")
    return dtype


def _cast(numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Every integer type is stored as int64, in which uint64 wraps."""
    cast = numbers.astype(dtype, copy=False)
    fits = dtype.kind == "f" or dtype == np.uint64 or np.array_equal(cast, numbers)
    if len(numbers) and not (fits and (dtype.kind == "f") == (numbers.dtype.kind == "f")):
        raise Refusal(f"its values are not of the declared type {dtype}")
    return cast


def _strings(items: list[bytes]) -> np.ndarray:
    try:
        return objects([item.decode() for item in items], TEXTS)
    except UnicodeError:
        return objects([np.frombuffer(item, np.uint8) for item in items], ENCODED)


def _decode(leaf: Leaf, item: bytes) -> np.ndarray:
    dtype = _dtype(leaf).newbyteorder("<")
    if leaf.encoding == "image":
        return _picture(item, leaf.shape, dtype)
    if leaf.encoding == "zlib":
        inflater = zlib.decompressobj()
        item = inflater.decompress(item, limits.ROW_BYTES + 1)
        if not inflater.eof:
            raise Refusal(f"an item is cut short, or past the limit of {limits.ROW_BYTES:,} bytes")
    return np.frombuffer(item, dtype).reshape(leaf.shape)


def _picture(item: bytes, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A PNG of 16 bits, or one whose four bytes in each pixel are a float. Pillow cuts 16-bit colour to 8."""
    import av

    channels = shape[2] if len(shape) > 2 else 1
    pixels = "rgba" if dtype.kind == "f" else {1: "gray16le", 3: "rgb48le", 4: "rgba64le"}[channels]
    try:
        with av.open(io.BytesIO(item), "r", format="png_pipe") as file:
            frame = next(file.decode(video=0))
            if frame.format.name.replace("be", "le") != pixels:
                raise Refusal(f"a picture is {frame.format.name}, which is not {dtype.name}")
            found = np.ascontiguousarray(frame.to_ndarray())
    except (av.FFmpegError, StopIteration):
        raise Refusal("a picture is not a readable PNG") from None
    found = found.view(dtype) if dtype.kind == "f" else found.astype(dtype)
    if any(size not in (-1, real) for size, real in zip(shape, found.shape[:2], strict=False)):
        raise Refusal(f"a picture is {found.shape[:2]}, and {shape} is declared")
    return found.reshape(*found.shape[:2], *shape[2:])
