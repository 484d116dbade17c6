"""Loads each RLDS export with TensorFlow Datasets, by name, and applies its OpenVLA entries."""

import enum
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import tensorflow as tf
from cases import check_cases
from comparing import assert_episodes, assert_matches
from offline_tfds import tfds

IN_ORDER = tfds.ReadConfig(interleave_cycle_length=1)


def check(folder, expected, prompts):
    (name,) = (path.name for path in folder.iterdir())
    builder = tfds.builder(name, data_dir=folder)
    assert sum(split.num_examples for split in builder.info.splits.values()) == len(expected)
    episodes = (
        one
        for split in sorted(builder.info.splits)
        for one in builder.as_dataset(split, read_config=IN_ORDER)
    )
    found, is_carried = [], folder.parent.name.startswith("from-")
    for episode, prompt in zip(episodes, prompts, strict=True):
        (steps,) = tfds.as_numpy(episode["steps"].batch(len(episode["steps"])))
        steps = {
            key: np.char.decode(one.astype("S")) if one.dtype == object else one
            for key, one in by_path(steps)
        }
        assert set(steps.pop("language_instruction")) == {prompt}
        path = episode["episode_metadata"]["file_path"].numpy()
        assert path and not path.startswith(b"/") and (is_carried or path.endswith(b".hdf5"))
        assert steps.keys() >= expected[0].keys() if is_carried else steps.keys() == expected[0].keys()
        found.append(steps)
    assert_episodes(found, expected)
    if is_carried:
        # Nothing says what a dataset's own actions mean, so OpenVLA must skip them.
        assert registered(builder)[0]["action_encoding"] is None
        check_undecoded(builder, expected[0])
    else:
        check_openvla_entries(builder, expected[0])


def by_path(steps, above=""):
    for key, one in steps.items():
        yield from by_path(one, f"{above}{key}/") if isinstance(one, dict) else [(above + key, one)]


def undecoded(builder):
    """OpenVLA takes an episode's steps so, as whole tensors."""
    return builder.as_dataset("train", decoders={"steps": tfds.decode.SkipDecoding()}, read_config=IN_ORDER)


def check_undecoded(builder, expected):
    steps = dict(by_path(next(iter(undecoded(builder)))["steps"]))
    for key, values in expected.items():
        if values.ndim == 4:
            pictures = [tf.io.decode_image(picture, dtype=values.dtype) for picture in steps[key]]
            assert_matches(np.array(pictures), values, key)
        else:
            assert steps[key].numpy().dtype.kind == values.dtype.kind, key
            assert_matches(steps[key].numpy(), values, key)


def registered(builder):
    """The export's two entries, added to stand-ins for the tables of OpenVLA, which is not on PyPI."""
    tables = SimpleNamespace(
        OXE_DATASET_CONFIGS={},
        OXE_STANDARDIZATION_TRANSFORMS={},
        StateEncoding=enum.Enum("StateEncoding", "NONE POS_EULER POS_QUAT JOINT"),
        ActionEncoding=enum.Enum("ActionEncoding", "EEF_POS JOINT_POS"),
    )
    for module in ("configs", "transforms"):
        sys.modules[f"prismatic.vla.datasets.rlds.oxe.{module}"] = tables
    runpy.run_path(f"{builder.data_dir}/register_openvla.py")
    return tables.OXE_DATASET_CONFIGS[builder.name], tables.OXE_STANDARDIZATION_TRANSFORMS[builder.name]


def check_openvla_entries(builder, expected):
    """OpenVLA transforms the steps, and then reads the keys of its config."""
    config, transform = registered(builder)
    trajectory = next(iter(undecoded(builder).map(lambda episode: transform(episode["steps"]))))
    observation, action = trajectory["observation"], expected["action"].copy()
    is_libero = "observation/joint_state" in expected
    if is_libero:
        action[:, -1] = action[:, -1] < 0
    assert_matches(trajectory["action"].numpy(), action, "the action after the transform")
    assert trajectory["language_instruction"].shape == (len(action),)
    pad = np.zeros((len(action), 1))
    state = np.hstack([pad if key is None else observation[key] for key in config["state_obs_keys"]])
    assert state.shape == (len(action), 9 if is_libero else 8)
    for slot, key in {"primary": "image", "wrist": "wrist_image"}.items():
        assert (config["image_obs_keys"][slot] is not None) == (f"observation/{key}" in expected)
        if config["image_obs_keys"][slot]:
            frames = [tf.io.decode_image(frame) for frame in observation[config["image_obs_keys"][slot]]]
            assert_matches(np.array(frames), expected[f"observation/{key}"], slot)
    if "observation/depth" in expected:
        assert_matches(
            observation[config["depth_obs_keys"]["primary"]], expected["observation/depth"], "depth"
        )


if __name__ == "__main__":
    check_cases(f"tensorflow_datasets {tfds.__version__}", check)
