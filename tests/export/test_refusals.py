"""What both formats refuse, warn of, and record."""

from pathlib import Path

import numpy as np
import pytest

from tabero_lake.episodes import spills
from tabero_lake.errors import LakeError, LakeWarning, Unsupported, UsageError
from tabero_lake.export import plan
from tests import recorders
from tests.export.reading import read_json, read_lerobot


@pytest.fixture(params=["lerobot", "rlds"])
def export(request, out):
    return lambda lake, names=None, **options: getattr(lake, f"export_{request.param}")(names, out, **options)


@pytest.fixture
def refuses(export, out):
    def check(lake, message, *names, **options):
        with pytest.raises(Unsupported, match=f"(?s){message}"):
            export(lake, names or None, **options)
        assert not out.parent.exists()

    return check


def document(done, name):
    return read_json(next(done.path.rglob(name)))


@pytest.mark.parametrize(
    ("field", "place", "value"),
    [
        ("actions", (3, 1), np.nan),
        ("obs/eef_pose", (3, 4), np.nan),
        ("obs/eef_pose", (3, 0), -np.inf),
        ("obs/gripper_pos", (3, 0), np.inf),
        ("obs/gripper_marker_motion", (3, 1, 1, 50, 0), np.nan),
    ],
)
def test_non_finite_values(lake_of, tmp_path, refuses, export, field, place, value):
    def spoil(number, demo):
        if number:
            demo.arrays[field][place] = value

    lake = lake_of(soft=recorders.write_tabero(tmp_path / "in", edit=spoil))
    refuses(lake, "^[^,]*episode 1.*finite.* at frame 3")
    assert export(lake, where="episode_index = 0").episodes == 1


def test_an_instruction_is_never_invented_or_overwritten(lake_of, tmp_path, refuses, out):
    silent = recorders.write_ur5e(tmp_path / "a", names="published", lengths=[5])
    lake = lake_of(silent=silent, spoken=recorders.write_ur5e(tmp_path / "b", lengths=[5]))
    refuses(lake, "no instruction is recorded for silent.*--task")
    lake.export_lerobot(None, out, task="push")
    assert [episode["task"] for episode in read_lerobot(out)] == ["push", "pick up the red block"]
    with pytest.warns(LakeWarning, match="--task was not used"):
        lake.export_lerobot("spoken", out, task="push", force=True)


def test_only_lerobot_needs_a_rate(lake_of, tmp_path, out):
    lake = lake_of(stack=recorders.write_isaaclab(tmp_path / "in.hdf5"))
    with pytest.raises(Unsupported, match=r"(?s)--task.*no rate is recorded for stack.*--fps"):
        lake.export_lerobot("stack", out)
    assert lake.export_rlds("stack", out, task="stack").fps is None


def test_rates(lake_of, tmp_path, refuses, export):
    rates = {"ten": 10, "nearly": 9.6, "thirty": 30}
    lake = lake_of(
        **{name: recorders.write_ur5e(tmp_path / name, fps=fps, lengths=[9]) for name, fps in rates.items()}
    )
    for options in ({}, {"fps": 10}):
        refuses(lake, "10 Hz in ten.*30 Hz in thirty.*--where", "ten", "thirty", **options)
    refuses(lake, "in nearly.*in ten.*--fps", "ten", "nearly")
    refuses(lake, "--fps 10 would change the robot's speed in thirty.*--resample 10", "thirty", fps=10)
    refuses(lake, "--fps 30 would change the robot's speed in ten", "ten", fps=30)
    assert export(lake, ["ten", "nearly"], fps=10).fps == 10


def test_an_assumed_rate_that_the_videos_contradict_is_asked_for(lake_of, tmp_path, out):
    file = recorders.write_tabero(tmp_path / "in", lengths=[7])
    recorders.write_video(recorders.video_path(file, 0, "agentview_rgb"), recorders.stamped_frames(7), 10)
    lake = lake_of(soft=file)
    with pytest.raises(Unsupported, match="--fps"):
        lake.export_lerobot("soft", out)
    assert lake.export_lerobot("soft", out, fps=10).fps == 10


def test_a_rate_that_an_hdf5_export_brings_along_is_not_assumed(lake_of, tmp_path, out):
    file = recorders.write_tabero(tmp_path / "in", lengths=[7])
    recorders.write_video(recorders.video_path(file, 0, "agentview_rgb"), recorders.stamped_frames(7), 10)
    lake = lake_of()
    lake.ingest(file, name="told", fps=20)
    lake.ingest(lake.export_hdf5("told", tmp_path / "hdf5").path, name="back")
    assert lake.export_lerobot("back", out).fps == 20


@pytest.mark.parametrize("kind", ["lerobot", "rlds", "hdf5"])
def test_an_empty_list_of_names_is_not_the_whole_lake(lake, out, kind):
    with pytest.raises(LakeError):
        getattr(lake, f"export_{kind}")([], out)
    assert not out.parent.exists()


def test_actions_in_different_units(lake_of, tmp_path, out):
    relative = recorders.write_isaaclab(tmp_path / "in.hdf5")
    lake = lake_of(absolute=recorders.write_tabero(tmp_path / "in", action_width=7), relative=relative)
    options = {"fps": 20, "task": "stack", "vision_only": True}
    for export, more in ((lake.export_lerobot, {}), (lake.export_rlds, {"action_source": "commanded"})):
        with pytest.raises(Unsupported, match=r"(?s)disagree on action:.* in absolute.*IK-Rel.* in relative"):
            export(None, out, **options, **more)
    assert lake.export_rlds(None, out, **options).episodes == 4


def test_a_gripper_in_metres_does_not_mix_with_a_command(lake_of, tmp_path, out):
    def command(number, demo):
        if number:
            demo.arrays["actions"][:, 6] = demo.arrays["obs/actions"][:, -1]

    with pytest.raises(Unsupported, match=r"(?s)in metres\) in .*episode 0.*two-valued.*episode 1"):
        lake_of(soft=recorders.write_tabero(tmp_path / "in", edit=command)).export_lerobot("soft", out)


def test_a_camera_that_only_some_episodes_have(lake_of, tmp_path, refuses, export):
    file = recorders.write_tabero(tmp_path / "in", videos=["agentview_rgb", "eye_in_hand_rgb"])
    recorders.video_path(file, 1, "eye_in_hand_rgb").unlink()
    lake = lake_of(soft=file)
    refuses(lake, "disagree on the camera.*missing in [^,]*episode 1.*--no-cameras")
    assert export(lake, cameras=False).episodes == 2


def test_cameras_of_different_sizes(lake_of, tmp_path, refuses, export):
    lake = lake_of(
        **{f"side{side}": recorders.write_libero(tmp_path / str(side), image_size=side) for side in (16, 32)}
    )
    refuses(lake, r"\(16, 16, 3\) in side16.*\(32, 32, 3\) in side32.*--image-size")
    assert export(lake, image_size=16).episodes == 4


def test_included_fields_must_exist_and_agree(lake_of, tmp_path, refuses):
    lake = lake_of(
        **{f"w{width}": recorders.write_libero(tmp_path / str(width), state_width=width) for width in (5, 9)}
    )
    refuses(lake, r"states:.*\(5,\).* in w5.*\(9,\).* in w9", include="states")
    refuses(lake, "did you mean 'states'", include="sates")


def test_a_recording_without_known_signals_says_how_to_name_them(lake_of, tmp_path, refuses, export):
    lake = lake_of(arm=recorders.write_generic(tmp_path / "in.hdf5"))
    refuses(lake, "episode 0.*episode 1.*lacks the signal ee_.*signals arm --set", fps=10, task="reach")


def test_an_episode_with_no_frame_left(lake_of, tmp_path, refuses):
    refuses(
        lake_of(a=recorders.write_libero(tmp_path, lengths=[5, 1])), "episode 1.*no frame", align="pre-action"
    )


@pytest.mark.parametrize(
    "options",
    [{"layout": "x"}, {"fps": 0}, {"fps": np.nan}, {"task": " "}, {"align": "x"}, {"image_size": (0, 4)}],
    ids=str,
)
def test_wrong_options(lake, export, out, options):
    with pytest.raises(UsageError):
        export(lake, "tabero", **options)
    assert not out.parent.exists()


def in_metres(lake):
    lake.name_signals("a", {"action": "actions:delta_pose"})
    return lake


@pytest.mark.parametrize(("file_bytes", "block_bytes"), [(1, 1), (2**26, 2**26)])
def test_q99_does_not_depend_on_how_the_work_is_split(
    lake_of, tmp_path, export, monkeypatch, file_bytes, block_bytes
):
    def levels(number, demo):
        actions = demo.arrays["actions"]
        actions[:, 0] = (50 if number == 9 else 10) + np.linspace(-0.1, 0.1, len(actions))

    monkeypatch.setattr(plan, "FILE_BYTES", file_bytes)
    monkeypatch.setattr(spills, "BLOCK_BYTES", block_bytes)
    file = recorders.write_isaaclab(tmp_path / "in.hdf5", lengths=[100] * 10, version=3, edit=levels)
    found = document(export(in_metres(lake_of(a=file)), task="stack"), "stat*.json")["action"]
    assert (found["q99"][0], found["q50"][0]) == pytest.approx((50.08, 10.01), abs=0.005)


def test_a_nearly_constant_action_column_is_named(lake_of, tmp_path, export):
    def still(number, demo):
        actions = demo.arrays["actions"]
        actions[:, :6] = np.random.default_rng(number).normal(size=(len(actions), 6)) * [1, 1, 1e-7, 1, 1, 1]

    lake = lake_of(a=recorders.write_isaaclab(tmp_path / "in.hdf5", version=3, edit=still))
    with pytest.warns(LakeWarning, match=r"^action is nearly constant in column 2 \(delta_z\):.*normalising"):
        export(in_metres(lake), task="stack")


def test_provenance(lake, demos, export):
    found = document(export(lake, "tabero", where="success", cameras=False), "provenance.json")
    assert found["selection"] == {"collections": ["tabero"], "where": "success"}
    assert list(found["lake_versions"]) == ["tabero"]
    table = lake.episodes("tabero", where="success")
    assert [episode["exported_index"] for episode in found["episodes"]] == [0, 1, 2, 3]
    for column in ("episode_index", "episode_id", "source_demo"):
        assert [episode[column] for episode in found["episodes"]] == list(table[column])
    assert "before action" in found["conventions"][found["episodes"][0]["conventions"]]["pairing"]
    assert found["episodes"][0]["source_file"] == demos["tabero"][0].file.name
    assert str(Path(lake.root).parent) not in str(found)
