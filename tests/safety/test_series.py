import intake
import numpy as np
import pytest
import xarray as xr

from tabero_lake import Lake, LakeError, safety
from tabero_lake.store.shards import StoredArray
from tests.inside import stretches
from tests.recorders import read_demos, write_isaaclab, write_tabero
from tests.safety import oracle

FUNCTIONS = (safety.deformation, safety.bbox_delta, safety.marker_displacement, safety.contact_forces)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Two assets, one of them with two node counts, a copy-only bounding box, and a rigid task."""
    folder = tmp_path_factory.mktemp("series")
    files = [
        write_tabero(folder, task=0, lengths=(9, 4, 13), asset="bun"),
        write_tabero(
            folder, task=1, asset="bun", nodes=5, edit=lambda _, demo: demo.arrays.pop("obs/fem_bbox_dims")
        ),
        write_tabero(folder, task=2, lengths=[5], rigid=True),
        write_tabero(folder, task=3, asset="tart", nodes=20),
    ]
    lake = Lake(folder / "root", workers=1)
    lake.ingest(files, name="soft")
    return lake, [demo.arrays for file in files for demo in read_demos(file).values()]


def expected_series(arrays):
    absent = np.full(len(arrays["actions"]), np.nan)
    nodes = [values for name, values in arrays.items() if name.startswith("states/") and "nodal" in name]
    rms, largest = oracle.deformation(nodes[0]) if nodes else (absent, absent)
    squeeze, applied, contact = zip(*oracle.forces(arrays["obs/gripper_net_force"]), strict=True)
    return {
        "rms": rms,
        "max": largest,
        "bbox_delta": oracle.bbox_delta(arrays["soft_extras/fem_bbox_dims"]) if nodes else absent,
        "marker_displacement": oracle.marker_displacement(arrays["obs/gripper_marker_motion"]),
        "squeeze": squeeze,
        "applied_force": applied,
        "contact": contact,
    }


def all_series(ds):
    results = [function(ds) for function in FUNCTIONS]
    return results[0].assign({series.name: series for series in results[1:3]}).assign(results[3])


def check(found, demos):
    expected = [expected_series(arrays) for arrays in demos]
    for name, values in found.compute().items():
        np.testing.assert_allclose(values, np.concatenate([one[name] for one in expected]), 1e-5, 1e-8)


@pytest.mark.parametrize(("frames", "values"), [(3, 30), (17, 1500), (-1, 2**22)])
def test_a_collections_series_equal_plain_loops_under_any_chunking(mixed, monkeypatch, frames, values):
    monkeypatch.setattr("tabero_lake.safety.series._CHUNK_VALUES", values)
    lake, demos = mixed
    found = all_series(lake["soft"].dataset().chunk(frame=frames))
    assert found["marker_displacement"].sel(finger="left").dims == ("frame",)
    assert found["applied_force"].sel(xyz="z").dims == ("frame",)
    check(found, demos)


def test_an_episode_the_catalog_and_whole_episodes_of_a_collection_work_alike(mixed):
    lake, demos = mixed
    check(all_series(lake["soft"].episode(3)), demos[3:4])
    check(all_series(intake.open_catalog(f"{lake.root}/catalog.yaml")["soft"].read()), demos)
    check(all_series(lake["soft"].dataset().isel(frame=slice(13, 33))), demos[2:4])


def test_no_field_is_read_until_values_are_asked_for(mixed, monkeypatch):
    ds, read, read_into = mixed[0]["soft"].dataset(), [], StoredArray.read_into

    def recording(array, requests):
        read.append(array.location.url.rpartition("/")[2])
        read_into(array, requests)

    monkeypatch.setattr(StoredArray, "read_into", recording)
    series = all_series(ds)
    assert not [name for name in read if "." in name]
    series["squeeze"].compute()
    assert {name for name in read if "." in name} == {"obs.gripper_net_force"}


@pytest.mark.parametrize(
    ("function", "selection", "cause"),
    [
        (safety.deformation, {"frame": slice(2, None)}, "first frame"),
        (safety.deformation, {"episode": slice(1, None)}, "not along episode"),
        (safety.bbox_delta, {"xyz": 0}, r"must be \(frame, 3\)"),
        (safety.marker_displacement, {"finger": 0}, "select from the result"),
    ],
)
def test_a_selection_that_would_give_wrong_numbers_is_refused(mixed, function, selection, cause):
    with pytest.raises(LakeError, match=cause):
        function(mixed[0]["soft"].dataset().isel(selection))


def test_several_soft_objects_need_a_choice(mixed):
    ds = mixed[0]["soft"].episode(0)
    ds["states.deformable_object.tart.nodal_pos_w"] = ds["states.deformable_object.bun.nodal_pos_w"] ** 2
    with pytest.raises(LakeError, match="asset= one of bun, tart"):
        safety.deformation(ds)
    check(safety.deformation(ds, asset="bun"), mixed[1][:1])


def test_a_missing_field_is_named(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_isaaclab(tmp_path / "stack.hdf5"), name="stack")
    for function in FUNCTIONS:
        with pytest.raises(LakeError, match="the dataset has n"):
            function(lake["stack"].dataset())


def test_markers_are_the_jobs_where_episodes_have_different_counts_or_the_user_names_another_field(tmp_path):
    def edit(number, demo):
        markers = np.zeros((len(demo.arrays["actions"]), 2, 2, (99, 63)[number], 2), "f4")
        markers[3, :, 1] = (3, 4)
        demo.arrays |= {"obs/gripper_marker_motion": markers, "obs/filtered_markers": 2 * markers}

    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path, edit=edit), "soft")
    for peak in (5, 10):
        lake.safety(threshold_max=9, threshold_rms=9)
        assert lake.episodes()["marker_displacement_peak"].tolist() == [peak, peak]
        expected = np.zeros((18, 2))
        expected[[3, 10]] = peak
        for ds in (lake["soft"].dataset(), intake.open_catalog(f"{lake.root}/catalog.yaml")["soft"].read()):
            np.testing.assert_array_equal(safety.marker_displacement(ds), expected)
        lake.name_signals("soft", {"markers": "obs.filtered_markers"})


@pytest.mark.filterwarnings("ignore:episodes of this Dataset share")
def test_selections_views_and_changed_values_are_measured_as_they_are(mixed):
    lake, demos = mixed
    check(all_series(lake.select()[[6, 3, 6, 5]].dataset()), [demos[place] for place in (6, 3, 6, 5)])
    stretch = all_series(stretches(lake.select(), [2], [5], [11]).dataset())
    for name, expected in expected_series(demos[2]).items():
        np.testing.assert_allclose(stretch[name], np.asarray(expected)[5:11], 1e-5, 1e-8)

    whole = lake["soft"].dataset().drop_dims("episode")
    ds = whole.isel(frame=[8, 2, 10], finger=[1, 0])
    ds["obs.gripper_marker_motion"] *= 2
    expected = np.concatenate([expected_series(demo)["marker_displacement"] for demo in demos])[[8, 2, 10], 0]
    np.testing.assert_allclose(safety.marker_displacement(ds).sel(finger="left"), 2 * expected, 1e-5)
    check(all_series(whole.where(whole["episode_index"] == 2, drop=True)), demos[2:3])
    copy = lake["soft"].dataset().drop_encoding()
    for function in FUNCTIONS:
        with pytest.raises(LakeError, match="no longer says which lake"):
            function(copy)
    moved = np.concatenate([expected_series(demo)["marker_displacement"] for demo in demos])
    found = safety.marker_displacement(copy, variable="obs.gripper_marker_motion")
    np.testing.assert_allclose(found, moved, 1e-5)
    twice = xr.concat([lake.select()[[n]].dataset("obs.gripper_net_force") for n in (1, 2)], "frame")
    squeeze = np.concatenate([expected_series(demos[n])["squeeze"] for n in (1, 2)])
    np.testing.assert_allclose(
        safety.contact_forces(twice, variable="obs.gripper_net_force")["squeeze"], squeeze, 1e-5
    )
