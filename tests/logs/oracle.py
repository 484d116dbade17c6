"""LeRobot exports of two logs, each with what plain loops over its messages say that it holds."""

import bisect

import numpy as np
from rosbags import rosbag2

from tests.logs.writers import ARM, FINGERS, MS, session, typestore, write_mcap
from tests.recorders import stamped_frames

TASK, WINDOW_MS = "wipe the table", range(-100, 1, 10)
_TOUCH = {"touch": "signal.wrench:window=0.1s/11"}
_INCLUDE = ["observation.touch=signal.touch"]


def _held(rows, times):
    """`rows` are (time, value), in order. Before the first, that stands."""
    stamps = [time for time, _ in rows]
    return np.array([rows[max(0, bisect.bisect_right(stamps, time) - 1)][1] for time in times])


def _touch(forces, frames):
    return {
        "observation.tactile.wrench": _held(forces, frames),
        "observation.touch": np.array([_held(forces, [t + ms * MS for ms in WINDOW_MS]) for t in frames]),
    }


def export_synthetic(lake, folder, out, **options):
    """Its frames tick with the front camera, and its action is the next frame's joints."""
    path, topics = write_mcap(folder / "session", session()), {}
    named = {"action": "joint_states.position[panda_joint1:panda_joint7]:joint_positions,lag=1"}
    lake.ingest(path, "session", task=TASK, signals=named | _TOUCH)
    lake.export_lerobot("session", out, include=_INCLUDE, leave_out=["front_depth"], **options)

    for topic, _, _, fields in session():
        stamp = fields["header"]["stamp"]
        topics.setdefault(topic, []).append((stamp["sec"] * 10**9 + stamp["nanosec"], fields))
    forces = [
        (t, [each["wrench"][part][at] for part in ("force", "torque") for at in "xyz"])
        for t, each in topics["/ft"]
    ]
    joints = [
        (t, [each["position"][each["name"].index(name)] for name in ARM + FINGERS])
        for t, each in topics["/joint_states"]
    ]
    ticks = [t for t, _ in topics["/front/image_raw/compressed"] if t >= forces[0][0]]
    frames, state = ticks[:-1], _held(joints, ticks)
    expected = {
        "observation.state": np.c_[state[:-1, :7], state[:-1, 7:].mean(axis=1) / 0.04],
        "action": state[1:, :7],
        "measured_time": (np.array(frames) - frames[0]) / 1e9,
    }
    for name, topic in (("front", "/front/image_raw/compressed"), ("wrist", "/wrist/image_raw")):
        shots = [(t, picture) for (t, _), picture in zip(topics[topic], stamped_frames(40), strict=True)]
        expected[f"observation.images.{name}"] = _held(shots, frames)
    return expected | _touch(forces, frames)


def export_real(lake, folder, out, **options):
    """A UR3e with an 800 Hz sensor. It has no joints, so the arm's own wrench stands for its state."""
    sensor, arm = "/bus0/ft_sensor0/ft_sensor_readings/wrench", "/force_torque_sensor_broadcaster/wrench"
    named = {
        signal: "{0}.wrench.force + {0}.wrench.torque".format(topic[1:].replace("/", "."))
        for signal, topic in (("wrench", sensor), ("state", arm))
    }
    named["action"] = "data_control.data[2:]:absolute"
    lake.ingest(folder / "ur3e_two_wrenches", "ur", fps=30, task=TASK, signals=named | _TOUCH)
    lake.export_lerobot("ur", out, include=_INCLUDE, **options)

    topics = {}
    with rosbag2.Reader(folder / "ur3e_two_wrenches") as reader:
        for connection, time, data in reader.messages():
            message = typestore().deserialize_cdr(data, connection.msgtype)
            if connection.topic in (sensor, arm):
                time = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
                values = [
                    getattr(part, at)
                    for part in (message.wrench.force, message.wrench.torque)
                    for at in "xyz"
                ]
            else:
                values = message.data[2:]
            topics.setdefault(connection.topic, []).append((time, values))
    first, last = (max(rows[end][0] for rows in topics.values()) for end in (0, -1))
    ticks = [first + round(n * 10**9 / 30) for n in range(1000)]
    frames = [time for time in ticks if time <= last]
    # An action is the last command before the next frame.
    commands = _held(topics["/data_control"], [time - 1 for time in ticks[1 : len(frames) + 1]])
    return {"observation.state": _held(topics[arm], frames), "action": commands} | _touch(
        topics[sensor], frames
    )
