"""Nothing is left out unasked, and what a dataset came with goes back."""

import json

import av
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabero_lake.errors import Unsupported, UsageError
from tests import recorders
from tests.export.reading import episode_table, read_json, read_lerobot, read_rlds
from tests.formats import writers
from tests.formats.writers import TOP, tensor
from tests.inside import stretches


@pytest.fixture(params=["lerobot", "rlds"])
def export(request, out):
    return lambda lake, **options: getattr(lake, f"export_{request.param}")(None, out, force=True, **options)


def lerobot_with(folder, columns=None, notes=None, **options):
    """Three episodes of four frames, each with these further columns and notes."""
    writers.write_lerobot(folder, "v2.1", lengths=(4, 4, 4), **{"camera": None} | options)
    for path in folder.glob("data/*/*"):
        pq.write_table(pa.table(pq.read_table(path).to_pydict() | (columns or {})), path)
    lines = [json.dumps(row | (notes or {})) for row in episode_table(folder)]
    (folder / "meta/episodes.jsonl").write_text("\n".join(lines))
    return folder


def rlds_with(folder, declared, lists):
    """One episode of four steps."""
    declared = {"action": tensor("float32", 2), "language_instruction": {"text": {}}} | declared
    lists = {"action": np.ones((4, 2)), "language_instruction": [b"push"] * 4} | lists
    record = {f"steps/{key}": values for key, values in lists.items()}
    return writers.write_shards(folder, declared, {}, {"train": [[record]]})


def declared_steps(done):
    tree = read_json(done.path / "features.json")
    return tree["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]["features"]


def test_an_unusable_video_stops_the_export_until_it_is_left_out(cli, lake_of, tmp_path, export, out):
    file = recorders.write_tabero(tmp_path / "in", lengths=[7], videos=["eye_in_hand_rgb"])
    recorders.write_video(recorders.video_path(file, 0, "agentview_rgb"), recorders.stamped_frames(6))
    lake = lake_of(soft=file)
    with pytest.raises(
        Unsupported, match=r"(?s)lose agentview_rgb.*--cut-to-videos.*--leave-out agentview_rgb$"
    ):
        export(lake)
    with pytest.raises(UsageError, match="did you mean 'agentview_rgb'"):
        export(lake, leave_out="agentview")
    assert not out.parent.exists()
    assert sum("image" in key for key in export(lake, leave_out=["agentview_rgb"]).features) == 1
    assert export(lake, cameras=False).episodes == 1
    options = ["--leave-out", "agentview_rgb", "--leave-out", "eye_in_hand_rgb", "--workers", 1, "--json"]
    assert "image" not in str(
        cli("export", "rlds", "--out", out / "a", "--root", lake.root, *options).json["features"]
    )


def test_a_camera_that_only_a_later_episode_has_can_be_left_out(lake_of, tmp_path, export):
    def add(number, demo):
        if number:
            demo.arrays["obs/top_rgb"] = demo.arrays["obs/agentview_rgb"]

    assert export(lake_of(a=recorders.write_libero(tmp_path, edit=add)), leave_out="top_rgb").episodes == 2


def test_a_declared_camera_without_videos(lake_of, tmp_path, export):
    folder = lerobot_with(tmp_path / "in", camera="video")
    (folder / "videos").rename(tmp_path / "elsewhere")
    lake = lake_of(a=folder)
    with pytest.raises(Unsupported, match=r"(?s)lose top: its video is missing.*--leave-out top"):
        export(lake)
    assert export(lake, leave_out="top").episodes == 3


def test_cameras_without_a_slot_keep_their_names(lake_of, tmp_path, out):
    def add(number, demo):
        demo.arrays |= dict.fromkeys(
            ("obs/left_rgb", "obs/top_rgb", "obs/state"), demo.arrays["obs/agentview_rgb"]
        )

    done = lake_of(a=recorders.write_libero(tmp_path, image_size=32, edit=add)).export_rlds("a", out)
    steps = read_rlds(done.path)[0]
    for key in ("image", "secondary_image", "top_rgb", "state_camera"):
        assert [*map(recorders.frame_number, steps[f"observation/{key}"])] == list(range(6))


def test_the_commands_of_a_base_follow_those_of_the_arms(lake_of, tmp_path, out):
    written, base = writers.write_aloha(tmp_path / "episode_0.hdf5"), writers.motion(9, 2, 5)
    with h5py.File(written.path, "a") as file:
        file["base_action"] = base
    lake = lake_of(mobile=written.path)
    lake.name_signals("mobile", {"action": "action + base_action"})
    done = lake.export_rlds("mobile", out, task="fetch")
    np.testing.assert_array_equal(read_rlds(done.path)[0]["action"][:, 16:], base)
    done = lake.export_rlds("mobile", out, task="fetch", leave_out="other_commands", force=True)
    assert read_rlds(done.path)[0]["action"].shape == (9, 16)


def test_a_field_without_a_place_and_a_stale_embedding(lake_of, tmp_path, export):
    columns = {"contacts": [[1.0], [1.0, 2.0], [], [3.0]], "language_embedding": [[0.5, 0.25]] * 4}
    lake = lake_of(a=lerobot_with(tmp_path / "in", columns))
    with pytest.raises(Unsupported, match=r"add --leave-out contacts$"):
        export(lake)
    assert "language_embedding" in export(lake, leave_out="contacts").features
    lake.annotate(lake.select("a")[1], language="tidy up")
    with pytest.raises(Unsupported, match=r"episode 1.*lose language_embedding"):
        export(lake, leave_out="contacts")
    assert "language_embedding" not in export(lake, leave_out=["contacts", "language_embedding"]).features


def test_tables_go_back_unless_they_would_be_wrong(lake_of, tmp_path, out):
    folders = {name: lerobot_with(tmp_path / name, {"subtask_index": [0, 0, 1, 1]}) for name in "abc"}
    for name, folder in folders.items():
        pd.DataFrame({"subtask_index": [0, 1]}, ["reach", name]).to_parquet(folder / "meta/subtasks.parquet")
    (folders["c"] / "meta/grades.jsonl").write_text('{"episode_index": 2, "grade": 5}\n')
    lake = lake_of(**folders)
    lake.export_lerobot("a", out / "a")
    assert pd.read_parquet(out / "a/meta/subtasks.parquet").index.tolist() == ["reach", "a"]
    for export, names, name in (
        (lake.export_lerobot, ["a", "b"], "meta/subtasks.parquet"),
        (lake.export_rlds, "a", "meta/subtasks.parquet"),
        (lake.export_lerobot, "c", "meta/grades.jsonl"),
    ):
        with pytest.raises(Unsupported, match=f"--leave-out {name}"):
            export(names, out / "b", force=True)
        assert not (export(names, tmp_path / str(len(names)) / name, leave_out=name).path / name).exists()


def test_notes_survive_every_format_but_not_a_change_of_frames(lake_of, tmp_path, out):
    notes = {"sub_tasks": [{"start": 0, "end": 2, "text": "reach"}], "operator": "kim"}
    lake, source = lake_of(), lerobot_with(tmp_path / "in", notes=notes)
    for step, to in enumerate(("v3.0", "rlds", "v2.1")):
        lake.ingest(source, name := f"step{step}")
        options = {} if to == "rlds" else {"codebase_version": to}
        source = (lake.export_rlds if to == "rlds" else lake.export_lerobot)(name, out / name, **options).path
    assert all(row.items() >= notes.items() for row in episode_table(source))
    part = stretches(lake.select("step0"), [0], [1], [4])
    with pytest.raises(Unsupported, match=r"--leave-out sub_tasks$"):
        lake.export_lerobot(part, out / "part")
    (row,) = episode_table(lake.export_lerobot(part, out / "part", leave_out="sub_tasks").path)
    assert row["operator"] == "kim" and "sub_tasks" not in row


def test_rlds_metadata_becomes_notes(lake_of, tmp_path, out):
    lake_of(a=writers.write_rlds(tmp_path / "in").path).export_lerobot("a", out, fps=10, cameras=False)
    assert [row["episode_metadata.seed"] for row in episode_table(out)] == [0, -1, -2]


def test_language_columns_stay_records_and_keep_their_moments(lake_of, tmp_path, out):
    event = {"role": "user", "content": "stop", "style": "interjection", "camera": None, "tool_calls": None}
    said = event | {"style": "subtask", "timestamp": 0.25}
    columns = {"language_persistent": [[said]] * 4, "language_events": [[], [], [event], []]}
    lake = lake_of(a=lerobot_with(tmp_path / "in", columns))
    episode = read_lerobot(lake.export_lerobot("a", out / "a").path)[0]
    assert {key: episode[key] for key in columns} == columns
    (episode,) = read_lerobot(lake.export_lerobot(stretches(lake.select("a"), [0], [2], [4]), out / "b").path)
    assert episode["language_persistent"][0][0]["timestamp"] == pytest.approx(0.05)
    assert episode["language_events"] == [[event], []]


def test_a_camera_has_one_set_of_codec_parameters(lake_of, tmp_path, out):
    lake = lake_of(a=lerobot_with(tmp_path / "in", camera="video"))
    lake.export_lerobot(stretches(lake.select("a"), [0, 1], [0, 1], [4, 4]), out)
    parameters = set()
    for path in out.rglob("*.mp4"):
        with av.open(str(path)) as file:
            parameters.add(file.streams.video[0].codec_context.extradata)
    assert len(parameters) == 1
    assert [[*map(recorders.frame_number, one[TOP])] for one in read_lerobot(out)] == [
        [0, 1, 2, 3],
        [5, 6, 7],
    ]


def test_rlds_numbers_keep_their_encodings(lake_of, tmp_path, out):
    counts, clock = np.array([0, -1, 300, 2**40]), 1.7e9 + np.arange(4) / 10
    declared = {
        "action": tensor("float64", 2),
        "count": tensor("int64"),
        "clock": tensor("float64", encoding="bytes"),
    }
    source = rlds_with(
        tmp_path / "in", declared, {"count": counts, "clock": [one.tobytes() for one in clock]}
    )
    done = lake_of(a=source).export_rlds("a", out)
    for key, theirs in declared.items():
        ours = declared_steps(done)[key]["tensor"]
        assert (ours["dtype"], ours["encoding"]) == (theirs["tensor"]["dtype"], theirs["tensor"]["encoding"])
    (steps,) = read_rlds(done.path)
    assert (steps["count"].tolist(), steps["clock"].tolist()) == (counts.tolist(), clock.tolist())


def test_a_state_that_float32_would_spoil_is_refused(lake_of, tmp_path, out):
    lake = lake_of(a=lerobot_with(tmp_path / "in", {"observation.state": [[1.7e9 + 0.5, 0, 0]] * 4}))
    with pytest.raises(Unsupported, match="observation/state as float32"):
        lake.export_rlds("a", out)


@pytest.mark.parametrize(("last", "frames"), [(0, 3), (np.nan, 3), (1, 4)])
def test_the_placeholder_of_a_last_step_is_no_command(lake_of, tmp_path, out, last, frames):
    ends = np.arange(4) == 3
    lists = {"action": np.where(ends, last, 1.0).repeat(2), "is_last": ends, "reward": ends * 1.0}
    lake = lake_of(
        a=rlds_with(tmp_path / "in", {"is_last": tensor("bool"), "reward": tensor("float32")}, lists)
    )
    (episode,) = read_lerobot(lake.export_lerobot("a", out / "a", fps=10).path)
    assert episode["action"].tolist() == [[1, 1]] * frames
    assert episode["reward"].tolist() == episode["is_last"].tolist() == [0] * (frames - 1) + [1]
    if last == 0:
        assert lake.export_rlds("a", out / "b").frames == 4


def test_rewards_follow_a_corrected_outcome(lake_of, tmp_path, export):
    sparse, dense = (
        lerobot_with(tmp_path / name, {"next.reward": rewards})
        for name, rewards in {"sparse": [0, 0, 0, 1.0], "dense": [0.1, 0.2, 0.3, 5]}.items()
    )
    lake = lake_of(a=sparse)
    lake.annotate(lake.select("a")[0], success=False)
    done = export(lake, where="episode_index != 1")
    found = read_rlds(done.path) if done.format == "RLDS" else read_lerobot(done.path)
    assert not any(np.any(found[0].get(key, 0)) for key in ("next.reward", "reward", "next.success"))
    lake.ingest(dense, "b")
    lake.annotate(lake.select("b")[0], success=False)
    with pytest.raises(Unsupported, match=r"^b episode 0.*dense.*--leave-out next.reward"):
        export(lake)
    assert "next.reward" not in export(lake, leave_out="next.reward").features
