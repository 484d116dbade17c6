"""TFRecord files of `tf.train.Example` messages, read without TensorFlow. Bad bytes raise only `Refusal`."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import google_crc32c
import numpy as np

from tabero_lake.errors import Refusal
from tabero_lake.sources import limits

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5

Values = list[bytes] | np.ndarray


class Part(NamedTuple):
    """A stretch of a file. Slices are read on demand, so that a large feature costs nothing until it is wanted."""

    file: BinaryIO
    offset: int
    size: int

    def read(self, start: int, stop: int) -> bytes:
        self.file.seek(self.offset + start)
        return self.file.read(min(stop, self.size) - start)

    def whole(self) -> bytes:
        return self.read(0, self.size)

    def fields(self, number: int) -> Iterator["Part"]:
        """The nested messages, or strings, with this field number."""
        position = 0
        while position < self.size:
            found, wire, start, stop = _field(self.read(position, position + 20), 0, self.size - position)
            if (found, wire) == (number, _DELIMITED):
                yield Part(self.file, self.offset + position + start, stop - start)
            position += stop


def records(file: BinaryIO, size: int) -> Iterator[Part]:
    """From their headers alone. Nothing after a bad header can be found."""
    position = 0
    while position < size:
        header = Part(file, position, _HEADER.size).whole()
        if len(header) < _HEADER.size or _HEADER.unpack(header)[1] != _masked_crc(header[:8]):
            raise Refusal(f"it has no valid record at byte {position:,}")
        record = Part(file, position + _HEADER.size, _HEADER.unpack(header)[0])
        position = record.offset + record.size + _CHECKSUM.size
        if position > size:
            raise Refusal(f"it is truncated: expected at least {position:,} bytes, found {size:,}")
        yield record


def check(record: Part) -> None:
    if record.size > limits.BLOCK_BYTES:
        raise Refusal(f"its record is past the limit of {limits.BLOCK_BYTES:,} bytes")
    stored = Part(record.file, record.offset + record.size, _CHECKSUM.size).whole()
    if _CHECKSUM.pack(_masked_crc(record.whole())) != stored:
        raise Refusal("its record does not match its checksum; copy or download the file again")


def features(example: Part) -> dict[str, Part]:
    """Where each key's values are."""
    found = {}
    entries = (entry for table in example.fields(1) for entry in table.fields(1))
    for count, entry in enumerate(entries):
        if count >= limits.FIELDS:
            raise Refusal(f"its record is past the limit of {limits.FIELDS:,} features")
        key, value = next(entry.fields(1), None), next(entry.fields(2), entry._replace(size=0))
        found[key.whole().decode(errors="surrogateescape") if key else ""] = value
    return found


def values(feature: bytes) -> Values:
    """Byte strings, float32 or int64."""
    if not feature:
        return []
    kind, wire, start, stop = _field(feature, 0, len(feature))
    if kind not in (_BYTES_LIST, _FLOAT_LIST, _INT64_LIST) or wire != _DELIMITED or stop != len(feature):
        raise Refusal("a feature is not one list of bytes, floats or integers")
    # Numbers may come packed or one by one. Joined, both are the packed form.
    alone = {_BYTES_LIST: _DELIMITED, _FLOAT_LIST: _FIXED_32, _INT64_LIST: _VARINT}[kind]
    items: list[bytes] = []
    while start < stop:
        begin = start
        number, wire, first, start = _field(feature, start, stop)
        if number != 1 or wire not in (_DELIMITED, alone):
            raise Refusal("a list holds something other than its values")
        if not items and wire == _DELIMITED and _repeats(feature, begin, first, start):
            items = [feature[at : at + start - first] for at in range(first, stop + 1, start - begin)]
            break
        items.append(feature[first:start])
        if len(items) > limits.TEXT_ITEMS:
            raise Refusal(f"a feature is past the limit of {limits.TEXT_ITEMS:,} items")
    if kind == _BYTES_LIST:
        return items
    packed = b"".join(items)
    if kind == _INT64_LIST:
        return _integers(np.frombuffer(packed, np.uint8))
    if len(packed) % 4:
        raise Refusal("a list of floats ends within a number")
    return np.frombuffer(packed, "<f4")


def _repeats(data: bytes, begin: int, content: int, end: int) -> bool:
    """Whether all items have the header, and so the size, of the first. Steps mostly do, and need no parsing."""
    count, rest = divmod(len(data) - begin, end - begin)
    headers = (data[at :: end - begin] == data[at : at + 1] * count for at in range(begin, content))
    return not rest and count <= limits.TEXT_ITEMS and all(headers)


def _integers(data: np.ndarray) -> np.ndarray:
    if data.max(initial=0) < 0x80:
        return data.astype(np.int64)
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    if lengths.sum() != len(data) or lengths.max(initial=0) > 10:
        raise Refusal("a list of integers holds a malformed number")
    numbers = data[ends].astype(np.uint64)
    for back in range(1, lengths.max(initial=0)):
        longer = np.flatnonzero(lengths > back)
        numbers[longer] = numbers[longer] << np.uint64(7) | data[ends[longer] - back] & 0x7F
    return numbers.view(np.int64)


def _field(data: bytes, position: int, end: int) -> tuple[int, int, int, int]:
    """The number and wire type of the field at `position`, and where its content starts and stops."""
    tag, start = _varint(data, position)
    wire = tag & 7
    if wire == _DELIMITED:
        length, start = _varint(data, start)
    elif wire == _VARINT:
        length = _varint(data, start)[1] - start
    elif wire in (_FIXED_32, _FIXED_64):
        length = 4 if wire == _FIXED_32 else 8
    else:
        raise Refusal("its record is not a tf.train.Example")
    if start + length > end:
        raise Refusal("a field of its record runs past its end")
    return tag >> 3, wire, start, start + length


def _varint(data: bytes, position: int) -> tuple[int, int]:
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise Refusal("its record holds a malformed number")


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
