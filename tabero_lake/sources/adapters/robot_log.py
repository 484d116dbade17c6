"""MCAP files and ROS bags. A message's type says what it measures, but never which topic is the robot's own."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tabero_lake.model import axes
from tabero_lake.model.bindings import CAMERA, Binding, Bindings
from tabero_lake.model.fields import FRAME_TIME, VIDEO_CODECS, Axis, Field, Meaning
from tabero_lake.model.robots import PANDA
from tabero_lake.sources.adapters.base import Adapter, Demo, Facts, rate_from_timestamps

ABOUT = "topic"  # the attribute of a stream that has its type, and why it has its clock
Topics = Mapping[str, Mapping[str, Any]]

# By a pattern of "TYPE:FIELD".
_MEANINGS = {
    r".*:log_time": ("When the recorder received it", "ns"),
    r".*:stamp": ("When its publisher says it was measured", "ns"),
    r".*:sim_time": ("The simulation's time when the recorder received it", "ns"),
    r"JointState:position": ("Joint positions", "rad or m"),
    r"JointState:velocity": ("Joint velocities", "rad/s or m/s"),
    r"JointState:effort": ("Joint efforts", "N m or N"),
    r"JointState:named": ("The joints that each message had; the others keep their latest values", ""),
    r"Wrench\w*:(wrench/)?force": ("Force", "N"),
    r"Wrench\w*:(wrench/)?torque": ("Torque", "N m"),
    r"(Pose\w*|Odometry):(poses?/)*position|(tf|TF|\w*Transform)\w*:translation": ("Position", "m"),
    r"(Pose\w*|Odometry|Imu):(poses?/)*orientation|(tf|TF|\w*Transform)\w*:rotation": ("Rotation", "1"),
    r"(Twist\w*|Odometry):(twist/)*linear": ("Velocity", "m/s"),
    r"(Twist\w*|Odometry):(twist/)*angular|Imu:angular_velocity": ("Angular velocity", "rad/s"),
    r"Imu:linear_acceleration": ("Acceleration", "m/s^2"),
}
_DEPTH_UNITS = {"16UC1": "mm", "32FC1": "m"}
_COMMAND = re.compile(r"command|cmd|desired|target|goal|reference|setpoint", re.IGNORECASE)
_CAMERA_WORDS = re.compile(r"(/(image\w*|compressed\w*|raw|color|rgb|video|h26[45]))+$")
_FRANKAS = {"panda": PANDA, "fer": PANDA, "fr3": None}


class RobotLog(Adapter):
    name = "robot_log"

    def facts(self, demo: Demo) -> Facts:
        topics = {name: own[ABOUT] for name, own in demo.tree.attrs.items() if ABOUT in own}
        found = signals_in(demo.tree.fields, topics)
        arm = joints.evidence if isinstance(joints := found.get("joints"), Binding) else ""
        given = demo.attr("fps", FRAME_TIME)
        return super().facts(demo) | {
            "fps": given or rate_from_timestamps(demo, FRAME_TIME, 1e-9),
            "robot": next((robot for name, robot in _FRANKAS.items() if f" {name}_joint" in arm), None),
            "action_kind": "unknown",
            "recovered": demo.attr("recovered", FRAME_TIME),
            "_by_camera": not given,
            "_topics": topics,
        }

    def meaning_in(self, demo: Demo, path: str, facts: Facts) -> Meaning | None:
        return demo.tree.fields[path].meaning

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        form, ticks = ("wall_clock", "with the first camera") if facts["_by_camera"] else ("", "at --fps")
        times = Binding(FRAME_TIME, form=form, units="ns", evidence=f"frames tick {ticks}")
        return signals_in(fields, facts["_topics"]) | {"timestamps": times}


def meaning_of(type_: str, name: str, field: Field, joints: Sequence[str], is_vector: bool) -> Meaning:
    """Of a field with this name in a message of this type."""
    key = f"{short_type(type_)}:{name}"
    description, units = next(
        (said for pattern, said in _MEANINGS.items() if re.fullmatch(pattern, key)), ("", "")
    )
    if field.encoding:
        units = _DEPTH_UNITS.get(field.encoding.partition(";")[0], "")
        return Meaning(f"Pictures, as {field.encoding}", units, axes.IMAGE * (field.encoding == "rgb8"))
    if is_vector and len(field.shape) == 2:
        return Meaning(description, units, (axes.XYZ if field.shape[1] == 3 else axes.QUATERNION["xyzw"],))
    return Meaning(description, units, (Axis("joint", tuple(joints)),) if joints and description else ())


def signals_in(fields: Mapping[str, Field], topics: Topics) -> Bindings:
    """What leaves no doubt, and for the rest, how to name it."""
    found = _joints(fields) | _wrench(fields) | _cameras(fields)
    poses = [path for path, each in fields.items() if each.meaning.description == "Position"]
    for signal, word in (("ee_position", "position"), ("ee_rotation", "orientation")) if poses else ():
        found[signal] = (
            f"a log does not say which pose is the tool's; each has its {word} beside {_listed(poses)}"
        )
    found["action"] = (
        "a log does not say which topic is the command, and a measured state is none unless you say so"
    )
    return {
        signal: replace(each, evidence=f"{each.evidence}; {topics[_topic(fields[each.field])]['clock']}")
        if isinstance(each, Binding)
        else each
        for signal, each in found.items()
    }


def short_type(type_: str) -> str:
    return re.split(r"[/.]", type_)[-1]


def _topic(field: Field) -> str:
    return field.clock.rpartition("/")[0]


def _listed(paths: Sequence[str]) -> str:
    return ", ".join(path.replace("/", ".") for path in paths[:4]) + ", ..." * (len(paths) > 4)


def _joints(fields: Mapping[str, Field]) -> Bindings:
    states = {
        path: each.meaning.labels
        for path, each in fields.items()
        if each.meaning.description == "Joint positions" and each.meaning.labels
    }
    found: Bindings = {}
    for signal, stem, count in (("joints", "joint", 7), ("fingers", "finger_joint", 2)):
        choices = [
            Binding(
                path, slice(at, at + count), evidence=f"the one topic that names {robot}_{stem}1 to {count}"
            )
            for path, labels in states.items()
            for robot in _FRANKAS
            for at in range(len(labels))
            if labels[at : at + count] == tuple(f"{robot}_{stem}{n + 1}" for n in range(count))
            if not _COMMAND.search(path)
        ]
        if len(choices) == 1:
            found[signal] = choices[0]
        elif choices:
            found[signal] = f"several topics have them: {_listed(list(map(str, choices)))}"
    if states and "joints" not in found:
        columns = (
            f"{_listed([path])} has " + ", ".join(f"{at} {label}" for at, label in enumerate(labels))
            for path, labels in states.items()
        )
        found["joints"] = f"a log does not say which joints are the arm's; by column, {'; '.join(columns)}"
    return found


def _wrench(fields: Mapping[str, Field]) -> Bindings:
    choices = [
        Binding(path, joined=(torque,), evidence="the one topic of measured wrenches")
        for path, each in fields.items()
        if each.meaning.description == "Force" and (torque := f"{path.removesuffix('force')}torque") in fields
    ]
    if len(measured := [each for each in choices if not _COMMAND.search(each.field)]) == 1:
        return {"wrench": measured[0]}
    return {"wrench": f"it may be any of {_listed(list(map(str, choices)))}"} if choices else {}


def _cameras(fields: Mapping[str, Field]) -> Bindings:
    pictures = {_topic(each): each for each in fields.values() if each.encoding}
    names = {topic: _CAMERA_WORDS.sub("", topic) for topic in pictures}
    counts = Counter(names.values())
    return {
        CAMERA + re.sub(r"\W", "_", name if counts[name] == 1 else topic): _camera(pictures[topic])
        for topic, name in names.items()
    }


def _camera(field: Field) -> Binding | str:
    encoding, binding = (
        field.encoding,
        Binding(field.path, None, "upright", evidence=f"pictures as {field.encoding}"),
    )
    is_depth = encoding.startswith(tuple(_DEPTH_UNITS)) or "compressedDepth" in encoding
    is_depth |= encoding.startswith("mono16") and "depth" in field.path.lower()
    if field.dtype.hasobject:
        if encoding in VIDEO_CODECS or is_depth or re.search("jpe?g|png", encoding, re.IGNORECASE):
            return replace(binding, storage="encoded", colours="depth" * is_depth)
        return f"{_listed([field.path])} holds pictures as {encoding}, which cannot be decoded"
    if is_depth:
        return replace(binding, colours="depth")
    if field.type == "|u1" and not encoding.startswith("8"):
        return replace(binding, colours="bgr" * encoding.startswith("bgr"))
    return f"{encoding} does not say what its values are; add rgb, bgr or depth to {_listed([field.path])}:upright"
