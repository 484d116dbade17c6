"""Reads a log's files from start to end, and finds their messages, still serialised.

The libraries' readers need an index, which a cut log lacks, and make an object of every message.
"""

import math
import re
import shutil
import sqlite3
import struct
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import deflate
import numpy as np
import zstandard
from mcap import records as mcap
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import get_chunk_data_stream
from rosbags.rosbag1 import reader as ros1

from tabero_lake.errors import Refusal
from tabero_lake.runtime.location import Location
from tabero_lake.sources import limits
from tabero_lake.sources.container import READ_ERRORS
from tabero_lake.sources.logs.inbox import Inbox, Messages, rows_at

ZSTD = b"\x28\xb5\x2f\xfd"
_MCAP, _BAG, _SQLITE = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n", b"SQLite format 3\0"
_ERRORS = (*READ_ERRORS, struct.error, McapError, ros1.ReaderError, sqlite3.Error, zstandard.ZstdError)
_RECORD, _LENGTH = struct.Struct("<BQ"), struct.Struct("<I")
# What precedes an MCAP message's own bytes, but for its publish time.
_MESSAGE = np.dtype(
    [("opcode", "u1"), ("size", "<i8"), ("channel", "<u2"), ("sequence", "<u4"), ("time", "<i8")]
)
_MESSAGE_START = 31
_LOOSE_BYTES = 2**20  # records outside chunks are sorted so many at a time
_CUT = "it is cut short"
# The header of a ROS 1 message, as ROS and rosbags write it: `op` comes first or second.
_OP = rb"(?:\x04\0\0\0op=\x02)?"
_BAG_MESSAGE = re.compile(
    rb"\x26\0\0\0%b\x09\0\0\0conn=(.{4})%b\x0d\0\0\0time=(.{12})" % (_OP, _OP), re.DOTALL
)
_BAG_NUMBERS = struct.Struct("<4I")  # its connection, seconds, nanoseconds and size


class _Fault(Refusal):
    """Its message is complete."""


class Reader:
    def __init__(self, recover: bool) -> None:
        self.inbox, self._recover = Inbox(), recover
        self.faults: list[str] = []  # that were passed over
        self.metadata: dict[str, str] = {}
        self.left_out: list[str] = []
        self.where = ""  # names the part that is being read

    def fault(self, problem: str) -> None:
        if not self._recover:
            raise _Fault(f"{self.where}{problem}; --recover takes what can be read, and marks it so")
        self.faults.append(self.where + problem)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except _Fault:
            raise
        except _ERRORS as error:
            self.fault(str(error) if isinstance(error, Refusal) else f"it is damaged ({error!r:.200})")

    def read(self, part: Location) -> Iterator[None]:
        """Fills the inbox. It pauses after each chunk, so that the caller can empty it."""
        with ExitStack() as stack:
            file = stack.enter_context(part.open())
            if file.read(4) == ZSTD:
                file.seek(0)
                packed, file = file, stack.enter_context(tempfile.TemporaryFile())
                with self.guarded():
                    zstandard.ZstdDecompressor().copy_stream(packed, file)
                part = Location("")
            file.seek(0)
            start, in_place = file.read(len(_SQLITE)), bool(part.url and part.is_local)
            if start.startswith((_MCAP, _BAG)):
                records = (_Mcap if start.startswith(_MCAP) else _Bag)(self, file, in_place)
                with self.guarded():
                    yield from records.read()
                with self.guarded():
                    records.sort_loose()
            elif start == _SQLITE:
                with self.guarded(), _database(part, file) as database:
                    yield from _read_database(database, part, file, self)
            elif self.where and not start:
                self.fault("it is empty")
            else:
                found = f"{start[:8]!r} at its start" if start else "an empty file"
                raise Refusal(f"{self.where}expected an MCAP file, or a ROS 1 or ROS 2 bag; found {found}")
        yield


def span(part: Location) -> tuple[int, int | None] | None:
    """A file's first log time, and its last one if it has an index. None if it tells neither."""
    with suppress(*_ERRORS), part.open() as file:
        start = file.read(len(_SQLITE))
        if start == _SQLITE:
            with _database(part, file) as database:
                first, last = (
                    database.execute(f"SELECT {end}(timestamp) FROM messages").fetchone()[0]
                    for end in ("min", "max")
                )
            return int(first), int(last)
        if start.startswith(_BAG):
            file.seek(len(_BAG))
            header, bag = ros1.Header.read(file), ros1.Reader(Path())
            file.seek(header.get_uint64("index_pos"))
            bag.bio = file
            for _ in range(header.get_uint32("conn_count")):
                bag.read_connection()
            chunks = [bag.read_chunk_info() for _ in range(header.get_uint32("chunk_count"))]
            return min(each.start_time for each in chunks), max(each.end_time for each in chunks)
        file.seek(0)
        if (summary := SeekingReader(file).get_summary()) and (counted := summary.statistics):
            return counted.message_start_time, counted.message_end_time
    with suppress(*_ERRORS), closing((reader := Reader(recover=True)).read(part)) as reading:  # type: ignore[type-var]
        for _ in reading:
            if times := [int(messages.times.min()) for _, messages in reader.inbox.take("", 2**31)]:
                return min(times), None
    return None


def _exactly(file: BinaryIO, size: int) -> bytes:
    if size > limits.BLOCK_BYTES:
        raise Refusal(f"a record is past the limit of {limits.BLOCK_BYTES:,} bytes")
    if len(data := file.read(size)) != size:
        raise Refusal(_CUT)
    return data


class _Records(ABC):
    """A file of records, most of which lie in chunks."""

    def __init__(self, reader: Reader, file: BinaryIO, in_place: bool) -> None:
        self._reader, self._file, self._in_place = reader, file, in_place
        self._channels: dict[int, int] = {}  # the inbox's number for each of the file's
        self._loose = bytearray()

    @abstractmethod
    def read(self) -> Iterator[None]: ...

    @abstractmethod
    def _sort(self, data: bytes, offset: int | None) -> None: ...

    def sort_loose(self) -> None:
        data, self._loose = bytes(self._loose), bytearray()
        self._sort(data, None)

    def _add_loose(self, record: bytes) -> None:
        self._loose += record
        if len(self._loose) > _LOOSE_BYTES:
            self.sort_loose()

    def _add_chunk(self, data: bytes, offset: int, compressed: bool) -> None:
        self.sort_loose()
        self._sort(data, offset if self._in_place and not compressed else None)


class _Mcap(_Records):
    def __init__(self, reader: Reader, file: BinaryIO, in_place: bool) -> None:
        super().__init__(reader, file, in_place)
        self._schemas: dict[int, mcap.Schema] = {}

    def read(self) -> Iterator[None]:
        file = self._file
        # A chunk that is passed over may have declared channels, which the summary repeats.
        with suppress(*_ERRORS):
            file.seek(0)
            if summary := SeekingReader(file).get_summary():
                self._schemas |= summary.schemas
                for channel in summary.channels.values():
                    self._declare(channel)
        file.seek(len(_MCAP))
        checksum = deflate.crc32(_MCAP)
        while True:
            opcode, size = _RECORD.unpack(head := _exactly(file, _RECORD.size))
            body = _exactly(file, size)
            if opcode == Opcode.FOOTER:
                _exactly(file, len(_MCAP))
                return
            if opcode == Opcode.DATA_END and _LENGTH.unpack_from(body)[0] not in (0, checksum):
                raise Refusal("its data do not match their checksum")
            checksum = deflate.crc32(body, deflate.crc32(head, checksum))
            if opcode == Opcode.CHUNK:
                with self._reader.guarded():
                    chunk = mcap.Chunk.read(ReadDataStream(BytesIO(body)))
                    # Its records follow 40 bytes of fields.
                    self._add_chunk(_unpacked(chunk), file.tell() - size + 40, bool(chunk.compression))
            elif opcode != Opcode.MESSAGE_INDEX:
                self._add_loose(head + body)
            yield

    def _sort(self, data: bytes, offset: int | None) -> None:
        # This loop runs for every message, so all else is left to NumPy.
        at, end, found, size_at = 0, len(data), list[int](), struct.Struct("<xQ").unpack_from
        while at < end:
            found.append(at)
            at += size_at(data, at)[0] + 9
        if at != end:
            raise Refusal("a record is damaged")
        starts = np.array(found, np.int64)
        is_message = np.frombuffer(data, np.uint8)[starts] == Opcode.MESSAGE
        for at in starts[~is_message].tolist():
            self._note(data[at], ReadDataStream(BytesIO(data[at + 9 : at + 9 + size_at(data, at)[0]])))
        if len(starts := starts[is_message]):
            heads = rows_at(data, starts, _MESSAGE.itemsize).view(_MESSAGE)[:, 0]
            if (sizes := heads["size"] + 9 - _MESSAGE_START).min() < 0:
                raise Refusal("a message is damaged")
            numbers = np.bincount(heads["channel"])
            for channel in np.flatnonzero(numbers).tolist():
                numbers[channel] = self._channels[channel]
            own = numbers[heads["channel"]], heads["time"], starts + _MESSAGE_START, sizes
            self._reader.inbox.put(data, offset, *own)

    def _note(self, opcode: int, stream: ReadDataStream) -> None:
        if opcode == Opcode.SCHEMA:
            schema = mcap.Schema.read(stream)
            self._schemas[schema.id] = schema
        elif opcode == Opcode.CHANNEL:
            self._declare(mcap.Channel.read(stream))
        elif opcode == Opcode.METADATA:
            record = mcap.Metadata.read(stream)
            self._reader.metadata |= {f"{record.name}/{key}": text for key, text in record.metadata.items()}
        elif opcode == Opcode.ATTACHMENT:
            self._reader.left_out.append(f"its attachment {mcap.Attachment.read(stream).name}")

    def _declare(self, channel: mcap.Channel) -> None:
        schema = self._schemas.get(channel.schema_id)
        type_, definition = (schema.name, schema.data) if schema else ("", b"")
        self._channels[channel.id] = self._reader.inbox.open(
            channel.topic, type_, channel.message_encoding, definition
        )


def _unpacked(chunk: mcap.Chunk) -> bytes:
    if chunk.uncompressed_size > limits.BLOCK_BYTES or chunk.compression not in ("", "zstd", "lz4"):
        raise Refusal(f"a chunk is too large, or has the unknown compression {chunk.compression!r}")
    stream, size = get_chunk_data_stream(chunk)
    data = stream.read(size) if chunk.compression else chunk.data
    if chunk.uncompressed_crc and chunk.uncompressed_crc != deflate.crc32(data):
        raise Refusal("a chunk does not match its checksum")
    return data


class _Bag(_Records):
    def read(self) -> Iterator[None]:
        file = self._file
        end = file.seek(0, 2)
        file.seek(len(_BAG))
        lacking = None  # of the index's records
        while file.tell() < end:
            head = _exactly(file, 4)
            head += _exactly(file, _LENGTH.unpack(head)[0] + 4)
            header, body = ros1.Header.read(BytesIO(head)), _exactly(file, _LENGTH.unpack(head[-4:])[0])
            kind = header.get_uint8("op")
            if kind == ros1.RecordType.BAGHEADER:
                if header.get("encryptor"):
                    raise _Fault("it is encrypted; decrypt it with `rosbag decrypt`")
                lacking = header.get_uint32("chunk_count") if header.get_uint64("index_pos") else None
            elif kind == ros1.RecordType.CHUNK_INFO and lacking:
                lacking -= 1
            elif kind == ros1.RecordType.CHUNK:
                data = ros1.decompressors[header.get_string("compression")](body)
                self._add_chunk(data, file.tell() - len(body), data is not body)
            elif kind != ros1.RecordType.IDXDATA:
                # The last chunk of a bag that was never closed has no size, so its records lie here.
                self._add_loose(head + body)
            yield
        if lacking != 0:
            raise Refusal(_CUT if lacking else "it was never closed")

    def _sort(self, data: bytes, offset: int | None) -> None:
        at, end, found = 0, len(data), list[tuple[int, int, int, int]]()
        while at < end:
            if usual := _BAG_MESSAGE.match(data, at):
                connection, seconds, nanoseconds, size = _BAG_NUMBERS.unpack(b"".join(usual.groups()))
                found.append((self._channels[connection], seconds * 10**9 + nanoseconds, usual.end(), size))
                at = usual.end() + size
                continue
            (stream := BytesIO(data)).seek(at)
            header, size = ros1.Header.read(stream), ros1.read_uint32(stream)
            start, kind, at = stream.tell(), header.get_uint8("op"), stream.tell() + size
            if kind == ros1.RecordType.CONNECTION:
                about = ros1.Header.read(BytesIO(data[start - 4 : at]))
                self._channels[header.get_uint32("conn")] = self._reader.inbox.open(
                    header.get_string("topic"), about.get_string("type"), "ros1", about["message_definition"]
                )
            elif kind == ros1.RecordType.MSGDATA:
                found.append(
                    (self._channels[header.get_uint32("conn")], header.get_time("time"), start, size)
                )
        if at != end:
            raise Refusal("a record is damaged")
        if found:
            self._reader.inbox.put(data, offset, *zip(*found, strict=True))


def _journal(part: Location) -> Location | None:
    """What a recorder that was killed had not yet moved into its database."""
    journal = type(part)(f"{part.url}-wal")
    return journal if part.url and journal.exists() and journal.status()[0] else None


def _pages(file: BinaryIO) -> tuple[int, int]:
    """The size and the number of a database's pages, by its header."""
    file.seek(16)
    size, count = struct.unpack(">H10xI", _exactly(file, 16))
    return 2**16 if size == 1 else size, count


@contextmanager
def _database(part: Location, file: BinaryIO) -> Iterator[sqlite3.Connection]:
    """SQLite needs a file on a disk, and writes to one that has a journal, so those are copied."""
    with ExitStack() as stack:
        path, journal = Path(part.url), _journal(part)
        # SQLite would fill half a page with zeros, which would pass for values.
        odd = (size := file.seek(0, 2)) % _pages(file)[0]
        if journal or odd or not (part.url and part.is_local):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log.db3")
            file.seek(0)
            with path.open("wb") as copy:
                shutil.copyfileobj(file, copy)
                copy.truncate(size - odd)
            if journal:
                path.with_suffix(".db3-wal").write_bytes(journal.read())
        address = path.absolute().as_uri() + "?immutable=1" * (not journal)
        database = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
        # The second lets it read a file that is shorter than its header says.
        database.executescript("PRAGMA trusted_schema = OFF; PRAGMA writable_schema = ON")
        yield database


def _read_database(
    database: sqlite3.Connection, part: Location, file: BinaryIO, reader: Reader
) -> Iterator[None]:
    if _journal(part):
        reader.fault("it was never closed")
    elif file.seek(0, 2) < math.prod(_pages(file)):
        reader.fault(_CUT)
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if not tables >= {"topics", "messages"}:
        raise _Fault(
            f"{reader.where}it is a database, but lacks the tables `topics` and `messages` of a ROS 2 bag"
        )
    query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
    definitions = dict(database.execute(query)) if "message_definitions" in tables else {}
    topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
    channels = {
        number: reader.inbox.open(topic, type_, encoding, definitions.get(type_, "").encode())
        for number, topic, type_, encoding in topics
    }
    rows, size = list[tuple[int, int, bytes]](), 0

    def put() -> None:
        if rows:
            numbers, times, messages = zip(*rows, strict=True)
            own = Messages.of(times, list(messages))
            reader.inbox.put(own.data, None, numbers, times, own.starts, own.sizes)
            rows.clear()

    with reader.guarded():
        for topic, time, data in database.execute(
            "SELECT topic_id, timestamp, data FROM messages ORDER BY id"
        ):
            rows.append((channels[topic], int(time), data))
            if (size := size + len(data) + 32) > _LOOSE_BYTES:  # small ones take memory too
                put()
                size = 0
                yield
    put()
