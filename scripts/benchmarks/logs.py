"""Ingest of a synthetic MCAP log, against merely decoding its messages with `rosbags`.

The log has a Panda's joints and a wrench at 1 kHz each, and two JPEG cameras at 30 Hz. Both sides are whole
processes, start-up included.
"""

import io
import json
import struct
import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import MIB, Bench, Run

START, MS = 1_700_000_000 * 10**9, 10**6
NAMES = [*(f"panda_joint{number}" for number in range(1, 8)), "panda_finger_joint1", "panda_finger_joint2"]
DECODE = """
import sys
from pathlib import Path
from rosbags.highlevel import AnyReader
force = 0.0
with AnyReader([Path(sys.argv[1])]) as reader:
    for connection, time, data in reader.messages():
        message = reader.deserialize(data, connection.msgtype)
        if connection.topic == "/ft":
            force += message.wrench.force.z
print(force)
"""


def run(bench: Bench) -> None:
    seconds, numeric_seconds = (3, 3) if bench.small else (330, 1800)
    whole, ours, theirs = compare(bench, "cameras", seconds)
    bench.within(f"ingest a log of {size(whole) / 1e9:.2f} GB; rosbags decoding", ours, theirs, 1)
    bench.memory("its memory", ours, 500 * MIB)
    held = size(ours.result)
    measured = f"{held / MIB:,.0f} MiB against {size(whole) / MIB:,.0f}"
    bench.row("the lake against the log", measured, "smaller", held < size(whole))

    tenth = ingest(bench, generated(bench, "cameras", max(1, seconds // 10)))
    measured = f"peak {ours.peak / MIB:,.0f} MiB against {tenth.peak / MIB:,.0f}"
    bench.row("ten times the length", measured, "at most 1.25 times", ours.peak <= 1.25 * tenth.peak)

    _, ours, theirs = compare(bench, "numbers", numeric_seconds)
    bench.faster(f"ingest {2000 * numeric_seconds:,} numeric messages; rosbags decoding", ours, theirs, 5)


def compare(bench: Bench, kind: str, seconds: int) -> tuple[Path, Run, Run]:
    from tabero_lake import Lake

    log = generated(bench, kind, seconds)
    ours, theirs = bench.alternate(
        partial(ingest, bench, log), partial(bench.process, [sys.executable, "-c", DECODE, log])
    )
    force = Lake(ours.result, workers=1)["log"].dataset(chunks=None)["ft.wrench.force"].values[:, 2].sum()
    bench.agree(np.isclose(force, json.loads(theirs.result), rtol=1e-9), "the sum of the forces")
    return log, ours, theirs


def ingest(bench: Bench, log: Path) -> Run:
    """The result is the lake's root."""
    done = bench.command("ingest", log, "--name", "log", "--fps", 30, "--root", root := bench.scratch("lake"))
    return Run(done.seconds, done.peak, root, done.cpu)


def size(folder: Path) -> int:
    """Hard links count once."""
    return sum({(found := file.stat()).st_ino: found.st_size for file in folder.rglob("*")}.values())


def generated(bench: Bench, kind: str, seconds: int) -> Path:
    return bench.generated(
        f"log-{kind}-{seconds}", partial(write, seconds=seconds, cameras=kind == "cameras")
    )


def write(folder: Path, seconds: int, cameras: bool) -> None:
    """Without compression, as ROS 2 records by default. Each picture has its own bytes."""
    from PIL import Image
    from rosbags.rosbag2 import StoragePlugin, Writer
    from rosbags.typesys import Stores, get_typestore

    store, rng = get_typestore(Stores.ROS2_HUMBLE), np.random.default_rng(0)

    def made(name: str, *fields: object) -> object:
        return store.types[name.replace("/", "/msg/")](*fields)

    def jpeg() -> bytes:
        texture = Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).resize((640, 480))
        texture.save(file := io.BytesIO(), "jpeg", quality=55)
        return file.getvalue()

    pictures = [jpeg() for _ in range(61)]
    with Writer(folder, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        topics = {
            topic: writer.add_connection(topic, name.replace("/", "/msg/"), typestore=store)
            for topic, name in {
                "/joint_states": "sensor_msgs/JointState",
                "/ft": "geometry_msgs/WrenchStamped",
                **dict.fromkeys(
                    ("/front/compressed", "/wrist/compressed") * cameras, "sensor_msgs/CompressedImage"
                ),
            }.items()
        }

        def add(topic: str, time: int, *fields: object) -> None:
            stamp, type_ = made("builtin_interfaces/Time", *divmod(time, 10**9)), topics[topic].msgtype
            message = store.types[type_](made("std_msgs/Header", stamp, "base"), *fields)
            writer.write(
                topics[topic],
                time + MS // 2 + int(rng.integers(MS // 4)),
                store.serialize_cdr(message, type_),
            )

        for tick in range(seconds * 1000):
            time, noise = START + tick * MS, rng.normal(size=33)
            position = 0.02 + 0.02 * np.sin(tick / 1000 + np.arange(9)) + 1e-5 * noise[:9]
            add("/joint_states", time, NAMES, position, noise[9:18], noise[18:27])
            parts = (made("geometry_msgs/Vector3", *part.tolist()) for part in noise[27:].reshape(2, 3))
            add("/ft", time, made("geometry_msgs/Wrench", *parts))
            for number, topic in enumerate(list(topics)[2:] if tick * 30 % 1000 < 30 else ()):
                data = pictures[(tick + number) % 61] + struct.pack("<q", tick)
                add(topic, time, "jpeg", np.frombuffer(data, np.uint8))
