"""Lossless storage of any array as numbers, as text or as runs of bytes.

A type is written as a short string:

    <f4, |b1             numbers, as NumPy names them
    text:str, text:|S5   text, stored as UTF-8; `str` and `bytes` are of variable length
    bytes:vlen:|u1       runs of bytes, such as a log's pictures, stored as they are
    base64:bytes         anything else, stored element by element as Base64
    base64:vlen:<f4      (elements that are arrays of variable length)
"""

import ast
import base64
import json
from typing import Any

import numpy as np

TEXT, BYTES = "string", "variable_length_bytes"  # as Zarr names them
BYTE_RUNS = "bytes:vlen:|u1"
# Arrays of objects, marked as h5py marks them: of texts, and of encoded pictures or other runs of bytes.
TEXTS = np.dtype(object, metadata={"vlen": str})
ENCODED = np.dtype(object, metadata={"vlen": np.dtype(np.uint8)})


def is_number(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or (dtype.kind, dtype.itemsize) in {
        ("f", 2),
        ("f", 4),
        ("f", 8),
        ("c", 8),
        ("c", 16),
    }


def type_of(values: np.ndarray) -> str | None:
    """None if the values cannot be kept, such as references to HDF5 objects."""
    dtype = values.dtype
    if is_number(dtype):
        return dtype.str
    if dtype.kind in "SU":
        return f"{'text' if _is_utf8(values) else 'base64'}:{dtype.str}"
    if not dtype.hasobject:
        return f"base64:{np.lib.format.dtype_to_descr(dtype)}"
    # h5py names the element type of an object array in its metadata.
    element = dtype.metadata.get("vlen") if dtype.metadata else None
    if element is str or element is bytes:
        return f"text:{element.__name__}" if _is_utf8(values) else "base64:bytes"
    if isinstance(element, np.dtype) and is_number(element):
        return f"base64:vlen:{element.str}"
    return None


def stored_type(type_: str) -> str:
    """The Zarr data type that holds values of this type."""
    return BYTES if type_ == BYTE_RUNS else TEXT if ":" in type_ else np.dtype(type_).name


def numpy_type(type_: str) -> np.dtype:
    name = type_.split(":", 1)[-1]
    if name in ("str", "bytes") or name.startswith("vlen:"):
        return np.dtype(object)
    return np.lib.format.descr_to_dtype(ast.literal_eval(name)) if name.startswith("[") else np.dtype(name)


def to_stored(values: np.ndarray, type_: str) -> np.ndarray:
    if type_ == BYTE_RUNS:
        return _objects(_raw_items(values), values.shape)
    if type_.startswith("text:"):
        items = [item.decode() if isinstance(item, bytes) else str(item) for item in values.flat]
    elif type_.startswith("base64:"):
        items = [base64.b64encode(item).decode() for item in _raw_items(values)]
    else:
        return values
    return _objects(items, values.shape)


def longest_stored(values: np.ndarray, type_: str) -> int:
    """The length of the longest text that `to_stored` makes."""
    if type_.startswith("base64:vlen:"):
        return 4 * -(-max((item.nbytes for item in values.flat), default=0) // 3)
    return max(map(len, to_stored(values, type_).flat), default=0)


def from_stored(stored: np.ndarray, type_: str) -> np.ndarray:
    encoding, _, name = type_.partition(":")
    dtype = numpy_type(type_)
    if not name:
        # Widening may have made a real field complex.
        real = stored.real if stored.dtype.kind == "c" and dtype.kind != "c" else stored
        return real.astype(dtype, copy=False)
    if encoding == "text":
        items = [item.encode() if name == "bytes" or dtype.kind == "S" else item for item in stored.flat]
        return _objects(items, stored.shape).astype(dtype)
    raw = [item if type_ == BYTE_RUNS else base64.b64decode(item) for item in stored.flat]
    if name.startswith("vlen:"):
        return _objects([np.frombuffer(item, name.removeprefix("vlen:")) for item in raw], stored.shape)
    if dtype.hasobject:
        return _objects(raw, stored.shape)
    return np.ndarray(stored.shape, dtype, bytearray(b"".join(raw)))


def pack(value: Any) -> Any:
    """An attribute's value in a form that JSON can hold and `unpack` restores."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        type_ = type_of(array)
        assert type_ is not None, "containers turn other attributes into plain lists"
        numeric = is_number(array.dtype)
        data = (
            base64.b64encode(array.tobytes()).decode()
            if numeric
            else to_stored(array, type_).ravel().tolist()
        )
        return {"type": type_, "shape": array.shape, "scalar": isinstance(value, np.generic), "data": data}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    return {"plain": value}


def unpack(packed: Any) -> Any:
    if "plain" in packed:
        return packed["plain"]
    if "bytes" in packed:
        return base64.b64decode(packed["bytes"])
    if isinstance(packed["data"], str):
        array = np.ndarray(packed["shape"], packed["type"], bytearray(base64.b64decode(packed["data"])))
    else:
        array = from_stored(_objects(packed["data"], packed["shape"]), packed["type"])
    return array[()] if packed["scalar"] else array


def scalar(value: Any) -> bool | int | float | str | None:
    """The plain Python value of an attribute that holds one number or one text, else None."""
    if isinstance(value, np.ndarray | np.generic):
        if value.size != 1 or not (value.dtype.kind in "SUO" or is_number(value.dtype)):
            return None
        value = value.item()
    if isinstance(value, str):
        value = value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, bool | int | float) else None


def json_object(value: Any) -> dict[str, Any]:
    """The JSON object in an attribute. Anything else gives an empty one; the attribute is kept anyway."""
    try:
        parsed = json.loads(str(scalar(value)))
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _is_utf8(values: np.ndarray) -> bool:
    try:
        for item in values.flat:
            item.decode() if isinstance(item, bytes) else item.encode()
    except UnicodeError:
        return False
    return True


def _raw_items(values: np.ndarray) -> list[bytes]:
    if not values.dtype.hasobject:
        data, size = values.tobytes(), values.dtype.itemsize
        return [data[index * size : (index + 1) * size] for index in range(values.size)]
    return [
        item.encode(errors="surrogateescape") if isinstance(item, str) else bytes(item)
        for item in values.flat
    ]


def objects(items: list[Any], dtype: np.dtype) -> np.ndarray:
    return np.fromiter(items, dtype, len(items))


def _objects(items: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    return objects(items, np.dtype(object)).reshape(shape)
