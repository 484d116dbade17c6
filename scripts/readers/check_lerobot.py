"""Loads each LeRobot export with the installed `lerobot`, frame by frame, as training does."""

import json
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
import torch
from cases import check_cases
from comparing import assert_episodes, assert_matches
from lerobot.datasets.lerobot_dataset import LeRobotDataset

BOOKKEEPING = {"timestamp", "frame_index", "episode_index", "index", "task_index"}
IS_V2 = version("lerobot") == "0.3.3"


def load(folder, **options):
    return LeRobotDataset("local/check", root=folder, video_backend="pyav", **options)


def as_array(values, is_camera):
    if is_camera and len(values[0]) == 1:
        return torch.stack(values).permute(0, 2, 3, 1).numpy()
    if is_camera:
        return (torch.stack(values) * 255).round().byte().permute(0, 2, 3, 1).numpy()
    return np.array(values) if isinstance(values[0], str) else torch.stack(values).numpy()


def check(folder, expected, prompts):
    dataset = load(folder)
    cameras = dataset.meta.camera_keys
    # RLDS gives every step these, so they come back with it.
    gained = (
        {"reward", "discount", "is_first", "is_last", "is_terminal"}
        if "by-rlds" in folder.parent.name
        else set()
    )
    assert set(dataset.features) == set(expected[0]) | BOOKKEEPING | gained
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
        for key, feature in dataset.features.items():
            if shape := feature.get("info", {}).get("unflattened_shape"):
                assert expected[number][key].shape[1:] == tuple(shape)
                expected[number][key] = expected[number][key].reshape(length, -1)
        start += length
    if "wrist_image" in cameras:
        check_benchmark_pictures(found, expected)
    assert_episodes(found, expected)
    action = "action" if "action" in dataset.features else "actions"
    train = range(
        *map(int, json.loads((folder / "meta/info.json").read_text())["splits"]["train"].split(":"))
    )
    # The v2.1 reader computes the statistics of the episodes that it is asked for.
    stats = (
        load(folder, episodes=list(train)).stats if IS_V2 and len(train) < len(found) else dataset.meta.stats
    )
    check_statistics(stats[action], np.concatenate([expected[number][action] for number in train]))
    check_action_chunks(folder, dataset.fps, action, found, lengths[0])
    if folder.parent.name in ("tabero", "extras") and not IS_V2:
        check_tools(folder, found)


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
    if not IS_V2:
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


def check_tools(folder, found):
    """LeRobot's own tools, on a default export. The last two change the dataset in place."""
    from lerobot.datasets import dataset_tools

    def check_episodes(changed, expected):
        again = load(changed.root)
        assert again.num_episodes == len(expected)
        for row, episode in zip(again.meta.episodes, expected, strict=True):
            item = again[row["dataset_to_index"] - 1]
            for key in episode.keys() - BOOKKEEPING:
                assert_matches(as_array([item[key]], key in cameras), episode[key][-1:], key)

    dataset, markers = load(folder), "observation.tactile.marker_motion"
    cameras = dataset.meta.camera_keys
    parts = dataset_tools.split_dataset(dataset, {"train": [0, 2], "val": [1]}, folder.parent / "split")
    check_episodes(parts["train"], found[0:3:2])
    check_episodes(parts["val"], found[1:2])
    fewer = dataset_tools.delete_episodes(dataset, [0], folder.parent / "fewer")
    check_episodes(fewer, found[1:])
    merged = dataset_tools.merge_datasets([fewer, load(folder)], "local/merged", folder.parent / "merged")
    check_episodes(merged, [*found[1:], *found])
    blind = dataset_tools.remove_feature(dataset, markers, folder.parent / "blind")
    check_episodes(blind, [{key: one for key, one in episode.items() if key != markers} for episode in found])
    check_mean = [(fewer, found[1:]), (dataset_tools.recompute_stats(dataset), found)]
    for changed, episodes in check_mean:
        mean = np.concatenate([episode[markers] for episode in episodes]).mean(axis=0, dtype=float)
        np.testing.assert_allclose(changed.meta.stats[markers]["mean"], mean, rtol=1e-4)
    if dataset.meta.depth_keys:
        return
    resumed = LeRobotDataset.resume("local/check", root=folder, video_backend="pyav")
    for frame in range(len(found[0]["action"])):
        resumed.add_frame(
            {key: found[0][key][frame] for key in found[0].keys() - BOOKKEEPING} | {"task": "again"}
        )
    resumed.save_episode()
    resumed.finalize()
    check_episodes(resumed, [*found, found[0]])


def check_special(folder):
    """The exports of `prepare_datasets`."""
    held_out = load(folder / ("held-out-v2" if IS_V2 else "held-out"))
    assert len(held_out) == 4 and not held_out.meta.stats
    if IS_V2:
        assert_matches(held_out[2]["observation.images.top"].unique().numpy(), [1.002], "metres")
        return
    long = load(folder / "long")
    assert min(float(long[-frame]["timestamp"]) for frame in range(1, 40)) > 28 * 60
    for dataset in (load(folder / "spoken"), held_out):
        item = dataset[1]
        assert item["observation.images.top"].unique().tolist() == [1001], "millimetres"
        assert item["language_persistent"][0]["content"] == item["language_events"][0]["content"] == "reach"
        assert item["language_events"][0]["tool_calls"] == [{"a": 1}]
    print("A long episode, depth videos, language columns and a held-out part load", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="torchvision|datasets")
    torch.set_num_threads(1)
    check_special(Path(sys.argv[1]).with_name("special"))
    check_cases(f"lerobot {version('lerobot')}", check)
