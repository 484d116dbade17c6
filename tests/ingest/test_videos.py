import shutil
from pathlib import Path

import dask
import numpy as np
import pytest

from tabero_lake import LakeError, LakeWarning
from tests.ingest.oracle import assert_same, assert_verified, statuses
from tests.inside import track
from tests.recorders import frame_number, read_video, stamped_frames, video_path, write_tabero, write_video
from tests.recorders.tabero import VIDEOS

CAMERA = "agentview_rgb"
VARIABLE = f"video.{CAMERA}"


@pytest.mark.parametrize("layout", ["per_task", "shared"])
def test_videos_are_paired_by_number_and_copied_still_encoded(lake, folder, tmp_path, layout):
    files = [
        write_tabero(folder, task=task, lengths={2: 5, 10: 5}, videos=True, layout=layout) for task in (1, 10)
    ]
    write_video(video_path(files[1], 2, CAMERA), stamped_frames(5)[::-1])
    write_video(folder / "video_datasets" / "preview_2x2" / "demo_2_agentview_rgb.mp4", stamped_frames(3))
    expected = [{s: read_video(video_path(file, n, s)) for s in VIDEOS} for file in files for n in (2, 10)]
    originals = sorted(
        path.read_bytes() for path in folder.rglob("*.mp4") if path.parent.name != "preview_2x2"
    )

    report = lake.ingest(folder)
    shutil.rmtree(folder)

    assert report.counts()["files"] == {"ingested": 18, "unchanged": 0, "skipped": 1, "refused": 0}
    assert lake.episodes()["video_status"].tolist() == ["ok"] * 4
    assert sorted(path.read_bytes() for path in (tmp_path / "root").rglob("*.mp4")) == originals
    for index, videos in enumerate(expected):
        episode = lake["rec"].episode(index)
        for suffix, frames in videos.items():
            assert_same(episode[f"video.{suffix}"].values, frames)


@pytest.mark.parametrize(
    "x264", [{}, {"g": "12"}, {"x264-params": "keyint=16:open-gop=1:bframes=3:b-adapt=0"}]
)
def test_frame_t_is_step_t_in_any_order_of_reading(lake, folder, x264):
    file = write_tabero(folder, lengths=(270,), rigid=True)
    write_video(video_path(file, 0, CAMERA), stamped_frames(270), fps=30, **x264)
    lake.ingest(folder, fps=20)

    video = lake["rec"].episode(0)[VARIABLE]

    assert dask.is_dask_collection(video) and video.dims[0] == "frame"
    steps = np.arange(270)
    for wanted in (slice(None), slice(245, 256), slice(None, None, -37), [269, 0, 15, 16, 250, 249, 15]):
        assert [frame_number(frame) for frame in video.isel(frame=wanted).values] == list(steps[wanted] % 256)
    assert [frame_number(video[step].values) for step in range(11, 18)] == list(range(11, 18))


def test_faulty_videos_are_recorded_and_never_realigned(lake, folder):
    file = write_tabero(folder, lengths=(6,) * 5, videos=[CAMERA])
    video_path(file, 1, CAMERA).unlink()
    write_video(video_path(file, 2, CAMERA), stamped_frames(7))
    video_path(file, 3, CAMERA).rename(video_path(file, 3, CAMERA).with_name(f"failed_3_{CAMERA}.mp4"))
    video_path(file, 4, CAMERA).write_bytes(video_path(file, 4, CAMERA).read_bytes()[:300])

    with pytest.warns(LakeWarning, match="4 episodes"):
        lake.ingest(folder)

    table = lake.episodes()
    assert table["video_status"].tolist() == ["ok", "missing", "wrong_length", "failed", "unreadable"]
    assert table["video_note"][2] == f"{CAMERA}: 7 frames for 6 steps"
    assert [VARIABLE in lake["rec"].episode(index) for index in range(5)] == [True, *[False] * 4]
    assert lake["rec"].episode(2)[f"unaligned_{VARIABLE}"].shape[0] == 7
    assert_verified(lake)


def test_a_task_without_its_video_folder_has_missing_videos_where_other_tasks_have_theirs(lake, folder):
    write_tabero(folder, task=0, lengths=(4,), layout="shared", videos=[CAMERA])
    write_tabero(folder, task=1, lengths=(4,), layout="shared")

    with pytest.warns(LakeWarning, match="episode 1: all videos: missing"):
        lake.ingest(folder)

    assert lake.episodes()["video_status"].tolist() == ["ok", "missing"]


def test_either_name_of_a_tactile_video_will_do(lake, folder):
    file = write_tabero(folder, lengths=(4, 4))
    for number, ending in enumerate(("markers_rgb", "tactile_rgb")):
        write_video(video_path(file, number, f"gsmini_left_{ending}"), stamped_frames(4))

    lake.ingest(folder)

    assert lake.episodes()["video_status"].tolist() == ["ok", "ok"]
    assert "video.gsmini_left_tactile_rgb" in lake["rec"].episode(1)


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_videos_that_arrive_or_are_mended_later_are_taken(lake, folder):
    file = write_tabero(folder, lengths=(4, 4, 4))
    lake.ingest(folder)
    assert lake.episodes()["video_status"].isna().all()
    write_video(video_path(file, 0, CAMERA), stamped_frames(3))
    failed = write_video(video_path(file, 1, CAMERA).with_name(f"failed_1_{CAMERA}.mp4"), stamped_frames(4))
    lake.ingest(folder)
    assert lake.episodes()["video_status"].tolist() == ["wrong_length", "failed", "missing"]

    failed.unlink()
    for number in range(3):
        write_video(video_path(file, number, CAMERA), stamped_frames(4))
    report = lake.ingest(folder)

    assert lake.episodes()["video_status"].tolist() == ["ok"] * 3
    assert statuses(report.files) == ["unchanged", *["ingested"] * 3]


def test_videos_stay_when_their_sources_go(lake, folder):
    file = write_tabero(folder, lengths=(4,), videos=[CAMERA])
    lake.ingest(folder)
    video_path(file, 0, CAMERA).unlink()

    lake.ingest(folder)
    lake.gc(older_than=0)

    assert frame_number(lake["rec"].episode(0)[VARIABLE][3].values) == 3


@pytest.mark.parametrize("links", ["folders", "files", "recordings only"])
def test_a_shared_layout_of_symbolic_links(lake, folder, tmp_path, links):
    file = write_tabero(tmp_path / "real", lengths=(4,), videos=[CAMERA], attributes=False)
    home = file.parent.parent
    if links == "folders":
        for part in ("replayed_demos", "video_datasets"):
            (folder / part).symlink_to(home / part)
    else:
        for number, path in enumerate([file, video_path(file, 0, CAMERA)] if links == "files" else [file]):
            link = folder / path.relative_to(home)
            link.parent.mkdir(parents=True)
            # A download cache keeps its files under their hashes.
            link.symlink_to(path.rename(tmp_path / f"blob{number}") if links == "files" else path)

    report = lake.ingest(folder)

    assert statuses(report.files) == ["ingested"] * 2
    assert lake.episodes()[["video_status", "suite"]].to_numpy().tolist() == [["ok", "libero_spatial"]]


def shades(lake):
    """The blue that each episode's video was stamped with, in steps of 60."""
    found = [
        episode[VARIABLE][0, 4, -4, 2] if VARIABLE in episode.names else None
        for episode in lake.select("rec")
    ]
    return [shade if shade is None else round(shade / 60) for shade in found]


def write_replay(folder, steps, stored, failed=(), filmed=None):
    """`steps` has the length of each source demo, and `stored` the sources in the order of the HDF5."""
    file = write_tabero(folder, lengths=[steps[source] for source in stored], attributes=False)
    for source in filmed or (*stored, *failed):
        name = f"{'failed' if source in failed else 'demo'}_{source}_{CAMERA}.mp4"
        write_video(
            video_path(file, 0, CAMERA).with_name(name), stamped_frames(steps[source], shade=60 * source)
        )
    return file


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
@pytest.mark.parametrize(
    ("steps", "stored", "failed", "filmed", "expected"),
    [
        ((4, 4, 4), (0, 1, 2), (), None, [0, 1, 2]),
        ((4, 9, 5, 6), (0, 2, 3), (1,), None, [0, 2, 3]),
        ((4, 9, 6, 5), (0, 3, 2), (1,), None, [0, 3, 2]),
        ((6, 5, 4), (2, 1, 0), (), None, [2, 1, 0]),
        ((5, 5, 4), (2, 1, 0), (), None, [2, None, None]),
        ((4, 4, 5, 5), (0, 3, 2), (1,), None, [0, None, None]),
        ((4, 9, 5, 6), (0, 2, 3), (1,), (0, 1, 3), [0, None, 3]),
        ((4, 4, 4, 4), (0, 2, 3), (1,), (0, 1, 2), [None] * 3),
        ((4, 4, 4, 4), (0, 2, 3), (1,), (2, 3), [None] * 3),
    ],
)
def test_no_demo_gets_the_video_of_another(lake, folder, steps, stored, failed, filmed, expected):
    write_replay(folder, steps, stored, failed, filmed)

    assert [lake.ingest(folder).version for _ in range(2)] == [1, 1]

    assert shades(lake) == expected
    assert (lake.episodes()["video_status"] == "ok").tolist() == [each is not None for each in expected]


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_videos_that_all_run_over_are_not_paired_by_a_length_that_fits_by_chance(lake, folder):
    file = write_tabero(folder, lengths=(4, 5), attributes=False)
    for number, frames in enumerate((5, 6)):
        write_video(video_path(file, number, CAMERA), stamped_frames(frames))

    lake.ingest(folder)

    assert lake.episodes()["video_status"].tolist() == ["wrong_length"] * 2


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
@pytest.mark.parametrize(
    ("steps", "stored", "expected"),
    [((4, 4, 4, 4), (0, 2, 3), [0, 2, 3]), ((5, 4, 5, 4), (3, 2, 0), [3, None, None])],
)
def test_the_user_settles_an_order_unless_the_lengths_contradict_it(
    lake, folder, ingest, steps, stored, expected
):
    write_replay(folder, steps, stored, failed=(1,))
    lake.ingest(folder)

    assert ingest(folder, "--videos-in-order").exit_code == 0

    assert lake.ingest(folder).version == 2
    assert shades(lake) == expected


def test_a_guess_is_kept_but_not_used_until_the_videos_are_renamed(lake, folder, tmp_path):
    file = write_replay(folder, (4, 4, 4), (2, 0), failed=(1,))
    with pytest.warns(LakeWarning, match="--videos-in-order"):
        lake.ingest(folder)
    assert lake.episodes()["video_status"].tolist() == ["unconfirmed"] * 2
    assert f"unaligned_{VARIABLE}" in lake["rec"].episode(0)
    assert VARIABLE not in lake.select("rec").cut_to_videos()[0].names
    with pytest.raises(LakeError, match="may be another demo's"):
        lake.export_hdf5("rec", tmp_path / "out")

    video_path(file, 0, CAMERA).with_name(f"failed_1_{CAMERA}.mp4").unlink()
    for old, new in ((0, 1), (2, 0)):
        video_path(file, old, CAMERA).rename(video_path(file, new, CAMERA))
    lake.ingest(folder)

    assert shades(lake) == [2, 0]


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_a_video_that_two_files_claim_goes_only_to_the_one_that_it_fits(lake, folder, tmp_path):
    file = write_tabero(folder, lengths=(4, 5), videos=[CAMERA])
    other = write_tabero(tmp_path / "other", lengths=(4, 6), seed=1)
    other = other.rename(file.with_name(file.name.replace("pick_up", "put_down")))

    lake.ingest(folder)
    assert lake.episodes()["video_status"].tolist() == ["unconfirmed", "ok", "unconfirmed", "unconfirmed"]

    other.unlink()
    lake.ingest(folder)
    assert lake.episodes()["video_status"].tolist() == ["ok", "ok", "unconfirmed", "unconfirmed"]


@pytest.mark.parametrize("damage", ["cut", "shorter", "zeroed"])
def test_a_damaged_source_video_never_replaces_the_good_copy(lake, folder, damage):
    file = write_tabero(folder, lengths=(6,), videos=[CAMERA])
    lake.ingest(folder)
    video = video_path(file, 0, CAMERA)
    data = video.read_bytes()
    if damage == "shorter":
        write_video(video, stamped_frames(5))
    else:
        end = data.index(b"moov") - 4
        video.write_bytes(data[:500] if damage == "cut" else data[: end - 60] + bytes(60) + data[end:])

    with pytest.warns(LakeWarning, match="keeps its earlier copy"):
        report = lake.ingest(folder)
    lake.gc(older_than=0)

    assert (statuses(report.files), report.version) == (["unchanged", "refused"], 1)
    assert [frame_number(frame) for frame in lake.select("rec")[0][VARIABLE]] == list(range(6))


def test_the_videos_beside_a_copy_of_a_recording_are_taken(lake, folder):
    write_tabero(folder / "full", lengths=(4,), videos=[CAMERA])
    shutil.copytree(folder / "full", folder / "bare", ignore=shutil.ignore_patterns("video_datasets"))

    report = lake.ingest(folder)

    assert lake.episodes()["video_status"].tolist() == ["ok"]
    assert not report.with_status("skipped")


def test_videos_at_another_rate_than_the_assumed_one_ask_for_fps(lake, folder, recwarn):
    file = write_tabero(folder, lengths=(4,))
    write_video(video_path(file, 0, CAMERA), stamped_frames(4), fps=10)

    with pytest.warns(LakeWarning, match="rate is unknown.*--fps 10"):
        lake.ingest(folder)
    assert lake.episodes()["fps"].isna().all()
    with pytest.raises(LakeError, match="--fps"):
        lake.select("rec").resample(5)
    lake.ingest(folder, fps=10)

    assert lake.episodes()["fps"].tolist() == [10]
    assert not [each for each in recwarn if "unknown" in str(each.message)]


def test_a_depth_video_is_marked_as_one(lake, folder):
    file = write_tabero(folder, lengths=(4,), videos=[CAMERA])
    write_video(video_path(file, 0, "agentview_depth"), stamped_frames(4))

    lake.ingest(folder)

    kinds = {name: video.kind for name, video in track(lake.select("rec")[0]).videos.items()}
    assert kinds == {CAMERA: "rgb", "agentview_depth": "depth"}


def test_a_touched_video_is_read_once(lake, folder, monkeypatch):
    file = write_tabero(folder, lengths=(4,), videos=[CAMERA])
    lake.ingest(folder)
    video_path(file, 0, CAMERA).touch()
    read, plain = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path.suffix) or plain(path))

    assert [lake.ingest(folder).version for _ in range(3)] == [1, 1, 1]

    assert read.count(".mp4") == 1
