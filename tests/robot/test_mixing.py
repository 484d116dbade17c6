"""Several robots in one batch."""

import numpy as np
import pytest

from tabero_lake import LakeError, load_interface, mix
from tests.robot.replay import assert_observed, steps_of

ACTION, STATE, CAMERA, TOUCH = "signal.action", "signal.state", "picture", "signal.marker_displacement"


@pytest.fixture(scope="module")
def parts(soft, motions):
    seen = soft.select("soft", where="episode_index = 0").with_names({CAMERA: "signal.camera.agentview_rgb"})
    return [
        seen.samples(
            {STATE: [-1, 0], ACTION: range(4), CAMERA: 0, TOUCH: 0},
            image_size=16,
            normalize={STATE: "min_max"},
        ),
        motions.select("aloha").resample(10).samples({STATE: [-1, 0], ACTION: range(2)}, relative=True),
    ]


def test_what_a_part_lacks_is_zero_and_masked(parts):
    with pytest.raises(LakeError, match="pass pad=True"):
        mix(parts)
    mixed = mix(parts, pad=True)
    assert len(mixed) == sum(map(len, parts))
    for index, sample in enumerate(mixed):
        part, inner = mixed.locate(index)
        own = parts[part][inner]
        assert (sample["part"], sample[STATE].shape, sample[ACTION].shape) == (part, (2, 14), (4, 14))
        for name in (STATE, ACTION):
            steps, columns = own[name].shape
            np.testing.assert_array_equal(sample[name][:steps, :columns], own[name])
            assert not sample[name][steps:].any() and not sample[name][:, columns:].any()
            assert sample[f"{name}_mask"].tolist() == [column < columns for column in range(14)]
            assert sample[f"{name}_is_pad"].tolist() == [
                *own[f"{name}_is_pad"],
                *[True] * (len(sample[name]) - steps),
            ]
        for name in (CAMERA, TOUCH):
            np.testing.assert_array_equal(sample[name], own.get(name, 0))
            assert (sample[f"{name}_mask"], sample[f"{name}_is_pad"]) == (part == 0, part == 1)


def test_a_mix_of_a_mix_keeps_its_masks(parts):
    batch = mix([mix(parts, pad=True), parts[1]], pad=True)[:]
    assert batch[f"{CAMERA}_mask"].sum() == len(parts[0])
    assert sorted(set(batch[f"{STATE}_mask"].sum(axis=1))) == [7, 14]


@pytest.mark.parametrize("part", [0, 1])
def test_each_part_has_its_interface(parts, tmp_path, part):
    mixed = mix(parts, pad=True)
    mixed.interface(part).save(tmp_path / "policy.json")
    robot, episode = load_interface(tmp_path / "policy.json"), parts[part].episode(0)
    own = {int(sample["frame_index"]): sample for sample in mixed if sample["part"] == part}
    for frame, step in enumerate(steps_of(robot, episode)):
        assert_observed(robot.observe(step), own[frame])
        commands = robot.act(own[frame][ACTION])
        assert len(commands) == (4, 2)[part]
        np.testing.assert_allclose(commands[0], episode[robot.commands[0]][frame], atol=1e-5)


def test_padding_keeps_the_present_in_one_place(soft):
    selection, camera = soft.select("soft", where="episode_index = 0"), "signal.camera.agentview_rgb"
    offsets = [{STATE: [-1, 0], ACTION: range(3)}, {STATE: [-2, -1, 0], ACTION: range(-2, 2)}]
    mixed = mix([selection.samples(each) for each in offsets], pad=True)
    batch, episode = mixed[:], selection[0]
    for name in (STATE, ACTION):
        np.testing.assert_array_equal(batch[name][:, 2], episode[name][batch["frame_index"]])
    assert batch[f"{STATE}_is_pad"][batch["part"] == 0, 0].all()
    robot = mixed.interface(0)
    first = next(one for one in mixed if (one["part"], one["frame_index"]) == (0, 0))
    assert_observed(robot.observe(steps_of(robot, episode)[0]), first)
    np.testing.assert_array_equal(robot.act(first[ACTION]), episode["actions"][:3])
    with pytest.raises(LakeError, match="no padding joins"):
        mix([selection.samples({camera: 0}, image_size=side) for side in (8, 16)], pad=True)
