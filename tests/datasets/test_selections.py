"""Datasets of any selection and any name, against the recordings."""

import pickle

import intake
import numpy as np
import pytest
import xarray as xr

from tabero_lake import Lake, LakeError, LakeWarning
from tests.inside import stretches
from tests.recorders import write_generic, write_tabero
from tests.recorders.pictures import frame_number

pytestmark = pytest.mark.filterwarnings("ignore:episodes of this Dataset share")
MARKERS, NODES = "obs.gripper_marker_motion", "states.deformable_object.soft_pastry005.nodal_pos_w"


def squeeze(arrays):
    return np.array(
        [2 * min(abs(left[2]), abs(right[2])) for left, right in arrays["obs/gripper_net_force"][:, 0]]
    )


def test_a_collection_is_the_catalogs_dataset(two):
    catalog = intake.open_catalog(f"{two.lake.root}/catalog.yaml")
    expected = catalog["soft"].read().compute()
    for dataset in (
        two.lake["soft"].dataset(),
        two.lake["soft"].dataset(chunks=None),
        xr.open_dataset(two.lake.root, engine="tabero_lake", group="soft"),
        catalog["soft.direct"].read(),
    ):
        xr.testing.assert_identical(dataset.compute(), expected)


@pytest.mark.parametrize("chunks", [None, {}, 5, "auto"])
def test_each_frame_of_scattered_and_repeated_episodes_leads_to_its_row(two, chunks):
    places = [6, 0, 5, 0, 3]
    selection = two.lake.select()[places]
    dataset = selection.dataset([MARKERS, "signal.squeeze"], chunks=chunks)
    dataset = pickle.loads(pickle.dumps(dataset))
    demos = [two.demos[place] for place in places]

    assert (dataset[MARKERS].chunks is None) == (chunks is None)
    np.testing.assert_array_equal(
        dataset[MARKERS], np.concatenate([d["obs/gripper_marker_motion"] for d in demos])
    )
    frames = dataset[["signal.squeeze"]].to_dataframe()
    np.testing.assert_allclose(frames["signal.squeeze"], np.concatenate([squeeze(demo) for demo in demos]))
    assert frames["frame_index"].tolist() == [n for demo in demos for n in range(len(demo["actions"]))]
    rows = selection.episodes().iloc[frames["episode_row"]]
    assert frames["collection"].tolist() == rows["collection"].tolist()
    assert "episode_index" not in dataset.coords, "grouping by it would merge episodes"
    peaks = dataset["signal.squeeze"].groupby("episode_row").max()
    np.testing.assert_allclose(peaks, [squeeze(demo).max() for demo in demos])


def test_all_fields_of_a_selection_lie_as_in_the_collection(two):
    whole = two.lake["soft"].dataset().tabero.sel([4, 1]).compute()
    found = two.lake.select("soft")[[4, 1]].dataset().compute()
    assert list(found) == list(whole)
    for name in whole:
        xr.testing.assert_identical(found[name].variable, whole[name].variable)
    for name in ("frame_start", "num_frames", "episode_index", "frame_index", "field_shape"):
        np.testing.assert_array_equal(found[name], whole[name])


def test_what_differs_between_collections_is_padded_unlabelled_and_announced(two):
    with pytest.warns(LakeWarning, match=f"2 of 7 episodes lack {NODES}"):
        dataset = two.lake.select().dataset(["actions", NODES]).compute()
    assert dataset["actions"].dims == ("frame", "actions_dim0")
    last = dataset.tabero.sel(6)
    np.testing.assert_array_equal(last["actions"][:, :7], two.demos[6]["actions"])
    assert last["actions"][:, 7:].isnull().all() and last[NODES].isnull().all()
    sizes = dataset["field_shape"].sel(irregular_field=NODES, shape_axis="size1")
    assert sizes.values.tolist() == [12, 12, 12, 5, 5, -1, -1]


def test_views_and_videos_show_the_frames_in_view(two):
    soft = two.lake.select("soft")
    for view, frames in (
        (stretches(soft, [2, 2, 0], [8, 1, 3], [12, 3, 4]), [8, 9, 10, 11, 1, 2, 3]),
        (soft[[2, 1]].resample(10, approximate=True), [0, 2, 4, 6, 8, 10, 12, 0, 2]),
    ):
        dataset = view.dataset(["video.agentview_rgb", "signal.camera.agentview_rgb", MARKERS])
        for name in list(dataset)[:2]:
            assert [frame_number(picture) for picture in dataset[name].values] == frames
        np.testing.assert_array_equal(
            dataset[MARKERS][:4], two.demos[2]["obs/gripper_marker_motion"][frames[:4]]
        )
        own = view[0].dataset([MARKERS, "signal.squeeze"], chunks=None)
        np.testing.assert_allclose(own["signal.squeeze"][:4], squeeze(two.demos[2])[frames[:4]])


def test_derived_arrays_sets_and_versions(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "in", lengths=(3, 2)), "soft")
    lake.select().map(lambda episode: {"count": np.arange(episode.num_frames) + 0.5}, store=True)
    lake.select()[1:].freeze("second")
    lake.ingest(write_tabero(tmp_path / "in", task=1, lengths=[2]), "soft")

    with pytest.warns(LakeWarning, match="1 of 3 episodes lack derived.count"):
        found = lake["soft"].dataset("derived.count")["derived.count"]
    np.testing.assert_array_equal(found, [0.5, 1.5, 2.5, 0.5, 1.5, np.nan, np.nan])

    def opened(**options):
        return xr.open_dataset(lake.root, engine="tabero_lake", **options)

    assert opened(group="second", names="derived.count")["derived.count"].values.tolist() == [0.5, 1.5]
    assert lake["second"].dataset()["episode_index"].values.tolist() == [1, 1]
    assert [opened(**each).sizes["frame"] for each in ({}, {"version": 1}, {"where": "task_id = 1"})] == [
        7,
        5,
        2,
    ]
    assert "actions" not in opened(drop_variables="actions")
    for decoder in (
        "decode_cf",
        "decode_times",
        "decode_timedelta",
        "mask_and_scale",
        "concat_characters",
        "decode_coords",
    ):
        for wanted in (False, True):
            xr.testing.assert_identical(opened(**{decoder: wanted}), opened())
    assert opened(decode_times=True, chunks={}).chunks == opened(chunks={}).chunks


def test_scalars_texts_and_streams(tmp_path):
    demos = [
        {
            "actions": np.ones((2, 1)),
            "gain": np.float32(n),
            "word": np.array(["ab", "c"]),
            "log": np.arange(n + 70_000),
        }
        for n in range(3)
    ]
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_generic(tmp_path / "a.hdf5", demos), "a")
    lake.ingest(write_generic(tmp_path / "b.hdf5", [{"actions": np.ones((2, 1)), "word": np.ones(2)}]), "b")
    dataset = lake.select("a")[[2, 0]].dataset()
    assert dataset["gain"].values.tolist() == [2, 0]
    assert dataset["word"].values.tolist() == ["ab", "c"] * 2
    np.testing.assert_array_equal(dataset["log"], np.concatenate([demos[2]["log"], demos[0]["log"]]))
    with pytest.raises(LakeError, match="no type holds both"):
        lake.select().dataset()


def test_an_episode_with_a_row_too_many_is_filled_as_in_its_collection(tmp_path):
    demos = [
        {"actions": np.ones((2, 1)), "q": np.full((rows, 1), n, float)} for n, rows in enumerate((2, 3, 2))
    ]
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_generic(tmp_path / "a.hdf5", demos), "a")
    with pytest.warns(LakeWarning, match="1 of 3 episodes lack q, or its row per frame"):
        found = lake.select()[::-1].dataset()["q"]
    np.testing.assert_array_equal(found[:, 0], [2, 2, np.nan, np.nan, 0, 0])
    np.testing.assert_array_equal(found[::-1], lake["a"].dataset()["q"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lake: lake.select().dataset("signal.squeze"), "did you mean 'signal.squeeze'"),
        (lambda lake: lake.select("rigid").dataset("signal.deformation"), "lacks the signal"),
        (lambda lake: lake.select().dataset([]), "give a name or a list"),
        (lambda lake: lake.select()[0].dataset(3), "give a name or a list"),
        (lambda lake: lake.select(where="false").dataset(), "the selection is empty"),
        (lambda lake: lake["soft"].dataset(chunks="big"), "chunks are None"),
        (lambda lake: xr.open_dataset(lake.root, engine="tabero_lake"), "name a collection with group="),
        (lambda lake: xr.open_dataset(lake.root, engine="tabero_lake", group="sof"), "did you mean 'soft'"),
    ],
)
def test_a_wrong_request_is_explained(two, call, message):
    with pytest.raises(LakeError, match=message):
        call(two.lake)
