"""The whole pipeline in one command."""

import json

import intake
import numpy as np
import pandas as pd

from tests.recorders import read_demos, write_generic, write_isaaclab, write_tabero


def exported_actions(folder):
    files = sorted((folder / "data").rglob("*.parquet"))
    return np.stack(pd.concat(map(pd.read_parquet, files))["action"])


def test_every_stage_takes_the_selection(cli, tmp_path):
    file = write_tabero(
        tmp_path / "in", lengths=(7, 11, 9), peaks=[0.2, 5.0, 0.3], success=[True, True, False]
    )
    out = tmp_path / "out"
    arguments = [
        "run",
        tmp_path / "in",
        "--out",
        out,
        "--thresholds",
        "softvtbench-v1",
        "--where",
        "safe_success",
    ]

    ran = cli(*arguments, "--json")

    assert (ran.exit_code, ran.json["skipped"]) == (0, {})
    assert [ran.json["safety"][count] for count in ("episodes", "success", "safe", "safe_success")] == [
        3,
        2,
        2,
        1,
    ]
    kept = read_demos(file)["demo_0"].arrays
    np.testing.assert_array_equal(exported_actions(out / "exports/lerobot/in"), kept["actions"])
    np.testing.assert_array_equal(
        np.load(out / "exports/graph/in/g_nodes.npz")["q_raw"], kept["obs/arm_joint_pos"]
    )
    splits = json.loads((out / "exports/rlds/in/1.0.0/dataset_info.json").read_text())["splits"]
    assert splits[0]["shardLengths"] == ["1"]
    again = cli(*arguments)
    assert (again.exit_code, "0 ingested, 3 unchanged" in again.stdout) == (0, True)


def test_a_step_that_the_data_cannot_support_is_skipped_with_the_reason(cli, tmp_path):
    lab = cli("run", write_isaaclab(tmp_path / "lab.hdf5"), "--out", tmp_path / "a", "--json")
    assert (lab.exit_code, sorted(lab.json["skipped"])) == (0, ["lerobot", "rlds"])
    assert "--fps" in lab.json["skipped"]["lerobot"]
    unknown = cli(
        "run", write_generic(tmp_path / "arm.hdf5"), "--out", tmp_path / "b", "--fps", 9, "--task", "go"
    )
    assert (unknown.exit_code, unknown.stdout.count("Skipped: "), "signal joints" in unknown.stdout) == (
        0,
        3,
        True,
    )


def test_one_bad_file_does_not_stop_the_run(cli, tmp_path):
    write_tabero(tmp_path / "in")
    (tmp_path / "in" / "cut.hdf5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(88))
    ran = cli("run", tmp_path / "in", "--out", tmp_path / "out")
    assert (ran.exit_code, "cut.hdf5" in ran.stdout) == (1, True)
    assert len(exported_actions(tmp_path / "out/exports/lerobot/in")) == 18


def test_nothing_is_written_for_a_wrong_option_or_into_a_foreign_folder(cli, tmp_path):
    file = write_tabero(tmp_path / "in")
    before = sorted(tmp_path.rglob("*"))
    foreign = cli("run", file, "--out", tmp_path)
    assert (foreign.exit_code, "holds other things (in)" in foreign.stderr) == (1, True)
    assert cli("run", file, "--out", file).exit_code == 1
    assert cli("run", file, "--out", tmp_path / "out", "--threshold-max", 1).exit_code == 2
    assert cli("run", tmp_path / "absent", "--out", tmp_path / "out").exit_code == 1
    assert sorted(tmp_path.rglob("*")) == before


def test_the_real_isaac_lab_recordings(cli, real_data, tmp_path):
    ran = cli(
        "run", real_data / "isaaclab", "--fps", 20, "--task", "stack the cubes", "--out", tmp_path, "--json"
    )

    assert (ran.exit_code, ran.json["skipped"]) == (0, {})
    assert [ran.json["safety"][count] for count in ("episodes", "success", "safe", "unknown")] == [
        36,
        20,
        0,
        36,
    ]
    files = sorted((real_data / "isaaclab").glob("*.hdf5"))
    actions = np.concatenate([demo.arrays["actions"] for file in files for demo in read_demos(file).values()])
    np.testing.assert_array_equal(exported_actions(tmp_path / "exports/lerobot/isaaclab"), actions)
    catalog = intake.open_catalog(str(tmp_path / "catalog.yaml"))
    np.testing.assert_array_equal(catalog["isaaclab"].read()["actions"], actions)
    np.testing.assert_array_equal(catalog["graph.nodes"].read()["a_raw"], actions)


def test_a_root_inside_the_recordings_is_not_ingested_itself(cli, tmp_path):
    write_tabero(tmp_path)
    for _ in range(2):
        assert cli("run", tmp_path, "--out", tmp_path / "result", "--workers", 1).exit_code == 0
