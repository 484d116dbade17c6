import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabero_lake import LakeError, LakeWarning
from tests.formats.checks import assert_holds, fields_of, reasons, shown
from tests.formats.writers import (
    MOTORS,
    TASKS,
    TOP,
    edit_json,
    write_depth_video,
    write_lerobot,
    write_rlds,
    write_table,
)
from tests.ingest.oracle import assert_verified
from tests.recorders import stamped_frames, write_video

CAMERA = "signal.camera.top"
JOINED = f"videos/{TOP}/chunk-000/file-000.mp4"
FIRST = "data/chunk-000/episode_000000.parquet"
FRAMES = [list(range(9)), list(range(9, 15)), list(range(15, 22))]


def edit_columns(path, **columns):
    """None removes a column."""
    table = pq.read_table(path)
    changed = {name: table[name] for name in table.column_names} | columns
    write_table(path, {name: column for name, column in changed.items() if column is not None})


@pytest.mark.parametrize(("version", "camera"), [("v2.0", "video"), ("v3.0", "video"), ("v3.0", "image")])
def test_every_value_task_and_frame_is_kept(lake, folder, version, camera):
    written = write_lerobot(folder, version, camera=camera)

    report = lake.ingest(folder)

    assert {outcome.status for outcome in report.files} == {"ingested"}
    assert_holds(lake, written.episodes)
    assert [shown(episode, CAMERA) for episode in lake.select("rec")] == FRAMES
    assert lake.episodes()[["language", "success", "source_split", "robot"]].to_numpy().tolist() == [
        [TASKS[0], True, "train", "so100"],
        [TASKS[2], False, "train", "so100"],
        [TASKS[0], True, "val", "so100"],
    ]
    dataset = lake["rec"].dataset()
    for name in ("action", "observation.state"):
        assert dataset[dataset[name].dims[1]].values.tolist() == MOTORS
    assert lake["rec"].attrs(0)["/meta"]["info.json"] == (folder / "meta/info.json").read_text()
    with pytest.raises(LakeError, match=r"in which units.*--set 'joints="):
        lake.select("rec")[0]["signal.joints"]
    assert_verified(lake)


@pytest.mark.parametrize("x264", [{"g": "2"}, {"x264-params": "keyint=8:open-gop=1:bframes=3:b-adapt=0"}])
def test_an_episode_of_a_joined_video_is_exact_and_costs_only_its_own_bytes(lake, folder, tmp_path, x264):
    lengths = (41, 41, 41, 1, 23)  # 4.1 + 4.1 + 4.1 is 12.299999999999999
    write_lerobot(folder, lengths=lengths, **x264)

    lake.ingest(folder)

    assert [n for episode in lake.select("rec") for n in shown(episode, CAMERA)] == list(range(147))
    sizes = [file.stat().st_size for file in (tmp_path / "root").rglob("*.mp4")]
    whole = (folder / JOINED).stat().st_size
    assert len(sizes) == 5 and max(sizes) < whole / 2 and sum(sizes) < 1.2 * whole + 5 * 1000


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_an_episode_never_borrows_frames_from_its_neighbour_or_another_rate(lake, folder):
    write_lerobot(folder)
    table = folder / "meta/episodes/chunk-000/file-000.parquet"
    edit_columns(table, **{f"videos/{TOP}/to_timestamp": [0.8, 1.5, 2.2]})
    write_video(folder / JOINED, stamped_frames(20), 10)
    lake.ingest(folder)
    write_video(folder / JOINED, stamped_frames(66), 30)
    lake.ingest(folder, "fast")

    assert lake.episodes("rec")["video_status"].tolist() == ["wrong_length", "ok", "wrong_length"]
    assert set(lake.episodes("fast")["video_status"]) == {"wrong_length"}


def test_a_joined_video_without_offsets_is_given_to_no_episode(lake, folder):
    write_lerobot(folder)
    edit_columns(
        folder / "meta/episodes/chunk-000/file-000.parquet", **{f"videos/{TOP}/from_timestamp": None}
    )
    (folder / "meta/tasks.parquet").write_bytes(b"PAR1")

    with pytest.warns(LakeWarning) as caught:
        lake.ingest(folder)

    assert any("meta/tasks.parquet cannot be read" in str(each.message) for each in caught)
    assert lake.episodes()["video_status"].tolist() == ["missing"] * 3
    assert lake.episodes()["language"].tolist() == [TASKS[0], TASKS[2], TASKS[0]]


def test_a_grown_dataset_appends_and_a_cut_video_replaces_nothing(lake, folder):
    write_lerobot(folder, lengths=(9, 6), g="1")
    lake.ingest(folder)
    assert lake.ingest(folder).version == 1
    written = write_lerobot(folder, g="1")

    assert [outcome.status for outcome in lake.ingest(folder).demos] == ["unchanged", "unchanged", "ingested"]
    assert_holds(lake, written.episodes)

    (folder / JOINED).write_bytes((folder / JOINED).read_bytes()[:500])
    with pytest.warns(LakeWarning, match="keeps its earlier copy"):
        lake.ingest(folder)
    lake.gc(older_than=0)
    assert [shown(episode, CAMERA) for episode in lake.select("rec")] == FRAMES


def test_verify_finds_a_changed_value_and_a_changed_frame(lake, folder):
    write_lerobot(folder)
    lake.ingest(folder)
    edit_columns(folder / "data/chunk-000/file-001.parquet", index=np.r_[15:21, 99])
    write_video(folder / JOINED, stamped_frames(22)[::-1], 10)

    found = " | ".join(problem.message for problem in lake.verify(sources=True).problems)

    assert "episode_2: field index differs at row 6" in found and f"episode_1: video {TOP} differs" in found


@pytest.mark.parametrize(
    ("version", "lost"),
    [("v2.1", "data/chunk-001/episode_000002.parquet"), ("v3.0", "data/chunk-000/file-001.parquet")],
)
def test_a_partial_download_gives_what_is_there_and_the_rest_later(lake, folder, tmp_path, version, lost):
    written = write_lerobot(folder, version)
    (folder / lost).rename(tmp_path / "lost")
    (folder / "videos").rename(tmp_path / "videos")

    with pytest.warns(LakeWarning) as caught:
        report = lake.ingest(folder)

    said = " | ".join(str(each.message) for each in caught)
    assert "declared, but are not there (episode_2)" in said and f"{TOP}: missing" in said
    assert [outcome.status for outcome in report.demos] == ["ingested", "ingested", "skipped"]
    (tmp_path / "lost").rename(folder / lost)
    (tmp_path / "videos").rename(folder / "videos")
    lake.ingest(folder)
    assert_holds(lake, written.episodes)
    assert lake.episodes()["video_status"].tolist() == ["ok"] * 3


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_cut_data_file_is_refused_and_the_others_are_taken(lake, folder, version):
    written = write_lerobot(folder, version, camera=None)
    last = max(folder.glob("data/*/*"))
    last.write_bytes(last.read_bytes()[:200])

    with pytest.warns(LakeWarning):
        report = lake.ingest(folder)

    assert f"{last.name} is not a whole Parquet file" in reasons(report.refused)
    assert_holds(lake, written.episodes[:2])


def test_a_home_made_dataset(lake, folder):
    """Wrong totals, a template that fits nothing, no episode table, a missing column and shuffled rows."""
    written = write_lerobot(folder, camera=None)
    edit_json(
        folder / "meta/info.json", lambda info: info.update(total_episodes=50, data_path="{x.__class__}/{y}")
    )
    shutil.rmtree(folder / "meta/episodes")
    first = folder / "data/chunk-000/file-000.parquet"
    pq.write_table(
        pq.read_table(first).take(np.random.default_rng(0).permutation(15)), first, row_group_size=4
    )
    edit_columns(folder / "data/chunk-000/file-001.parquet", action=None, frame_index=None)
    del written.episodes[2]["action"], written.episodes[2]["frame_index"]

    with pytest.warns(LakeWarning) as caught:
        lake.ingest(folder)

    said = " | ".join(str(each.message) for each in caught)
    assert (
        "declares 50 episodes" in said and "feature action is declared, but has no values (episode_2)" in said
    )
    assert_holds(lake, written.episodes)


def test_odd_columns_are_kept_and_an_empty_integer_is_never_a_zero(lake, folder):
    write_lerobot(folder, "v2.1", lengths=(3, 3), camera=None)
    events = [[{"role": "user", "text": "stop"}], [], None]
    edit_columns(
        folder / FIRST,
        task_index=[0, 0, 2],
        points=[[1, 2], [], [3]],
        force=[1.5, None, 2.5],
        grip=[{"width": 1, "note": "a"}] * 3,
        events=events,
        nothing=pa.nulls(3),
    )
    edit_columns(folder / "data/chunk-000/episode_000001.parquet", index=[3, None, 5])

    with pytest.warns(LakeWarning, match="episode_1: column index has rows without a value"):
        lake.ingest(folder)

    found = fields_of(lake.select("rec")[0])
    assert found["task"].tolist() == [TASKS[0], TASKS[0], TASKS[2]]
    assert [row.tolist() for row in found["points"]] == [[1, 2], [], [3]]
    np.testing.assert_array_equal(found["force"], [1.5, np.nan, 2.5])
    assert (found["grip/width"].tolist(), found["grip/note"].tolist()) == ([1] * 3, ["a"] * 3)
    assert list(map(json.loads, found["events"])) == events


def test_groot_names_the_instruction_and_the_arms(lake, folder):
    written = write_lerobot(folder, "v2.0", lengths=(4,))
    annotation = {"annotation.human.action.task_description": [2] * 4}
    edit_columns(folder / FIRST, task_index=[1] * 4, timestamp=[0.1, 0.2, 0.3, 0.4], **annotation)
    parts = {"left_arm": {"start": 0, "end": 1}, "right_arm": {"start": 1, "end": 3}}
    (folder / "meta/modality.json").write_text(json.dumps({"state": parts}))

    lake.ingest(folder)

    [episode] = lake.select("rec")
    assert (episode.row["language"], episode.row["video_pairing"]) == (TASKS[2], "by_row_not_time")
    assert episode["signal.right.joints"].tolist() == written.episodes[0]["observation.state"][:, 1:].tolist()
    assert shown(episode, CAMERA) == [0, 1, 2, 3]


def test_a_depth_video_is_read_in_metres(lake, folder):
    write_lerobot(folder, lengths=(2, 2))
    settings = {"video.depth_min": 0.1, "video.depth_max": 5, "video.shift": 1, "video.use_log": True}
    settings |= {"is_depth_map": True, "video.pix_fmt": "gray12le"}
    edit_json(folder / "meta/info.json", lambda info: info["features"][TOP].update(info=settings))
    metres = np.array([0.1, 0.5, 2.0, 5.0])
    codes = np.rint(4095 * np.log((metres + 1) / 1.1) / np.log(6 / 1.1))
    write_depth_video(folder / JOINED, codes.astype("u2").repeat(32 * 48).reshape(4, 32, 48))

    lake.ingest(folder)

    found = np.concatenate([episode[CAMERA] for episode in lake.select("rec")])
    assert (found.shape, found.dtype) == ((4, 32, 48, 1), np.float32)
    np.testing.assert_allclose(found[:, 5, 5, 0], metres, atol=1e-3)


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_a_template_cannot_reach_outside_the_dataset(lake, folder, tmp_path):
    write_lerobot(folder, lengths=(4,))
    (folder / JOINED).rename(tmp_path / "private.mp4")
    edit_json(folder / "meta/info.json", lambda info: info.update(video_path="../private.mp4"))

    lake.ingest(folder)

    assert lake.episodes()["video_status"].tolist() == ["missing"]


@pytest.mark.parametrize(
    ("info", "cause"),
    [('{"codebase_version": "v1.6"}', "has the version v1.6"), ("[", "should hold a JSON object")],
)
def test_a_dataset_that_cannot_be_read_says_why(lake, folder, info, cause):
    write_lerobot(folder, camera=None)
    (folder / "meta/info.json").write_text(info)

    with pytest.raises(LakeError, match=cause):
        lake.ingest(folder)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)]
)
def test_colours_follow_the_tags_of_a_video(lake, folder, matrix, red, blue, full_range):
    colour = np.array([200, 40, 60])
    luma = colour @ [red, 1 - red - blue, blue]
    planes = np.array([luma, (colour[2] - luma) / (2 - 2 * blue), (colour[0] - luma) / (2 - 2 * red)])
    planes = planes + [0, 128, 128] if full_range else planes * [219, 224, 224] / 255 + [16, 128, 128]  # noqa: RUF005
    picture = np.rint(planes).astype("u1").repeat([32 * 48, 16 * 24, 16 * 24]).reshape(48, 48)
    write_lerobot(folder, lengths=(1,))
    with av.open(str(folder / JOINED), "w") as file:
        stream = file.add_stream("libvpx-vp9", rate=10, options={"lossless": "1"})
        stream.height, stream.width, stream.pix_fmt = 32, 48, "yuv420p"
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + full_range
        file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "yuv420p")) + stream.encode())

    lake.ingest(folder)

    assert np.abs(lake.select("rec")[0][CAMERA] - colour).max() <= 3


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
@pytest.mark.parametrize(
    ("starts", "stops", "statuses"),
    [
        ([0, 0.9, 1.5], [0.8, 1.4, 2.1], ["ok"] * 3),
        ([0, 0.8, 1.3], [0.8, 1.3, 1.9], ["wrong_length", "wrong_length", "ok"]),
        ([0, 0.9, 0.2], [0.9, 1.5, 0.9], ["missing", "ok", "missing"]),
    ],
    ids=["ends at the last frame", "each a frame short", "claimed twice"],
)
def test_the_frames_that_an_episode_claims(lake, folder, starts, stops, statuses):
    write_lerobot(folder)
    times = {f"videos/{TOP}/from_timestamp": starts, f"videos/{TOP}/to_timestamp": stops}
    edit_columns(folder / "meta/episodes/chunk-000/file-000.parquet", **times)
    lake.ingest(folder)
    assert lake.episodes("rec")["video_status"].tolist() == statuses


def test_a_column_success_is_the_outcome_and_one_of_bytes_a_camera(lake, folder):
    write_lerobot(folder, "v2.1", lengths=(2,), camera=None)
    path, frames = next(folder.glob("data/*/*")), stamped_frames(2)
    pictures = pa.array(frames.tolist(), pa.list_(pa.list_(pa.list_(pa.uint8()))))
    table = pq.read_table(path).drop_columns("next.success").append_column(TOP, pictures)
    pq.write_table(table.append_column("success", [[False, True]]), path)
    lake.ingest(folder)
    (episode,) = lake.select("rec")
    assert episode.row["success"] is True
    np.testing.assert_array_equal(episode["signal.camera.top"], frames)


@pytest.mark.parametrize(("write", "pattern"), [(write_lerobot, "data/*/*"), (write_rlds, "*.tfrecord*")])
def test_git_lfs_pointers_are_called_so(lake, folder, write, pattern):
    write(folder)
    for path in folder.glob(pattern):
        path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 999\n")
    with pytest.raises(LakeError, match="git lfs pull"):
        lake.ingest(folder)
