import pytest

from tests.export.reading import read_json, read_rlds


@pytest.fixture
def run(cli, lake, out):
    return lambda *args: cli("export", *args, "--out", str(out), "--root", lake.root, "--workers", "1")


def test_lerobot(run, out):
    result = run(
        *("lerobot", "tabero", "--where", "success", "--codebase-version", "v2.1", "--json"),
        *("--include", "obs.fem_bbox_dims", "obs/gripper_width,obs.fem_deformation_max"),
        *(
            "--camera",
            "agentview_rgb",
            "--image-size",
            "16X24",
            "--repo-id",
            "lab/soft",
            "--robot-type",
            "fr3",
        ),
    )
    assert result.exit_code == 0
    assert (result.json["episodes"], result.json["name"], result.json["path"]) == (4, "lab/soft", str(out))
    info = read_json(out / "meta/info.json")
    assert (info["codebase_version"], info["robot_type"]) == ("v2.1", "fr3")
    assert info["features"].keys() >= {"obs.fem_bbox_dims", "obs.gripper_width", "obs.fem_deformation_max"}
    assert info["features"]["observation.images.agentview_rgb"]["shape"] == [16, 24, 3]


def test_rlds(run, out):
    result = run(
        "rlds", "tabero", "--dataset-name", "soft", "--camera", "wrist=none", "--state-encoding", "JOINT"
    )
    assert result.exit_code == 0
    assert f"Exported 5 episodes (40 frames) as RLDS to {out}/soft/1.0.0" in result.stdout
    assert "observation/wrist_image" not in read_rlds(out / "soft/1.0.0")[0]


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["lerobot", "tabaro"], 1, "tabero"),
        (["lerobot", "tabero", "--where", "num_frames > 99"], 1, "num_frames > 99"),
        (["lerobot", "tabero", "libero"], 1, "disagree on observation.state"),
        (["lerobot", "isaaclab", "--layout", "softvtbench"], 1, "needs a primary camera"),
        (["lerobot", "tabero", "--layout", "softvtbench", "--reencode"], 2, "fixes its images"),
        (["lerobot", "tabero", "--gripper-action", "binary"], 2, "softvtbench"),
        (["lerobot", "tabero", "--camera", "agentview_rgb", "--no-cameras"], 2, "not both"),
        (["lerobot", "tabero", "--image-size", "big"], 2, "HEIGHTxWIDTH"),
        (["rlds", "tabero", "--layout", "libero"], 1, "--layout standard"),
        (["rlds", "libero", "--layout", "libero", "--state-encoding", "joint"], 2, "fixes its state"),
        (["rlds", "ur5e", "--action-source", "commanded"], 1, "--action-source achieved"),
        (["rlds", "eden", "--action-encoding", "eef_pos"], 1, "ee_position"),
        (["rlds", "tabero", "--camera", "agentview_rgb"], 2, "SLOT=NAME"),
        (["rlds", "tabero", "--camera", "side=agentview_rgb"], 2, "unknown camera slot"),
    ],
)
def test_failures_name_their_cause(run, out, args, status, message):
    result = run(*args)
    assert (result.exit_code, message in result.stderr) == (status, True), result.stderr
    assert not out.parent.exists()
