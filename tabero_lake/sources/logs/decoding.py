"""Turns a topic's messages into a table: by each field's path in the message, a column with a row for each."""

import base64
import json
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from rosbags.interfaces import Nodetype
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.base import normalize_fieldname
from rosbags.typesys.msg import normalize_msgtype

from tabero_lake.errors import Refusal
from tabero_lake.model.text import natural_key
from tabero_lake.sources import limits
from tabero_lake.sources.adapters.robot_log import short_type
from tabero_lake.sources.container import READ_ERRORS
from tabero_lake.sources.logs.inbox import Channel, Messages
from tabero_lake.sources.logs.records import ZSTD
from tabero_lake.sources.spool import Placed
from tabero_lake.sources.tables import Table, merged, stacked

Row = dict[str, Any]
_ERRORS = (*READ_ERRORS, SerdeError, TypesysError, struct.error, zstandard.ZstdError, AssertionError)
_DTYPES = {"byte": "int8", "char": "uint8"}
_NO_MEMBER = "structure_needs_at_least_one_member"
_FEWEST_ALIKE = 16  # fewer messages are quicker one by one


class Decoder:
    """Raises a Refusal where it cannot read the channel at all. `msgs` is a folder of .msg files."""

    def __init__(self, channel: Channel, msgs: str) -> None:
        self._encoding = channel.encoding
        self._read: Callable[[memoryview], Row]
        try:
            if channel.encoding in ("cdr", "ros1"):
                self._ros = _Ros(channel, msgs)
                self._read = self._ros.row
            elif channel.encoding == "json":
                self._read = partial(_json_row, short_type(channel.type))
            elif channel.encoding == "protobuf":
                self._read = _protobuf_reader(channel)
            else:
                raise Refusal(f"its encoding {channel.encoding!r} is not one of cdr, ros1, json and protobuf")
        except Refusal:
            raise
        except _ERRORS as error:
            raise Refusal(
                f"the definition of its type {channel.type} cannot be read ({error!s:.200})"
            ) from None

    def decode(self, messages: Messages, one_by_one: bool) -> tuple[Table, np.ndarray]:
        """A table of the messages that could be decoded, and which those are."""
        done, parts = np.zeros(len(messages.times), bool), []
        if self._encoding == "cdr" and messages.one(0)[:4] == ZSTD:
            with suppress(zstandard.ZstdError):
                plain = [zstandard.decompress(messages.one(n), limits.ROW_BYTES) for n in range(len(done))]
                messages = Messages.of(messages.times, plain)
        if self._encoding in ("cdr", "ros1") and not one_by_one and not self._ros.has_bytes:
            parts = self._ros.tables(messages)
        for rows, _ in parts:
            done[rows] = True
        singles = {}
        for number in np.flatnonzero(~done).tolist():
            with suppress(*_ERRORS):
                singles[number] = self._read(messages.one(number))
                if not one_by_one and messages.offsets[number] >= 0:
                    _point_at(singles[number], messages, number)
                done[number] = True
        places = np.cumsum(done) - 1
        try:
            parts += [(np.array(list(singles)), stacked(list(singles.values())))] if singles else []
            return merged(int(done.sum()), [(places[rows], table) for rows, table in parts]), done
        except Refusal:  # their shapes are too far apart
            return {}, np.zeros_like(done)


def _point_at(row: Row, messages: Messages, number: int) -> None:
    """Note where in the file a picture's bytes are, so that the spool need not copy them."""
    if isinstance(data := row.get("data"), bytes):
        start, size = int(messages.starts[number]), int(messages.sizes[number])
        at = messages.data.find(data[:64], start, start + size - len(data) + 64)
        if at >= 0 and messages.data.startswith(data, at, start + size):
            row["data"] = placed = Placed(data)
            placed.file, placed.offset = messages.file, int(messages.offsets[number]) + at - start


def _below(path: str, row: Row) -> Row:
    return {f"{path}/{name}".removesuffix("/"): value for name, value in row.items()}


class _Ros:
    def __init__(self, channel: Channel, msgs: str) -> None:
        self._type, self._cdr = normalize_msgtype(channel.type), channel.encoding == "cdr"
        known = (
            _standard_types(self._cdr) | _own_types(msgs) | _types_in(channel.definition.decode(), self._type)
        )
        self._fields: dict[str, list[Any]] = {}
        self.has_bytes = False
        self._gather(self._type, known)
        self._store = get_typestore(Stores.EMPTY)
        self._store.register({name: ([], fields) for name, fields in self._fields.items()})
        self._store.get_msgdef(self._type)

    def _gather(self, type_: str, known: dict[str, Any]) -> None:
        if type_ not in known:
            raise Refusal(f"the type {type_} is unknown; name a folder with its .msg file with --msgs")
        self._fields[type_] = fields = known[type_][1] or [(_NO_MEMBER, (Nodetype.BASE, ("uint8", 0)))]
        # rosbags makes code of a definition, so nothing but plain names may reach it.
        if not re.fullmatch(r"[\w/]+", "".join([type_, *(name for name, _ in fields)]), re.ASCII):
            raise ValueError("a name is not an identifier")
        for _, (kind, detail) in fields:
            self.has_bytes |= self._is_bytes(kind, detail)
            inner, name = (kind, detail) if kind in (Nodetype.BASE, Nodetype.NAME) else detail[0]
            if inner == Nodetype.NAME and name not in self._fields:
                self._gather(name, known)

    def _is_bytes(self, kind: Nodetype, detail: Any) -> bool:
        of_octets = kind == Nodetype.SEQUENCE and detail[0][1][0] in ("uint8", "byte", "char")
        return of_octets and not self._type.endswith("MultiArray")

    def row(self, message: memoryview) -> Row:
        """As the library deserialises it."""
        deserialise = self._store.deserialize_cdr if self._cdr else self._store.deserialize_ros1
        return self._flat(deserialise(message, self._type), self._type)

    def _flat(self, message: Any, type_: str) -> Row:
        row: Row = {}
        for name, (kind, detail) in self._fields[type_]:
            value = None if name == _NO_MEMBER else getattr(message, normalize_fieldname(name))
            if kind == Nodetype.NAME:
                row |= _below(name, self._flat(value, detail))
            elif value is None:
                continue
            elif kind == Nodetype.BASE:
                row[name] = value if detail[0] == "string" else _dtype(detail[0]).type(value)
            elif self._is_bytes(kind, detail):
                row[name] = value.tobytes()
            elif detail[0][0] == Nodetype.NAME:
                row |= _below(name, stacked([self._flat(each, detail[0][1]) for each in value]))
            elif len(value):
                row[name] = np.array(value, object) if isinstance(value, list) else value
        return row

    def tables(self, messages: Messages) -> list[tuple[np.ndarray, Table]]:
        """Messages that agree in every length and text have their numbers in the same places, as an array has."""
        found, (sizes, counts) = [], np.unique(messages.sizes, return_counts=True)
        for size in sizes[(counts >= _FEWEST_ALIKE) & (sizes > 0)]:
            matrix = messages.matrix(rows := np.flatnonzero(messages.sizes == size))
            with suppress(*_ERRORS):
                while len(rows) >= _FEWEST_ALIKE:
                    self.row(messages.one(rows[0]))  # the library checks the layout
                    (first := _View(matrix[:1], self._fields, self._cdr)).message(self._type)
                    alike = (matrix[:, first.layout] == matrix[0, first.layout]).all(axis=1)
                    if alike.sum() < _FEWEST_ALIKE:
                        break
                    view = _View(matrix if alike.all() else matrix[alike], self._fields, self._cdr)
                    found.append((rows[alike], view.table(self._type)))
                    rows, matrix = rows[~alike], matrix[~alike]
        return found


class _View:
    """Walks through messages of one layout, each a row of bytes."""

    def __init__(self, matrix: np.ndarray, fields: dict[str, list[Any]], cdr: bool) -> None:
        self._matrix, self._fields, self._cdr = matrix, fields, cdr
        self._at, self._order = (4, "<" if matrix[0, 1] else ">") if cdr else (0, "<")
        self.layout = [0, 1] if cdr else []  # the bytes that it has relied on

    def table(self, type_: str) -> Table:
        columns, rows = self.message(type_).items(), len(self._matrix)
        return {path: np.broadcast_to(values, (rows, *values.shape[1:])) for path, values in columns}

    def message(self, type_: str) -> Table:
        """A text has one row, which stands for all."""
        table: Table = {}
        for name, (kind, detail) in self._fields[type_]:
            if name == _NO_MEMBER:
                self._at += self._cdr
            elif kind in (Nodetype.BASE, Nodetype.NAME):
                table |= _below(name, self._one(kind, detail))
            elif count := detail[1] if kind == Nodetype.ARRAY else self._length():
                inner, about = detail[0]
                if inner == Nodetype.BASE and about[0] != "string":
                    table[name] = self._numbers(about[0], count)
                    continue
                items = [self._one(inner, about) for _ in range(count)]
                table |= _below(name, _side_by_side(items))
        return table

    def _one(self, kind: Nodetype, detail: Any) -> Table:
        if kind == Nodetype.NAME:
            return self.message(detail)
        if detail[0] != "string":
            return {"": self._numbers(detail[0], 1)[:, 0]}
        size = self._length()
        self.layout += range(self._at, self._at + size)
        text = self._matrix[0, self._at : self._at + size - self._cdr].tobytes().decode()
        self._at += size
        return {"": np.array([text], object)}

    def _length(self) -> int:
        length = int(self._numbers("uint32", 1)[0, 0])
        self.layout += range(self._at - 4, self._at)
        return length

    def _numbers(self, name: str, count: int) -> np.ndarray:
        dtype = _dtype(name)
        start = self._at + (-(self._at - 4) % dtype.itemsize if self._cdr else 0)
        self._at = start + count * dtype.itemsize
        values = self._matrix[:, start : self._at]
        return values != 0 if name == "bool" else values.view(self._order + dtype.str[1:]).astype(dtype)


def _side_by_side(items: list[Table]) -> Table:
    """The items of a sequence along each column's second axis."""
    turned = [{path: np.moveaxis(values, 0, -1)[None] for path, values in item.items()} for item in items]
    whole = merged(len(items), [(slice(n, n + 1), item) for n, item in enumerate(turned)])
    return {path: np.moveaxis(values, -1, 0) for path, values in whole.items()}


@cache
def _dtype(name: str) -> np.dtype:
    return np.dtype(_DTYPES.get(name, name))


@cache
def _standard_types(cdr: bool) -> dict[str, Any]:
    return dict(get_typestore(Stores.ROS2_HUMBLE if cdr else Stores.ROS1_NOETIC).fielddefs)


def _own_types(folder: str) -> dict[str, Any]:
    """Of PACKAGE/msg/NAME.msg or PACKAGE/NAME.msg, at any depth."""
    types: dict[str, Any] = {}
    for file in (
        sorted(Path(folder).rglob("*.msg"), key=lambda file: natural_key(str(file))) if folder else ()
    ):
        package = file.parents[file.parent.name == "msg"].name
        with suppress(*_ERRORS):  # a type that needs it is then unknown
            types |= _types_in(file.read_text(), f"{package}/msg/{file.stem}")
    return types


@cache
def _types_in(definition: str, type_: str) -> dict[str, Any]:
    if not definition.strip():
        return {}
    if not re.search(r"^\s*module \w+\s*\{", definition, re.MULTILINE):
        return dict(get_types_from_msg(definition, type_))
    files = filter(str.strip, re.split(r"^=+\nIDL: .*\n", definition, flags=re.MULTILINE))
    return {name: fields for text in files for name, fields in get_types_from_idl(text).items()}


def _json_row(kind: str, message: memoryview) -> Row:
    value = json.loads(bytes(message))
    row = _plain_row(value if isinstance(value, dict) else {"data": value})
    if kind.endswith(("Image", "Video")) and (data := row.get("data")) is not None:
        row["data"] = base64.b64decode(data, validate=True) if isinstance(data, str) else bytes(data.tolist())
    return row


def _plain_row(value: Any) -> Row:
    """A value of JSON's kinds, or NumPy's. A single one has the path ""."""
    if isinstance(value, dict):
        return {
            path: own for key, each in value.items() for path, own in _below(key, _plain_row(each)).items()
        }
    if isinstance(value, list):
        return stacked(list(map(_plain_row, value)))
    if type(value) is int and not -(2**63) <= value < 2**63:
        value = str(value)
    if isinstance(value, str):
        value = value.encode(errors="backslashreplace").decode()
    return {} if value is None else {"": value}


def _protobuf_reader(channel: Channel) -> Callable[[memoryview], Row]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

    pool, dtypes = descriptor_pool.DescriptorPool(), (None, "i4", "i8", "u4", "u8", "f8", "f4", "?", "i4")

    def add(name: str) -> None:
        if file := files.pop(name, None):
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    def item(field: Any, value: Any) -> Any:
        if field.message_type:
            return plain(value)
        return value if isinstance(value, str | bytes) else np.dtype(dtypes[field.cpp_type]).type(value)

    def plain(whole: Any) -> Row:
        row = {}
        for field in whole.DESCRIPTOR.fields:
            value = getattr(whole, field.name)
            if field.message_type and field.message_type.GetOptions().map_entry:
                inner = field.message_type.fields_by_name["value"]
                row[field.name] = {str(key): item(inner, value[key]) for key in sorted(value)}
            elif hasattr(value, "extend") and not isinstance(value, message.Message):
                row[field.name] = [item(field, each) for each in value]  # type: ignore[assignment]
            elif not field.has_presence or whole.HasField(field.name):
                row[field.name] = item(field, value)
        return row

    def read(data: memoryview) -> Row:
        try:
            return _plain_row(plain(type_.FromString(bytes(data))))
        except message.DecodeError as error:
            raise ValueError(error) from None

    try:
        files = {
            file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(channel.definition).file
        }
    except message.DecodeError as error:
        raise ValueError(error) from None
    for name in list(files):
        add(name)
    type_ = message_factory.GetMessageClass(pool.FindMessageTypeByName(channel.type))
    return read
