"""Any chain of selections gives NumPy's values, and decodes exactly the stored chunks that hold them."""

from unittest import mock

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numcodecs import blosc

from tabero_lake import Lake, LakeError
from tests.inside import stretches
from tests.recorders import write_generic

LENGTHS, ROW = (21, 5, 30, 14), (3, 700)
SCATTERED = [3, 0, 2]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexing")
    values = np.random.default_rng(0).random((sum(LENGTHS), *ROW), "f4")
    demos = [{"actions": rows[:, 0, :2], "x": rows} for rows in np.split(values, np.cumsum(LENGTHS)[:-1])]
    lake = Lake(folder / "root", workers=1)
    lake.ingest(write_generic(folder / "a.hdf5", demos), "a")
    chunk = xr.open_zarr(next(folder.glob("root/lake/a/*/data.zarr")), chunks=None)["x"].encoding["chunks"][0]
    assert 1 < chunk < 10
    return lake, values, chunk


@pytest.fixture(scope="module")
def openings(stored):
    """Each way to the array, with the stored row behind each of its frames."""
    lake, values, _ = stored
    everything = np.arange(len(values))
    episodes = np.split(everything, np.cumsum(LENGTHS)[:-1])
    scattered = np.concatenate([episodes[each] for each in SCATTERED])
    return {
        "no dask": (lake["a"].dataset(chunks=None), everything),
        "dask": (lake["a"].dataset(), everything),
        "small chunks": (lake["a"].dataset(chunks={"frame": 7}), everything),
        "engine": (xr.open_dataset(lake.root, engine="tabero_lake", group="a"), everything),
        "selection": (lake.select("a")[SCATTERED].dataset("x"), scattered),
        "stretch": (stretches(lake.select("a"), [2], [3], [25]).dataset("x", chunks=None), episodes[2][3:25]),
        "episode": (lake["a"].episode(2), episodes[2]),
    }


def keys(size):
    if not size:
        return st.slices(0)
    places = st.integers(-size, size - 1)
    masks = st.integers(0, 2**16).map(lambda seed: np.random.default_rng(seed).random(size) < 0.3)
    return (
        places | st.slices(size) | st.lists(places, max_size=6).map(lambda each: np.array(each, int)) | masks
    )


@pytest.mark.parametrize(
    "way", ["no dask", "dask", "small chunks", "engine", "selection", "stretch", "episode"]
)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_selections_in_any_order_equal_numpy_and_decode_only_their_chunks(stored, openings, way, data):
    (_, values, chunk), (dataset, rows) = stored, openings[way]
    array, expected = dataset["x"], values[rows]
    for _ in range(data.draw(st.integers(1, 3))):
        if array.dims:
            dim = data.draw(st.sampled_from(array.dims))
            key = data.draw(keys(array.sizes[dim]))
            expected = expected[(slice(None),) * array.get_axis_num(dim) + (key,)]
            rows = rows[key] if dim == "frame" else rows
            array = array.isel({dim: key})

    with mock.patch.object(blosc, "decompress", wraps=blosc.decompress) as decompress:
        found = array.values

    np.testing.assert_array_equal(found, expected, strict=True)
    needed = len(np.unique(rows // chunk)) if expected.size else 0
    if way == "small chunks":
        # Each Dask chunk reads for itself.
        parts = np.split(np.atleast_1d(rows), range(7, np.size(rows), 7))
        assert decompress.call_count == sum(len(np.unique(part // chunk)) for part in parts) * bool(needed)
    elif way == "selection":
        # A stored chunk may hold the end of one episode and the start of the next.
        assert needed <= decompress.call_count <= needed + 1
    else:
        assert decompress.call_count == needed


@pytest.mark.parametrize("way", ["no dask", "dask", "selection"])
def test_points_transposes_and_assignments_are_as_in_numpy(stored, openings, way):
    dataset, rows = openings[way]
    array, values = dataset["x"], stored[1][rows]
    points = {"frame": xr.DataArray([9, 2, 40], dims="p"), "x_dim0": xr.DataArray([2, 0, 1], dims="p")}
    np.testing.assert_array_equal(array.isel(points), values[[9, 2, 40], [2, 0, 1]])
    np.testing.assert_array_equal(array.T[5, :, 3:9], values.T[5, :, 3:9])
    np.testing.assert_array_equal(array.rename(frame="t").isel(t=[4, 1], x_dim0=1), values[[4, 1], 1])
    np.testing.assert_array_equal((array + 1)[3:5], values[3:5] + 1)
    with pytest.raises(IndexError):
        array.isel(frame=[len(rows)]).load()
    if array.chunks:
        changed = array.copy()
        changed[4] = 7
        assert (changed[3:5].values == 7).all(axis=(1, 2)).tolist() == [False, True]


def test_slices_of_different_things_keep_apart_in_one_computation(stored, openings):
    arrays = [(dataset["x"][1:4], stored[1][rows[1:4]]) for dataset, rows in openings.values()]
    for found, (_, expected) in zip(dask.compute(*(array for array, _ in arrays)), arrays, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_narrow_result_is_gathered_block_by_block(stored, monkeypatch):
    monkeypatch.setattr("tabero_lake.episodes.lazy._BLOCK_BYTES", 50_000)
    found = stored[0]["a"].dataset(chunks=None)["x"][::-1, 1, :5]
    np.testing.assert_array_equal(found, stored[1][::-1, 1, :5])


@pytest.mark.parametrize("how", ["missing", "corrupt"])
def test_a_damaged_shard_raises_on_every_path(tmp_path, how):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_generic(tmp_path / "a.hdf5"), "a")
    (shard,) = tmp_path.glob("root/lake/a/*/data.zarr/actions/c.0.0")
    data = shard.read_bytes()
    shard.unlink()
    if how == "corrupt":
        shard.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
    selection = lake.select("a")
    for chunks in (None, {}):
        for dataset in (
            lake["a"].dataset(chunks=chunks),
            xr.open_dataset(lake.root, engine="tabero_lake", chunks=chunks),
            selection[::-1].dataset("actions", chunks=chunks),
            selection[0].dataset(chunks=chunks),
        ):
            for lazy in (dataset["actions"][2], dataset["actions"].tabero.padded()):
                with pytest.raises(LakeError, match=f"is {how}"):
                    lazy.compute()
