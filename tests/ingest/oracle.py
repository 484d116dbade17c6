"""Compares a collection with its recordings, read by plain h5py and NumPy."""

from functools import cache

import dask
import h5py
import intake
import numpy as np

from tests.recorders import read_demos


def assert_same(found, expected, what=""):
    """The same shape, type and bits."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype.hasobject:
        assert [_bits(item) for item in found.flat] == [_bits(item) for item in expected.flat], what
    else:
        assert found.tobytes() == expected.tobytes(), what


def _bits(item):
    # h5py reads text as bytes, and the lake gives str where the file declares UTF-8.
    return item.encode(errors="surrogateescape") if isinstance(item, str) else bytes(item)


def recorded_demos(collection):
    read = cache(read_demos)
    return [read(row.source_file)[row.source_demo] for row in collection.episodes().itertuples()]


def _loaded_by_path(dataset):
    with dask.config.set(scheduler="synchronous"):
        dataset = dataset.compute()
    return {
        variable.attrs["source_path"]: (name, variable)
        for name, variable in dataset.variables.items()
        if "source_path" in variable.attrs
    }


def assert_episodes_match(collection, demos=None):
    demos = demos or recorded_demos(collection)
    assert len(demos) == len(collection)
    for index, demo in enumerate(demos):
        episode = collection.episode(index)
        variables = _loaded_by_path(episode.drop_vars([name for name in episode if "video." in name]))
        assert sorted(variables) == sorted(demo.arrays)
        for path, expected in demo.arrays.items():
            assert_same(variables[path][1].values, expected, f"episode {index}, {path}")
        attrs = collection.attrs(index)
        for owner, named in {"": demo.attrs, **demo.field_attrs}.items():
            assert sorted(attrs[owner]) == sorted(named)
            for name, expected in named.items():
                assert type(attrs[owner][name]) is type(expected), name
                assert_same(attrs[owner][name], expected, name)


def assert_dataset_matches(dataset, demos):
    """Finds each episode's values in the joined view by the documented coordinates alone."""
    starts, lengths = dataset["frame_start"].values, dataset["num_frames"].values
    assert starts.tolist() == [sum(lengths[:index]) for index in range(len(demos))]
    assert dataset["episode_index"].values.tolist() == [
        n for n, size in enumerate(lengths) for _ in range(size)
    ]
    assert dataset["frame_index"].values.tolist() == [step for size in lengths for step in range(size)]
    shapes = {}
    if "field_shape" in dataset.coords:
        shapes = dict(
            zip(dataset["irregular_field"].values, dataset["field_shape"].values.swapaxes(0, 1), strict=True)
        )
    variables = _loaded_by_path(dataset)
    assert set(variables) == {path for demo in demos for path in demo.arrays}
    for path, (name, variable) in variables.items():
        stream_row = 0
        lead = {np.shape(demo.arrays[path])[:1] for demo in demos if path in demo.arrays}
        drops_its_row = path.startswith("initial_state/") and lead == {(1,)}
        for index, demo in enumerate(demos):
            if path not in demo.arrays:
                assert shapes[name][index, 0] == -1
                continue
            expected = np.asarray(demo.arrays[path])
            if name in shapes:
                assert shapes[name][index, : expected.ndim + 1].tolist() == [expected.ndim, *expected.shape]
            if variable.dims[0] == "frame":
                block = variable.values[starts[index] : starts[index] + lengths[index]]
            elif variable.dims[0] == "episode":
                block = variable.values[index : index + 1] if drops_its_row else variable.values[index, ...]
            else:
                rows = len(np.atleast_1d(expected))
                block, stream_row = variable.values[stream_row : stream_row + rows], stream_row + rows
            if expected.size:
                corner = block[(*map(slice, expected.shape), *[0] * (block.ndim - expected.ndim), ...)]
                _assert_equal_values(corner, expected, f"episode {index}, {path}")


def _assert_equal_values(found, expected, what):
    assert found.shape == expected.shape, what
    if expected.dtype.kind in "biufc":
        np.testing.assert_array_equal(found, expected, err_msg=what)
    else:
        assert [_bits(item) for item in found.flat] == [_bits(item) for item in expected.flat], what


def catalog(lake):
    return intake.open_catalog(f"{lake.root}/catalog.yaml")


def assert_round_trip(lake, name, demos=None):
    """Through all three ways of reading."""
    collection = lake[name]
    demos = demos or recorded_demos(collection)
    assert_episodes_match(collection, demos)
    assert_dataset_matches(collection.dataset(), demos)
    assert_dataset_matches(catalog(lake)[name].read(), demos)


def assert_verified(lake):
    result = lake.verify(sources=True)
    assert result.problems == ()
    assert result.episodes_compared == len(lake.episodes())


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def editing(path):
    return h5py.File(path, "a")


def stored_episodes(lake, name):
    """As the jobs get them."""
    return list(lake.select(name))


def doubled(episode):
    """For `map`: a column and a derived array."""
    return {"first": episode["actions"][0, 0], "twice": 2 * episode["actions"]}
