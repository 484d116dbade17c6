"""Makes streams of decoded messages: joints by name, a stream for each transform, and pictures as arrays."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tabero_lake.model.clocks import LOG_TIME, NAMED, STAMP
from tabero_lake.model.fields import KEY_FRAME, VIDEO_CODECS
from tabero_lake.model.text import natural_key
from tabero_lake.model.values import objects
from tabero_lake.sources.adapters.robot_log import short_type
from tabero_lake.sources.logs.pictures import is_key_frame, pixels
from tabero_lake.sources.logs.streams import UNDECODED, Stream
from tabero_lake.sources.spool import Spool
from tabero_lake.sources.tables import Table, distinct_rows

JOINT_VALUES = ("position", "velocity", "effort")
_STAMPS = ("header/stamp", "timestamp", "stamp", "clock")
_SECONDS, _NANOSECONDS = ("sec", "secs", "seconds"), ("nanosec", "nsec", "nsecs", "nanos")
# Universal Robots' joints from the base outwards, which is not the order of their names.
_ARM = ("shoulder_pan_joint", "shoulder_lift_joint", "elbow_joint")
_BLOCK_ROWS = 2**16


@dataclass
class Topics:
    spool: Spool
    streams: dict[str, Stream] = field(default_factory=dict)
    vectors: dict[str, set[str]] = field(default_factory=dict)  # by type, its fields of x, y, z and perhaps w
    _by_kind: dict[tuple[str, str, Any], Stream] = field(default_factory=dict)

    def add(self, topic: str, type_: str, times: np.ndarray, table: Table) -> None:
        kind = short_type(type_)
        if kind in ("TFMessage", "tfMessage", "FrameTransforms"):
            table, times = _transforms(table, times)
        if not len(times):
            return
        table, vectors = _with_vectors(_with_stamp(table, times) | {LOG_TIME: times})
        self.vectors.setdefault(type_, set()).update(
            vectors, (each.removeprefix("transform/") for each in vectors)
        )
        parent = next((name for name in ("header/frame_id", "parent_frame_id") if name in table), None)
        if parent and "child_frame_id" in table and re.match("tf|TF|.*Transform", kind):
            table = {path.removeprefix("transform/"): values for path, values in table.items()}
            for pair, own in _split(table, parent, "child_frame_id"):
                self._append(self._stream("/".join([topic, *(each.strip("/") for each in pair)]), type_), own)
        elif kind == "JointState":
            self._add_joints(topic, type_, table)
        elif kind in ("Image", "RawImage") and table.keys() >= {
            "data",
            "height",
            "width",
            "step",
            "encoding",
        }:
            self._add_images(topic, type_, table)
        elif kind in ("CompressedImage", "CompressedVideo") and table.keys() >= {"data", "format"}:
            for (encoding,), own in _split(table, "format"):
                if encoding in VIDEO_CODECS:
                    own[KEY_FRAME] = np.array([is_key_frame(encoding, each) for each in own["data"]])
                self._append(self._stream(topic, type_, encoding or "jpeg"), own)
        else:
            self._append(self._stream(topic, type_), table)

    def add_undecoded(self, topic: str, type_: str, times: np.ndarray, messages: list[bytes]) -> None:
        stream = self._stream(f"{topic}/{UNDECODED}", type_)
        stream.undecoded = True
        self._append(stream, {"data": objects(messages, np.dtype(object)), LOG_TIME: times})

    def _stream(self, name: str, type_: str, encoding: str = "", size: Any = None) -> Stream:
        """Messages of another type, or pictures of another form, are a further stream."""
        if (key := (name, type_, (encoding, size))) not in self._by_kind:
            free = next(
                each
                for n in range(1, 10**6)
                if (each := f"{name}_{n}" if n > 1 else name) not in self.streams
            )
            self._by_kind[key] = self.streams[free] = Stream(free, type_, encoding, of=name)
        return self._by_kind[key]

    def _append(self, stream: Stream, table: Table) -> None:
        for name, values in table.items():
            if name not in stream.paths:
                path = "/".join(filter(None, f"{stream.name}/{name or 'data'}".split("/")))
                while path in self.spool.columns:
                    path += "_"
                stream.paths[name] = path
            self.spool.append(stream.paths[name], values, stream.rows)
        stream.rows += len(table[LOG_TIME])

    def _add_images(self, topic: str, type_: str, table: Table) -> None:
        table.setdefault("is_bigendian", np.zeros(len(table["data"]), np.uint8))
        table["size"] = np.array([len(each) for each in table["data"]])
        form = ("encoding", "height", "width", "step", "is_bigendian", "size")
        for (encoding, *sizes), own in _split(table, *form):
            del own["size"]
            if (values := pixels(own["data"], encoding, *map(int, sizes))) is None:
                stream = self._stream(f"{topic}/{UNDECODED}", type_, encoding)
                stream.undecoded = True
            else:
                stream = self._stream(topic, type_, encoding, values.shape[1:])
                own = {name: each for name, each in own.items() if name not in form[1:]} | {"data": values}
            self._append(stream, own)

    def _add_joints(self, topic: str, type_: str, table: Table) -> None:
        count = len(table[LOG_TIME])
        names = table.get("name", np.empty((count, 0), object)).reshape(count, -1)
        values = {
            name: table[name].reshape(count, -1).astype(float, copy=False)
            for name in JOINT_VALUES
            if name in table
        }
        distinct = distinct_rows(names)
        given = np.broadcast_to((distinct != "").sum(axis=1), count)
        fits = given > 0
        for each in (each for each in values.values() if each.shape[1] > given.min()):
            fits &= (np.isnan(each) | (np.arange(each.shape[1]) < given[:, None])).all(axis=1)
        if not fits.all():
            self._append(self._stream(f"{topic}/unnamed", type_), _unpadded(_take(table, ~fits)))
            return self._add_joints(topic, type_, _take(table, fits)) if fits.any() else None
        stream = self._stream(topic, type_)
        stream.labels += [name for name in dict.fromkeys(distinct.flat) if name and name not in stream.labels]
        places = {name: place for place, name in enumerate(stream.labels)} | {"": len(stream.labels)}
        columns = np.fromiter(map(places.__getitem__, distinct.flat), int).reshape(distinct.shape)
        own = {name: each for name, each in table.items() if name != "name"}
        for name, each in (values | {NAMED: np.ones(names.shape, np.float16)}).items():
            width = min(each.shape[1], names.shape[1])
            placed = np.full((count, len(places)), np.nan, each.dtype)
            where = (
                (np.arange(count)[:, None], columns[:, :width])
                if columns[1:].size
                else (..., columns[0, :width])
            )
            placed[where] = each[:, :width]
            own[name] = placed[:, :-1]
        self._append(stream, own)

    def close(self) -> None:
        """From here on the columns can be read."""
        for stream in self.streams.values():
            order = sorted(range(len(stream.labels)), key=lambda place: _joint_order(stream.labels[place]))
            stream.labels = [stream.labels[place] for place in order]
            for name, path in stream.paths.items():
                column = self.spool.columns[path]
                column.rows = stream.rows
                if order and name in (*JOINT_VALUES, NAMED):
                    # A field may have ended before the last joint first spoke.
                    self.spool.append(path, np.empty((0, len(order)), column.pieces[0].form.type))
                    column.order = order
        self.spool.flush()

    def hold_joints(self, stream: Stream) -> None:
        """Where messages name only some joints, each of the others keeps its latest value by the stream's clock."""
        spool, path = self.spool, stream.paths[NAMED]
        blocks = [
            (start, min(start + _BLOCK_ROWS, stream.rows)) for start in range(0, stream.rows, _BLOCK_ROWS)
        ]
        if not any(np.isnan(spool.read(path, *block)).any() for block in blocks):
            del stream.paths[NAMED]
            return
        named = np.concatenate([spool.read(path, *block) == 1 for block in blocks])
        order = np.argsort(spool.read(stream.clock), kind="stable")
        publishers: dict[bytes, list[int]] = {}
        for joint, rows in enumerate(named.T):
            publishers.setdefault(np.packbits(rows).tobytes(), []).append(joint)
        sources = []
        for joints in publishers.values():
            latest = np.maximum.accumulate(np.where(named[order, joints[0]], np.arange(len(order)), -1))
            source = np.empty_like(order)
            source[order] = np.where(latest < 0, -1, order[latest])
            sources.append((joints, source))
        for name in (name for name in (*JOINT_VALUES, NAMED) if name in stream.paths):
            path, held = stream.paths[name], "/held"  # no field's path starts so
            for start, stop in blocks:
                values = named[start:stop] if name == NAMED else spool.read(path, start, stop)
                for joints, source in sources if name != NAMED else ():
                    rows, found = source[start:stop], np.flatnonzero(source[start:stop] >= 0)
                    for block in np.unique(rows[found] // _BLOCK_ROWS).tolist():
                        own = found[rows[found] // _BLOCK_ROWS == block]
                        earlier = spool.read(path, *blocks[block])[rows[own] - blocks[block][0]]
                        values[np.ix_(own, joints)] = earlier[:, joints]
                spool.append(held, values)
            spool.columns[path] = spool.columns.pop(held)
        spool.flush()


def _joint_order(name: str) -> list[Any]:
    for number, joint in enumerate(_ARM):
        name = name.replace(joint, f"wrist_0_{number}")
    return natural_key(name)


def _take(table: Table, rows: np.ndarray) -> Table:
    return {name: values[rows] for name, values in table.items()}


def _unpadded(table: Table) -> Table:
    """Without the last columns that only other rows had filled."""
    found: Table = {}
    for name, values in table.items():
        if values.ndim == 2 and values.dtype.kind in "fO":
            used = (values != "" if values.dtype.hasobject else ~np.isnan(values)).any(axis=0)
            values = values[:, : np.flatnonzero(used).max(initial=-1) + 1]
        found |= {name: values} if values.size else {}
    return found


def _split(table: Table, *names: str) -> Iterator[tuple[tuple[Any, ...], Table]]:
    """The rows that agree in these columns, with their values."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for row, key in enumerate(zip(*(table[name].tolist() for name in names), strict=True)):
        groups.setdefault(key, []).append(row)
    for key, rows in groups.items():
        yield key, _take(table, np.array(rows))


def _transforms(table: Table, times: np.ndarray) -> tuple[Table, np.ndarray]:
    """A row for each transform, where a message lists several."""
    children = table.get("transforms/child_frame_id", np.empty((len(times), 0), object))
    rows, items = np.nonzero(children != "")
    own = {path: values for path, values in table.items() if path.startswith("transforms/")}
    table = {path.removeprefix("transforms/"): values[rows, items] for path, values in own.items()}
    # Padding may have made it a float.
    return table | ({"header/seq": table["header/seq"].astype("u4")} if "header/seq" in table else {}), times[
        rows
    ]


def _with_stamp(table: Table, times: np.ndarray) -> Table:
    """A stamp that is missing is 0, as one that was never set."""
    own = {name + "_" * (name in (STAMP, LOG_TIME, NAMED)): values for name, values in table.items()}
    for stem in _STAMPS:
        parts = [
            next((path for name in names if (path := f"{stem}/{name}") in own), "")
            for names in (_SECONDS, _NANOSECONDS)
        ]
        if all(path and own[path].shape == times.shape and own[path].dtype.kind in "iuf" for path in parts):
            seconds, nanoseconds = (np.nan_to_num(own.pop(path)).astype(np.int64) for path in parts)
            return own | {STAMP: seconds * 1_000_000_000 + nanoseconds}
    return own


def _with_vectors(table: Table) -> tuple[Table, set[str]]:
    """Fields x, y, z, and perhaps w, become one with a last axis. Also gives the names of those."""
    table, vectors = dict(table), set()
    for stem in [path[:-1] for path in table if path == "x" or path.endswith("/x")]:
        members = {path.removeprefix(stem) for path in table if path.startswith(stem)}
        if members not in (set("xyz"), set("xyzw")) or (name := stem[:-1] or "vector") in table:
            continue
        parts = [table[stem + axis] for axis in "xyzw"[: len(members)]]
        if len({each.shape for each in parts}) == 1 and all(each.dtype.kind in "if" for each in parts):
            # JSON writes whole numbers as integers.
            table[name] = np.stack(parts, axis=-1, dtype=np.result_type(*parts, np.float32))
            for axis in members:
                del table[stem + axis]
            vectors.add(name)
    return table, vectors
