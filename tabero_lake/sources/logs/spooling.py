"""Decodes a log once, from start to end, into a spool of its episodes."""

from pathlib import PurePosixPath
from typing import Any

import numpy as np
import yaml

from tabero_lake.errors import Refusal
from tabero_lake.model.clocks import NAMED
from tabero_lake.model.fields import FRAME_TIME, Attributes, Field, Meaning
from tabero_lake.runtime.location import Location
from tabero_lake.sources import files, limits
from tabero_lake.sources.adapters.robot_log import ABOUT, RobotLog, meaning_of, signals_in
from tabero_lake.sources.container import META
from tabero_lake.sources.logs.cutting import Cutter
from tabero_lake.sources.logs.decoding import Decoder
from tabero_lake.sources.logs.framing import Framing
from tabero_lake.sources.logs.inbox import Channel
from tabero_lake.sources.logs.parts import LOG_NAME, ROSBAG_MARK, following_parts
from tabero_lake.sources.logs.records import Reader
from tabero_lake.sources.logs.streams import UNDECODED, Stream, choose_clocks
from tabero_lake.sources.logs.topics import Topics
from tabero_lake.sources.spool import Spool, SpooledDemo

_WAITING_BYTES = 8 * 2**20
_BATCH = 16384  # messages
_DESCRIBING = (
    "frame_id",
    "format",
    "encoding",
    "label",
)  # texts that are attributes while they stay the same


def spool_log(path: str, folder: Location, framing: Framing, one_by_one: bool = False) -> None:
    """`one_by_one` has the libraries deserialise every message."""
    log = _Log(Spool(folder), framing, one_by_one)
    log.read(path)
    log.finish()


class _Log:
    def __init__(self, spool: Spool, framing: Framing, one_by_one: bool) -> None:
        self._spool, self._framing, self._one_by_one = spool, framing, one_by_one
        self._reader, self._topics = Reader(framing.recover), Topics(spool)
        self._decoders: dict[Channel, Decoder | None] = {}
        self._unknown: dict[str, str] = {}  # by topic, why it cannot be decoded
        self._count = 0

    def read(self, path: str) -> None:
        parts, declared = self._parts(path)
        for part in parts:
            self._reader.where = f"{PurePosixPath(part.url).name}: " * (part.url != path)
            if not part.exists():
                self._reader.fault("it is missing")
                continue
            for _ in self._reader.read(part):
                if self._reader.inbox.size > _WAITING_BYTES:
                    self._decode(part)
            self._decode(part)
        self._reader.where = ""
        if self._count < declared and not self._reader.faults:
            self._reader.fault(f"it holds {self._count:,} of the {declared:,} messages that it declares")
        self._topics.close()

    def _parts(self, path: str) -> tuple[list[Location], int]:
        """Its files, and how many messages they should hold."""
        place = files.place(path)
        if files.is_file(path):
            return [place, *following_parts(place)], 0
        self._reader.metadata[ROSBAG_MARK] = text = files.read_text(f"{path}/{ROSBAG_MARK}")
        try:
            about = yaml.load(text, yaml.CSafeLoader)["rosbag2_bagfile_information"]
            names = [PurePosixPath(name).name for name in about["relative_file_paths"]]
            others = [name for name in place.children() if LOG_NAME.search(name) and name not in names]
            self._reader.left_out += [f"{name}, which its {ROSBAG_MARK} does not list," for name in others]
            return [place / name for name in names], int(about.get("message_count", 0))
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise Refusal(
                f"its {ROSBAG_MARK} cannot be read ({error}); name its first file instead"
            ) from None

    def _decode(self, part: Location) -> None:
        for channel, messages in self._reader.inbox.take(part.url, _BATCH):
            if channel not in self._decoders:
                try:
                    self._decoders[channel] = Decoder(channel, self._framing.msgs)
                except Refusal as error:
                    self._decoders[channel], self._unknown[channel.topic] = None, str(error)
            done = np.zeros(len(times := messages.times), bool)
            if decoder := self._decoders[channel]:
                table, done = decoder.decode(messages, self._one_by_one)
                self._topics.add(channel.topic, channel.type, times[done], table)
            if left := [bytes(messages.one(number)) for number in np.flatnonzero(~done).tolist()]:
                self._topics.add_undecoded(channel.topic, channel.type, times[~done], left)
            self._count += len(times)
        if len(self._spool.columns) > 2 * limits.FIELDS:
            raise Refusal(f"its topics are past the limit of {limits.FIELDS:,} fields")

    def finish(self) -> None:
        spool, streams, faults = self._spool, dict(sorted(self._topics.streams.items())), self._reader.faults
        gaps = self._gaps(streams)
        if all(each.undecoded for each in streams.values()):
            problem = gaps[0] if streams else ", and ".join([*faults[:1], "the log holds no messages"])
            raise Refusal(f"nothing in it can be decoded: {problem}" if streams else problem)
        choose_clocks(streams.values(), spool, self._framing.clock)
        fields: dict[str, Field] = {}
        attrs: Attributes = {}
        for stream in streams.values():
            if NAMED in stream.paths:
                self._topics.hold_joints(stream)
            fields |= self._describe(stream, attrs.setdefault(stream.name, {}))
        bindings = signals_in(fields, {name: own[ABOUT] for name, own in attrs.items()})
        cuts, empty = (cutter := Cutter(streams, spool, self._framing, bindings)).cuts()
        no_frame = "no moment at which every bound signal has spoken"
        if not cuts:
            raise Refusal(f"it has no frames: there is {no_frame if empty else 'no episode by its marker'}")
        gaps += [f"{empty} of its episodes are left out, as they have {no_frame}"] * bool(empty)
        gaps += [f"most of it has no frames, as {cutter.latest} starts late"] * bool(cutter.latest)
        gaps += [f"only part of it was recovered: {faults[0]}"] if faults else []
        demos, at = {}, 0
        for number, cut in enumerate(cuts):
            spool.append(FRAME_TIME, cut.frames)
            rows = {FRAME_TIME: (at, at := at + len(cut.frames))}
            for name, own in cut.rows.items():
                rows |= {path: own for path in streams[name].paths.values() if path in fields}
            own_attrs: Attributes = {name: attrs[name] for name in cut.rows}
            own_attrs[FRAME_TIME] = {"fps": self._framing.fps, "recovered": bool(faults)}
            own_attrs[""] = {} if cut.marker is None else {"marker": cut.marker}
            demos[f"demo_{number}"] = SpooledDemo(len(cut.frames), rows, own_attrs)
        frames = spool.columns[FRAME_TIME].field(FRAME_TIME).described(Meaning("Time of each frame", "ns"))
        # Whether a time is huge depends on its clock alone, and no float may ever hold it.
        layout = [frames._replace(huge_integers=True), *fields.values()]
        spool.finish(layout, demos, RobotLog.name, {META: dict(self._reader.metadata)}, gaps)

    def _describe(self, stream: Stream, attrs: dict[str, Any]) -> dict[str, Field]:
        """Its fields. `attrs` gains what holds for all its messages."""
        fields = {}
        said = (
            stream.paths.get("header/frame_id")
            or stream.paths.get("parent_frame_id")
            or stream.paths.get("frame_id")
        )
        frame = (self._spool.columns[said].same or "").strip("/") if said else ""
        attrs[ABOUT] = {"type": stream.type, "clock": stream.reason, "undecoded": stream.undecoded}
        for name, path in sorted(stream.paths.items()):
            column = self._spool.columns[path]
            if name.endswith(_DESCRIBING) and column.same is not None:
                attrs[name] = column.same
                continue
            field = column.field(path)._replace(role="stream", clock=stream.clock)
            field = field._replace(encoding=stream.encoding * (name == "data" and not stream.undecoded))
            is_vector = name in self._topics.vectors.get(stream.type, ())
            field = field.described(meaning_of(stream.type, name, field, stream.labels, is_vector))
            fields[path] = field._replace(frame=frame * (field.meaning.description == "Position"))
        return fields

    def _gaps(self, streams: dict[str, Stream]) -> list[str]:
        gaps = []
        for name, stream in streams.items():
            topic = stream.of.removesuffix(f"/{UNDECODED}")
            if stream.undecoded:
                pictures = (
                    stream.encoding and f"they are not whole pictures of a known encoding ({stream.encoding})"
                )
                why = (
                    self._unknown.get(topic)
                    or pictures
                    or f"they do not fit the type {stream.type}, or one array"
                )
                kept = name.replace("/", ".")
                gaps.append(f"{stream.rows:,} messages of {topic} are kept as bytes in {kept}.data, as {why}")
            elif name != stream.of:
                gaps.append(f"{topic} changes its type or its pictures' form, so it goes on as {name}")
        return gaps + [f"{each} is not kept" for each in self._reader.left_out]
