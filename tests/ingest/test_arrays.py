"""Files, memory and reading follow the real values, not the padded arrays that join the episodes."""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import zarr

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.ingest import schema
from tabero_lake.store import shards
from tests.ingest.oracle import assert_round_trip, assert_same, assert_verified, catalog
from tests.inside import track
from tests.recorders import Demo, write_generic


def group_of(lake):
    return Path(lake.root, "lake", "rec", lake.versions("rec")[-1]["id"], "data.zarr")


def peak_bytes(function):
    function()  # imports
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def small_shards(monkeypatch):
    """Of 16 frames or 4 episodes, in chunks of 4."""
    monkeypatch.setattr(schema, "SHARD_ROWS", 16)
    monkeypatch.setattr(schema, "CHUNK_ROWS", 4)
    monkeypatch.setattr(schema, "_EPISODES_PER_SHARD", 4)
    monkeypatch.setattr(shards, "CHUNK_BYTES", 32)


def task(number, frames=16):
    rng = np.random.default_rng(number)
    own = {f"states/cup{number}/{name}": rng.normal(size=(frames, 3)) for name in ("pose", "velocity")}
    return {"actions": rng.normal(size=(frames, 2)), **own}


def test_files_grow_with_the_tasks_when_each_has_its_own_objects(lake, folder, small_shards):
    counts = []
    for tasks in (range(3), range(3, 12)):
        lake.ingest([write_generic(folder / f"{n}.hdf5", [task(n)]) for n in tasks], "rec")
        counts.append(sum(path.is_file() for path in group_of(lake).rglob("*")))

    assert counts[1] < 4 * counts[0]
    assert [path.name for path in (group_of(lake) / "states.cup5.pose").glob("c.*")] == ["c.5.0"]
    assert_round_trip(lake, "rec")
    assert_verified(lake)


def test_a_missing_shard_of_a_sparse_field_still_raises(lake, folder, small_shards):
    lake.ingest(write_generic(folder / "rec.hdf5", [task(0), task(1)]))
    (group_of(lake) / "states.cup1.pose" / "c.1.0").unlink()

    assert np.isnan(lake["rec"].dataset()["states.cup1.pose"][:16].values).all()
    with pytest.raises(LakeError, match="is missing"):
        lake["rec"].dataset()["states.cup1.pose"].load()
    assert [(each.message, each.episodes) for each in lake.verify().problems] == [("is missing", (1,))]


def test_a_narrow_episode_costs_its_own_values_beside_a_wide_one(lake, folder, monkeypatch):
    rng = np.random.default_rng(0)
    points = [rng.normal(size=(frames, count, 3)) for frames, count in ((2000, 4), (2, 20_000))]
    path = write_generic(folder / "a.hdf5", [{"actions": each[:, 0], "obs/points": each} for each in points])
    names = iter(("first", "rec"))
    _, writing = peak_bytes(lambda: lake.ingest(path, next(names)))
    decoded, decode = [], shards.StoredArray._decode
    monkeypatch.setattr(
        shards.StoredArray, "_decode", lambda *given: decoded.append(given[2].nbytes) or decode(*given)
    )

    found, reading = peak_bytes(lambda: lake["rec"].episode(0)["obs.points"].values)

    assert_same(found, points[0])
    assert_same(lake.select("rec")[1]["obs.points"], points[1])
    padded = 2002 * 20_000 * 3 * 8
    assert max(writing, reading) < padded / 100
    assert sum(decoded) < padded / 30
    assert len(list((group_of(lake) / "obs.points").glob("c.*"))) <= 4
    stock = zarr.open_array(group_of(lake) / "obs.points", mode="r")
    assert stock.shape == (2002, 20_000, 3)
    assert_same(stock[1999, :5], np.vstack([points[0][1999], np.full((1, 3), np.nan)]))
    assert_same(catalog(lake)["rec"].read()["obs.points"][2001].values, points[1][1])


def test_rows_that_are_wide_on_different_axes_are_refused_at_once(lake, folder):
    shapes = [(10, 8000, 1), (10, 1, 8000), (5000, 1, 1)]
    demos = [{"actions": np.ones(shape[0]), "x": np.ones(shape, "u1")} for shape in shapes]

    with pytest.warns(LakeWarning, match=r"demo_1: padding field x to rows of \(8000, 8000\).*16 times"):
        lake.ingest(write_generic(folder / "rec.hdf5", demos))

    assert lake.episodes()["source_demo"].tolist() == ["demo_0", "demo_2"]


def test_a_field_stays_along_frame_beside_a_demo_with_a_row_more(lake, folder):
    forces = [np.random.default_rng(n).normal(size=(rows, 3)) for n, rows in enumerate((12, 12, 13, 12))]
    demos = [{"actions": np.ones((12, 2)), "obs/force": force} for force in forces]
    lake.ingest(write_generic(folder / "even.hdf5", demos[:2]), "rec")

    with pytest.warns(LakeWarning, match="obs/force has no row per frame in episode 2.*unaligned.obs.force"):
        lake.ingest(write_generic(folder / "long.hdf5", demos[2:3]), "rec")
    lake.ingest(write_generic(folder / "more.hdf5", demos[3:]), "rec")

    for joined in (lake["rec"].dataset(), catalog(lake)["rec"].read()):
        assert_same(joined["obs.force"].values, np.vstack([*forces[:2], np.full((12, 3), np.nan), forces[3]]))
        assert_same(joined["unaligned.obs.force"].values[2], forces[2])
    for episode, force in zip(lake.select("rec"), forces, strict=True):
        assert_same(episode["obs.force"], force)
    assert len(lake["rec"].windows("obs.force", 4, where="episode_index < 2")) == 18
    with pytest.raises(LakeError, match="episode 2"):
        lake["rec"].windows("obs.force", 4)
    assert_verified(lake)


def test_a_fixed_matrix_that_had_a_row_per_frame_by_chance_moves_to_episode(lake, folder):
    for frames in (4, 9):
        lake.ingest(
            write_generic(folder / f"{frames}.hdf5", [{"actions": np.ones(frames), "m": np.eye(4)}]), "rec"
        )

    assert lake["rec"].dataset()["m"].dims[0] == "episode"


def test_identical_shards_are_stored_once_also_after_an_append(lake, folder, small_shards):
    for number in range(2):
        values = task(number, 24)["actions"]
        fields = {"actions": values + 1, "obs/x": values, "extras/x": values}
        lake.ingest(write_generic(folder / f"{number}.hdf5", [fields]), "rec")
    lake.gc(older_than=0)

    inodes = {
        name: [path.stat().st_ino for path in sorted((group_of(lake) / name).glob("c.*"))]
        for name in ("obs.x", "extras.x", "actions")
    }
    assert inodes["obs.x"] == inodes["extras.x"]
    assert len({*inodes["obs.x"], *inodes["actions"]}) == 6
    assert_round_trip(lake, "rec")


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
@pytest.mark.parametrize("seed", range(4))
def test_ragged_and_sparse_fields_survive_appends_replacements_and_drops(
    lake, folder, small_shards, monkeypatch, seed
):
    monkeypatch.setattr(schema, "_TILE_BYTES", 16)
    monkeypatch.setattr(schema, "_PADDED_BYTES", 200)
    rng, held = np.random.default_rng(seed), {}

    def made():
        frames = int(rng.choice([0, 3, 7, 8, 21]))
        optional = {
            "ragged": rng.normal(size=(frames, rng.choice([1, 2, 40]), 2)).astype(rng.choice(["f4", "f8"])),
            "stream": rng.integers(9, size=(3 * frames + 1, 2)),
            "text": rng.integers(99, size=frames).astype("S2"),
            "initial_state/x": rng.normal(size=(1, 2)),
        }
        chosen = {path: values for path, values in optional.items() if rng.random() < 0.6}
        return Demo({"actions": rng.normal(size=(frames, 2)), **chosen})

    files = {}
    for step in range(5):
        if step == 3:
            gone = lake.select("rec")[int(rng.integers(len(held)))]
            lake.drop(lake.select("rec", f"episode_index = {gone.index}"))
            del held[int(gone.row["source_demo"].removeprefix("demo_"))]
        else:
            numbers = {int(rng.choice(list(held) or [0])), len(files), len(files) + 1}
            changes = {number: made() for number in sorted(numbers)}
            files, held = files | changes, held | changes
            assert lake.ingest(write_generic(folder / "rec.hdf5", files), replace=True).refused == ()
        for episode, demo in zip(lake.select("rec"), held.values(), strict=True):
            for path, values in demo.arrays.items():
                assert_same(episode[path.replace("/", ".")], values, (step, episode.index, path))
    lake.gc(older_than=0)
    assert_round_trip(lake, "rec", list(held.values()))


def test_a_format_1_collection_takes_an_append_a_drop_and_a_copy(tmp_path):
    lake = Lake(
        shutil.copytree(Path(__file__).parents[1] / "store" / "format_1", tmp_path / "old"), workers=1
    )
    name = next(iter(lake))
    before = [{field: episode[field] for field in track(episode).fields} for episode in lake.select(name)]
    dims = {key: variable.dims for key, variable in lake[name].dataset().data_vars.items()}

    lake.ingest(write_generic(tmp_path / "more.hdf5", [{"own": np.ones(9000)}]), name)
    assert dims.items() <= {key: each.dims for key, each in lake[name].dataset().data_vars.items()}.items()
    lake.drop(name, where="episode_index = 0")
    lake.copy(name, tmp_path / "new")

    for root in (lake.root, tmp_path / "new"):
        for episode, fields in zip(Lake(root).select(name)[:-1], before[1:], strict=True):
            for field, values in fields.items():
                assert_same(episode[field], values, field)
        assert Lake(root, workers=1).verify().problems == ()
