"""Loads each LeRobot export with the installed `lerobot`, frame by frame, as training does."""

import warnings
from importlib.metadata import version

import cv2
import numpy as np
import torch
from cases import check_cases
from comparing import assert_episodes, assert_matches
from lerobot.datasets.lerobot_dataset import LeRobotDataset

BOOKKEEPING = {"timestamp", "frame_index", "episode_index", "index", "task_index"}


def load(folder, **options):
    return LeRobotDataset("local/check", root=folder, video_backend="pyav", **options)


def as_array(values, is_camera):
    if is_camera:
        return (torch.stack(values) * 255).round().byte().permute(0, 2, 3, 1).numpy()
    return np.array(values) if isinstance(values[0], str) else torch.stack(values).numpy()


def check(folder, expected, prompts):
    dataset = load(folder)
    cameras = dataset.meta.camera_keys
    assert set(dataset.features) == set(expected[0]) | BOOKKEEPING
    lengths = [len(next(iter(episode.values()))) for episode in expected]
    assert (len(dataset), dataset.num_episodes) == (sum(lengths), len(lengths))
    found, start = [], 0
    for number, length in enumerate(lengths):
        items = [dataset[start + frame] for frame in range(length)]
        assert {item["task"] for item in items} == {prompts[number]}
        found.append(
            {key: as_array([item[key] for item in items], key in cameras) for key in dataset.features}
        )
        frames = np.arange(length)
        expected[number] |= {
            "frame_index": frames,
            "index": start + frames,
            "timestamp": frames / dataset.fps,
        }
        expected[number]["episode_index"] = np.full(length, number)
        start += length
    if "wrist_image" in cameras:
        check_benchmark_pictures(found, expected)
    assert_episodes(found, expected)
    action = "action" if "action" in dataset.features else "actions"
    check_statistics(dataset.meta.stats[action], np.concatenate([episode[action] for episode in expected]))
    check_action_chunks(folder, dataset.fps, action, found, lengths[0])


def check_benchmark_pictures(found, expected):
    """SoftVTBench resizes with OpenCV, whose fixed-point arithmetic may round the other way."""

    def resized(frame, side=224):
        return cv2.resize(frame, (side, side))

    def mosaic(frames):
        cells = [resized(resized(frame), 56) for frame in frames]
        return np.vstack([np.hstack(cells[row : row + 4]) for row in range(0, 16, 4)])

    for episode, wanted in zip(found, expected, strict=True):
        for key in wanted.keys() & {"image", "wrist_image", "tactile_image"}:
            wanted[key] = np.array([*map(mosaic if key == "tactile_image" else resized, wanted[key])])
            assert np.abs(episode[key].astype(int) - wanted[key]).max() <= 2, key


def check_statistics(statistics, actions):
    actions = actions.astype(float)
    plain = {"min": actions.min(0), "max": actions.max(0), "mean": actions.mean(0), "std": actions.std(0)}
    if version("lerobot") != "0.3.3":
        plain |= {"q01": np.quantile(actions, 0.01, axis=0), "q99": np.quantile(actions, 0.99, axis=0)}
    for name, values in plain.items():
        assert_matches(statistics[name], values, f"{name} of the action")


def check_action_chunks(folder, fps, action, found, length):
    """A chunk of future actions must stop at its episode's end, which tests the episode table."""
    dataset = load(folder, delta_timestamps={action: [step / fps for step in range(3)]})
    item = dataset[length - 2]
    assert_matches(item[action].numpy(), found[0][action][[-2, -1, -1]], "a chunk of actions")
    assert item[f"{action}_is_pad"].tolist() == [False, False, True]
    last = load(folder, episodes=[len(found) - 1])
    assert_matches(last[0][action].numpy(), found[-1][action][0], "a subset of episodes")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="torchvision|datasets")
    torch.set_num_threads(1)
    check_cases(f"lerobot {version('lerobot')}", check)
