"""Our own inflating of gzip chunks against HDF5's."""

import zlib

import h5py
import numpy as np
import pytest

from tabero_lake.sources.deflated import read_deflated
from tests.ingest.oracle import assert_same


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w", userblock_size=512) as opened:
        yield opened


def read(dataset, start=0, stop=None):
    dataset.file.flush()
    return read_deflated(dataset.id, dataset.shape, dataset.dtype, range(len(dataset))[start:stop])


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<i2", "u1", "?", "<c8", "<f2"])
def test_any_rows_of_any_chunking_are_what_hdf5_reads(file, dtype):
    rng = np.random.default_rng(0)
    for shape, chunks in (((5000,), (1100,)), ((301, 9, 7), (100, 4, 3)), ((40, 700), (2, 700))):
        values = rng.uniform(0, 2, shape).astype(dtype)
        dataset = file.create_dataset(str(shape), data=values, chunks=chunks, compression="gzip")
        for start, stop in ((0, None), *np.sort(rng.integers(0, shape[0], (5, 2))).tolist()):
            assert_same(read(dataset, start, stop), dataset[start:stop])


@pytest.mark.parametrize(
    "options", [{"shuffle": True}, {"fletcher32": True}, {"compression": "lzf"}, {"compression": None}]
)
def test_other_filters_are_left_to_hdf5(file, options):
    dataset = file.create_dataset(
        "x", data=np.ones(4096), **{"chunks": (512,), "compression": "gzip"} | options
    )

    assert read(dataset) is None


@pytest.mark.parametrize("fault", ["unwritten", "unfiltered", "damaged", "short", "long"])
def test_odd_chunks_are_left_to_hdf5(file, fault):
    dataset = file.create_dataset("x", (1024,), "f8", chunks=(512,), compression="gzip", fillvalue=7)
    dataset[:512] = 1
    sound = zlib.compress(bytes(4096))
    chunks = {
        "unfiltered": (sound.ljust(4096), 1),
        "damaged": (sound[:-1] + b"?", 0),
        "short": (zlib.compress(bytes(4000)), 0),
        "long": (zlib.compress(bytes(5000)), 0),
    }
    if fault in chunks:
        dataset.id.write_direct_chunk((512,), *chunks[fault])

    assert read(dataset) is None
    assert_same(read(dataset, 0, 512), np.ones(512))


def test_a_type_that_hdf5_must_convert_is_left_to_it(file):
    packed = h5py.h5t.STD_I16LE.copy()
    packed.set_precision(12)
    storage = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    storage.set_chunk((1024,))
    storage.set_deflate(1)
    dataset = h5py.Dataset(h5py.h5d.create(file.id, b"x", packed, h5py.h5s.create_simple((1024,)), storage))
    dataset[...] = -5

    assert read(dataset) is None
