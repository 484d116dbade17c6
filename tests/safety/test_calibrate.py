import json

import numpy as np
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tests.recorders import write_isaaclab, write_tabero

TRIALS = [
    '{"asset": "bun", "stable": true, "d_peak": 1.5}',
    '{"asset": "bun", "stable": true, "d_peak": 1.0}',
    '{"asset": "bun", "stable": false, "d_peak": 9}',
]


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


def sweep(tmp_path, lines, name="sweep.jsonl", **options):
    (tmp_path / name).write_text("\n".join(lines), **options)
    return tmp_path / name


def test_the_published_file_is_reproduced(real_data, cli, tmp_path):
    folder, out = real_data / "softvtbench", tmp_path / "mine.json"
    assert cli("calibrate", folder / "compression_calibration.sweep_v1.jsonl", "--out", out).exit_code == 0
    mine, published = (json.loads(file.read_text()) for file in (out, folder / "safety_thresholds.json"))
    for document in (mine, published):
        assert document["calibration"].pop("sources") and document["calibration"].pop("generated_at")
    assert mine == published


def test_sweeps_are_pooled_and_only_stable_trials_count(lake, tmp_path):
    more = [
        '{"Asset": " BUN", "STABLE": "True", "d_peak": "2"}',
        "",
        '{"asset": "tart", "stable": false, "d_peak": 1}',
    ]
    files = [
        sweep(tmp_path, TRIALS),
        sweep(tmp_path, more, "more.jsonl", encoding="utf-8-sig", newline="\r\n"),
    ]
    with pytest.warns(LakeWarning, match="no threshold for tart"):
        result = lake.calibrate(files, kappa=0.25, out=tmp_path / "t.json")
    assert result.tau == {"bun": 0.5}
    written = json.loads((tmp_path / "t.json").read_text())["thresholds"]
    assert written == {"bun": {"tau": 0.5, "d_ref": 2, "kappa": 0.25, "n_stable_trials": 3}}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"asset": "bun", "stable": tr', "column 28"),
        ("[1, 2]", "expected a trial"),
        ('{"stable": true, "d_peak": 1}', '"asset" must be a name; found nothing'),
        (
            '{"asset": "bun", "stable": "maybe", "d_peak": 1}',
            "\"stable\" must be true or false; found 'maybe'",
        ),
        ('{"asset": "bun", "stable": true}', '"d_peak" must be'),
        ('{"asset": "bun", "stable": true, "d_peak": -1}', '"d_peak" must be'),
        ('{"asset": "bun", "stable": true, "d_peak": NaN}', '"d_peak" must be'),
        ('{"asset": "bun", "stable": true, "d_peak": 1, "metric_id": "strain"}', "metric_id is 'strain'"),
    ],
)
def test_a_malformed_trial_is_refused_with_its_line(cli, tmp_path, line, cause):
    result = cli("calibrate", sweep(tmp_path, [*TRIALS, line]), "--out", tmp_path / "t.json")
    assert result.exit_code == 1
    assert "sweep.jsonl, line 4" in result.stderr and cause in result.stderr
    assert not (tmp_path / "t.json").exists()


@pytest.mark.parametrize(
    "options",
    [["--kappa", "0"], ["--kappa", "nan"], ["--percentile", "101"], ["--percentile", "9", "--kappa", "1"]],
)
def test_wrong_options_are_usage_errors(cli, tmp_path, options):
    assert cli("calibrate", sweep(tmp_path, TRIALS), "--out", tmp_path / "t.json", *options).exit_code == 2


def test_a_sweep_is_never_overwritten(lake, tmp_path):
    file = sweep(tmp_path, TRIALS, "sweep.json")
    with pytest.raises(LakeError, match="is an input"):
        lake.calibrate(file, out=file)
    assert file.read_text().splitlines() == TRIALS


def test_a_percentile_of_successful_demos_is_labelled_as_such(lake, cli, tmp_path):
    write_tabero(tmp_path / "in", lengths=[6] * 4, peaks=[1, 2, 4, 9], success=[1, 1, 1, 0], asset="bun")
    write_tabero(tmp_path / "in", lengths=[6], peaks=[3], asset="tart", task=1)
    lake.ingest(tmp_path / "in", name="soft")
    out = tmp_path / "t.json"
    result = cli("calibrate", "soft", "--percentile", "75", "--out", out, "--root", lake.root, "--json")
    expected = {"bun": np.percentile([1, 2, 4], 75), "tart": 3}
    assert result.json["thresholds"] == pytest.approx(expected, abs=1e-3)
    document = json.loads(out.read_text())
    assert document["calibration"]["method"] == "demo_percentile"
    assert document["protocol_id"] != "softvtbench-v1"

    with pytest.warns(LakeWarning, match="percentile of demos"):
        scored = lake.safety(thresholds=lake.calibrate(percentile=100))
    assert scored.table["safe"].tolist() == [True, True, True, False, True]
    assert set(scored.table["thresholds_method"]) == {"demo_percentile"}


def test_a_percentile_needs_nodes(lake, tmp_path):
    lake.ingest(write_isaaclab(tmp_path / "stack.hdf5"), name="stack")
    with pytest.raises(LakeError, match="usable FEM nodes"):
        lake.calibrate(percentile=95)
