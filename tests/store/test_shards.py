"""Our shard writer and reader against zarr-python."""

import json

import numpy as np
import pytest
import zarr

from tabero_lake.errors import DamagedLake
from tabero_lake.runtime.location import Location
from tabero_lake.store.shards import ArraySpec, StoredArray, encode_blocks, encode_shard

TYPES = ("float32", "float64", "float16", "int8", "uint64", "bool", "complex64", "string")


def random_array(rng, type_):
    chunk = int(rng.choice([1, 2, 8]))
    shape = (int(rng.integers(1, 70)), *rng.integers(1, 4, rng.integers(3)).tolist())
    spec = ArraySpec(shape, type_, chunk, chunk * int(rng.choice([1, 4])))
    numbers = rng.integers(0, 100, shape)
    values = (
        np.vectorize("é{}".format, otypes=[object])(numbers) if type_ == "string" else numbers.astype(type_)
    )
    start = rng.integers(shape[0])
    values[start : start + 20] = spec.fill
    return spec, values


def write(folder, spec, values):
    location = Location(folder)
    (location / "zarr.json").write(json.dumps(spec.metadata("abcd"[: len(spec.shape)], {})).encode())
    for shard in range(spec.shards):
        (location / spec.key(shard)).write(encode_shard(spec, values[shard * spec.shard :][: spec.shard]))
    return StoredArray(location, spec)


@pytest.mark.parametrize("seed", range(24))
def test_both_readers_return_what_was_written(tmp_path, seed):
    rng = np.random.default_rng(seed)
    spec, values = random_array(rng, TYPES[seed % len(TYPES)])
    ours = write(tmp_path, spec, values)

    np.testing.assert_array_equal(zarr.open_array(tmp_path, mode="r")[...].astype(values.dtype), values)
    bounds = np.sort(rng.integers(0, len(values) + 1, (12, 2)))
    targets = [np.empty((stop - start, *spec.shape[1:]), spec.dtype) for start, stop in bounds]
    ours.read_into(zip(bounds[:, 0].tolist(), targets, strict=True))
    for (start, stop), target in zip(bounds, targets, strict=True):
        np.testing.assert_array_equal(target, values[start:stop])


def test_every_flipped_or_lost_byte_is_noticed(tmp_path):
    spec, values = ArraySpec((4, 2), "int16", 2, 4), np.arange(1, 9, dtype="int16").reshape(4, 2)
    shard = encode_shard(spec, values)
    for at in range(len(shard)):
        for kind, damaged in {
            "flip": shard[:at] + bytes([shard[at] ^ 1]) + shard[at + 1 :],
            "cut": shard[:at],
        }.items():
            location = Location(tmp_path / f"{kind}{at}")
            (location / spec.key(0)).write(damaged)
            with pytest.raises(DamagedLake, match="corrupt"):
                StoredArray(location, spec).read()


@pytest.mark.parametrize("seed", range(24))
def test_corners_of_tiled_rows_are_written_and_read_alone(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = (12, *rng.integers(1, 9, rng.integers(1, 4)).tolist())
    tile = tuple(int(rng.integers(1, size + 1)) for size in shape[1:]) * bool(seed % 4)
    spec = ArraySpec(shape, "float32", int(rng.choice([1, 4])), 16, tile)
    corners = [tuple(rng.integers(1, np.array(shape[1:]) + 1).tolist()) for _ in range(4)]
    blocks = [
        (3 * n, rng.normal(size=(3, *corner)).astype("f4")) for n, corner in enumerate(corners) if n != 2
    ]
    expected = np.full(shape, np.nan, "f4")
    for start, values in blocks:
        expected[(slice(start, start + 3), *map(slice, values.shape[1:]))] = values
    ours = write(tmp_path / "whole", spec, expected)
    assert encode_blocks(spec, blocks, {}) == (tmp_path / "whole" / spec.key(0)).read_bytes()

    np.testing.assert_array_equal(zarr.open_array(tmp_path / "whole", mode="r")[...], expected)
    np.testing.assert_array_equal(ours.read(), expected)
    for corner in corners:
        np.testing.assert_array_equal(ours.read(2, 11, corner), expected[(slice(2, 11), *map(slice, corner))])
    again = encode_blocks(spec, [(8, expected[8:])], ours.leading_chunks(0, 8))
    assert again == encode_shard(spec, expected)
