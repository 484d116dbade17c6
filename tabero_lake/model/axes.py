"""Labelled axes that several recorders share. One name always stands for one set of labels."""

from tabero_lake.model.fields import Axis

POSITION = ("x", "y", "z")
ROTVEC = ("rx", "ry", "rz")
WXYZ = ("qw", "qx", "qy", "qz")
XYZW = ("qx", "qy", "qz", "qw")
DELTA = ("dx", "dy", "dz", "drx", "dry", "drz")
PANDA_ARM = tuple(f"panda_joint{number}" for number in range(1, 8))

XYZ = Axis("xyz", POSITION)
FINGER = Axis("finger", ("left", "right"))
ARM_JOINT = Axis("arm_joint", PANDA_ARM)
PANDA_JOINT = Axis("joint", (*PANDA_ARM, "panda_finger_joint1", "panda_finger_joint2"))
TWIST = Axis("twist", ("vx", "vy", "vz", "wx", "wy", "wz"))
AXIS_ANGLE = Axis("axis_angle", ROTVEC)
POSE_AXIS_ANGLE = Axis("pose_axis_angle", (*POSITION, *ROTVEC))
QUATERNION = {"wxyz": Axis("wxyz", WXYZ), "xyzw": Axis("xyzw", XYZW)}
POSE = {"wxyz": Axis("pose", (*POSITION, *WXYZ)), "xyzw": Axis("pose_xyzw", (*POSITION, *XYZW))}
IMAGE = (Axis("height"), Axis("width"), Axis("channel", ("r", "g", "b")))


def action(*labels: str) -> Axis:
    return Axis("action_component", labels)
