"""TFRecord files of `tf.train.Example` messages, read without TensorFlow. Bad bytes raise only `Refusal`."""

import struct
from collections.abc import Iterator
from functools import cache, reduce
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np

from tabero_lake.errors import Refusal
from tabero_lake.sources import limits

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5


Bytes = bytes | memoryview
Values = list[bytes] | np.ndarray


class Part(NamedTuple):
    """A stretch of a file. Slices are read on demand, so that a large feature costs nothing until it is wanted."""

    file: BinaryIO | memoryview
    offset: int
    size: int

    def read(self, start: int, stop: int) -> Bytes:
        file, offset, size = self
        if isinstance(file, memoryview):
            return file[offset + start : offset + min(stop, size)]
        file.seek(offset + start)
        return file.read(min(stop, size) - start)

    def whole(self) -> Bytes:
        return self.read(0, self.size)

    def fields(self, last: int) -> Iterator[tuple[int, "Part"]]:
        """The nested messages, or strings, with a field number up to `last`."""
        position, (file, offset, size) = 0, self
        while position < size:
            number, wire, start, stop = _field(self.read(position, position + 20), size - position)
            if wire == _DELIMITED and 0 < number <= last:
                yield number, Part(file, offset + position + start, stop - start)
            position += stop


def records(file: BinaryIO, size: int) -> Iterator[Part]:
    """From their headers alone. Nothing after a bad header can be found."""
    position = 0
    while position < size:
        header = Part(file, position, _HEADER.size).whole()
        if len(header) < _HEADER.size or header[8:] != masked_crc(header[:8]):
            raise Refusal(f"it has no valid record at byte {position:,}")
        record = Part(file, position + _HEADER.size, _HEADER.unpack(header)[0])
        position = record.offset + record.size + _CHECKSUM.size
        if position > size:
            raise Refusal(f"it is truncated: expected at least {position:,} bytes, found {size:,}")
        yield record


def checked(record: Part) -> Part:
    """The same record in memory, so that it need not be read again."""
    if record.size > limits.BLOCK_BYTES:
        raise Refusal(f"its record is past the limit of {limits.BLOCK_BYTES:,} bytes")
    data = record.whole()
    if masked_crc(data) != Part(record.file, record.offset + record.size, _CHECKSUM.size).whole():
        raise Refusal("its record does not match its checksum; copy or download the file again")
    return Part(memoryview(data), 0, record.size)


def features(example: Part) -> dict[str, Part]:
    """Where each key's values are. protobuf would read and parse the whole record, pictures too, for each array."""
    found = {}
    entries = (dict(entry.fields(2)) for _, table in example.fields(1) for _, entry in table.fields(1))
    for count, entry in enumerate(entries):
        if count >= limits.FIELDS:
            raise Refusal(f"its record is past the limit of {limits.FIELDS:,} features")
        key = str(entry[1].whole(), "utf-8", "surrogateescape") if 1 in entry else ""
        found[key] = entry.get(2) or example._replace(size=0)
    return found


def values(feature: Bytes) -> Values:
    """Byte strings, float32 or int64."""
    # Writers pack floats in one run, which is an array as it lies.
    start = _sole_field(feature, 0, FLOAT_LIST)
    if start and (start := _sole_field(feature, start, 1)) and not (len(feature) - start) % 4:
        return np.frombuffer(feature, "<f4", offset=start)

    from google.protobuf.message import DecodeError

    try:
        lists = _feature_type().FromString(feature).ListFields()
    except DecodeError:
        raise Refusal("a feature is not a whole list of bytes, floats or integers") from None
    if len(lists) != bool(feature):
        raise Refusal("a feature is not one list of bytes, floats or integers")
    kind, items = (lists[0][0].number, lists[0][1].value) if lists else (BYTES_LIST, [])
    if kind != BYTES_LIST:
        return np.array(items, np.float32 if kind == FLOAT_LIST else np.int64)
    if len(items) > limits.TEXT_ITEMS:
        raise Refusal(f"a feature is past the limit of {limits.TEXT_ITEMS:,} items")
    return list(items)


@cache
def _feature_type() -> Any:
    """`tf.train.Feature`, in a pool of its own so that it never meets TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="feature.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    for number, item in {BYTES_LIST: "BYTES", FLOAT_LIST: "FLOAT", INT64_LIST: "INT64"}.items():
        listed = file.message_type.add(name=item)
        listed.field.add(name="value", number=1, type=f"TYPE_{item}", label="LABEL_REPEATED")
        feature.field.add(name=item.lower(), number=number, type="TYPE_MESSAGE", type_name=f".{item}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Feature"))


def _sole_field(data: Bytes, position: int, number: int) -> int:
    """Where its content starts, if all that follows is one message or string with this number. Otherwise 0."""
    if position == len(data) or data[position] != number << 3 | _DELIMITED:
        return 0
    length, start = _varint(data, position + 1)
    return start if start + length == len(data) else 0


def _field(data: Bytes, end: int) -> tuple[int, int, int, int]:
    """The number and wire type of the first field, and where its content starts and stops."""
    tag, start = _varint(data, 0)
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


def _varint(data: Bytes, position: int) -> tuple[int, int]:
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    value = shift = 0
    for byte in data[position : position + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, position + shift // 7
    raise Refusal("its record holds a malformed number")


def masked_crc(*pieces: Any) -> bytes:
    crc = reduce(google_crc32c.extend, pieces, 0)
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
