"""Synthetic logs, written by the real writers. A message is (topic, type, log time, dict of its fields)."""

import base64
import io
import json
from functools import cache

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from tests.recorders.pictures import stamped_frames

START, MS = 1_700_000_000_123_456_789, 1_000_000
ARM = [f"panda_joint{number}" for number in range(1, 8)]
FINGERS = ["panda_finger_joint1", "panda_finger_joint2"]
JOINTS, WRENCH = "sensor_msgs/msg/JointState", "geometry_msgs/msg/WrenchStamped"
IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
VIDEO, OWN = "foxglove_msgs/msg/CompressedVideo", "lab_msgs/msg/Skin"
DEFINITIONS = {
    VIDEO: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
    OWN: "bool on\nfloat64[] none\nint16[3] raw\nstring[] pads\ngeometry_msgs/Point[] points\nuint64 count",
}


@cache
def typestore(ros1=False):
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name, text in DEFINITIONS.items():
        store.register(get_types_from_msg(text, name))
    return store


def stamp(time):
    return {"sec": time // 10**9, "nanosec": time % 10**9}


def header(time, frame="base"):
    return {"stamp": stamp(time), "frame_id": frame}


def xyz(values):
    return dict(zip("xyzw", map(float, values), strict=False))


def joints(time, positions, topic="/joint_states", logged=None, **more):
    fields = {"header": header(time), "name": list(positions), "position": list(positions.values())}
    return topic, JOINTS, logged or time + MS, fields | more


def wrench(time, values, topic="/ft", logged=None):
    fields = {"header": header(time), "wrench": {"force": xyz(values[:3]), "torque": xyz(values[3:])}}
    return topic, WRENCH, logged or time + 24 * MS, fields


def image(time, topic, pixels, encoding, padding=0):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)), constant_values=7)
    form = {"height": len(rows), "width": pixels.shape[1], "step": rows.shape[1], "encoding": encoding}
    form |= {"is_bigendian": int(pixels.dtype.byteorder == ">"), "data": rows.tobytes()}
    return topic, IMAGE, time + 5 * MS, {"header": header(time)} | form


def compressed(time, topic, data, form="rgb8; jpeg compressed bgr8"):
    return topic, COMPRESSED, time + 9 * MS, {"header": header(time), "format": form, "data": data}


def encoded(pixels, form="jpeg"):
    Image.fromarray(pixels).save(file := io.BytesIO(), form)
    return file.getvalue()


def plain(topic, kind, time, value):
    return topic, f"std_msgs/msg/{kind}", time, {"data": value}


def forces(count=100, start=START, step=10 * MS, **options):
    return [wrench(start + n * step, np.arange(6) + n, **options) for n in range(count)]


def session():
    """Two seconds of a Panda, with two cameras and depth. Its wrench starts late, and has a gap."""
    rng, messages = np.random.default_rng(0), []
    for n in range(200):
        names = rng.permutation(ARM + FINGERS).tolist() if n % 50 < 10 else FINGERS[::-1] + ARM
        positions = {name: rng.uniform(0, 0.04 if "finger" in name else 1) for name in names}
        messages.append(joints(START + n * 10 * MS, positions))
    messages += [
        wrench(START + n * MS + 7, rng.normal(size=6)) for n in range(300, 2000) if not 900 < n < 1200
    ]
    for n, picture in enumerate(stamped_frames(40)):
        time = START + n * 50 * MS
        messages.append(compressed(time + 11, "/front/image_raw/compressed", encoded(picture)))
        messages.append(
            image(time + 20 * MS, "/wrist/image_raw", picture[..., ::-1].copy(), "bgr8", padding=5)
        )
        depth = rng.integers(0, 4000, (32, 48)).astype(">u2")
        messages.append(image(time + 11, "/front/depth/image_raw", depth, "16UC1"))
    return sorted(messages, key=lambda message: message[2])


def _object(store, type_, fields):
    def value(kind, detail, given):
        if kind == Nodetype.NAME:
            return _object(store, detail, given or {})
        if kind == Nodetype.BASE:
            return ("" if detail[0] == "string" else 0) if given is None else given
        (inner, about), _ = detail
        if isinstance(given, bytes):
            return np.frombuffer(given, np.uint8)
        items = [value(inner, about, each) for each in given or ()]
        return items if inner == Nodetype.NAME or about[0] == "string" else np.array(items, about[0])

    own = {name: value(*form, fields.get(name)) for name, form in store.fielddefs[type_][1]}
    return store.types[type_](**own)


def serialised(type_, fields, ros1=False, **options):
    store = typestore(ros1)
    serialise = store.serialize_ros1 if ros1 else store.serialize_cdr
    return bytes(serialise(_object(store, type_, fields), type_, **options))


def write_bag(path, messages, storage="ros1", compression=None):
    """`storage` is ros1, sqlite3 or mcap."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if ros1 := storage == "ros1":
        writer = rosbag1.Writer(path := path.with_suffix(".bag"))
        writer.chunk_threshold = 4096
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connection = cache(
            lambda topic, type_: writer.add_connection(topic, type_, typestore=typestore(ros1))
        )
        for topic, type_, time, fields in messages:
            data = fields if isinstance(fields, bytes) else serialised(type_, fields, ros1)
            writer.write(connection(topic, type_), time, data)
    return path


@cache
def _protobuf(type_):
    """The same fields as the ROS type has."""
    file = descriptor_pb2.FileDescriptorProto(name="all.proto", package="made", syntax="proto3")
    kinds = {"float64": 1, "string": 9, "uint32": 13, "uint8": 13, "int32": 5}

    @cache
    def declare(name):
        message = file.message_type.add(name=name.rpartition("/")[2])
        for number, (field, (kind, detail)) in enumerate(typestore().fielddefs[name][1], 1):
            inner, about = detail[0] if kind == Nodetype.SEQUENCE else (kind, detail)
            if inner == Nodetype.NAME:
                message.field.add(
                    name=field, number=number, type=11, type_name=f".made.{declare(about)}", label=1
                )
            elif field == "data":
                message.field.add(name=field, number=number, type=12, label=1)
            else:
                message.field.add(
                    name=field, number=number, type=kinds[about[0]], label=1 + 2 * (kind != inner)
                )
        return message.name

    name, pool = f"made.{declare(type_)}", descriptor_pool.DescriptorPool()
    pool.Add(file)
    schema = descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString()
    return name, schema, message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def write_mcap(path, messages, encoding="cdr", defined=True, compression="ZSTD", **options):
    """By the `mcap` package. A message that is bytes is written as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with (path := path.with_suffix(".mcap")).open("wb") as file:
        writer = McapWriter(file, chunk_size=4096, compression=CompressionType[compression], **options)
        writer.start()

        @cache
        def channel(topic, type_):
            name, schema = type_, b"{}"
            if encoding == "protobuf":
                name, schema, _ = _protobuf(type_)
            elif encoding == "cdr":
                schema = typestore().generate_msgdef(type_, ros_version=2)[0].encode() * defined
            kind = {"cdr": "ros2msg", "json": "jsonschema"}.get(encoding, encoding)
            return writer.register_channel(topic, encoding, writer.register_schema(name, kind, schema))

        for topic, type_, time, data in messages:
            if isinstance(data, dict) and encoding == "json":
                data = json.dumps(data, default=lambda each: base64.b64encode(each).decode()).encode()
            elif isinstance(data, dict) and encoding == "protobuf":
                data = _protobuf(type_)[2](**data).SerializeToString()
            elif isinstance(data, dict):
                data = serialised(type_, data)
            writer.add_message(channel(topic, type_), time, data, time)
        writer.finish()
    return path
