import csv
import json

import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.safety import peaks
from tests.recorders import read_demos, write_isaaclab, write_tabero
from tests.safety import oracle

NODES = "states/deformable_object/soft_pastry005/nodal_pos_w"


def lake_of(tmp_path, **options):
    write_tabero(tmp_path / "in", **options)
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(tmp_path / "in", name="soft")
    return lake


def verdicts(result, column="safe"):
    return [None if pd.isna(value) else value for value in result.table[column]]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Two assets with different node counts, a rigid suite and a source with no FEM; and the soft demos."""

    def roughen(number, demo):
        rng = np.random.default_rng(number)
        for name, values in demo.arrays.items():
            if name.endswith("nodal_pos_w"):
                values += rng.normal(0, 2e-5, values.shape)

    folder = tmp_path_factory.mktemp("mixed")
    soft = [
        write_tabero(
            folder / "soft", lengths=(70, 9, 12), peaks=(0.5, 1, 0.6), success=(1, 1, 0), edit=roughen
        ),
        write_tabero(
            folder / "soft", task=1, asset="soft_pastry002", nodes=20, peaks=(1, 2), language="=1+1"
        ),
    ]
    lake = Lake(folder / "root", workers=1)
    lake.ingest(soft, name="soft")
    lake.ingest(write_tabero(folder / "rigid", suite="libero_object", rigid=True), name="tough")
    lake.ingest(write_isaaclab(folder / "stack.hdf5", lengths=[5]), name="stack")
    return lake, [demo for file in soft for demo in read_demos(file).values()]


def test_the_per_asset_rule_and_diagnostics_equal_plain_loops(mixed):
    lake, demos = mixed
    result = lake.safety("soft", thresholds="softvtbench-v1")
    for row, demo in zip(result.table.to_dict("records"), demos, strict=True):
        rms, _ = oracle.deformation(demo.arrays[f"states/deformable_object/{row['asset']}/nodal_pos_w"])
        assert row["asset"] == demo.attrs["asset_name"]
        assert row["d_peak"] == pytest.approx(rms.max(), abs=1e-9)
        assert rms[row["peak_frame"]] == pytest.approx(rms.max(), abs=1e-9)
        expected = oracle.diagnostics(demo.arrays)
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert verdicts(result, "tau") == [0.813198] * 3 + [1.179545] * 2
    assert verdicts(result) == [True, False, True, True, False]
    assert verdicts(result, "safe_success") == [True, False, False, True, False]
    assert result.table["safety_reason"][4] == "d_peak 2 > 1.18"


@pytest.mark.parametrize(("limit_max", "limit_rms"), [(9, 0.7), (1.2, 9), (9, 9), (0, 0)])
def test_the_two_threshold_rule_equals_the_formula(mixed, limit_max, limit_rms):
    lake, demos = mixed
    result = lake.safety("soft", threshold_max=limit_max, threshold_rms=limit_rms)
    stored = [[demo.arrays[f"obs/fem_deformation_{name}"].max() for name in ("max", "rms")] for demo in demos]
    assert result.table[["fem_max_peak", "fem_rms_peak"]].to_numpy().tolist() == stored
    assert verdicts(result) == [largest <= limit_max and rms <= limit_rms for largest, rms in stored]
    assert set(result.table["threshold_rms"]) == {limit_rms}


def test_one_run_covers_all_collections_and_feeds_where(mixed, cli):
    lake, _ = mixed
    report = cli("safety", "--thresholds", "softvtbench-v1", "--root", lake.root, "--json").json
    counts = {name: report[name] for name in ("episodes", "success", "safe", "safe_success", "unknown")}
    assert counts == {"episodes": 8, "success": 7, "safe": 3, "safe_success": 2, "unknown": 3}
    assert report["safe_success_low"] < report["safe_success_rate"] == 2 / 8 < report["safe_success_high"]
    assert [(row["suite"], row["safe"]) for row in report["by_suite"]] == [
        ("libero_object", 0),
        ("libero_spatial", 3),
        (None, 0),
    ]
    assert [row["episodes"] for row in report["by_asset"]] == [2, 3, 3]
    assert [row["episodes"] for row in report["by_task"]] == [3, 2, 1, 2]
    assert len(report["not_safe"]) == 5 and all(row["safety_reason"] for row in report["not_safe"])
    assert lake.episodes(where="safe_success")["episode_index"].tolist() == [0, 3]
    assert lake.episodes(where="d_peak > tau")["episode_index"].tolist() == [1, 4]

    text = cli("safety", "--thresholds", "softvtbench-v1", "--root", lake.root).stdout
    assert "8 episodes: 7 successful, 3 safe, 2 both; 2 unsafe, 3 unknown" in text
    assert text.index("soft episode 4, frame") < text.index("soft episode 1, frame")
    assert "3 episodes of stack, tough: no FEM nodes" in text


def test_without_thresholds_the_peaks_are_reported_and_safety_is_unknown(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "in", lengths=[6] * 5, peaks=[0.5, 1, 0.6, 1, 2]), "soft")
    result = lake.safety("soft")
    assert (result.safe, result.safe_success, result.unknown) == (0, 0, 5)
    assert result.table["fem_rms_peak"].tolist() == pytest.approx([0.5, 1, 0.6, 1, 2])
    assert set(result.table["safety_reason"]) == {"no thresholds given"}


def test_an_asset_without_a_threshold_is_unknown_and_named(mixed):
    with pytest.warns(LakeWarning, match="'soft_pastry002'; did you mean"):
        result = mixed[0].safety("soft", thresholds={"SOFT_pastry005": 5, "soft_pastry02": 5})
    assert verdicts(result) == [True, True, True, None, None]
    assert result.table["safety_reason"][3] == "no threshold for soft_pastry002"


def test_results_are_written_in_each_format_and_text_is_no_formula(mixed, tmp_path):
    for suffix in ("csv", "parquet", "json"):
        result = mixed[0].safety(thresholds="softvtbench-v1", out=tmp_path / f"out.{suffix}")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), result.table, check_dtype=False)
    assert [row["safe"] for row in json.loads((tmp_path / "out.json").read_text())] == verdicts(result)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (rows[3]["language"], rows[3]["thresholds"]) == ("'=1+1", "softvtbench-v1")


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (["--threshold-max", "1"], 2),
        (["--threshold-max", "-1", "--threshold-rms", "1"], 2),
        (["--threshold-max", "nan", "--threshold-rms", "1"], 2),
        (["--threshold-max", "1", "--threshold-rms", "1", "--thresholds", "softvtbench-v1"], 2),
        (["--out", "results.xlsx"], 2),
        (["--thresholds", "nowhere.json"], 1),
    ],
)
def test_wrong_options_leave_the_stored_results(mixed, cli, options, status):
    lake, _ = mixed
    lake.safety(thresholds="softvtbench-v1")
    result = cli("safety", "--root", lake.root, *options)
    assert result.exit_code == status and "Traceback" not in result.stderr
    assert len(lake.episodes(where="safe")) == 3


def test_a_peak_at_its_threshold_is_safe(tmp_path):
    def plant(number, demo):
        for name in ("max", "rms"):
            demo.arrays[f"obs/fem_deformation_{name}"][:] = 0
            demo.arrays[f"obs/fem_deformation_{name}"][4] = (0.1, 0.100001)[number]

    result = lake_of(tmp_path, edit=plant).safety(threshold_max=1, threshold_rms=0.1)
    assert verdicts(result) == [True, False]
    assert verdicts(result, "safety_reason") == [None, "fem_rms_peak 0.100001 > 0.1"]
    assert verdicts(result, "peak_frame") == [4, 4]


def test_faulty_or_missing_series_are_unknown_with_reason_and_frame(tmp_path):
    def plant(number, demo):
        if number == 0:
            demo.arrays[NODES][3, 2, 1] = np.nan
            demo.arrays["obs/fem_deformation_rms"][5] = np.inf
        elif number == 1:
            demo.arrays[NODES][:] = 1
            for name in [name for name in demo.arrays if name.startswith("obs/fem")]:
                del demo.arrays[name]
                demo.field_attrs.pop(name, None)
        else:
            demo.attrs["asset_name"] = "bun"
            demo.arrays["obs/gripper_net_force"][:] = 0

    lake = lake_of(tmp_path, lengths=(7, 7, 7), edit=plant)
    by_asset = lake.safety(thresholds={"soft_pastry005": 9, "bun": 9})
    assert verdicts(by_asset) == [None, None, None]
    first, second, third = verdicts(by_asset, "safety_reason")
    assert first == "non-finite FEM nodes at frame 3" and "no extent" in second and "'bun'" in third
    assert verdicts(by_asset, "contact_frames")[2] == 0 and verdicts(by_asset, "squeeze_mean")[2] is None

    # The second episode has its series only under soft_extras.
    stored = lake.safety(threshold_max=9, threshold_rms=9)
    assert verdicts(stored) == [None, True, True]
    assert verdicts(stored, "peak_frame")[0] == 5


def test_series_in_different_units_are_not_judged_by_one_threshold(tmp_path):
    write_tabero(tmp_path / "in", task=1, metric=False)
    with pytest.raises(LakeError, match=r"bounding-box diagonal .* no stated unit .*--thresholds"):
        lake_of(tmp_path).safety(threshold_max=1, threshold_rms=1)


def test_only_new_or_changed_episodes_are_measured_again(tmp_path, monkeypatch):
    measured = []
    measure_all = peaks.measure_all

    def counting(episodes):
        measured.extend(episode.index for episode in episodes)
        return measure_all(episodes)

    monkeypatch.setattr(peaks, "measure_all", counting)
    lake = lake_of(tmp_path, peaks=(1, 2))
    assert lake.safety(thresholds={"soft_pastry005": 1.5}).safe == 1
    assert lake.safety(thresholds={"soft_pastry005": 2.5}).safe == 2
    assert lake.safety(threshold_max=9, threshold_rms=0.5).safe == 0
    assert measured == [0, 1]

    lake_of(tmp_path, lengths=(7, 11, 9), peaks=(1, 4, 3))
    assert lake.safety(thresholds="softvtbench-v1").table["d_peak"].tolist() == pytest.approx(
        [1, 4, 3], abs=1e-3
    )
    assert measured == [0, 1, 1, 2]


def test_real_recordings_without_fem_are_unknown(real_data, tmp_path):
    lake = Lake(tmp_path, workers=1)
    lake.ingest(real_data / "isaaclab" / "stack_teleop.hdf5", name="stack")
    result = lake.safety(threshold_max=1, threshold_rms=1)
    assert (result.episodes, result.success, result.safe, result.unknown) == (10, 10, 0, 10)


@pytest.mark.slow
def test_a_cluster_and_worker_processes_give_the_same_results(tmp_path, monkeypatch):
    from distributed import Client

    monkeypatch.setattr("tabero_lake.episodes.tracks._FRAMES_PER_TASK", 20)
    options = {"lengths": [9] * 6, "edit": lambda number, demo: demo.attrs.update(num_frames=9 + number % 2)}

    def results(name, workers):
        lake = Lake(lake_of(tmp_path / name, **options).root, workers=workers)
        tables = lake.safety(thresholds="softvtbench-v1").table, lake.audit().table
        return [table.drop(columns=["source_file", "episode_id"], errors="ignore") for table in tables]

    expected, on_processes = results("one", 1), results("two", 2)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        on_cluster = results("cluster", None)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 6
    assert len(expected[1]) == 3
    for found, wanted in zip(on_processes + on_cluster, expected * 2, strict=True):
        pd.testing.assert_frame_equal(found, wanted)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::tabero_lake.LakeWarning")
def test_empty_single_frame_and_misshapen_episodes_stop_no_job(tmp_path, cli):
    def shorten(number, demo):
        demo.attrs = {"asset_name": "soft_pastry005"}
        if number < 2:
            demo.arrays = {name: values[:number] for name, values in demo.arrays.items()}
        else:
            for name in (NODES, "obs/gripper_net_force", "obs/gripper_marker_motion", "obs/gripper_pos"):
                demo.arrays[name] = demo.arrays[name][..., :1]

    lake = lake_of(tmp_path, lengths=(5, 5, 5), edit=shorten)
    result = lake.safety(thresholds="softvtbench-v1")
    assert verdicts(result) == [None, True, None]
    assert "expected numbers (5, n, 3)" in result.table["safety_reason"][2]
    assert verdicts(lake.safety(threshold_max=9, threshold_rms=9)) == [None, True, True]
    assert [each.check for each in lake.audit().findings] == ["empty"]
    assert "the demo has no frames" in lake.report(out=tmp_path / "report.html").read_text()
    drawn = [cli("show", "soft", n, "--root", lake.root, "--out", tmp_path / "e.png") for n in range(3)]
    assert [ran.exit_code for ran in drawn] == [1, 0, 0]
    assert "3 episodes (3 have no success label)" in cli("safety", "--root", lake.root).stdout


def test_a_rule_that_rejects_nearly_everything_says_so(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "in", asset="soft_stw_cuboid_hq", peaks=(5, 6)), "soft")
    with pytest.warns(LakeWarning, match=r"rejects 2 of 2 .* 5 to 6 against 1\.85 .*calibrate --percentile"):
        table = lake.safety(thresholds="softvtbench-v1").table
    assert (table["safe"].tolist(), table["tau"].tolist()) == ([False] * 2, [1.849423] * 2)


def test_a_view_is_measured_against_the_first_recorded_frame_and_a_huge_episode_is_unknown(
    tmp_path, monkeypatch
):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "in", lengths=[20], peaks=[3]), "soft")
    squeezed = int(lake.select()[0]["obs.fem_deformation_rms"].argmax())
    lake.annotate("soft", range_held=(squeezed, squeezed + 1))
    lake.safety(lake.select().during("held"))
    assert lake.select().during("held").episodes()["d_peak"].tolist() == pytest.approx([3], abs=1e-3)
    assert "d_peak" not in lake.episodes()
    monkeypatch.setattr(peaks, "MOST_FRAMES", 19)
    assert lake.safety().table["safety_reason"][0].startswith("past the limit of 19 frames")
