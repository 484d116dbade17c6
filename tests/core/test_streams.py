"""Fields with clocks of their own, against plain loops over what was written."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabero_lake
from tabero_lake import Lake, LakeError, seconds
from tests.export.reading import read_lerobot
from tests.recorders import frame_number, stamped_frames, write_generic

FRAMES, FPS, EPOCH = 30, 10, 1_800_000_000_123_456_789
WRENCH, MS = "signal.wrench", 10**6
NAMED = {
    "timestamps": "t:unit=ns",
    "joints": "q",
    "gripper_opening": "none",
    "wrench": "ft.values:times=ft.time",
    "camera.top": "cam.pictures:upright,times=cam.time",
    "action": "cmd.change:joint_deltas,times=cmd.time",
}


def recording(seed):
    """The wrench starts late, repeats a stamp, goes back once, has a gap, and peaks between two frames."""
    rng = np.random.default_rng(seed)
    times = np.r_[np.arange(230, 1500), np.arange(1840, 3100)] * MS + rng.integers(0, 1000, 2530)
    times[[40, 41, 900]] = times[[39, 39, 880]]
    wrench = rng.normal(size=(len(times), 6))
    wrench[423, :3] = [30 + seed, 40, 0]
    return {
        "actions": np.zeros((FRAMES, 2)),
        "t": EPOCH + np.arange(FRAMES) * 100 * MS,
        "q": rng.normal(size=(FRAMES, 2)),
        "ft/time": EPOCH + times,
        "ft/values": wrench,
        "cam/time": EPOCH + np.arange(-1, 21) * 140 * MS,
        "cam/pictures": stamped_frames(22),
        "cmd/time": EPOCH + np.sort(rng.choice(3000, 50, replace=False)) * MS,
        "cmd/change": rng.normal(size=(50, 2)),
    }


DEMOS = [recording(seed) for seed in range(2)]


def latest(times, moment):
    """The row, or None."""
    found = None
    for row, time in enumerate(times.tolist()):
        if time <= moment and (found is None or time >= times[found]):
            found = row
    return found


def held(demo, moments):
    rows = [latest(demo["ft/time"], moment) for moment in moments]
    return np.array([np.full(6, np.nan) if row is None else demo["ft/values"][row] for row in rows])


def new_lake(folder, demos=DEMOS, named=NAMED):
    lake = Lake(folder / "root", workers=1)
    lake.ingest(write_generic(folder / "a.hdf5", demos), "c", fps=FPS, task="wipe", signals=named)
    return lake


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return new_lake(tmp_path_factory.mktemp("streams"))


def test_a_frame_has_the_latest_row_and_never_a_later_one(lake):
    for episode, demo in zip(lake.select("c"), DEMOS, strict=True):
        np.testing.assert_array_equal(episode[WRENCH], held(demo, demo["t"]))
        assert np.isnan(episode[WRENCH][:3]).all()
        shown = [frame_number(picture) for picture in episode["signal.camera.top"]]
        assert shown == [latest(demo["cam/time"], time) for time in demo["t"]]
    found = lake.select("c").dataset(WRENCH)[WRENCH].values
    np.testing.assert_array_equal(found, np.vstack([held(demo, demo["t"]) for demo in DEMOS]))


def test_a_stream_is_as_recorded_and_a_view_cuts_it(lake):
    episode, demo = lake.select("c")[1], DEMOS[1]
    np.testing.assert_allclose(episode.times, np.arange(FRAMES) / FPS, atol=1e-12)
    stream = episode.stream(WRENCH)
    np.testing.assert_array_equal(stream.values, demo["ft/values"])
    np.testing.assert_array_equal(stream.times, (demo["ft/time"] - EPOCH) / 1e9)
    np.testing.assert_array_equal(episode.stream("signal.joints").times, episode.times)
    assert len(episode.stream("signal.camera.top").values) == 22

    table = lake.episodes("c").iloc[[1, 1, 1]].assign(start=[0, 8, 17], stop=[8, 17, FRAMES])
    parts = [
        each.stream(WRENCH) for each in lake.select(table[["collection", "episode_index", "start", "stop"]])
    ]
    assert parts[1].times.min() >= 0.8 and parts[1].times.max() < 1.7
    np.testing.assert_array_equal(np.vstack([part.values for part in parts]), demo["ft/values"])


@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(st.lists(st.integers(-900, 900), min_size=1, max_size=5), st.sampled_from([10, 5]), st.integers(0, 12))
def test_samples_take_offsets_in_seconds(lake, offsets, rate, start):
    table = lake.episodes("c")[["collection", "episode_index"]].assign(start=start, stop=25)
    selection = lake.select(table).resample(rate)
    window = seconds(np.array(offsets) / 1000)
    samples = selection.samples({WRENCH: window, "signal.joints": window})
    own = selection.with_names({"touch": (WRENCH, window)}).samples({"touch": 0})
    for index in range(0, len(samples), 4):
        sample = samples[index]
        demo = DEMOS[sample["episode_index"]]
        assert sample["recorded_frame"] >= 3
        wanted = demo["t"][sample["recorded_frame"]] + np.array(offsets) * MS
        first, last = demo["ft/time"].min(), demo["t"][25] - 3
        np.testing.assert_array_equal(sample[WRENCH], held(demo, wanted.clip(first, last)))
        assert sample[WRENCH + "_is_pad"].tolist() == ((wanted < first) | (wanted > last)).tolist()
        np.testing.assert_array_equal(own[index]["touch"], sample[WRENCH])
        if rate == FPS:
            rows = [latest(demo["t"], moment) or 0 for moment in wanted.clip(None, last)]
            np.testing.assert_array_equal(sample["signal.joints"], demo["q"][rows])


def test_a_command_is_all_that_was_commanded_until_the_next_frame(lake):
    for rate in (10, 5):
        episode, demo = lake.select("c").resample(rate)[0], DEMOS[0]
        starts = demo["t"][:: FPS // rate]
        expected = [
            demo["cmd/change"][(demo["cmd/time"] >= t) & (demo["cmd/time"] < t + 1000 * MS // rate)].sum(0)
            for t in starts
        ]
        found = episode["signal.action"]
        np.testing.assert_allclose(found[1:], expected[1:], atol=1e-6)
    with pytest.raises(LakeError, match="count frames and not seconds"):
        lake.select("c").samples({"signal.action": seconds([0, 0.1])})


def test_a_lag_and_a_tare_are_of_the_streams_own_rows(tmp_path):
    lake, demo = new_lake(tmp_path), DEMOS[0]
    lake.name_signals("c", {"wrench": "ft.values:times=ft.time,lag=0.024s,tare=100"})
    episode, bias = lake.select("c")[0], demo["ft/values"][:100].mean(axis=0)
    np.testing.assert_allclose(episode[WRENCH], held(demo, demo["t"] + 24 * MS) - bias, atol=1e-12)
    np.testing.assert_allclose(
        episode.stream(WRENCH).times, (demo["ft/time"] - EPOCH) / 1e9 - 0.024, atol=1e-9
    )
    lake.name_signals("c", {"wrench": "ft.values:lag=2"})
    np.testing.assert_array_equal(lake.select("c")[0][WRENCH][1:-2], held(demo, demo["t"])[3:])


@pytest.mark.parametrize("clock", ["rate=1000", "times=s", "times=s32", "times=ms,time_unit=ms"])
def test_a_rate_and_times_in_any_unit_give_the_same(tmp_path, clock):
    rows = np.arange(3000)
    demo = {"actions": np.zeros((FRAMES, 2)), "f": rows[:, None] * np.ones(6), "ms": rows, "s": rows / 1000}
    lake = new_lake(tmp_path, [demo | {"s32": demo["s"].astype("f4")}], {"wrench": f"f:{clock}"})
    assert lake.select("c")[0][WRENCH][:, 0].tolist() == rows[::100].tolist()
    window = lake.select("c").samples({WRENCH: seconds(np.linspace(-0.1, 0, 11))})[7][WRENCH]
    assert window[:, 0].tolist() == list(range(600, 701, 10))


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"timestamps": None}, "name the frames' `timestamps` on the same clock"),
        ({"wrench": "ft.values:rate=100"}, "check the rate"),
        ({"wrench": "ft.values:times=cam.time"}, "has 2530 rows"),
        ({"wrench": "ft.values:times=ft.tim"}, "ft.time"),
        ({"wrench": "ft.values:times=ft.time,rate=3"}, "either times="),
        ({"other": "ft.values"}, "add times=FIELD or rate=HZ"),
        ({"wrench": "ft.values:times=ft.time,window=0.1s/8"}, "give it a new name"),
    ],
)
def test_clocks_are_never_mixed(tmp_path, named, message):
    lake = new_lake(tmp_path)
    with pytest.raises(LakeError, match=message):
        lake.name_signals("c", named)
        lake.select("c")[0][WRENCH]


def test_safety_sees_the_peak_between_two_frames(lake):
    assert np.nanmax(np.linalg.norm(lake.select("c")[0][WRENCH][:, :3], axis=1)) < 10
    np.testing.assert_allclose(lake.safety().table["wrench_force_peak"].astype(float), np.hypot([30, 31], 40))


def test_a_tared_sensors_noise_is_no_contact(tmp_path):
    forces = 5 + np.random.default_rng(0).normal(0, 0.01, (3000, 2, 3))
    forces[1050:1250, :, 2] += 2
    lake = new_lake(
        tmp_path, [{"actions": np.zeros((FRAMES, 2)), "f": forces}], {"net_force": "f:rate=1000,tare=200"}
    )
    row = lake.safety().table.iloc[0]
    assert row["contact_frames"] == 3 and row["squeeze_mean"] == pytest.approx(4, abs=0.05)


@tabero_lake.recipe(window=(WRENCH, seconds(np.linspace(-0.099, 0, 100))))
def strongest(window):
    return np.abs(window).max(axis=(1, 2))


def test_an_export_carries_a_window_and_no_frame_without_a_value(tmp_path):
    lake, demo = new_lake(tmp_path), DEMOS[0]
    lake.name_signals("c", {"touch": "signal.wrench:window=0.05s/6"})
    selection = lake.select("c").with_names({"strongest": strongest})
    done = lake.export_lerobot(selection, tmp_path / "out", include=["touch=signal.touch", "strongest"])
    episode = read_lerobot(done.path)[0]
    expected = [held(demo, time + np.arange(-50, 1, 10) * MS) for time in demo["t"][3:]]
    np.testing.assert_array_equal(np.reshape(episode["touch"], (-1, 6, 6)), expected)
    assert np.max(episode["strongest"]) == 40
