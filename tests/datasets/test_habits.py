"""xarray's own methods on our Datasets, and the accessor against plain loops."""

import tracemalloc

import dask
import h5py
import intake
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from tabero_lake import Lake, LakeError
from tabero_lake.episodes import accessor

RMS, MARKERS = "obs.fem_deformation_rms", "obs.gripper_marker_motion"
OPENERS = {
    "dask": lambda lake: lake["soft"].dataset(chunks={"frame": 8}),
    "no dask": lambda lake: lake["soft"].dataset(chunks=None),
    "engine": lambda lake: xr.open_dataset(lake.root, engine="tabero_lake", group="soft", chunks={}),
    "catalog": lambda lake: intake.open_catalog(f"{lake.root}/catalog.yaml")["soft"].read(),
    "direct": lambda lake: intake.open_catalog(f"{lake.root}/catalog.yaml")["soft.direct"].read(),
}


def no_computing():
    return dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed"))


@pytest.mark.parametrize("way", OPENERS)
def test_groupby_is_lazy_and_episodes_come_with_their_frames(two, way):
    dataset = OPENERS[way](two.lake)
    with no_computing():
        peaks = dataset[RMS].groupby("episode_index").max()
        failed = dataset.tabero.sel(~two.lake.episodes("soft")["success"])
        chosen = dataset.tabero.sel([4, 1, 2]).tabero.sel([2, 4])
    assert peaks.values.tolist() == [demo["obs/fem_deformation_rms"].max() for demo in two.demos[:5]]
    np.testing.assert_array_equal(failed["actions"], two.demos[1]["actions"])
    np.testing.assert_array_equal(
        chosen["actions"], np.concatenate([two.demos[n]["actions"] for n in (2, 4)])
    )
    assert (chosen["frame_start"].values.tolist(), chosen["num_frames"].values.tolist()) == (
        [0, 13],
        [13, 11],
    )
    start = "initial_state/articulation/robot/joint_position"
    expected = np.concatenate([two.demos[n][start] for n in (2, 4)])
    np.testing.assert_array_equal(chosen.tabero.padded()[start.replace("/", ".")], expected)
    assert dataset.tabero.sel(peaks > 0.7)["episode"].values.tolist() == [1, 4]


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")
@pytest.mark.parametrize("way", ["dask", "no dask", "catalog", "direct", "selection"])
def test_a_slice_is_saved_tabled_and_plotted(two, tmp_path, way):
    selection = two.lake.select("soft")
    dataset = (
        selection.dataset([RMS, MARKERS], chunks={"frame": 8})
        if way == "selection"
        else OPENERS[way](two.lake)
    )
    part = dataset[[RMS, MARKERS]].sel(finger="left").isel(frame=slice(3, 30))
    part = part.drop_encoding() if way == "direct" else part
    expected = np.concatenate([demo["obs/fem_deformation_rms"] for demo in two.demos[:5]])[3:30]
    for number, saved in enumerate([part, part.tabero.padded()]):
        saved.to_zarr(tmp_path / f"{number}.zarr")
        saved.to_netcdf(tmp_path / f"{number}.nc", engine="h5netcdf")
        for file in (f"{number}.zarr", f"{number}.nc"):
            with xr.open_dataset(tmp_path / file) as read:
                xr.testing.assert_equal(read.load(), saved.compute())
    np.testing.assert_array_equal(part[RMS].to_dataframe()[RMS], expected)
    (line,) = part[RMS].plot(ax=Figure().subplots())
    np.testing.assert_array_equal(line.get_ydata(), expected)


def joined(episodes, chunk):
    coords = {
        "episode_index": ("frame", [n for n, each in enumerate(episodes) for _ in each]),
        "frame_index": ("frame", [n for each in episodes for n in range(len(each))]),
    }
    array = xr.DataArray(np.concatenate(episodes), coords, ("frame", "side"))
    return array.copy(data=array.variable.chunk({"frame": chunk}).data) if chunk else array


@settings(max_examples=18, derandomize=True, deadline=None, database=None)
@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=5),
    chunk=st.integers(0, 12),
    budget=st.sampled_from([1, 25, 1000]),
    dtype=st.sampled_from(["f4", "f8", "u1", "i8"]),
    frames=st.integers(1, 6),
    back=st.booleans(),
)
def test_the_accessor_equals_pandas_on_each_episode(lengths, chunk, budget, dtype, frames, back):
    rng = np.random.default_rng(frames)
    episodes = [rng.uniform(0, 200, (length, 2)).astype(dtype) for length in lengths]
    array, lag = joined(episodes, chunk), -frames if back else frames
    tables = [pd.DataFrame(each, dtype=float) for each in episodes]
    window = {"min_periods": 1 if back else None, "center": frames % 2 == 1}
    with pytest.MonkeyPatch.context() as patch, no_computing():
        patch.setattr(accessor, "_CHUNK_VALUES", budget)
        by_frame = {
            lambda table: table.shift(lag): array.T.tabero.shift(lag).T,
            lambda table: table.diff(lag): array.to_dataset(name="a").tabero.diff(lag)["a"],
            lambda table: table.rolling(frames, **window).mean(): array.tabero.rolling(
                frames, **window
            ).mean(),
            lambda table: table.rolling(frames, **window).max(): array.tabero.rolling(frames, **window).max(),
        }
        padded, stretched = array.tabero.padded(), array.tabero.phase(frames + 1)

    for oracle, found in by_frame.items():
        assert bool(found.chunks) == bool(chunk)
        np.testing.assert_allclose(found, np.concatenate([oracle(table) for table in tables]), 1e-5, 1e-4)
    np.testing.assert_array_equal(padded, [table.reindex(range(max(lengths))) for table in tables])
    phases = np.linspace(0, 1, frames + 1)
    expected = [[np.interp(phases * (len(t) - 1), t.index, t[side]) for side in t] for t in tables]
    np.testing.assert_allclose(stretched.transpose("episode", "side", "phase"), expected, 1e-5)
    assert padded["num_frames"].values.tolist() == lengths


def test_types_survive_where_they_can():
    clock = joined([np.array([[1], [4]]) + 2**62, np.array([[9]]) + 2**62], 0)
    np.testing.assert_array_equal(clock.tabero.diff()[:, 0], [np.nan, 3, np.nan])
    assert clock.tabero.padded(-1)[1, :, 0].values.tolist() == [2**62 + 9, -1]
    assert clock.tabero.phase(4, method="nearest")[0, :, 0].values.tolist() == [
        2**62 + n for n in (1, 1, 4, 4)
    ]
    assert joined([np.ones((2, 1), "u1"), np.ones((1, 1), "u1")], 2).tabero.padded(0).dtype == "u1"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.tabero.sel(5), "no frame of the episode in row 5"),
        (lambda ds: ds.tabero.sel([1, 1]), "only once"),
        (lambda ds: ds.tabero.sel([True, False]), "2 values, for 5 episodes"),
        (lambda ds: ds.tabero.sel(pd.DataFrame({"a": [1]})), "by rows of the table"),
        (lambda ds: ds.isel(episode=[1, 0, 2, 3, 4]).tabero.sel(0), "together with their frames"),
        (lambda ds: ds.isel(frame=[0, 20, 1]).tabero.diff(), "must lie together"),
        (lambda ds: ds.mean("frame").tabero.padded(), "expected some frames"),
        (lambda ds: ds.tabero.phase(1), "points must be"),
        (lambda ds: ds.tabero.phase(method="cubic"), "'linear' or 'nearest'"),
        (lambda ds: ds.tabero.rolling(0), "frames must be"),
    ],
)
def test_a_request_that_would_mix_episodes_is_refused(two, call, message):
    with pytest.raises(LakeError, match=message):
        call(two.lake["soft"].dataset())


@pytest.mark.slow
def test_memory_follows_a_few_episodes_not_the_array(tmp_path):
    with h5py.File(tmp_path / "tall.hdf5", "w") as file:
        for number in range(60):
            file.create_dataset(f"data/demo_{number}/x", (500, 1024), "f4", fillvalue=number)
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(tmp_path / "tall.hdf5")
    array = lake["tall"].dataset()["x"]
    results = {
        "groupby": (array.groupby("episode_index").max().max("x_dim0"), np.arange(60)),
        "phase": (array.tabero.phase(3).max(["phase", "x_dim0"]), np.arange(60)),
        "padded": (array.tabero.padded().max(["step", "x_dim0"]), np.arange(60)),
        "diff": (array.tabero.diff().max(), 0),
    }
    for name, (lazy, expected) in results.items():
        tracemalloc.start()
        try:
            np.testing.assert_array_equal(lazy, expected)
            assert tracemalloc.get_traced_memory()[1] < array.nbytes / 2, name
        finally:
            tracemalloc.stop()
