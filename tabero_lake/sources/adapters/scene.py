"""What Isaac Lab's recorder writes of the simulator, for Isaac Lab and for Tabero."""

from collections.abc import Mapping

from tabero_lake.model import axes
from tabero_lake.model.bindings import Binding
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.sources.adapters.base import Demo, Shape, nested, positive, width

ROBOT_JOINTS = "states/articulation/robot/joint_position"
FINGERS = "obs/gripper_pos"


def environment(demo: Demo) -> str:
    return str(demo.settings("env_args").get("env_name") or "")


def names_a_panda(text: str) -> bool:
    return "franka" in text.lower() or "panda" in text.lower()


def simulator_rate(demo: Demo) -> float | None:
    settings = demo.settings("env_args")
    step, decimation = (positive(nested(settings, "sim_args", key)) for key in ("dt", "decimation"))
    return round(1 / (step * decimation), 6) if step and decimation else None


def scene_joints(fields: Mapping[str, Field], finger_joints: int) -> Binding:
    arm = slice(0, width(fields, ROBOT_JOINTS) - finger_joints)
    return Binding(
        ROBOT_JOINTS, arm, "after_step", evidence=f"the robot's joints, less {finger_joints} of fingers"
    )


def scene_meaning(path: str, row_shape: Shape, quaternion_order: str, panda: bool) -> Meaning | None:
    """For (states | initial_state)/KIND/ENTITY/QUANTITY."""
    parts = path.split("/")
    if len(parts) != 4 or parts[0] not in ("states", "initial_state"):
        return None
    entity, quantity = parts[2:]
    when = "after the step" if parts[0] == "states" else "at the start"
    joints = (
        axes.PANDA_JOINT
        if panda and entity == "robot" and row_shape[-1:] == (9,)
        else Axis(f"{entity}_joint")
    )
    pose = (axes.POSE[quaternion_order],) if quaternion_order in axes.POSE else ()
    wrench = (Axis(f"{entity}_body"), Axis("wrench", ("fx", "fy", "fz", "tx", "ty", "tz")))
    known = {
        "joint_position": ("Joint positions", "rad or m", (joints,)),
        "joint_velocity": ("Joint velocities", "rad/s or m/s", (joints,)),
        "applied_torque": ("Applied joint efforts", "N m or N", (joints,)),
        "computed_torque": ("Joint efforts before clipping", "N m or N", (joints,)),
        "joint_effort_target": ("Commanded joint efforts", "N m or N", (joints,)),
        "body_incoming_joint_wrench": ("Force and torque on each body", "N, N m", wrench),
        "root_pose": ("Root position and quaternion", "m, 1", pose),
        "root_velocity": ("Root linear and angular velocity", "m/s, rad/s", (axes.TWIST,)),
        "root_pos_w": ("World position", "m", (axes.XYZ,)),
        "nodal_pos_w": ("World positions of the FEM nodes", "m", (Axis("node"), axes.XYZ)),
        "bbox_min_w": ("Lowest corner of the bounding box", "m", (axes.XYZ,)),
        "bbox_max_w": ("Highest corner of the bounding box", "m", (axes.XYZ,)),
    }
    if quantity not in known:
        return None
    what, units, row_axes = known[quantity]
    return Meaning(f"{what} of {entity}, {when}", units, row_axes)
