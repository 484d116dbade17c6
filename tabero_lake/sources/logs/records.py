"""Reads a log's files from start to end, and sorts their messages by topic, still serialised.

The libraries' readers need an index, which a cut log lacks, and make an object of every message.
"""

import re
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import deflate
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
from tabero_lake.sources.spool import Placed

ZSTD = b"\x28\xb5\x2f\xfd"
_MCAP, _BAG, _SQLITE = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n", b"SQLite format 3\0"
_ERRORS = (*READ_ERRORS, struct.error, McapError, ros1.ReaderError, sqlite3.Error, zstandard.ZstdError)
_RECORD, _MESSAGE, _LENGTH = struct.Struct("<BQ"), struct.Struct("<xQH4xQ"), struct.Struct("<I")
_LARGE = 4096  # bytes of a message that is worth pointing at
_CUT = "it is cut short"
# The header of a ROS 1 message, as ROS and rosbags write it: `op` comes first or second.
_OP = rb"(?:\x04\0\0\0op=\x02)?"
_BAG_MESSAGE = re.compile(
    rb"\x26\0\0\0%b\x09\0\0\0conn=(.{4})%b\x0d\0\0\0time=(.{12})" % (_OP, _OP), re.DOTALL
)
_BAG_NUMBERS = struct.Struct("<4I")  # its connection, seconds, nanoseconds and size


class Channel(NamedTuple):
    topic: str
    type: str
    encoding: str  # of its messages
    definition: bytes  # empty if the log has none


class Mail(NamedTuple):
    """The messages of a topic that wait to be decoded, with their log times."""

    channel: Channel
    times: list[int]
    messages: list[bytes]


class Inbox:
    def __init__(self, recover: bool) -> None:
        self.mail: dict[tuple[str, ...], Mail] = {}
        self.faults: list[str] = []  # that were passed over
        self.metadata: dict[str, str] = {}
        self.left_out: list[str] = []
        self._recover = recover

    def open(self, topic: str, type_: str, encoding: str, definition: bytes) -> Mail:
        """The publishers of a topic share one, in all parts of the log."""
        channel = Channel("/".join(filter(None, topic.split("/"))) or "topic", type_, encoding, definition)
        return self.mail.setdefault(channel[:3], Mail(channel, [], []))

    def fault(self, problem: str) -> None:
        if not self._recover:
            raise _Fault(f"{problem}; --recover takes what can be read, and marks it so")
        self.faults.append(problem)

    @contextmanager
    def guarded(self, where: str) -> Iterator[None]:
        try:
            yield
        except _Fault:
            raise
        except _ERRORS as error:
            self.fault(f"{where}{error}" if isinstance(error, Refusal) else f"{where}it is damaged ({error})")


class _Fault(Refusal):
    """Its message is complete."""


def read(part: Location, inbox: Inbox, where: str = "") -> Iterator[int]:
    """Fills the inbox. After each chunk it gives the number of bytes, so that the caller can empty it."""
    with ExitStack() as stack:
        file = stack.enter_context(part.open())
        if file.read(4) == ZSTD:
            file.seek(0)
            packed, file = file, stack.enter_context(tempfile.TemporaryFile())
            with inbox.guarded(where):
                zstandard.ZstdDecompressor().copy_stream(packed, file)
            part = Location("")
        file.seek(0)
        start = file.read(len(_SQLITE))
        if start.startswith(_MCAP):
            chunks = _Mcap(inbox, where, part.url * part.is_local).read(file)
        elif start.startswith(_BAG):
            chunks = _Bag(inbox, part.url * part.is_local).read(file)
        elif start == _SQLITE:
            chunks = _read_database(stack.enter_context(_database(part, file)), part, file, inbox, where)
        elif where and not start:
            return inbox.fault(f"{where}it is empty")
        else:
            found = f"{start[:8]!r} at its start" if start else "an empty file"
            raise Refusal(f"{where}expected an MCAP file, or a ROS 1 or ROS 2 bag; found {found}")
        with inbox.guarded(where):
            yield from chunks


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
            header, reader = ros1.Header.read(file), ros1.Reader(Path())
            file.seek(header.get_uint64("index_pos"))
            reader.bio = file
            for _ in range(header.get_uint32("conn_count")):
                reader.read_connection()
            chunks = [reader.read_chunk_info() for _ in range(header.get_uint32("chunk_count"))]
            return min(each.start_time for each in chunks), max(each.end_time for each in chunks)
        file.seek(0)
        if (summary := SeekingReader(file).get_summary()) and (counted := summary.statistics):
            return counted.message_start_time, counted.message_end_time
    with suppress(*_ERRORS), closing(read(part, inbox := Inbox(recover=True))) as reading:  # type: ignore[type-var]
        for _ in reading:
            if times := [mail.times[0] for mail in inbox.mail.values() if mail.times]:
                return min(times), None
    return None


def _exactly(file: BinaryIO, size: int) -> bytes:
    if size > limits.BLOCK_BYTES:
        raise Refusal(f"a record is past the limit of {limits.BLOCK_BYTES:,} bytes")
    if len(data := file.read(size)) != size:
        raise Refusal(_CUT)
    return data


def _placed(data: bytes, start: int, stop: int, file: str, offset: int | None) -> bytes:
    return Placed.at(data[start:stop], file, (offset or 0) + start)


class _Mcap:
    def __init__(self, inbox: Inbox, where: str, file: str) -> None:
        self._inbox, self._where, self._file = inbox, where, file
        self._schemas: dict[int, mcap.Schema] = {}
        self._mail: dict[int, Mail] = {}

    def read(self, file: BinaryIO) -> Iterator[int]:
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
            if opcode != Opcode.CHUNK:
                yield self._sort(head + body)
                continue
            with self._inbox.guarded(self._where):
                chunk = mcap.Chunk.read(ReadDataStream(BytesIO(body)))
                # Its records follow 40 bytes of fields.
                size = self._sort(_unpacked(chunk), None if chunk.compression else file.tell() - size + 40)
            yield size

    def _sort(self, data: bytes, offset: int | None = None) -> int:
        """`offset` is where the data lie in the file, if they lie there as they are."""
        at, end, mail, unpack = 0, len(data), self._mail, _MESSAGE.unpack_from
        large = _LARGE if offset and self._file else end
        while at < end:
            if data[at] == 5:  # Opcode.MESSAGE, which is slow to look up
                size, channel, time = unpack(data, at)
                start, at = at + 31, at + 9 + size
                _, times, messages = mail[channel]
                if not start <= at <= end:
                    raise Refusal("a message is damaged")
                times.append(time)
                messages.append(
                    data[start:at] if size < large else _placed(data, start, at, self._file, offset)
                )
            else:
                opcode, size = _RECORD.unpack_from(data, at)
                at += _RECORD.size + size
                if opcode != Opcode.MESSAGE_INDEX:
                    self._note(opcode, ReadDataStream(BytesIO(data[at - size : at])))
        return end

    def _note(self, opcode: int, stream: ReadDataStream) -> None:
        if opcode == Opcode.SCHEMA:
            schema = mcap.Schema.read(stream)
            self._schemas[schema.id] = schema
        elif opcode == Opcode.CHANNEL:
            self._declare(mcap.Channel.read(stream))
        elif opcode == Opcode.METADATA:
            record = mcap.Metadata.read(stream)
            self._inbox.metadata |= {f"{record.name}/{key}": text for key, text in record.metadata.items()}
        elif opcode == Opcode.ATTACHMENT:
            self._inbox.left_out.append(f"its attachment {mcap.Attachment.read(stream).name}")

    def _declare(self, channel: mcap.Channel) -> None:
        schema = self._schemas.get(channel.schema_id)
        type_, definition = (schema.name, schema.data) if schema else ("", b"")
        self._mail[channel.id] = self._inbox.open(channel.topic, type_, channel.message_encoding, definition)


def _unpacked(chunk: mcap.Chunk) -> bytes:
    if chunk.uncompressed_size > limits.BLOCK_BYTES or chunk.compression not in ("", "zstd", "lz4"):
        raise Refusal(f"a chunk is too large, or has the unknown compression {chunk.compression!r}")
    stream, size = get_chunk_data_stream(chunk)
    data = stream.read(size) if chunk.compression else chunk.data
    if chunk.uncompressed_crc and chunk.uncompressed_crc != deflate.crc32(data):
        raise Refusal("a chunk does not match its checksum")
    return data


class _Bag:
    def __init__(self, inbox: Inbox, file: str) -> None:
        self._inbox, self._file = inbox, file
        self._mail: dict[int, Mail] = {}

    def read(self, file: BinaryIO) -> Iterator[int]:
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
                yield self._sort(data, file.tell() - len(body) if data is body else None)
            else:
                # The last chunk of a bag that was never closed has no size, so its records lie here.
                yield self._sort(head + body)
        if lacking != 0:
            raise Refusal(_CUT if lacking else "it was never closed")

    def _sort(self, data: bytes, offset: int | None = None) -> int:
        at, end, mail, match = 0, len(data), self._mail, _BAG_MESSAGE.match
        large = _LARGE if offset and self._file else end
        while at < end:
            if found := match(data, at):
                connection, seconds, nanoseconds, size = _BAG_NUMBERS.unpack(b"".join(found.groups()))
                _, times, messages = mail[connection]
                if (at := found.end() + size) > end:
                    raise Refusal("a message is damaged")
                times.append(seconds * 1_000_000_000 + nanoseconds)
                start = at - size
                messages.append(
                    data[start:at] if size < large else _placed(data, start, at, self._file, offset)
                )
            else:
                at = self._other(data, at)
        return end

    def _other(self, data: bytes, at: int) -> int:
        """Any record but a message with the usual header. Returns where the next one starts."""
        (stream := BytesIO(data)).seek(at)
        header, start = ros1.Header.read(stream), stream.tell()
        body, kind = _exactly(stream, ros1.read_uint32(stream)), header.get_uint8("op")
        if kind == ros1.RecordType.CONNECTION:
            about = ros1.Header.read(BytesIO(data[start : stream.tell()]))
            self._mail[header.get_uint32("conn")] = self._inbox.open(
                header.get_string("topic"), about.get_string("type"), "ros1", about["message_definition"]
            )
        elif kind == ros1.RecordType.MSGDATA:
            _, times, messages = self._mail[header.get_uint32("conn")]
            times.append(header.get_time("time"))
            messages.append(body)
        return stream.tell()


def _journal(part: Location) -> Location | None:
    """What a recorder that was killed had not yet moved into its database."""
    journal = type(part)(f"{part.url}-wal")
    return journal if part.url and journal.exists() and journal.status()[0] else None


@contextmanager
def _database(part: Location, file: BinaryIO) -> Iterator[sqlite3.Connection]:
    """SQLite needs a file on a disk, and writes to one that has a journal, so those are copied."""
    with ExitStack() as stack:
        path, journal = Path(part.url), _journal(part)
        if journal or not (part.url and part.is_local):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log.db3")
            file.seek(0)
            with path.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            if journal:
                path.with_suffix(".db3-wal").write_bytes(journal.read())
        address = path.absolute().as_uri() + "?immutable=1" * (not journal)
        database = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
        # The second lets it read a file that is shorter than its header says.
        database.executescript("PRAGMA trusted_schema = OFF; PRAGMA writable_schema = ON")
        yield database


def _read_database(
    database: sqlite3.Connection, part: Location, file: BinaryIO, inbox: Inbox, where: str
) -> Iterator[int]:
    file.seek(16)
    page_bytes, pages = struct.unpack(">H10xI", _exactly(file, 16))
    if _journal(part):
        inbox.fault(f"{where}it was never closed")
    elif file.seek(0, 2) < pages * (2**16 if page_bytes == 1 else page_bytes):
        inbox.fault(where + _CUT)
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if not tables >= {"topics", "messages"}:
        raise _Fault(f"{where}it is a database, but lacks the tables `topics` and `messages` of a ROS 2 bag")
    query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
    definitions = dict(database.execute(query)) if "message_definitions" in tables else {}
    topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
    mail = {
        number: inbox.open(topic, type_, encoding, definitions.get(type_, "").encode())
        for number, topic, type_, encoding in topics
    }
    size = 0
    for topic, time, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
        _, times, messages = mail[topic]
        size += len(data) + 32  # small ones take memory too
        times.append(time)
        messages.append(data)
        if size > 2**20:
            yield size
            size = 0
