"""What idle means, for the audit, trimming and scoring: the robot is still, and not busy."""

import numpy as np

from tabero_lake.episodes.signals import Signals, readable
from tabero_lake.errors import Unsupported
from tabero_lake.physics.rotations import continuous
from tabero_lake.physics.tactile import finger_marker_displacement, in_contact
from tabero_lake.recipes.motion import STILL, TOUCH_PIXELS, Motion
from tabero_lake.recipes.signals import signed_rotvecs

NO_COMMAND = 1e-4
WRENCH_CONTACT = 5.0  # N; above the noise of an arm's own sensor


def observed(arm: Signals) -> dict[str, np.ndarray]:
    """Where an arm is, in units of how far each value may wander."""
    found = readable(arm, *STILL)
    if "ee_rotvec" in found:
        with np.errstate(invalid="ignore"):
            found["ee_rotvec"] = continuous(found["ee_rotvec"])
    return {name: values / STILL[name] for name, values in found.items()}


def poses(signals: Signals) -> np.ndarray:
    """Where each arm is and is told to be, in those units."""
    return np.hstack([_poses(signals, arm) for arm in signals.each_arm])


def busy(signals: Signals) -> np.ndarray:
    """The frames with a contact, a commanded move, or a change of the gripper's command just before or after."""
    return np.any([_busy(each) for each in signals.holders], axis=0)


def still_from(values: np.ndarray, window: int) -> np.ndarray:
    """For each frame at which a whole window starts, whether none of these poses wanders too far in it."""
    with np.errstate(invalid="ignore"):
        return (_window_max(values, window) + _window_max(-values, window) <= 1).all(axis=1)


def _window_max(values: np.ndarray, window: int) -> np.ndarray:
    """Each pass doubles the rows that a row stands for."""
    covered = 1
    while covered < window:
        shift = min(covered, window - covered)
        values, covered = np.maximum(values[shift:], values[:-shift]), covered + shift
    return values


def _poses(robot: Signals, signals: Signals) -> np.ndarray:
    found = observed(signals)
    if not found.keys() - {"gripper_opening"}:
        raise Unsupported(
            f"{signals.label} has no known joints or pose to tell idle frames by; name them with "
            f"`tabero-lake signals {signals.kind.collection} --set joints=FIELD`"
        )
    columns = list(found.values())
    if signals.action_kind == "absolute_pose":
        position, rotation = signals.action_target
        columns += [
            position / STILL["ee_position"],
            _rotvecs(rotation.as_quat(canonical=True)) / STILL["ee_rotvec"],
        ]
    elif signals.action_kind == "joint_positions":
        moving = [at for at in range(signals.action.shape[1]) if at not in signals.action_grippers]
        columns.append(signals.action[:, moving] / STILL["joints"])
    if not (signals.no_gripper or "gripper_opening" in found or signals.has("gripper_command")):
        # A gripper that nobody has named may still be in the action.
        holders = (readable(each, "action") for each in (signals, robot))
        columns += [values / STILL["joints"] for held in holders for values in held.values()]
    return np.column_stack(columns)


def _busy(signals: Signals) -> np.ndarray:
    found, busy = readable(signals, "net_force", "gripper_command"), np.zeros(signals.frames, bool)
    if "net_force" in found:
        busy |= in_contact(found["net_force"])
    for wrench in readable(signals, "wrench").values():
        # A sensor has a bias, and carries the tool, so only a change from the start can tell of a contact.
        busy |= np.linalg.norm(wrench[:, :3] - wrench[:1, :3], axis=1) > WRENCH_CONTACT
    for markers in readable(signals, "markers").values():
        busy |= (finger_marker_displacement(markers) > TOUCH_PIXELS).any(axis=1)
    if "gripper_command" in found:
        changes = np.diff(found["gripper_command"]) != 0
        busy |= np.append(changes, False) | np.append(False, changes)
    if (kind := signals.action_form) and kind.relative and kind.space:
        deltas = Motion(signals).deltas
        moving = [at for at, cell in enumerate(signals.cells("action")) if cell in deltas]
        busy |= ~(np.linalg.norm(signals.action[:, moving], axis=1) < NO_COMMAND)
    return busy


def _rotvecs(xyzw: np.ndarray) -> np.ndarray:
    """A tool that points down is near a half turn. Matching the signs first spares `continuous` its slow loop."""
    flips = np.cumsum(np.append(False, (xyzw[1:] * xyzw[:-1]).sum(axis=1) < 0))
    return continuous(signed_rotvecs("xyzw", xyzw * (-1.0) ** flips[:, None]))
