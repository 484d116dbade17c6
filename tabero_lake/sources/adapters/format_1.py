"""What the rules of format 1 bound. Its lakes store no bindings, so only this tells which were misread."""

from tabero_lake.model.bindings import Binding, Bindings, arm_and_signal
from tabero_lake.model.fields import Layout
from tabero_lake.sources.adapters.base import Facts, present, width
from tabero_lake.sources.adapters.scene import FINGERS, ROBOT_JOINTS

# The signals whose rules have changed since, by recorder.
_CHANGED = {
    "tabero": {"joints", "fingers", "gripper_command", "action", "fem_max", "fem_rms"},
    "isaaclab": {"joints", "fingers", "gripper_opening", "gripper_command", "action", "ee_rotation"},
    "generic": {"joints", "fingers", "gripper_command", "action", "ee_position", "ee_rotation"},
}


def format_1_bindings(recorder: str, layout: Layout, facts: Facts, today: Bindings) -> Bindings:
    """`facts` are those that format 1 stored."""
    fields, changed = {field.path: field for field in layout}, _CHANGED.get(recorder, set())
    kept = {name: binding for name, binding in today.items() if arm_and_signal(name)[1] not in changed}
    last, switch, kind = (
        slice(-1, None),
        "closed=-1,open=1",
        facts.get("action_kind", "").replace("unknown", ""),
    )

    def either(name: str) -> list[Binding]:
        return [Binding(f"{group}/{name}") for group in ("obs", "soft_extras")]

    if recorder == "tabero":
        return kept | present(
            fields,
            joints=either("arm_joint_pos"),
            fingers=Binding(FINGERS),
            gripper_command=[
                Binding(path, last, switch) for path in ("obs/actions", "soft_extras/actions_raw")
            ],
            action=Binding("actions", None, kind),
            fem_max=either("fem_deformation_max"),
            fem_rms=either("fem_deformation_rms"),
        )
    if recorder == "isaaclab":
        panda, order = facts["robot"] == "panda", facts["pose_form"]
        if kind == "absolute_pose" and facts["root_pose_order"] == "xyzw":
            kind = {"xyzw": "absolute_pose_xyzw", "wxyz": kind}.get(order, "")
        arm = slice(0, 7 if panda else width(fields, ROBOT_JOINTS) - width(fields, FINGERS))
        return kept | present(
            fields,
            joints=Binding(ROBOT_JOINTS, arm, "after_step"),
            fingers=[Binding(FINGERS)] * panda,
            gripper_command=[Binding("actions", last, switch)] * bool(facts["gripper_convention"]),
            action=Binding("actions", None, kind),
            ee_rotation=[Binding("obs/eef_quat", None, order)] if order in ("wxyz", "xyzw") else [],
        )
    if recorder == "generic" and "action" in today:
        return kept | {"action": Binding("actions")}
    return kept
