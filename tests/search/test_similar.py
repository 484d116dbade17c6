"""`similar`, against plain loops over the recordings."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.episodes.features import read_features
from tabero_lake.search.dtw import best_match, fewest_frames
from tests.inside import stretches, track
from tests.recorders import read_demos, write_libero, write_tabero, write_ur5e
from tests.search.oracle import every_match, plain_match

JOINTS, FORCE = "obs/arm_joint_pos", "obs/gripper_net_force"
MOTION = np.random.default_rng(0).normal(size=(12, 7)).astype("f4")
# By episode: where the motion is planted, and at which speed.
PLANTED = {0: (10, MOTION), 1: (3, MOTION), 2: (15, MOTION.repeat(2, axis=0)), 3: (20, MOTION[::2])}


def series(most):
    return arrays(float, st.tuples(st.integers(1, most), st.just(2)), elements=st.integers(-2, 2))


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(series(6), series(8))
def test_the_match_is_the_cheapest_of_all_pairings(query, episode):
    start, stop, cost = best_match(query, episode)
    pairings = list(every_match(query, episode))
    assert bool(pairings) == (len(episode) >= fewest_frames(len(query))) == math.isfinite(cost)
    if pairings:
        assert cost == pytest.approx(min(each[2] for each in pairings))
        assert (start, stop, pytest.approx(cost)) in pairings


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    def edit(number, demo):
        rng = np.random.default_rng(number)
        demo.arrays[FORCE] = rng.normal(0, 1000, demo.arrays[FORCE].shape).astype("f4")
        if number in PLANTED:
            start, motion = PLANTED[number]
            demo.arrays[JOINTS][start : start + len(motion)] = motion

    return write_tabero(
        tmp_path_factory.mktemp("files"), lengths=(30, 31, 45, 33, 28), edit=edit, videos=True
    )


@pytest.fixture(scope="module")
def lake(recording, tmp_path_factory):
    def spoil(number, demo):
        demo.arrays["obs/joint_states"][2, 1] = [np.nan, 0, 0][number]

    folder = tmp_path_factory.mktemp("lake")
    lake = Lake(folder / "root", workers=1)
    lake.ingest(recording, name="soft")
    lake.ingest(write_libero(folder / "l", lengths=(20, 20, 4), image_size=None, edit=spoil), name="libero")
    lake.ingest(write_ur5e(folder / "u", lengths=(20,), image_size=None), name="ur")
    return lake


@pytest.fixture(scope="module")
def soft(lake):
    return lake.select("soft")


def assert_table(table, expected):
    rows = sorted(expected.items(), key=lambda item: item[1][2])
    assert list(table.columns) == ["collection", "episode_index", "start", "stop", "cost"]
    assert table.iloc[:, 1:4].to_numpy().tolist() == [[index, *match[:2]] for index, match in rows]
    assert table["cost"].tolist() == pytest.approx([match[2] for _, match in rows], rel=1e-9)


def test_the_same_slower_and_faster_motion_are_found(soft):
    table = soft.similar(soft[0], "signal.joints", start=10, stop=22, k=2)
    assert table.to_numpy().tolist() == [["soft", 1, 3, 15, 0], ["soft", 2, 16, 38, 0]]
    faster = soft.similar(MOTION[::2].repeat(2, axis=0), "signal.joints", k=4)
    assert ["soft", 3, 20, 26, 0] in faster.to_numpy().tolist()


def test_markers_equal_a_plain_loop(soft, recording):
    markers = [demo.arrays["obs/gripper_marker_motion"] for demo in read_demos(recording).values()]
    moved = [(each[:, :, 1] - each[:, :, 0]).reshape(len(each), -1).tolist() for each in markers]
    expected = {index: plain_match(moved[1][9:17], moved[index]) for index in (0, 2, 3, 4)}
    assert_table(soft.similar(soft[1], "signal.marker_displacement", start=9, stop=17), expected)


def test_several_names_count_equally_whatever_their_units(soft, recording):
    demos = [demo.arrays for demo in read_demos(recording).values()]
    flat = {
        name: [d[name].reshape(len(d[name]), -1).astype(float) for d in demos] for name in (JOINTS, FORCE)
    }
    spread = {name: math.sqrt(np.vstack(rows[1:]).var(axis=0).sum()) for name, rows in flat.items()}
    points = [np.hstack([flat[name][index] / spread[name] for name in flat]) for index in range(5)]
    expected = {index: plain_match(points[0][10:22], points[index]) for index in range(1, 5)}
    names = ["obs.arm_joint_pos", "obs.gripper_net_force"]
    assert_table(soft.similar(soft[0], names, start=10, stop=22), expected)
    assert_table(soft[1:].similar({name: soft[0][name][10:22] for name in names}, names), expected)


def test_views_give_recorded_frames(soft):
    views = stretches(soft, [0, 1, 1, 2], [5, 2, 20, 9], [25, 18, 31, 45])
    table = views.similar(views[0], "signal.joints", start=5, stop=17)
    assert table.iloc[:2, 1:].to_numpy().tolist() == [[1, 3, 15, 0], [2, 16, 38, 0]]
    assert table["episode_index"].tolist() == [1, 2, 1]
    assert table["start"][2] >= 20


def test_a_camera_is_compared_as_a_thumbnail(soft):
    name = "signal.camera.agentview_rgb"
    pictures = soft[0].read(name, 4, 6)
    cells = pictures.reshape(2, 16, pictures.shape[1] // 16, 16, -1, 3).mean(axis=(2, 4))
    np.testing.assert_allclose(read_features(track(soft[0]), name, 4, 6), cells.reshape(2, -1), atol=1e-3)
    assert soft[:1].similar(pictures, name)["cost"].tolist() == [0]


def test_matches_select_the_same_frames_after_episodes_are_renumbered(recording, tmp_path):
    lake = Lake(tmp_path, workers=1)
    lake.ingest(recording, name="soft")
    before = lake.select("soft")
    lake.drop("soft", where="episode_index = 0")
    for selection in (before[1:], lake.select("soft")):
        (match,) = lake.select(selection.similar(MOTION, "signal.joints", k=1))
        np.testing.assert_array_equal(match["signal.joints"], MOTION)


def test_episodes_that_cannot_be_compared_are_named(lake, soft):
    with pytest.warns(LakeWarning) as caught:
        table = lake.select().similar(soft[0], "signal.joints", start=10, stop=22, k=99)
    (message,) = [str(warning.message) for warning in caught]
    for part in ("3 episodes are left out", "not finite at frame 2", "6 values a frame, not 7", "needs 6"):
        assert part in message
    assert table["collection"].value_counts().to_dict() == {"soft": 4, "libero": 1}
    with pytest.raises(LakeError, match=r"no selected episode can be searched.*markers"):
        lake.select("libero").similar(soft[0], ["signal.markers", "signal.joints"], stop=5)


@pytest.mark.parametrize(
    ("query", "names", "options", "message"),
    [
        (None, "signal.joints", {"start": 4, "stop": 4}, "the query is empty"),
        (None, "signal.joints", {"stop": 31}, "has 30 frames, so no frames 0:31"),
        (None, "signal.joints", {"start": -5}, "so no frames -5:30"),
        (None, "signal.joints", {"k": 0}, "k must be"),
        (None, "signal.joints", {"plot": "a.txt"}, r"\.png"),
        (None, "signal.joint", {}, "did you mean 'signal.joints'"),
        (None, [], {}, "a name or a list of names"),
        (np.zeros((0, 7)), "signal.joints", {}, "the query is empty"),
        (np.zeros((91, 7)), "signal.joints", {}, "too long.*46.*45"),
        (np.zeros((10_001, 7)), "signal.joints", {}, "too long.*10,000"),
        (np.zeros((5, 6)), "signal.joints", {}, "7 values a frame, not 6"),
        ([[0.0] * 7, [np.inf] * 7], "signal.joints", {}, "not finite at frame 1"),
        ([[0.0], [1, 2]], "signal.joints", {}, "a query is an episode"),
        (3, "signal.joints", {}, "a query is an episode"),
        (["a"], "signal.joints", {}, "real numbers"),
        (MOTION, ["signal.joints", "actions"], {}, "a dict with an array for each"),
    ],
)
def test_bad_queries_are_explained(soft, query, names, options, message):
    with pytest.raises(LakeError, match=message):
        soft.similar(soft[0] if query is None else query, names, **options)


def test_the_command_prints_writes_and_draws(cli, lake, soft, tmp_path):
    command = ["similar", "soft", 0, "--on", "signal.joints", "--root", lake.root, "--workers", 1]
    files = ["--out", tmp_path / "m.csv", "--plot", tmp_path / "m.png"]
    ran = cli(*command, "--frames", "10:22", "-k", 2, "--where", "episode_index > 1", "--json", *files)
    expected = soft[2:].similar(soft[0], "signal.joints", start=10, stop=22, k=2)
    assert ran.json["matches"] == expected.to_dict("records")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "m.csv"), expected)
    assert Image.open(tmp_path / "m.png").format == "PNG"

    assert cli(*command, "--frames", "10:22", "--in", "libero").stdout.splitlines()[1].split()[:2] == [
        "libero",
        "1",
    ]
    assert cli(*command, "--frames", "10-22").exit_code == 2
    assert "soft has no episode 9" in cli("similar", "soft", 9, *command[3:]).stderr
