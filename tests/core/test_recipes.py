import multiprocessing
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabero_lake import Lake, LakeError, recipe
from tabero_lake.store.shards import StoredArray
from tests.core.bench import recordings
from tests.export.reading import read_lerobot
from tests.formats.writers import write_lerobot
from tests.recorders import frame_number, write_generic

pytestmark = pytest.mark.filterwarnings("ignore:.*nearly constant")


@recipe(force=("signal.squeeze", [-1, 0]))
def squeezing(force):
    return force[:, 1] - force[:, 0]


def test_names_of_ones_own_work_wherever_a_name_does(soft, tmp_path):
    commit = soft.versions("soft")
    names = {"squeezing": squeezing, "image": "signal.camera.agentview_rgb", "state": "signal.state[:6]"}
    view = soft.select("soft").with_names(names)
    expected = [np.diff(each["signal.squeeze"], prepend=each["signal.squeeze"][0]) for each in view]
    assert set(names) <= set(view[0].names) and squeezing(np.array([[1, 3]])) == 2
    np.testing.assert_allclose(
        view.statistics("squeezing")["squeezing"]["max"], np.concatenate(expected).max()
    )
    assert view.map(lambda episode: episode["squeezing"].max())["value"].tolist() == [
        each.max() for each in expected
    ]
    assert len(view.similar(soft.select()[0], "squeezing")) == 2
    assert len(soft.build_graph(view, on="squeezing").nodes)
    for cached in (False, True):
        batch = view.samples(
            {"image": 0, "state": 0, "signal.action": [0]}, image_size=(16, 24), cached=cached
        )[:]
        assert batch["image"].shape == (42, 16, 24, 3) and batch["state"].shape == (42, 6)
    relative = view.samples({"signal.action": [0]}, relative={"signal.action": "state"})[5]["signal.action"][
        0
    ]
    np.testing.assert_allclose(
        relative[:3], (view[0]["signal.action"][5, :3] - view[0]["state"][5, :3]), atol=1e-6
    )
    soft.export_lerobot(view, tmp_path / "out", include=["squeezing", "image"], cameras=False)
    exported = read_lerobot(tmp_path / "out")[1]
    np.testing.assert_allclose(exported["squeezing"].ravel(), expected[1])
    assert [frame_number(each) for each in exported["img"]] == list(range(16))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(view))[1]["squeezing"], expected[1])
    assert soft.versions("soft") == commit and "squeezing" not in soft.select()[0]


def test_recipes_build_on_recipes_and_pad_deltas_as_samples_do(bench):
    lake, demos = bench
    ahead = recipe(steps=("actions", [0, 1, 2]))(lambda steps: steps.sum(axis=1))
    gated = recipe(move=("ahead", -1), good="row.success")(lambda move, good: move * good[:, None])
    view = lake.select("arm").with_names({"ahead": ahead}).with_names({"gated": gated})
    sums = np.array([demos[0]["actions"][t : t + 3].sum(axis=0) for t in range(24)])
    np.testing.assert_allclose(view[0]["gated"], sums[[0, *range(23)]], atol=1e-6)
    np.testing.assert_allclose(view.samples({"gated": 0})[:24]["gated"], view[0]["gated"])
    assert not view[1]["gated"].any()


def test_a_recipe_of_pictures_is_fitted_like_a_camera(soft):
    crop = recipe(pictures="signal.camera.agentview_rgb")(lambda pictures: pictures[:, :16, :16])
    assert soft.select().with_names({"crop": crop}).samples({"crop": 0}, image_size=8)[0]["crop"].shape == (
        8,
        8,
        3,
    )


def test_a_recipe_that_raises_or_miscounts_names_the_episode(bench):
    lake, demos = bench

    @recipe(q="obs.q")
    def picky(q):
        if (q == demos[2]["obs/q"][9]).all(axis=1).any():
            raise ValueError("not this one")
        return q

    view = lake.select("arm").with_names({"picky": picky, "short": recipe(q="obs.q")(lambda q: q[:1])})
    reads = [
        lambda: view[2]["picky"],
        lambda: view.samples({"picky": 0})[:],
        lambda: view.dataset("picky")["picky"].compute(),
        lambda: view.statistics("picky"),
    ]
    for read in reads:
        with pytest.raises(LakeError, match=r"arm episode 2 .*picky raised ValueError: not this one"):
            read()
    with pytest.raises(LakeError, match=r"arm episode 0 .* a row for each frame"):
        view[0]["short"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"a": "b", "b": "a"}, r"circle \(a -> b -> a\)"),
        ({"a": "obs.qq"}, "did you mean 'obs.q'"),
        ({"a": "obs.q[:9]"}, "outside the field's 4 columns"),
        ({"actions": "obs.q"}, "have a field of that name"),
        ({"signal.state": "obs.q"}, "no prefix"),
        ({"a": len}, "tabero_lake.recipe"),
    ],
)
def test_a_name_that_cannot_hold_is_refused_at_once(bench, names, message):
    with pytest.raises(LakeError, match=message):
        bench[0].select("arm").with_names(names)


def test_a_missing_cell_never_becomes_a_number(bench):
    lake = bench[0]
    lake.annotate(lake.select("arm")[:2], grade=3)
    with pytest.raises(LakeError, match=r"episode 2 .* has no grade"):
        lake.select("arm").samples({"row.grade": 0})
    assert lake.select("arm")[:2].samples({"row.grade": 0, "row.day": 0})[30]["row.day"] == "monday"
    for name in ("row.grde", "range.grasp"):
        with pytest.raises(LakeError, match=r"unknown (column|range)"):
            lake.select("arm")[0][name]


def test_only_the_rows_that_a_recipe_needs_are_fetched(tmp_path, monkeypatch):
    lake = Lake(tmp_path / "root", workers=1)
    (demo,) = recordings([3000])
    del demo.arrays["obs/eye"]
    lake.ingest(
        write_generic(tmp_path / "a.hdf5", [demo]), "long", signals={"net_force": "obs.force:tare=5,lag=2"}
    )
    episode, fetched, read_into = (
        lake.select().with_names({"squeezing": squeezing})[0],
        [],
        StoredArray.read_into,
    )

    def counting(array, requests):
        fetched.extend(len(rows) for _, rows in requests)
        read_into(array, requests)

    monkeypatch.setattr(StoredArray, "read_into", counting)
    assert len(episode.read("squeezing", 1500, 1516)) == 16 and sorted(fetched) == [5, 17]


def _sum_in_child(samples, found):
    samples._readers["signal.action"]._tracks = None  # so that it could not compute them again
    found.put(float(samples[:]["signal.action"].sum()))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_share_the_rows_that_samples_keep(bench, method):
    samples, context = (
        bench[0].select("arm").samples({"signal.action": 0}),
        multiprocessing.get_context(method),
    )
    child = context.Process(target=_sum_in_child, args=(samples, found := context.Queue()))
    child.start()
    assert found.get(timeout=60) == pytest.approx(sum(demo["actions"].sum() for demo in bench[1]), abs=1e-3)
    child.join()


def test_the_instruction_belongs_to_the_frame_until_it_is_corrected(tmp_path):
    write_lerobot(tmp_path / "in", lengths=(9,), camera=None)
    (file,) = (tmp_path / "in").glob("data/*/*.parquet")
    table = pq.read_table(file)
    place = table.column_names.index("task_index")
    pq.write_table(table.set_column(place, "task_index", pa.array([0] * 4 + [2] * 5)), file)
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(tmp_path / "in", "two")
    tasks = lake.select().samples({"action": 0})[:]["task"].tolist()
    assert tasks == [tasks[0]] * 4 + [tasks[-1]] * 5 == lake.select()[0]["signal.instruction"].tolist()
    assert tasks[0] != tasks[-1]
    lake.annotate("two", range_late=(5, 9))
    lake.export_lerobot(lake.select().during("late"), tmp_path / "out")
    assert read_lerobot(tmp_path / "out")[0]["task"] == tasks[-1]
    for label in (tasks[0], "one thing"):
        lake.annotate("two", language=label)
        assert set(lake.select().samples({"action": 0})[:]["task"]) == {label}


def test_a_recipe_whose_rows_depend_on_the_batch_gives_no_samples(bench):
    centred = recipe(q="obs.q")(lambda q: q - q.mean(axis=0))
    with pytest.raises(LakeError, match="depends on the other frames"):
        bench[0].select().with_names({"centred": centred}).samples({"centred": 0})
    noisy = recipe(q="obs.q")(lambda q: q + np.random.default_rng().normal(size=q.shape))
    assert bench[0].select().with_names({"noisy": noisy}).samples({"noisy": 0})[0]["noisy"].shape == (4,)
