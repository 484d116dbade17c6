"""Eden recordings."""

import json

import numpy as np

from tests.recorders.arm import Motion, single_precision
from tests.recorders.containers import Demo, make_demos, write_generic
from tests.recorders.pictures import stamped_frames


def write_eden(
    path, *, lengths=(7, 11), entities=1, success=None, fps=50, camera=False, old_npz=False, seed=0, edit=None
):
    """HDF5 or NPZ by the suffix, with every recorder term, for `entities` Pandas. Returns `path`.

    `success` holds True, False or None (unlabelled) for each demo; by default all succeed. `camera` adds
    `sensor/camera`. `old_npz` stores JSON as void scalars. Writing again with more `lengths` is a resume.
    """
    labels = iter(success or [True] * len(lengths))

    def make(number, frames, rng):
        arms = {f"robot{index or ''}": _entity(Motion(rng, frames)) for index in range(entities)}
        state = {key: np.hstack([arm[key] for arm in arms.values()]) for key in arms["robot"]}
        step = np.arange(frames)[:, None]
        last = step == frames - 1
        arrays = single_precision(
            {
                "action": np.hstack([arm["qpos"][1:, :8] for arm in arms.values()]),
                "obs/policy": rng.normal(size=(frames, 5)),
                "reward": rng.uniform(size=(frames, 1)),
                "timestamp": (step + 1) / fps,
                # Sensors are also read after the reset.
                "sensor/imu": rng.normal(size=(frames + 1, 6)),
                "sysid/measured_qpos": state["qpos"],
                **{f"state/{key}": rows[:-1] for key, rows in state.items()},
                **{
                    f"initial_state/entities/{name}/{key}": arms[name][key][:1]
                    for name in arms
                    for key in state
                },
            }
        )
        arrays |= {"done": last, "terminated": last.copy(), "timeout": np.zeros_like(last)}
        if camera:
            arrays["sensor/camera"] = stamped_frames(frames, 16, 16)
        label = next(labels)
        return Demo(arrays, {"env_id": number % 2} | ({} if label is None else {"success": label}))

    demos = make_demos(lengths, seed, make, edit)
    config = {"env_options": {"num_envs": 2}}
    if path.suffix != ".npz":
        attrs = {"env_cfg": json.dumps(config), "total": len(demos)}
        return write_generic(path, demos, data_attrs=attrs, compression="gzip")

    def packed(value):
        text = json.dumps(value).encode()
        return np.void(text) if old_npz else np.frombuffer(text, np.uint8)

    members = {"__meta__env_cfg": packed(config), "__meta__total": np.array(len(demos))}
    for number, demo in demos.items():
        members |= {f"demo_{number}/{name}": values for name, values in demo.arrays.items()}
        if demo.attrs:
            members[f"demo_{number}/__attrs__"] = packed(demo.attrs)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **members)
    return path


def _entity(motion):
    qpos = np.column_stack([motion.joints, motion.finger, motion.finger])
    return {
        "qpos": qpos,
        "dofs_vel": np.diff(qpos, axis=0, prepend=qpos[:1]),
        "pos": np.tile(motion.position[0], (len(qpos), 1)),
        "quat": np.tile([1.0, 0, 0, 0], (len(qpos), 1)),
    }
