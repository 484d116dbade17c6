"""LIBERO recordings."""

import json

import numpy as np

from tests.recorders.arm import Motion
from tests.recorders.containers import Demo, make_demos, write_generic
from tests.recorders.pictures import stamped_frames


def write_libero(
    folder,
    *,
    lengths=(7, 11),
    suite="libero_10",
    language="put the bowl on the plate",
    state_width=12,
    image_size=16,
    seed=0,
    edit=None,
):
    """`folder/suite/<task>_demo.hdf5`. Returns its path.

    The cameras hold `stamped_frames` (shades 0 and 200) upside down, so the stored red corner is the bottom
    left one. `image_size=None` leaves them out.
    """

    def make(number, frames, rng):
        motion = Motion(rng, frames)
        # Each row is observed after its action.
        position, rotvec, fingers = motion.position[1:], motion.rotvec[1:], motion.finger[1:, None] * (1, -1)
        states = rng.normal(size=(frames, state_width))
        last = (np.arange(frames) == frames - 1).astype(np.uint8)
        arrays = {
            "actions": np.column_stack([motion.moves / 0.05, motion.turns / 0.5, 2.0 * motion.closed - 1]),
            "states": states,
            "robot_states": np.hstack([fingers, position, motion.rotation[1:].as_quat()]),
            "rewards": last,
            "dones": last.copy(),
            "obs/joint_states": motion.joints[1:],
            "obs/gripper_states": fingers,
            "obs/ee_pos": position,
            "obs/ee_ori": rotvec,
            "obs/ee_states": np.hstack([position, rotvec]),
        }
        for name, shade in {"agentview_rgb": 0, "eye_in_hand_rgb": 200}.items() if image_size else ():
            arrays[f"obs/{name}"] = stamped_frames(frames, image_size, image_size, shade)[:, ::-1]
        model = "<mujoco>" + '<geom type="box"/>' * 200 + "</mujoco>"
        return Demo(arrays, {"num_samples": frames, "model_file": model, "init_state": states[0]})

    demos = make_demos(lengths, seed, make, edit)
    data_attrs = {
        "problem_info": json.dumps({"problem_name": "libero_tabletop", "language_instruction": language}),
        "env_args": json.dumps(
            {"type": 1, "env_name": "Libero_Tabletop", "env_kwargs": {"control_freq": 20}}
        ),
        "macros_image_convention": "opengl",
        "num_demos": len(demos),
        "total": sum(demo.attrs.get("num_samples", 0) for demo in demos.values()),
    }
    return write_generic(
        folder / suite / f"{language.replace(' ', '_')}_demo.hdf5", demos, data_attrs=data_attrs
    )
