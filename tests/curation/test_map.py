import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import intake
import numpy as np
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tests.recorders import read_demos, write_generic, write_tabero

CALLS = []


def slip(episode):
    CALLS.append(episode.index)
    moved = np.linalg.norm(episode["signal.marker_displacement"], axis=-1).mean(axis=(1, 2))
    return {"slip_peak": moved.max(), "slip": moved, "long": episode.num_frames > 8}


def expected_slip(files):
    markers = [
        demo.arrays["obs/gripper_marker_motion"] for file in files for demo in read_demos(file).values()
    ]
    return [
        np.array([np.hypot(*(frame[:, 1] - frame[:, 0]).reshape(-1, 2).T).mean() for frame in each])
        for each in markers
    ]


def test_scalars_become_columns_and_arrays_become_names(lake, files):
    expected = expected_slip(files)
    table = lake.select().map(slip)
    assert list(table) == ["collection", "episode_index", "episode_id", "slip_peak", "long"]
    np.testing.assert_allclose(table["slip_peak"], [each.max() for each in expected], rtol=1e-5)
    assert "slip_peak" not in lake.episodes()

    lake.select(where="success").map(slip, store=True)
    lake.gc(older_than=0)
    with pytest.warns(LakeWarning, match="2 of 6 episodes .* long results are missing"):
        long = lake.select(where="long")
    assert [episode.index for episode in long] == [2, 5]
    np.testing.assert_allclose(long[1]["derived.slip"], expected[5], rtol=1e-5)
    with pytest.raises(LakeError, match=r"derived\.slip is missing or stale"):
        lake.select()[1]["derived.slip"]

    catalog = intake.open_catalog(f"{lake.root}/catalog.yaml")
    stock = catalog["soft.derived.slip"].read()
    filled = [each if index % 3 != 1 else each * np.nan for index, each in enumerate(expected)]
    np.testing.assert_allclose(stock["derived.slip"], np.concatenate(filled), rtol=1e-5)
    assert stock["computed"].values.tolist() == [True, False, True] * 2
    assert catalog["soft.computed.long"].read()["long"].count() == 4
    assert lake.verify().problems == ()


def test_only_what_is_missing_or_stale_is_computed_again(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    files = [write_tabero(tmp_path / "in", task=task) for task in (0, 1)]
    lake.ingest(files, "soft")
    lake.select().map(slip, store=True)
    write_tabero(tmp_path / "in", task=0, seed=5, lengths=(6, 4))
    files.append(write_tabero(tmp_path / "in", task=2))
    lake.ingest(files, "soft", replace=True)
    assert lake.episodes()["slip_peak"].notna().tolist() == [False, False, True, True, False, False]
    np.testing.assert_allclose(lake.select()[3]["derived.slip"], expected_slip(files)[3], rtol=1e-5)

    CALLS.clear()
    table = lake.select().map(slip, store=True, missing_only=True)
    assert CALLS == [0, 1, 4, 5]
    lake.gc(older_than=0)
    for episode, peak, expected in zip(lake.select(), table["slip_peak"], expected_slip(files), strict=True):
        np.testing.assert_allclose(episode["derived.slip"], expected, rtol=1e-5)
        assert episode.row["slip_peak"] == peak == pytest.approx(expected.max())


def test_a_changed_function_counts_as_missing(lake):
    def scaled(factor, episode):
        return {"size": factor * episode.num_frames}

    for factor in (1, 2):
        lake.select().map(partial(scaled, factor), store=True, missing_only=True)
    assert lake.episodes()["size"].tolist() == [14, 22, 18] * 2


def test_arrays_cross_shards(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    demos = [{"actions": np.arange(start, start + 5000)[:, None]} for start in (0, 5000, 10_000, 15_000)]
    lake.ingest(write_generic(tmp_path / "in.hdf5", demos), "long")
    lake.select()[1:].map(lambda episode: {"twice": episode["actions"] * (2, -2)}, store=True)
    for episode, demo in zip(lake.select()[1:], demos[1:], strict=True):
        np.testing.assert_array_equal(episode["derived.twice"], demo["actions"] * (2, -2))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_failure_names_the_episode_and_shows_the_users_traceback(lake, workers, monkeypatch):
    monkeypatch.setattr("tabero_lake.episodes.tracks._FRAMES_PER_TASK", 30)

    def fragile(episode):
        return {"inverse": 1 / (episode.index - 4), "frames": np.arange(episode.num_frames)}

    selection = Lake(lake.root, workers=workers).select()
    with pytest.raises(
        LakeError, match=r"(?s)fragile failed on soft episode 4 .*1 / \(episode.index - 4\).*ZeroDivision"
    ):
        selection.map(fragile, store=True)
    assert lake.stored().empty and lake.gc(older_than=0).paths == ()
    with pytest.warns(LakeWarning, match="failed on 1 episodes.*episode 4"):
        table = selection.map(fragile, store=True, errors="skip")
    assert table["inverse"].isna().tolist() == [False] * 4 + [True, False]
    assert lake.select()[5]["derived.frames"].tolist() == list(range(9))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda e: {"success": True}, "success is a label"),
        (lambda e: {"Num_Frames": 1}, "the lake's own columns"),
        (lambda e: {"d_peak": 1}, "the lake's own columns"),
        (lambda e: {"a/b": 1}, "cannot be a name"),
        (lambda e: {"short": np.zeros(e.num_frames - 1)}, "a row for each of its 7 frames"),
        (lambda e: {"ragged": np.zeros((e.num_frames, e.index + 1))}, "shapes"),
        (lambda e: {"mixed": "text" if e.index else 1}, "one type"),
    ],
)
def test_what_cannot_be_stored_is_refused_and_nothing_changes(lake, function, message):
    with pytest.raises(LakeError, match=message):
        lake.select().map(function, store=True)
    assert lake.stored().empty


def test_stored_names_are_listed_and_removed(lake, cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def reach(episode):\n    x = episode['signal.ee_position']\n    return {'far': x.max(), 'x': x}\n"
    )
    ran = cli(
        "map",
        "soft",
        "--function",
        f"{tmp_path}/mine.py:reach",
        "--store",
        "--root",
        lake.root,
        "--workers",
        1,
        "--json",
    )
    assert len(ran.json["episodes"]) == 6
    assert lake.stored()[["name", "kind", "episodes"]].to_numpy().tolist() == [
        ["far", "computed", 6],
        ["derived.x", "derived", 6],
    ]
    with pytest.raises(LakeError, match="`tabero-lake forget soft far`"):
        lake.select()[:1].map(lambda episode: {"far": "very"}, store=True)
    assert cli("forget", "soft", "far", "derived.x", "--root", lake.root).exit_code == 0
    assert "far" not in lake.episodes() and "derived.x" not in lake.select()[0]
    assert not list(Path(lake.root).rglob("derived.x*"))


def test_a_functions_file_may_import_the_modules_beside_it(lake, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "gains.py").write_text("GAIN = 3\n")
    (tmp_path / "mine.py").write_text("import gains\ndef gain(episode):\n    return gains.GAIN\n")
    ran = cli("map", "--function", f"{tmp_path}/mine.py:gain", "--root", lake.root, "--workers", 1, "--json")
    assert [row["gain"] for row in ran.json["episodes"]] == [3] * 6


def test_any_setting_that_a_function_uses_is_noticed(lake):
    options, weights = SimpleNamespace(factor=1), np.ones(2)

    class Detector:
        def __init__(self, factor):
            self.factor = factor

        def size(self, episode):
            return options.factor * self.factor * weights.sum()

    def stored(detector):
        return lake.select()[:1].map(detector.size, store=True, missing_only=True)["size"][0]

    assert stored(Detector(1)) == 2
    assert stored(Detector(3)) == 6
    options.factor = 2
    assert stored(Detector(3)) == 12
    weights[0] = 0
    assert stored(Detector(3)) == 6
    with pytest.raises(LakeError, match="1 other episodes keep a size from a different function"):
        lake.select()[1:].map(Detector(9).size, store=True)
    assert lake.episodes()["size"].dropna().tolist() == [6]
    assert lake.select().map(Detector(9).size, store=True)["size"].tolist() == [18] * 6


def test_episodes_whose_ranges_were_never_computed_are_not_left_out_unasked(lake, cli):
    lake.select(where="task_id = 1").map(lambda episode: {"range_lift": [(1, 4)]}, store=True)
    with pytest.raises(LakeError, match=r'3 of 6 .* --where "range_lift is not null"'):
        lake.select().during("lift")
    for where, found in (("range_lift is not null", 3), ("task_id = 1 and success", 2), ("success", None)):
        ran = cli("episodes", "--during", "lift", "--where", where, "--root", lake.root, "--json")
        assert ran.json.get("count") == found


@pytest.mark.parametrize("name", ["reads", "digest"])
def test_a_column_may_be_named_like_what_the_lake_notes_of_it(lake, name):
    lake.annotate("soft", weight=10)
    lake.select().map(lambda episode: {name: episode.row["weight"] + episode.index}, store=True)
    lake.annotate("soft", where="episode_index = 1", weight=20)
    assert lake.episodes()[name].fillna(-1).tolist() == [10, -1, 12, 13, 14, 15]
