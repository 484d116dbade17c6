import multiprocessing
import pickle

import numpy as np
import pytest

from tabero_lake import Lake, LakeError
from tabero_lake.store import shards
from tests.recorders import frame_number, read_demos, write_generic, write_tabero

LENGTHS = (40, 3, 17, 16, 55)
FIELDS = {"actions": "actions", "obs.gripper_marker_motion": "obs/gripper_marker_motion"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    file = write_tabero(folder / "in", lengths=LENGTHS, videos=True)
    lake = Lake(folder / "root", workers=1)
    lake.ingest(file, "soft")
    return lake["soft"], [demo.arrays for demo in read_demos(file).values()]


def plain_windows(lengths, length, stride, pad):
    return [
        (
            episode,
            [min(first + step, frames - 1) for step in range(length)],
            [first + step < frames for step in range(length)],
        )
        for episode, frames in lengths.items()
        for first in range(0, frames if pad else frames - length + 1, stride)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_windows_equal_a_plain_loop(recorded, seed):
    soft, demos = recorded
    rng = np.random.default_rng(seed)
    length, stride, pad = int(rng.integers(1, 30)), int(rng.integers(1, 5)), seed % 2 == 1
    where = "episode_index != 2" if seed % 3 == 0 else None
    expected = plain_windows(
        {n: t for n, t in enumerate(LENGTHS) if not (where and n == 2)}, length, stride, pad
    )
    windows = soft.windows(list(FIELDS), length, stride=stride, pad=pad, where=where)

    assert len(windows) == len(expected)
    indices = rng.integers(-len(windows), len(windows), 64)
    batch, listed = windows[indices], windows.__getitems__(indices.tolist())
    for number, index in enumerate(indices):
        episode, frames, real = expected[index]
        wanted = {name: demos[episode][path][frames] for name, path in FIELDS.items()} | (
            {"mask": real} if pad else {}
        )
        assert windows.locate(index) == (episode, frames[0])
        for found in (
            windows[index],
            listed[number],
            {name: values[number] for name, values in batch.items()},
        ):
            np.testing.assert_equal(found, wanted)
    assert batch["actions"].dtype == np.float32


def test_video_windows_show_the_same_steps(recorded):
    windows = recorded[0].windows("video.agentview_rgb", 5, stride=3, pad=True)
    expected = plain_windows(dict(enumerate(LENGTHS)), 5, 3, True)
    order = np.random.default_rng(0).permutation(len(windows))
    found = [[frame_number(frame) for frame in window] for window in windows[order]["video.agentview_rgb"]]
    assert found == [expected[index][1] for index in order]


def test_slices_iteration_and_empty_batches(recorded):
    windows = recorded[0].windows("actions", 16)
    np.testing.assert_array_equal(windows[::-7]["actions"], [window["actions"] for window in windows][::-7])
    assert windows[[]]["actions"].shape == (0, 16, 13)


def test_scattered_windows_read_only_their_chunks(recorded, monkeypatch):
    read, original = [], shards._read_chunks
    monkeypatch.setattr(
        shards, "_read_chunks", lambda file, size, chunks: read.extend(chunks) or original(file, size, chunks)
    )
    windows = recorded[0].windows("obs.gripper_marker_motion", 2)
    windows[[0, 1, -1]]
    assert sorted(read) == [0, (sum(LENGTHS) - 1) // 16]


def _fetch(windows, results):
    results.put(windows[np.arange(60)])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_it_works_in_a_worker_after_the_parent_has_read(recorded, method):
    windows = recorded[0].windows([*FIELDS, "video.agentview_rgb"], 16)
    expected = windows[np.arange(60)]
    context = multiprocessing.get_context(method)
    results = context.Queue()
    worker = context.Process(target=_fetch, args=(windows, results), daemon=True)
    worker.start()
    np.testing.assert_equal(results.get(timeout=120), expected)
    worker.join()
    assert len(pickle.dumps(windows)) < 10_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fields": ["action"]}, "unknown field 'action'; did you mean 'actions'"),
        ({"fields": ["initial_state.articulation.robot.root_pose"]}, "does not have a row per frame"),
        ({"length": 56}, "no episode reaches 56 frames: the longest has 55"),
        ({"length": 0}, "1 or more"),
        ({"stride": 0}, "1 or more"),
        ({"where": "num_frames > 99"}, "selection is empty"),
    ],
)
def test_a_wrong_request_names_its_cause(recorded, arguments, message):
    with pytest.raises(LakeError, match=message):
        recorded[0].windows(**{"fields": ["actions"], "length": 4} | arguments)


@pytest.mark.parametrize("index", [68, -69, [0, 68], [0.5], [[0]], [True]])
def test_a_wrong_index_is_an_index_error(recorded, index):
    with pytest.raises(IndexError, match=r"out of range: there are 68|must be integers"):
        recorded[0].windows("actions", 16)[index]


def test_fill_and_padding_never_reach_a_window(tmp_path):
    narrow, wide = np.arange(8, dtype="int8").reshape(4, 2), np.ones((5, 3), "float32")
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(
        write_generic(tmp_path / "a.hdf5", [{"actions": narrow, "rare": narrow}, {"actions": wide}]), "odd"
    )
    with pytest.raises(LakeError, match=r"episode 1 .* unknown field 'rare'"):
        lake["odd"].windows("rare", 2)
    with pytest.raises(LakeError, match=r"is \(2,\) in odd episode 0 .* and \(3,\)"):
        lake["odd"].windows("actions", 2)
    window = lake["odd"].windows(["actions", "rare"], 2, where="episode_index = 0")[2]["actions"]
    assert (window.tolist(), window.dtype) == ([[4, 5], [6, 7]], "int8")


def test_mixed_conventions_and_missing_videos_are_pointed_out(tmp_path):
    write_tabero(tmp_path / "in", videos=True)
    write_tabero(tmp_path / "in", task=1, pose_form="quaternion")
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(tmp_path / "in", "soft")
    with pytest.raises(LakeError, match=r"obs\.eef_pose is .* axis-angle .* quaternion"):
        lake["soft"].windows("obs.eef_pose", 2)
    with pytest.raises(LakeError, match=r"episode 2 .* has no usable video"):
        lake["soft"].windows("video.agentview_rgb", 2)
    assert len(lake["soft"].windows("video.agentview_rgb", 2, where="video_status = 'ok'")) == 6 + 10
