import numpy as np
import pytest

from tabero_lake.episodes import spills
from tabero_lake.episodes.columns import Feature
from tabero_lake.physics.statistics import QUANTILES, by_column, describe, describe_histogram
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location


def plain(values):
    found = {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
    return found | {name: np.quantile(values, share, axis=0) for name, share in QUANTILES.items()}


@pytest.mark.parametrize("seed", range(20))
def test_columns_of_any_shape_and_dtype(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.choice([1, 2, 101, 5000]), *rng.integers(1, 6, rng.integers(3)))
    values = (rng.normal(size=shape) * 50 + rng.choice([0, 1e6])).astype(rng.choice(["f4", "f8", "i8", "?"]))
    before = values.copy()
    found = describe(by_column(values))
    for name, expected in plain(values.astype(float)).items():
        np.testing.assert_allclose(found[name], expected.ravel(), rtol=1e-9, atol=1e-12, err_msg=name)
    assert (values == before).all()


@pytest.mark.parametrize("seed", range(10))
def test_spills_cut_anywhere_with_columns_constant_in_some_of_them(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(spills, "BLOCK_BYTES", rng.integers(1, 3000))
    features = {"n": Feature("numbers", (), "int64"), "x": Feature("numbers", (3, 4), "float32")}
    episodes, saved = [], []
    for task in range(rng.integers(1, 4)):
        spiller = spills.Spiller(features)
        lengths = rng.integers(1, 30, rng.integers(1, 3))
        for length in lengths:
            constants = rng.choice([1, 2], (3, 4), p=[0.8, 0.2])
            values = np.where(rng.random((3, 4)) < 0.7, constants, rng.normal(size=(length, 3, 4)))
            episodes.append(values.astype(np.float32))
            spiller.add({"x": episodes[-1], "n": np.arange(length)})
        saved.append(spills.Spill(Location(tmp_path / str(task)), int(lengths.sum())))
        with saved[-1].file.open("wb") as file:
            spiller.write(file)
    found = spills.gather(Runner(1), features, saved)["x"]
    for name, expected in plain(np.concatenate(episodes).astype(float)).items():
        assert (found[name].shape, found[name].dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found[name], expected, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("pixels", [1, 2, 777])
def test_a_histogram_gives_the_statistics_of_its_pixels(pixels):
    values = np.random.default_rng(pixels).integers(0, 256, (pixels, 3))
    counts = np.array([np.bincount(channel, minlength=256) for channel in values.T])
    found = describe_histogram(np.arange(256) / 255, counts, 1)
    for name, expected in plain(values / 255).items():
        np.testing.assert_allclose(found[name], expected.reshape(3, 1, 1), atol=1e-12, err_msg=name)
