"""Exports of names, views, labels and sets."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import plan
from tabero_lake.export.lerobot import job as lerobot_job
from tabero_lake.export.rlds import layouts
from tests import recorders
from tests.export.comparing import assert_episodes, assert_matches
from tests.export.oracle import sources
from tests.export.reading import read_json, read_lerobot, read_rlds
from tests.inside import stretches

CAMERA = "observation.images.agentview_rgb"


def numbers_of(frames):
    return [*map(recorders.frame_number, frames)]


@pytest.mark.parametrize("name", ["tabero", "libero", "isaaclab", "eden", "ur5e"])
def test_the_state_and_action_signals_are_exactly_what_is_written(lake, out, name):
    selection, options = lake.select(name), {"cameras": False, "force": True, "align": "recorded"}
    for chosen in (selection, stretches(selection, [0, 0], [1, 2], [5, 7])):
        found = read_lerobot(lake.export_lerobot(chosen, out / "a", **options).path)
        steps = read_rlds(lake.export_rlds(chosen, out / "b", **options).path)
        for episode, lerobot, rlds in zip(chosen, found, steps, strict=True):
            np.testing.assert_array_equal(lerobot["observation.state"], episode["signal.state"], strict=True)
            np.testing.assert_array_equal(lerobot["action"], episode["signal.action"], strict=True)
            if name != "eden":
                np.testing.assert_array_equal(rlds["action"], episode["signal.action_delta"], strict=True)


def test_each_episode_is_converted_once(lake, out, monkeypatch):
    converted = []

    def counting(layout):
        return lambda options, episode: converted.append(episode.index) or layout(options, episode)

    monkeypatch.setattr(plan, "FILE_BYTES", 60_000)
    monkeypatch.setattr(lerobot_job, "standard", counting(lerobot_job.standard))
    monkeypatch.setattr(layouts, "standard", counting(layouts.standard))
    lake.export_lerobot("tabero", out / "a")
    lake.export_rlds("tabero", out / "b")
    assert sorted(converted) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_any_name_can_be_included(lake_of, tmp_path, out):
    file = recorders.write_tabero(tmp_path / "in", videos=["agentview_rgb"])
    lake, demo = lake_of(soft=file), sources("tabero", file)[1]
    lake.select().map(lambda episode: {"twice": 2 * episode["actions"][:, :2]}, store=True)
    names = ["derived.twice", "q=signal.joints", "signal.action_delta", "eye=video.agentview_rgb"]
    lerobot = read_lerobot(lake.export_lerobot("soft", out / "a", include=names, cameras=False).path)[1]
    rlds = read_rlds(lake.export_rlds("soft", out / "b", include=names, cameras=False).path)[1]
    for found, prefix in ((lerobot, ""), (rlds, "observation/")):
        assert_matches(found[f"{prefix}derived.twice"], 2 * demo["actions"][:, :2])
        assert_matches(found[f"{prefix}q"], demo["obs/arm_joint_pos"])
        assert_matches(found[f"{prefix}signal.action_delta"], demo.oxe_action())
        assert numbers_of(found[f"{prefix}eye"]) == list(range(11))
    with pytest.raises(UsageError, match="clashes with the feature action"):
        lake.export_lerobot("soft", out / "c", include="action=video.agentview_rgb")
    with pytest.raises(Unsupported, match=r"did you mean 'derived\.twice'"):
        lake.export_rlds("soft", out / "c", include="derived.twise")


def test_included_commands_are_paired_as_the_action_is(lake, demos, out):
    names = ["signal.gripper_command", "signal.action"]
    lake.export_lerobot("libero", out, align="pre-action", include=names, cameras=False)
    episode, actions = read_lerobot(out)[0], demos["libero"][0]["actions"][1:]
    assert_matches(episode["signal.action"], actions)
    assert episode["signal.gripper_command"].tolist() == (actions[:, 6] < 0).tolist()


def test_labelled_ranges_become_episodes_and_labels_override(cli, lake_of, tmp_path, out):
    file = recorders.write_tabero(tmp_path / "in", videos=["agentview_rgb"])
    lake, demo = lake_of(soft=file), sources("tabero", file)[1]
    lake.annotate(lake.select()[[1]], range_grasp=[(0, 3), (5, 9)], language="squeeze it", success=False)
    for kind in ("lerobot", "rlds"):
        ran = cli(
            "export", kind, "--during", "grasp", "--out", out / kind, "--root", lake.root, "--workers", 1
        )
        assert ran.exit_code == 0, ran.stderr
    found, steps = read_lerobot(out / "lerobot"), read_rlds(out / "rlds/soft/1.0.0")
    for episode, rlds, frames in zip(found, steps, (slice(0, 3), slice(5, 9)), strict=True):
        assert_episodes([episode], [{key: values[frames] for key, values in demo.lerobot().items()}])
        assert numbers_of(episode[CAMERA]) == numbers_of(rlds["observation/image"]) == list(range(11))[frames]
        assert_matches(rlds["action"], demo.oxe_action()[frames])
        assert (episode["task"], set(rlds["language_instruction"])) == ("squeeze it", {"squeeze it"})
        assert not rlds["reward"].any()
    recorded = [one["recorded_frames"] for one in read_json(out / "lerobot/meta/provenance.json")["episodes"]]
    assert recorded == ["0:3", "5:9"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tabero", ["--resample", 10]),
        ("tabero", ["--resample", 7, "--trim-idle"]),
        ("libero", ["--resample", 10, "--align", "pre-action", "--action-source", "achieved"]),
        ("ur5e", ["--resample", 5]),
    ],
    ids=str,
)
def test_applying_resampled_actions_reproduces_the_exported_poses(cli, lake, out, name, options):
    ran = cli(
        "export",
        "rlds",
        name,
        *options,
        "--approximate",
        "--out",
        out,
        "--root",
        lake.root,
        "--workers",
        1,
        "--json",
    )
    assert ran.json["fps"] == options[1]
    assert ran.json["frames"] < 0.7 * lake.episodes(name)["num_frames"].sum()
    for episode in read_rlds(out / name / "1.0.0"):
        state, action = episode["observation/state"].astype(float), episode["action"].astype(float)
        position, rotation = state[0, :3], Rotation.from_euler("xyz", state[0, 3:6])
        for step, pose in zip(action, state[1:], strict=False):
            position, rotation = position + step[:3], Rotation.from_euler("xyz", step[3:6]) * rotation
            assert position == pytest.approx(pose[:3], abs=1e-5)
            assert (rotation * Rotation.from_euler("xyz", pose[3:6]).inv()).magnitude() < 1e-5


def test_resampled_deltas_are_composed_and_cameras_stay_aligned(cli, lake, demos, out):
    common = ["--root", lake.root, "--workers", 1, "--approximate", "--resample", 10]
    assert cli("export", "lerobot", "tabero", "--out", out / "a", *common).exit_code == 0
    episode, demo = read_lerobot(out / "a")[1], demos["tabero"][1]
    assert numbers_of(episode[CAMERA]) == [0, 2, 4, 6, 8, 10]
    assert_matches(episode["action"][:, :7], demo["actions"][[1, 3, 5, 7, 9, 10], :7])
    assert_matches(episode["timestamp"], np.arange(6) / 10)

    assert cli("export", "lerobot", "isaaclab", "--out", out / "b", *common[:-1], 12.5).exit_code == 0
    episode = read_lerobot(out / "b")[1]
    state, action = episode["observation.state"], episode["action"]
    assert_matches(state[:-1, :3] + action[:-1, :3], state[1:, :3])
    turned = Rotation.from_rotvec(action[:-1, 3:6]) * Rotation.from_rotvec(state[:-1, 3:6])
    assert (turned * Rotation.from_rotvec(state[1:, 3:6]).inv()).magnitude().max() < 1e-5


def test_a_set_is_written_split_by_split_with_the_statistics_of_its_training_part(lake_of, tmp_path, out):
    file = recorders.write_tabero(tmp_path / "in", lengths=(4, 5, 6, 7, 8, 9), videos=["agentview_rgb"])
    lake, demos = lake_of(soft=file), sources("tabero", file)
    table = lake.select().freeze("v1", splits={"val": 1 / 3, "train": 2 / 3}, seed=1).episodes()
    train, val = (
        [demos[i] for i in table["episode_index"][table["split"] == name]] for name in ("train", "val")
    )
    assert train + val != demos

    done = lake.export_lerobot("v1", out / "a")
    assert (done.splits, "episodes=list(range(4))" in done.notes[-1]) == ({"train": 4, "val": 2}, True)
    assert read_json(out / "a/meta/info.json")["splits"] == {"train": "0:4", "val": "4:6"}
    assert_episodes(read_lerobot(out / "a"), [demo.lerobot() for demo in train + val])
    statistics = read_json(out / "a/meta/stats.json")
    assert_matches(statistics["action"]["mean"], np.vstack([demo["actions"] for demo in train]).mean(axis=0))
    assert statistics[CAMERA]["count"] == statistics["action"]["count"] == [sum(map(len, train))]
    provenance = read_json(out / "a/meta/provenance.json")
    assert provenance["sets"]["v1"]["episodes"] == 6
    assert [one["split"] for one in provenance["episodes"]] == ["train"] * 4 + ["val"] * 2

    done = lake.export_rlds("v1", out / "b", cameras=False)
    for name, part in {"train": train, "val": val}.items():
        assert_episodes(read_rlds(done.path, name), [{"action": demo.oxe_action()} for demo in part])
    expected = np.vstack([demo.oxe_action() for demo in train]).max(axis=0)
    assert_matches(read_json(done.path / "statistics.json")["action"]["max"], expected)
    assert not done.notes
    assert "OpenVLA holds out the last 5%" in lake.export_rlds("soft", out / "b", cameras=False).notes[0]

    held_out = {"where": "split = 'val'", "cameras": False}
    assert "no statistics" in lake.export_rlds("v1", out / "c/rlds", **held_out).notes[0]
    for version in ("v3.0", "v2.1"):
        lake.export_lerobot("v1", out / "c" / version, codebase_version=version, **held_out)
    assert not list(out.glob("c/**/stat*.json"))
    assert "mean" not in (out / "c/v2.1/meta/episodes_stats.jsonl").read_text()
    lake.ingest(recorders.write_tabero(tmp_path / "more", lengths=[5]), "more")
    with pytest.raises(Unsupported, match=r'^more episode 0.*in no split.*--where "split is not null"'):
        lake.export_rlds(["v1", "more"], out / "d", cameras=False)
    assert lake.export_rlds(["v1", "more"], out / "d", where="split is not null", cameras=False).episodes == 6
