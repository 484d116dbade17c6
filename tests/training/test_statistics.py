import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from tabero_lake import Lake
from tabero_lake.training import statistics
from tests.recorders import write_tabero


def described(rows):
    rows = np.asarray(rows, float)
    low, high = np.quantile(rows, [0.01, 0.99], axis=0)
    return {"mean": rows.mean(axis=0), "std": rows.std(axis=0), "q01": low, "q99": high}


def assert_agree(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9, atol=1e-9)


def test_statistics_are_of_the_view_and_can_normalise_samples(trained_on, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_TASK_BYTES", 100)
    lake, demos = trained_on
    options = ("--on", "obs.eef_pose", "--on", "signal.markers", "--resample", 10, "--root", lake.root)
    ran = cli("stats", "soft", "more", "--out", tmp_path / "new/stats.json", "--json", *options)
    found = json.loads((tmp_path / "new/stats.json").read_text())
    for name, path in {"obs.eef_pose": "obs/eef_pose", "signal.markers": "obs/gripper_marker_motion"}.items():
        rows = np.concatenate([demo[path][::2] for demo in demos["soft"] + demos["more"]])
        assert_agree(found[name], described(rows) | {"max": rows.max(axis=0), "count": [ran.json["frames"]]})
    samples = lake.select("soft").samples(
        {"obs.eef_pose": 0}, normalize={"obs.eef_pose": "mean_std"}, statistics=found
    )
    np.testing.assert_array_equal(
        samples.unnormalize("obs.eef_pose", np.zeros(7)), found["obs.eef_pose"]["mean"]
    )


@pytest.mark.parametrize(
    ("name", "options", "relative"),
    [
        ("soft", ("--vision-only",), True),
        ("libero", ("--align", "pre-action"), False),
        ("tactile", ("--layout", "softvtbench"), False),
    ],
)
def test_openpi_statistics_pool_the_padded_chunks_of_the_export(
    trained_on, cli, tmp_path, name, options, relative
):
    lake, horizon = trained_on[0], 5
    if name == "tactile":
        lake = Lake(tmp_path / "root", workers=1)
        lake.ingest(write_tabero(tmp_path / "in", lengths=(7, 3), videos=True), name)
    options = (*options, "--root", lake.root, "--workers", 1)
    cameras = () if name == "tactile" else ("--no-cameras",)
    cli(
        "export", "lerobot", name, "--out", tmp_path / "out", "--codebase-version", "v2.1", *cameras, *options
    )
    relative_option = ("--relative",) * relative
    cli(
        "stats",
        name,
        "--out",
        tmp_path / "n.json",
        "--format",
        "openpi",
        "--horizon",
        horizon,
        *options,
        *relative_option,
    )
    rows = {"state": [], "actions": []}
    for file in sorted((tmp_path / "out").glob("data/*/*.parquet")):
        table = pq.read_table(file).to_pydict()
        states, actions = (
            table.get("state") or table["observation.state"],
            table.get("actions") or table["action"],
        )
        for frame, state in enumerate(np.float32(states)):
            chunk = np.float32([actions[min(frame + step, len(actions) - 1)] for step in range(horizon)])
            chunk[:, :6] -= state[:6] * relative
            rows["state"].append(state)
            rows["actions"].extend(chunk)
        if name == "tactile":
            rows.setdefault("tactile_prefix", []).extend(
                np.reshape(table["tactile_marker_motion"], (-1, 396))
            )
    found = json.loads((tmp_path / "n.json").read_text())["norm_stats"]
    assert {key: list(one) for key, one in found.items()} == {
        key: ["mean", "std", "q01", "q99"] for key in rows
    }
    for key, values in rows.items():
        assert_agree(found[key], described(values))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("soft", "--horizon", 4), "--horizon needs --format openpi"),
        (("soft", "libero"), "select one kind"),
        (("soft", "--on", "video.agentview_rgb"), "is a camera"),
        (("soft", "--where", "false"), "selection is empty"),
        (("libero", "--format", "openpi", "--relative"), "relative already"),
    ],
)
def test_a_wrong_request_writes_nothing(trained_on, cli, tmp_path, arguments, message):
    ran = cli("stats", *arguments, "--out", tmp_path / "s.json", "--root", trained_on[0].root)
    assert ran.exit_code and message in ran.stderr and not (tmp_path / "s.json").exists()


def test_constant_columns_warn_and_values_that_are_not_finite_stop(cli, tmp_path):
    def edit(number, demo):
        demo.arrays["actions"][:, 2] = 0.25 if number == 0 else np.nan

    Lake(tmp_path, workers=1).ingest(write_tabero(tmp_path / "in", rigid=True, edit=edit), "soft")
    command = ("stats", "soft", "--out", tmp_path / "s.json", "--root", tmp_path)
    assert (
        "signal.action is nearly constant in column 2 (z)"
        in cli(*command, "--where", "episode_index = 0").stderr
    )
    assert "signal.action is not finite" in cli(*command).stderr
