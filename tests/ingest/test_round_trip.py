"""Every value comes back exactly."""

import zipfile

import h5py
import numpy as np
import pytest

from tabero_lake import Lake, write_sample
from tests.ingest.oracle import (
    assert_dataset_matches,
    assert_episodes_match,
    assert_round_trip,
    assert_same,
    assert_verified,
    catalog,
    recorded_demos,
)
from tests.recorders import Demo, write_generic, write_libero, write_tabero


def test_all_76_fields_of_both_pose_forms(lake, folder):
    for form in ("axis_angle", "quaternion"):
        write_sample(folder / form, tasks=1, demos=1, frames=20, videos=False, pose_form=form, workers=1)

    lake.ingest(folder)

    assert_round_trip(lake, "rec")
    assert_verified(lake)
    joined, table = lake["rec"].dataset(), lake["rec"].episodes()
    assert len(joined.data_vars) == 76
    assert all(variable.attrs["long_name"] for variable in joined.data_vars.values())
    assert table["pose_form"].tolist() == ["axis_angle", "wxyz"]
    assert {"demo_id", "soft_task_kind", "task", "failure_reason", "metadata_json", "source_hdf5"} < set(
        table
    )
    # The two forms disagree on what the columns mean, so only episodes label them.
    assert joined["obs.eef_pose"].dims[1] not in joined.coords
    poses = [lake["rec"].episode(index)["obs.eef_pose"] for index in (0, 1)]
    assert [pose[pose.dims[1]].values[-1] for pose in poses] == ["gripper", "qz"]


def test_known_axes_are_named_and_labelled(lake, folder):
    lake.ingest(write_tabero(folder), "soft")
    first = recorded_demos(lake["soft"])[0].arrays

    for dataset in (catalog(lake)["soft"].read().isel(frame=slice(7)), lake["soft"].episode(0)):
        markers = dataset["obs.gripper_marker_motion"]
        assert markers.dims == ("frame", "finger", "marker_state", "marker", "uv")
        assert markers.attrs["units"] == "pixel"
        chosen = markers.sel(finger="right", marker_state="current")
        assert_same(chosen.values, first["obs/gripper_marker_motion"][:, 1, 1])
        assert_same(dataset["actions"].sel(action_component="force_left_z").values, first["actions"][:, 9])
    assert lake["soft"].dataset()["initial_state.articulation.robot.root_pose"].dims == ("episode", "pose")


@pytest.mark.parametrize("layout", ["per_task", "shared"])
def test_all_four_suites_share_a_collection(lake, folder, layout):
    common = {"layout": layout, "lengths": (4,)}
    write_tabero(folder, suite="libero_object", task=2, asset="soft_pastry001", nodes=9, **common)
    write_tabero(folder, suite="libero_object", task=10, asset="soft_cube", nodes=14, seed=1, **common)
    write_tabero(folder, suite="libero_object_rigid", rigid=True, action_width=7, seed=2, **common)
    write_tabero(folder, task=3, attributes=False, rigid=True, action_width=8, seed=3, **common)

    lake.ingest(folder)

    assert_round_trip(lake, "rec")
    table = lake.episodes().sort_values(["suite", "task_id"])
    assert table["suite"].tolist() == [*["libero_object"] * 2, "libero_object_rigid", "libero_spatial"]
    assert table["task_id"].tolist() == [2, 10, 0, 3]
    assert table["asset_name"].fillna("").tolist() == ["soft_pastry001", "soft_cube", "", ""]
    assert table["language"].tolist() == ["pick up the pastry"] * 4
    assert table["success"].isna().tolist() == [False, False, False, True]


def test_libero_states_of_different_widths(lake, folder):
    write_libero(folder, language="a", state_width=5)
    write_libero(folder, language="b", state_width=9)

    lake.ingest(folder)

    assert_round_trip(lake, "rec")
    states = lake["rec"].dataset()["states"].values
    assert states.shape == (36, 9)
    assert np.isnan(states[:18, 5:]).all()


def test_episodes_that_share_a_chunk_or_span_shards_lose_nothing_on_two_workers(tmp_path, folder):
    rng = np.random.default_rng(0)
    for number, frames in enumerate((7, 11, 8190, 9000)):
        write_generic(
            folder / f"{number}.hdf5", [{"actions": rng.normal(size=(frames, 2)), "t": np.arange(frames + 1)}]
        )
    lakes = [Lake(tmp_path / str(workers), workers=workers) for workers in (1, 2)]

    for lake in lakes:
        lake.ingest(folder)

    assert_round_trip(lakes[1], "rec")
    shards = [{"/".join(p.parts[-2:]): p.read_bytes() for p in (tmp_path / n).rglob("c.*")} for n in "12"]
    assert "actions/c.2.0" in shards[0]
    assert shards[0] == shards[1]


def test_an_npz_member_that_spans_many_shards_is_unpacked_once_to_check_and_once_to_store(
    lake, folder, monkeypatch
):
    poses = np.random.default_rng(0).normal(size=(50_000, 6))
    for number in range(2):
        np.savez(folder / f"{number}.npz", tcp_poses=poses + number)
    sizes, read = [], zipfile.ZipExtFile.read

    def counted(member, size=-1):
        sizes.append(len(data := read(member, size)))
        return data

    monkeypatch.setattr(zipfile.ZipExtFile, "read", counted)
    lake.ingest(folder)

    assert 2 * poses.nbytes <= sum(sizes) < 4.5 * poses.nbytes
    assert_same(lake["rec"].dataset()["tcp_poses"].values, np.vstack([poses, poses + 1]))


REAL = {
    "isaaclab": ("isaaclab", 36, 8062),
    "robomimic": ("generic", 19, 2280),
    "robosuite": ("generic", 4, 2378),
}


@pytest.mark.parametrize("name", REAL)
def test_real_recordings(lake, real_data, name):
    report = lake.ingest(real_data / name)

    assert (set(lake.episodes()["source_format"]).pop(), report.episodes, report.frames) == REAL[name]
    assert report.refused == ()
    assert_verified(lake)
    assert_dataset_matches(catalog(lake)[name].read(), recorded_demos(lake[name]))


def test_real_files_of_all_recorders_share_a_collection_with_their_masks(lake, real_data):
    report = lake.ingest(real_data, "real")

    assert (report.episodes, report.refused) == (59, ())
    assert_episodes_match(lake["real"])
    with h5py.File(real_data / "robomimic" / "reach_two_schemas.hdf5") as file:
        valid = file["mask/valid"][()]
    chosen = lake.episodes(where="mask_valid")
    assert sorted(chosen["source_demo"]) == sorted(name.decode() for name in valid)
    assert_same(lake["real"].file_arrays(chosen["episode_index"].iloc[0])["/mask/valid"], valid)


TYPES = ["?", "i1", "u1", "<i2", ">i4", "<u4", "<i8", "<f2", "<f4", ">f4", "<f8", "<c8"]


def random_values(rng, shape, kind):
    if kind == "text":
        words = np.array(["", "a", "拿起 the 🥐", "x" * 300], object)
        return words[rng.integers(4, size=shape)[..., None]][..., 0].astype(h5py.string_dtype())
    if kind == "bytes":
        return rng.integers(0, 10**5, shape).astype("S5")
    values = rng.uniform(0, 100, shape).astype(kind)
    if values.dtype.kind == "f":
        values[rng.random(shape) < 0.1] = rng.choice([np.nan, np.inf, -0.0])
    return values


def random_demo(rng, habits):
    """Each field mostly keeps its habit, and now and then is absent or of another shape or type."""
    frames = int(rng.choice([0, 1, 2, 5, 9, 70]))
    arrays = {"actions": rng.normal(size=(frames, 2))}
    for path, habit in habits.items():
        rows, row_shape, kind = habit
        if rng.random() < 0.3:
            other = random_habit(rng)
            rows, row_shape = (other[n] if rng.random() < 0.5 else habit[n] for n in (0, 1))
            kind = other[2] if {kind, other[2]} <= set(TYPES) else kind
        leading = {"T": (frames,), "T+1": (frames + 1,), "3T": (3 * frames,), "one": (1,), "none": ()}[rows]
        if rng.random() < 0.8:
            arrays[path] = random_values(rng, leading + row_shape, kind)
    return Demo(arrays, {"note": random_values(rng, (), rng.choice(["text", "bytes", "<f4", "?"]))[()]})


def random_habit(rng):
    row_shape = tuple(rng.choice([0, 1, 2, 3, 40], rng.integers(3), p=[0.1, 0.2, 0.25, 0.25, 0.2]).tolist())
    return (
        rng.choice(["T", "T", "T", "T+1", "3T", "one", "none"]),
        row_shape,
        rng.choice([*TYPES, "text", "bytes"]),
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_files_survive_ingest_append_and_replacement(lake, folder, seed):
    rng = np.random.default_rng(seed)
    paths = ["obs/a", "obs/deep/b", "obs.a", "frame", "c d", "initial_state/e", "initial_state/f"]
    habits = {path: random_habit(rng) for path in paths}
    files = {}

    for step in range(3):
        demos = files.setdefault(int(rng.integers(2)), {})
        for number in rng.integers(4, size=2).tolist():
            demos[number] = random_demo(rng, habits)
        for number, held in files.items():
            write_generic(folder / f"{number}.hdf5", held, compression="gzip" if step % 2 else None)
        assert lake.ingest(folder, replace=True).refused == ()

    assert len(lake["rec"]) == sum(map(len, files.values()))
    assert_round_trip(lake, "rec")
    assert_verified(lake)
