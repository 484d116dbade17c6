"""TFRecord files of `tf.train.Example` messages, without TensorFlow.

A message is kept as a list of pieces, so that the arrays and pictures in it are never joined in memory.
"""

import struct
from collections.abc import Iterable, Mapping
from typing import BinaryIO

import numpy as np

from tabero_lake.sources.tfrecord import BYTES_LIST, FLOAT_LIST, INT64_LIST, masked_crc

Pieces = list[bytes | np.ndarray]

# Protocol buffers cannot be parsed beyond this size.
LARGEST_RECORD = 2**31 - 1


def bytes_feature(values: Iterable[bytes | np.ndarray]) -> Pieces:
    return _field(BYTES_LIST, [piece for value in values for piece in (_header(1, len(value)), value)])


def text_feature(text: str, repeats: int) -> Pieces:
    encoded = text.encode(errors="replace")
    return _field(BYTES_LIST, [(_header(1, len(encoded)) + encoded) * repeats])


def float_feature(arrays: Iterable[np.ndarray]) -> Pieces:
    return _field(FLOAT_LIST, _field(1, [raw(array.astype(np.float32, copy=False)) for array in arrays]))


def integer_feature(arrays: Iterable[np.ndarray]) -> Pieces:
    return _field(INT64_LIST, _field(1, list(map(_varints, arrays))))


def raw(array: np.ndarray) -> np.ndarray:
    """The little-endian bytes of an array, in C order."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


def example(features: Mapping[str, Pieces]) -> Pieces:
    entries = (_field(1, _field(1, [key.encode()]) + _field(2, value)) for key, value in features.items())
    return _field(1, [piece for entry in entries for piece in entry])


def size(pieces: Pieces) -> int:
    return sum(map(len, pieces))


def write_record(file: BinaryIO, pieces: Pieces) -> None:
    length = struct.pack("<Q", size(pieces))
    file.writelines([length, masked_crc(length), *pieces, masked_crc(*pieces)])  # type: ignore[list-item]


def _field(number: int, pieces: Pieces) -> Pieces:
    return [_header(number, size(pieces)), *pieces]


def _header(number: int, length: int) -> bytes:
    return bytes([number << 3 | 2]) + _varint(length)


def _varints(values: np.ndarray) -> np.ndarray:
    """Seven bits in each byte, the lowest first. The eighth says that more follow."""
    if values.dtype == bool:
        return values.astype(np.uint8).reshape(-1)
    numbers = values.astype(np.int64).view(np.uint64).reshape(-1, 1)
    groups = numbers >> np.arange(0, max(1, int(numbers.max()).bit_length()), 7, dtype=np.uint64)
    more = groups > 0x7F
    return (groups.astype(np.uint8) & 0x7F | more.astype(np.uint8) << 7)[
        np.insert(more[:, :-1], 0, True, axis=1)
    ]


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
