"""An episode is what was recorded, wherever it lies."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from tabero_lake import Lake
from tests.formats.writers import write_lerobot, write_table
from tests.ingest.oracle import assert_round_trip, assert_verified, doubled, statuses
from tests.recorders import Demo, frame_number, stamped_frames, write_generic, write_tabero, write_video

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")


def take(seed, frames=12):
    """Unrelated takes share a clock, a flag, a constant, and the settling of an untouched cube."""
    rng, steps = np.random.default_rng(seed), np.arange(frames)
    actions, joints = rng.normal(size=(2, 40, 3))[:, :frames]
    actions[:, 0] = seed
    shared = {
        "time": steps / 10,
        "done": steps == 11,
        "obs/zero": np.zeros((frames, 2)),
        "obs/cube": 0.5 ** np.c_[steps, steps],
    }
    return {"actions": actions, "obs/q": joints, **shared}


def takes(lake, where=None):
    return [int(episode["actions"][0, 0]) for episode in lake.select("rec", where)]


@pytest.fixture
def file(lake, folder):
    """Takes 1 to 4, each labelled and mapped; take 2 is dropped."""
    lake.ingest(path := write_generic(folder / "a.hdf5", [take(seed) for seed in (1, 2, 3, 4)]), "rec")
    for episode in lake.select("rec"):
        lake.annotate(episode, grade=episode.index + 1)
    lake.select("rec").map(doubled, store=True)
    lake.drop("rec", where="grade = 2")
    return path


def assert_followed(lake, ids, new):
    table = lake.episodes("rec")
    assert takes(lake) == [1, 3, 4, *new]
    assert table["episode_id"].tolist()[:3] == ids and table["episode_id"].is_unique
    assert (
        table["grade"].fillna(0).tolist() == table["first"].fillna(0).tolist() == [1, 3, 4] + [0] * len(new)
    )
    assert lake.verify(sources=True).ok


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("seeds", [(4, 3, 2, 1), (2, 3, 4), (9, 1, 2, 3, 4), (3, 9), (7, 8, 9), (2,)])
def test_labels_drops_and_results_follow_a_demo_through_any_change_to_its_file(lake, file, seeds, renamed):
    ids = lake.episodes()["episode_id"].tolist()
    path = file.rename(file.with_name("b.hdf5")) if renamed else file
    write_generic(path, [take(seed) for seed in seeds])

    version = lake.ingest(path, "rec").version
    lake.gc(older_than=0)

    assert_followed(lake, ids, [seed for seed in seeds if seed > 4])
    assert lake.ingest(path, "rec").version == version
    lake.ingest(path, "rec", restore=True)
    assert takes(lake, "grade = 2") == [2] * (2 in seeds)


def test_a_merged_file_adds_only_what_is_new_and_a_split_one_nothing(lake, file, folder):
    ids = lake.episodes()["episode_id"].tolist()
    write_generic(folder / "merged.hdf5", [take(seed) for seed in (5, 4, 2, 1)])
    write_generic(folder / "single.hdf5", [take(5)])
    for _ in range(2):
        report = lake.ingest(folder)
        assert_followed(lake, ids, [5])
    assert statuses(report.demos).count("skipped") == 2

    file.unlink()
    for seed in (1, 2, 3, 4):
        write_generic(folder / f"part{seed}.hdf5", [take(seed)])
    lake.ingest(folder)
    assert_followed(lake, ids, [5])
    assert_verified(lake)


@pytest.mark.parametrize(
    ("change", "is_revision"),
    [
        (lambda old: old | {"actions": old["actions"] * [1, 2, 2]}, True),
        (lambda old: old | {"obs/q": old["obs/q"] + 1}, True),
        (lambda old: old | {"more": np.ones(12)}, True),
        (lambda old: take(1, 20), True),
        (lambda old: take(1, 9), False),
        (lambda old: take(9), False),
    ],
)
@pytest.mark.parametrize("neighbours", [0, 1])
def test_only_a_demo_that_continues_an_episode_takes_its_place(lake, folder, change, is_revision, neighbours):
    def written(demo):
        demos = [demo]
        return write_generic(folder / "a.hdf5", demos + [take(5)] * neighbours)

    lake.ingest(written(take(1)), "rec")
    lake.annotate(lake.select("rec")[0], keep=True)

    lake.ingest(written(changed := change(take(1))), "rec")

    assert len(lake["rec"]) == 1 + neighbours + (not is_revision)
    np.testing.assert_array_equal(
        lake.select("rec", "keep")[0]["actions"], (changed if is_revision else take(1))["actions"]
    )


def test_replacing_is_asked_for_and_hands_on_no_label(lake, file, ingest):
    backup = shutil.copy(file, file.parent.parent / "backup.hdf5")
    write_generic(file, [take(7), take(8), take(3)])

    assert ingest(file, "--name", "rec", "--replace").exit_code == 0

    assert (takes(lake), takes(lake, "grade is not null")) == ([7, 3, 4, 8], [3, 4])
    lake.ingest(backup, "rec")
    assert takes(lake) == [7, 3, 4, 8]


def test_the_summary_says_that_an_overwritten_recording_stays(lake, file, ingest):
    write_generic(file, [take(7)])
    assert (
        "the recording that was at this path is gone, and its episodes (3) stay"
        in ingest(file, "--name", "rec").stdout
    )


def test_the_same_arrays_with_another_instruction_are_another_episode(lake, folder):
    for name in ("pick", "lift"):
        write_generic(folder / f"{name}.hdf5", [Demo(take(1), {"language": name})])
    lake.ingest(folder)
    assert lake.episodes()["language"].tolist() == ["lift", "pick"]


def test_a_renumbered_lerobot_dataset_keeps_results_and_stores_its_new_numbers(lake, folder):
    path = write_lerobot(folder / "arm", "v2.1", camera=None).path
    lake.ingest(path, "rec")
    lake.select("rec").map(lambda episode: {"frames": episode.num_frames}, store=True)
    first, second, third = sorted(path.glob("data/*/*.parquet"))
    table = pq.read_table(third)
    columns = {name: table[name] for name in table.column_names}
    write_table(second, columns | {"episode_index": [1] * 7, "index": list(range(9, 16))})
    third.unlink()
    lines = (path / "meta/episodes.jsonl").read_text().splitlines()
    (path / "meta/episodes.jsonl").write_text("\n".join([lines[0], lines[2].replace(": 2", ": 1", 1)]))

    lake.ingest(path, "rec")

    assert lake.episodes()[["frames", "source_demo"]].to_numpy().tolist() == [
        [9, "episode_0"],
        [6, "episode_1"],
        [7, "episode_1"],
    ]
    assert lake.select("rec")[2]["index"].tolist() == list(range(9, 16))
    assert first.exists() and lake.verify(sources=True).ok


@pytest.mark.parametrize(("shade", "episodes"), [(0, 2), (200, 3)])
def test_a_copy_with_other_pictures_is_another_episode(lake, folder, shade, episodes):
    lake.ingest(write_tabero(folder / "first", lengths=(7, 9), videos=["agentview_rgb"]), "rec")
    copy = write_tabero(folder / "second", lengths=(7,), videos=["agentview_rgb"])
    (video,) = (folder / "second").rglob("*.mp4")
    write_video(video, stamped_frames(7, shade=shade))

    lake.ingest(copy, "rec")

    assert len(lake["rec"]) == episodes


def test_videos_that_stayed_behind_are_not_given_to_another_demo(lake, folder):
    lake.ingest(write_tabero(folder, lengths=(7, 7), videos=["agentview_rgb"]), "rec")
    before = [episode["video.agentview_rgb"] for episode in lake.select("rec")]

    report = lake.ingest(write_tabero(folder, lengths=(7,), seed=5), "rec")

    assert f"it shows {lake.select('rec')[0].id}" in report.refused[0].reason
    assert "video.agentview_rgb" not in lake.select("rec")[2] and frame_number(before[1][3]) == 3
    np.testing.assert_array_equal(
        [episode["video.agentview_rgb"] for episode in lake.select("rec")[:2]], before
    )


def test_two_lakes_never_give_one_id_to_different_demos(lake, file, tmp_path):
    laptop = Lake(tmp_path / "laptop", workers=1)
    lake.copy("rec", laptop.root)
    for each, seed in ((lake, 5), (laptop, 6)):
        each.ingest(write_generic(file, [take(number) for number in (1, 2, 3, 4, seed)]), "rec")
    laptop.annotate(laptop.select("rec")[3], grade=6)

    laptop.copy("rec", lake.root)

    assert (takes(lake), takes(lake, "grade = 6")) == ([1, 3, 4, 5, 6], [6])
    assert lake.verify().ok


def test_a_stream_and_its_times_are_kept_exactly(lake, folder):
    def logged(seed):
        times = 1_700_000_000 * 10**9 + seed + np.arange(40_000) * 10**6
        return take(seed) | {
            "ft/values": np.random.default_rng(seed).normal(size=(40_000, 6)),
            "ft/time": times,
        }

    for seed in (1, 2):
        lake.ingest(write_generic(folder / f"{seed}.hdf5", [logged(seed)]), "rec")

    assert_round_trip(lake, "rec")
    assert lake["rec"].dataset()["ft.time"].dtype == np.int64
