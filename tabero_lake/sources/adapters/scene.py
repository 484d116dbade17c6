"""The simulator state that Isaac Lab's recorder writes, for Isaac Lab and for Tabero."""

from tabero_lake.model import axes
from tabero_lake.model.fields import Axis, Meaning
from tabero_lake.sources.adapters.base import Shape

ROBOT_JOINTS = "states/articulation/robot/joint_position"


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
    known = {
        "joint_position": ("Joint positions", "rad or m", (joints,)),
        "joint_velocity": ("Joint velocities", "rad/s or m/s", (joints,)),
        "root_pose": ("Root position and quaternion", "m, 1", (axes.POSE[quaternion_order],)),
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
