"""Drives an interface with a recorded episode."""

import re

import numpy as np

ORIGIN = {"episode_index", "frame_index", "episode_id", "recorded_frame"}


def steps_of(robot, episode):
    rows = {name: episode[name] for name in robot.inputs}
    return [{name: values[frame] for name, values in rows.items()} for frame in range(episode.num_frames)]


def recorded(episode, command):
    """The values of one of `robot.commands`."""
    name, start, stop = re.fullmatch(r"(.*?)(?:\[(\d+):(\d+)\])?", command).groups()
    return episode[name][..., int(start) : int(stop)] if start else episode[name]


def assert_observed(observation, sample, outputs=("signal.action",)):
    unseen = ORIGIN | {name + end for name in outputs for end in ("", "_is_pad", "_mask")}
    assert observation.keys() == sample.keys() - unseen
    for key, found in observation.items():
        expected = np.asarray(sample[key])
        assert type(found) is str or np.asarray(found).dtype == expected.dtype, key
        assert np.shape(found) == expected.shape and isinstance(found, str) == isinstance(sample[key], str), (
            key
        )
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, 1e-4, 1e-4, err_msg=key)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=key)


def assert_replays(robot, samples, episode, outputs=("signal.action",), steps=None):
    """Returns the commands of each frame."""
    robot.reset(episode.row["language"] or "")
    by_frame = {int(one["frame_index"]): one for one in samples if one["episode_id"] == episode.id}
    commands = {}
    for frame, step in enumerate(steps or steps_of(robot, episode)):
        observation = robot.observe(step, frame / (robot.rate or 1))
        if observation is not None and frame in by_frame:
            assert_observed(observation, by_frame[frame], outputs)
            if outputs:
                commands[frame] = robot.act({name: by_frame[frame][name] for name in outputs})
        assert observation is not None or steps or frame < robot.warm_up
    assert commands or not outputs
    return commands
