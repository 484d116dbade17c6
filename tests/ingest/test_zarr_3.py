"""Replay buffers that zarr-python wrote in format 3."""

import numpy as np
import pytest
import zarr
from zarr import codecs

from tabero_lake import LakeError
from tests.ingest.oracle import assert_verified

ACTIONS = np.random.default_rng(0).normal(size=(11, 3)).astype("f4")
ACTIONS[4:6] = 0


def write(path, **options):
    store = zarr.storage.ZipStore(path, mode="w") if path.suffix == ".zip" else zarr.storage.LocalStore(path)
    root = zarr.create_group(store, zarr_format=3, attributes={"by": "ann"})
    root.create_array("meta/episode_ends", data=np.array([5, 11]))
    root.create_array("meta/scale", data=np.array(2.5))
    root.create_array("data/action", data=ACTIONS, **{"chunks": (4, 2)} | options)
    root.create_array("data/stage", shape=(11,), dtype=str)[:] = list("abcdefghijé")
    store.close()
    return path


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rec.zarr", {}),
        ("rec.zarr.zip", {}),
        ("rec.zarr", {"chunks": (2, 3), "shards": (6, 3)}),
        ("rec.zarr", {"compressors": [codecs.BloscCodec(), codecs.Crc32cCodec()]}),
        ("rec.zarr", {"compressors": codecs.GzipCodec(), "filters": codecs.TransposeCodec(order=(1, 0))}),
        ("rec.zarr", {"compressors": None, "serializer": codecs.BytesCodec(endian="big")}),
        ("rec.zarr", {"chunk_key_encoding": {"name": "default", "separator": "."}}),
        ("rec.zarr", {"chunk_key_encoding": {"name": "v2", "separator": "."}}),
    ],
)
def test_every_value_is_read(lake, tmp_path, name, options):
    lake.ingest(write(tmp_path / name, **options))

    first, second = lake.select("rec")
    np.testing.assert_array_equal(np.vstack([first["action"], second["action"]]), ACTIONS, strict=True)
    assert [*first["stage"], *second["stage"]] == list("abcdefghijé")
    assert (first.attrs()["/"], first.file_arrays()["/meta/scale"]) == ({"by": "ann"}, 2.5)
    assert_verified(lake)


def test_a_missing_chunk_is_not_read_as_zeros(lake, tmp_path):
    (write(tmp_path / "rec.zarr") / "data/action/c/1/0").unlink()

    with pytest.raises(LakeError, match="chunk data/action/c/1/0 is missing"):
        lake.ingest(tmp_path / "rec.zarr")
