"""A LeRobot or RLDS dataset that is ingested and exported keeps every feature, value, task and frame."""

import io
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tabero_lake import Lake
from tabero_lake.errors import Unsupported
from tests import recorders
from tests.export.comparing import assert_matches
from tests.export.reading import read_json, read_lerobot, read_lines, read_rlds
from tests.export.test_hdf5 import assert_same_episodes
from tests.formats import writers
from tests.formats.writers import TASKS, TOP


@pytest.fixture
def convert(tmp_path):
    """Ingests a dataset into a collection of its own, and exports that. Gives the export's folder."""
    lake, numbers = Lake(tmp_path / "root", workers=1), itertools.count()

    def run(source, to, **options):
        lake.ingest(source, name=(name := f"step{next(numbers)}"))
        if to == "rlds":
            return lake.export_rlds(name, tmp_path / name, **options).path
        return lake.export_lerobot(name, tmp_path / name, codebase_version=to, **options).path

    run.lake = lake
    return run


def declared(folder):
    return {
        key: (one["dtype"], one["shape"], None if "images" in key else one.get("names"))
        for key, one in read_json(folder / "meta/info.json")["features"].items()
    }


def as_in_rlds(values):
    """TFDS keeps the type, and the precision of float32."""
    return values.astype("f4").astype(values.dtype)


def assert_kept(folder, written, gained=()):
    found, start = read_lerobot(folder), 0
    for number, (episode, expected) in enumerate(zip(found, written.episodes, strict=True)):
        assert episode.keys() == {*expected, TOP, "task", *gained}
        assert episode["task"] == TASKS[number % 2 * 2]
        for key in expected.keys() - {TOP, *["task_index"] * bool(gained)}:
            wanted = as_in_rlds(expected[key]) if gained and key == "action" else expected[key]
            np.testing.assert_array_equal(episode[key], wanted, strict=True, err_msg=key)
        steps = len(expected["action"])
        assert [*map(recorders.frame_number, episode[TOP])] == [n % 16 for n in range(start, start + steps)]
        start += steps


@pytest.mark.parametrize("camera", ["video", "image"])
@pytest.mark.parametrize(("first", "second"), [("v3.0", "v2.1"), ("v2.1", "v3.0")])
def test_from_one_version_to_the_other_and_back(convert, tmp_path, first, second, camera):
    written = writers.write_lerobot(tmp_path / "in", first, lengths=(5, 4, 6), camera=camera)
    there = convert(written.path, second)
    back = convert(there, first, flatten=False)
    for folder in (there, back):
        assert_kept(folder, written)
        assert declared(folder) == declared(written.path)
        info = read_json(folder / "meta/info.json")
        assert (info["fps"], info["robot_type"], info["splits"]) == (
            10,
            "so100",
            {"train": "0:2", "val": "2:3"},
        )
    if camera == "image":
        np.testing.assert_array_equal(read_lerobot(back)[0][TOP], recorders.stamped_frames(5))
    for episode, found in zip(convert.lake.select("step0"), read_lerobot(there), strict=True):
        np.testing.assert_array_equal(episode["signal.action"], found["action"], strict=True)
        np.testing.assert_array_equal(episode["signal.state"], found["observation.state"], strict=True)


def test_from_lerobot_to_rlds_and_back(convert, tmp_path):
    written = writers.write_lerobot(tmp_path / "in", lengths=(5, 4, 6))
    there = convert(written.path, "rlds")
    (steps,), expected = read_rlds(there, "val"), written.episodes[2]
    for key, source in {
        "action": "action",
        "observation/state": "observation.state",
        "observation/touch": "observation.touch",
    }.items():
        np.testing.assert_array_equal(steps[key], as_in_rlds(expected[source]), strict=True)
    assert [*map(recorders.frame_number, steps["observation/image"])] == list(range(9, 15))
    back = convert(there, "v3.0")
    assert_kept(back, written, gained=["reward", "discount", "is_first", "is_last", "is_terminal"])
    assert declared(back)["action"][2] == writers.MOTORS


def test_rlds_keeps_its_own_steps_and_metadata(convert, tmp_path):
    written = writers.write_rlds(tmp_path / "in")
    for steps, expected in zip(read_rlds(convert(written.path, "rlds")), written.episodes, strict=True):
        for key in ("action", "observation/state", "is_terminal"):
            np.testing.assert_array_equal(steps[key], expected[key], strict=True)
        assert steps["episode_metadata/seed"] == expected["episode_metadata/seed"]
        pictures = [Image.open(io.BytesIO(picture.tobytes())) for picture in expected["observation/image"]]
        np.testing.assert_array_equal(steps["observation/image"], np.array(pictures))


def test_a_task_that_changes_within_an_episode_stays_until_a_label_overrides_it(convert, tmp_path):
    written = writers.write_lerobot(tmp_path / "in", "v2.1", lengths=(4, 4, 4), camera=None)
    path = next(written.path.glob("data/*/episode_000000.parquet"))
    table = pq.read_table(path)
    pq.write_table(table.drop_columns("task_index").append_column("task_index", pa.array([0, 0, 2, 2])), path)
    there = convert(written.path, "v2.1")
    assert read_lerobot(there)[0]["task_index"].tolist() == [0, 0, 2, 2]
    assert read_lines(there / "meta/episodes.jsonl")[0]["tasks"] == [TASKS[0], TASKS[2]]
    steps = convert(there, "rlds")
    assert read_rlds(steps)[0]["language_instruction"] == [TASKS[0]] * 2 + [TASKS[2]] * 2
    assert read_lerobot(convert(steps, "v3.0"))[0]["task_index"].tolist() == [0, 0, 1, 1]
    convert.lake.annotate("step0", language="tidy up")
    episode = read_lerobot(convert.lake.export_lerobot("step0", tmp_path / "labelled").path)[0]
    assert (episode["task"], len(set(episode["task_index"]))) == ("tidy up", 1)


def test_datasets_whose_columns_are_in_another_order_do_not_mix(lake_of, tmp_path, out):
    first, second = (writers.write_lerobot(tmp_path / name, camera=None).path for name in "ab")
    writers.edit_json(
        second / "meta/info.json", lambda info: info["features"]["observation.state"]["names"].reverse()
    )
    with pytest.raises(Unsupported, match=r"(?s)columns shoulder, elbow, gripper.*columns gripper, elbow"):
        lake_of(a=first, b=second).export_lerobot(None, out)


def test_our_own_exports_ingest_with_their_signals(lake, convert, out):
    names = ["signal.ee_position", "signal.markers", "signal.net_force"]
    for kind, more in {"lerobot": [], "rlds": ["signal.gripper_opening", "signal.gripper_command"]}.items():
        convert.lake.ingest(
            getattr(lake, f"export_{kind}")("tabero", out / kind, cameras=False).path, name=kind
        )
        for ours, theirs in zip(convert.lake.select(kind), lake.select("tabero"), strict=True):
            assert (ours.row["success"], ours.row["fps"]) == (theirs.row["success"], 20)
            for name in names + more:
                assert_matches(ours[name], theirs[name], name)


def test_aloha_and_maniskill_as_hdf5_and_for_trainers(lake_of, tmp_path, out):
    aloha = writers.write_aloha(tmp_path / "aloha/episode_0.hdf5", compress=True)
    lake = lake_of(aloha=aloha.path, skill=writers.write_maniskill(tmp_path / "skill/trajectory.h5").path)
    for name, selection in {"aloha": lake.select("aloha"), "skill": lake.select("skill")[1:]}.items():
        assert_same_episodes(
            lake, selection, lake.export_hdf5(selection, out / name).path, tmp_path / f"{name}2"
        )
    assert [one["episode_id"] for one in read_json(out / "skill/skill/trajectory.json")["episodes"]] == [1, 2]
    with pytest.raises(Unsupported, match=r"would lose cam_high.*upright,bgr"):
        lake.export_lerobot("aloha", out / "a", task="fold", fps=50)
    lake.name_signals("aloha", {"camera.cam_high": "observations/images/cam_high:upright,bgr"})
    (episode,) = read_lerobot(lake.export_lerobot("aloha", out / "a", task="fold", fps=50).path)
    assert_matches(episode["action"], aloha.episodes[0]["action"])
    assert read_rlds(lake.export_rlds("aloha", out / "b", task="fold").path)[0]["action"].shape == (9, 16)


@pytest.mark.slow
def test_real_groot_keeps_its_annotations_times_and_videos(datasets, convert):
    source = datasets / "lerobot/groot_v2.0"
    back = convert(convert(source, "v3.0"), "v2.1")
    theirs, ours = (pq.read_table(folder / "data") for folder in (source, back))
    for key in theirs.column_names:
        assert (
            ours["source.timestamp" if key == "timestamp" else key].to_pylist() == theirs[key].to_pylist()
        ), key
    assert read_lines(back / "meta/tasks.jsonl") == read_lines(source / "meta/tasks.jsonl")
    assert read_json(back / "meta/modality.json") == read_json(source / "meta/modality.json")
    for video in source.glob("videos/*/*/*.mp4"):
        assert (back / video.relative_to(source)).read_bytes() == video.read_bytes()


@pytest.mark.slow
def test_real_joined_av1_is_not_encoded_again(datasets, convert):
    source = datasets / "lerobot/groot_joined_v3.0"
    key, there = "observation.images.ego_view", convert(source, "v2.1")
    frames = np.concatenate([episode[key] for episode in read_lerobot(there)])
    np.testing.assert_array_equal(frames, recorders.read_video(next(source.glob("videos/*/*/*.mp4"))))
    assert read_json(there / "meta/info.json")["features"][key]["info"]["video.codec"] == "av1"


@pytest.mark.slow
def test_real_bridge_keeps_its_splits_and_values(datasets, convert):
    lake, there = convert.lake, convert(datasets / "rlds/bridge_dataset", "rlds", task="unknown")
    assert [len(read_rlds(there, split)) for split in ("train", "val")] == [25, 25]
    lerobot = read_lerobot(convert(there, "v3.0", fps=5, cameras=False))
    for episode, found in zip(lake.select("step0"), lerobot, strict=True):
        for name in ("action", "observation.state", "language_embedding", "is_last"):
            np.testing.assert_array_equal(found[name], episode[name], strict=True)
