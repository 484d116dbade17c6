"""The catalog, through stock readers only."""

import json
import shutil
import subprocess
import sys
import tracemalloc

import dask
import intake
import numpy as np
import pytest
import zarr

from tabero_lake import Lake
from tabero_lake.runtime.location import locate
from tests.ingest.oracle import assert_same, catalog, editing
from tests.recorders import read_demos, write_generic, write_tabero

WITHOUT_THE_PACKAGE = """
import json, sys, warnings
sys.modules["tabero_lake"] = None
import intake
warnings.simplefilter("error", UserWarning)
cat = intake.open_catalog(sys.argv[1])
markers = cat["soft"].read()["obs.gripper_marker_motion"]
print(json.dumps({
    "entries": sorted(cat),
    "lazy": markers.chunks is not None,
    "markers": markers.sel(finger="left").isel(frame=slice(8, 10)).values.tolist(),
    "frames": cat["soft.episodes"].read()["num_frames"].tolist(),
    "collections": cat["episodes"].read()["collection"].tolist(),
    "safe": cat["soft.safety"].read()["safe"].tolist(),
}))
"""


def test_a_moved_root_opens_from_another_folder_without_the_package(lake, folder, tmp_path):
    lake.ingest(file := write_tabero(folder), "soft")
    lake.ingest(write_generic(folder / "other.hdf5"))
    lake.safety("soft", threshold_max=9, threshold_rms=0.75)
    expected = read_demos(file)["demo_1"].arrays["obs/gripper_marker_motion"][1:3, 0]
    shutil.move(tmp_path / "root", tmp_path / "new place")
    shutil.rmtree(folder)
    folder.mkdir()

    command = [sys.executable, "-c", WITHOUT_THE_PACKAGE, "../new place/catalog.yaml"]
    found = json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)

    assert found.pop("markers") == expected.tolist()
    assert found == {
        "entries": [
            "episodes",
            "other",
            "other.direct",
            "other.episodes",
            "soft",
            "soft.direct",
            "soft.episodes",
            "soft.safety",
        ],
        "lazy": True,
        "frames": [7, 11],
        "collections": ["soft", "soft", "other", "other"],
        "safe": [True, False],
    }
    assert Lake(tmp_path / "new place", workers=1).verify().ok


def test_a_catalog_opened_by_a_relative_path_survives_a_change_of_folder(lake, folder, tmp_path, monkeypatch):
    lake.ingest(write_generic(folder / "a.hdf5"))
    monkeypatch.chdir(tmp_path / "root")
    dataset = intake.open_catalog("catalog.yaml")["a"].read()
    monkeypatch.chdir(folder)

    assert_same(dataset["actions"].values[:7], read_demos("a.hdf5")["demo_0"].arrays["actions"])


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """40 episodes of 250 frames that do not compress: 20 MB in two shards."""
    folder = tmp_path_factory.mktemp("wide")
    values = np.random.default_rng(0).integers(0, 256, (40, 250, 2048), "u1")
    lake = Lake(folder / "root", workers=1)
    lake.ingest(write_generic(folder / "wide.hdf5", [{"actions": rows[:, :2], "x": rows} for rows in values]))
    return lake, values.reshape(-1, 2048)


@pytest.fixture
def reads(monkeypatch):
    """The path and size of everything that zarr-python or our own reader fetches."""
    log = []
    for store in (zarr.storage.LocalStore, zarr.storage.FsspecStore):

        async def get(self, key, *arguments, _get=store.get, **options):
            data = await _get(self, key, *arguments, **options)
            log.append((key, len(data or b"")))
            return data

        monkeypatch.setattr(store, "get", get)

    local = type(locate("."))

    def read_ranges(self, ranges, _read_ranges=local.read_ranges):
        log.extend((self.url, length) for _, length in ranges)
        return _read_ranges(self, ranges)

    monkeypatch.setattr(local, "read_ranges", read_ranges)
    return log


OPENERS = {
    "catalog": lambda lake: catalog(lake)["wide"].read(),
    "dataset": lambda lake: lake["wide"].dataset(),
    "episode": lambda lake: lake["wide"].episode(0),
}


@pytest.mark.parametrize("opener", OPENERS)
def test_opening_reads_no_frames_and_a_slice_only_its_chunks(wide, reads, opener):
    lake, values = wide

    dataset = OPENERS[opener](lake)
    per_frame = [name for name, variable in dataset.variables.items() if "frame" in variable.dims]
    assert [key for key, _ in reads if any(f"/{name}/c." in f"/{key}" for name in per_frame)] == []
    reads.clear()

    assert_same(dataset["x"].isel(frame=slice(100, 116)).values, values[100:116])
    assert all("x/c.0" in key for key, _ in reads)
    assert 16 * 2048 <= sum(size for _, size in reads) < 2 * 64 * 2**10


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    """80 episodes whose values are their numbers: 160 MB in ten shards."""
    folder = tmp_path_factory.mktemp("tall")
    with editing(folder / "wide.hdf5") as file:
        for number in range(80):
            file.create_dataset(f"data/demo_{number}/x", (1000, 2048), "u1", fillvalue=number)
    lake = Lake(folder / "root", workers=1)
    lake.ingest(folder / "wide.hdf5")
    return lake


@pytest.mark.parametrize("opener", ["catalog", "dataset"])
def test_memory_follows_a_scattered_selection_not_the_array(tall, opener):
    frames = np.concatenate([np.arange(100) + 1000 * episode for episode in (1, 17, 23, 38, 54, 60, 79)])
    array = OPENERS[opener](tall)["x"]

    tracemalloc.start()
    try:
        with dask.config.set(scheduler="synchronous"):
            found = array.isel(frame=frames).values
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (found == frames[:, None] // 1000).all()
    assert peak < array.nbytes / 4
