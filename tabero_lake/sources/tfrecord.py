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
        if len(header) < _HEADER.size or header[8:] != masked_crc(header[:8]):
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
    if masked_crc(record.whole()) != stored:
        raise Refusal("its record does not match its checksum; copy or download the file again")


def features(example: Part) -> dict[str, Part]:
    """Where each key's values are. protobuf would read and parse the whole record, pictures too, for each array."""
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
    from google.protobuf.message import DecodeError

    try:
        lists = _feature_type().FromString(feature).ListFields()
    except DecodeError:
        raise Refusal("a feature is not a whole list of bytes, floats or integers") from None
    if len(lists) != bool(feature):
        raise Refusal("a feature is not one list of bytes, floats or integers")
    kind, items = (lists[0][0].number, lists[0][1].value) if lists else (_BYTES_LIST, [])
    if kind != _BYTES_LIST:
        return np.array(items, np.float32 if kind == _FLOAT_LIST else np.int64)
    if len(items) > limits.TEXT_ITEMS:
        raise Refusal(f"a feature is past the limit of {limits.TEXT_ITEMS:,} items")
    return list(items)


@cache
def _feature_type() -> Any:
    """`tf.train.Feature`, in a pool of its own so that it never meets TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="feature.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    for number, item in {_BYTES_LIST: "BYTES", _FLOAT_LIST: "FLOAT", _INT64_LIST: "INT64"}.items():
        listed = file.message_type.add(name=item)
        listed.field.add(name="value", number=1, type=f"TYPE_{item}", label="LABEL_REPEATED")
        feature.field.add(name=item.lower(), number=number, type="TYPE_MESSAGE", type_name=f".{item}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Feature"))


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


def masked_crc(*pieces: Any) -> bytes:
    crc = reduce(google_crc32c.extend, pieces, 0)
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
