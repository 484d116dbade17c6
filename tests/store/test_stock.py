"""Stock readers give what `Lake` gives."""

import pickle
import shutil

import intake
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tabero_lake import Lake, safety
from tabero_lake.episodes import stock
from tabero_lake.store import episode_table, records
from tests.ingest.oracle import catalog, doubled
from tests.recorders import Demo, write_generic, write_isaaclab, write_tabero
from tests.store.small import recording

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")


def assert_same_tables(lake, *names):
    for name in names:
        found = catalog(lake)["episodes" if name is None else f"{name}.episodes"].read()
        pd.testing.assert_frame_equal(found, lake.episodes(name))


@pytest.mark.parametrize("part_rows", [2, 1024])
def test_the_tables_have_labels_corrections_and_results(any_root, tmp_path, monkeypatch, part_rows):
    for module in (episode_table, records):
        monkeypatch.setattr(module, "PART_ROWS", part_rows)
    lake = Lake(any_root, workers=1)
    lake.ingest(write_tabero(tmp_path / "in", lengths=(5, 6, 7, 8, 9)), "soft")
    lake.ingest(recording(tmp_path, 1, Seed="x"), "other")
    for change in (
        lambda: lake.safety("soft", threshold_max=99, threshold_rms=99),
        lambda: lake.select("soft")[::-2].freeze("v1"),
        lambda: lake.annotate(lake.select("soft")[4], success=False, language="nudge", grade=1),
        lambda: lake.select("v1").map(doubled, store=True),
        lambda: lake.ingest(recording(tmp_path, 2, seed=3), "soft"),
        lambda: lake.name_signals("soft", {"extra": "actions"}),
        lambda: lake.drop(lake.select("soft")[:1]),
        lambda: lake.forget("soft", "first"),
    ):
        change()
        lake.gc(older_than=0)
        assert_same_tables(lake, None, "soft", *lake._repository.view().state.sets)
    assert catalog(lake)["soft.safety"].read()["safe_success"].tolist() == [True, True, True, False, pd.NA]
    assert lake.verify(sources=True).problems == ()


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    lake, rng = Lake(folder / "root", workers=1), np.random.default_rng(0)
    lake.ingest(write_tabero(folder / "a", lengths=(12, 15, 9)), "soft")
    lake.ingest(write_tabero(folder / "b", task=1, lengths=(8,), seed=1, nodes=20), "soft")
    lake.ingest(write_tabero(folder / "c", task=2, lengths=(10, 11), seed=2), "twin")
    lake.ingest(write_isaaclab(folder / "d.hdf5", lengths=(10, 13)), "rigid", fps=20)
    odd = [
        {
            "actions": rng.normal(size=(frames, 2)),
            "a{b}": rng.integers(9, size=frames),
            "say": np.array(["é"] * frames),
        }
        | {"force": rng.normal(size=(40_000 + frames, 2)), "after": rng.normal(size=(frames + 1, 2))}
        for frames in (8, 9, 10)
    ]
    lake.ingest(write_generic(folder / "e.hdf5", odd), "odd", fps=20)
    lake.annotate(None, range_middle=[(1, 4), (3, 7)], range_ends=[(0, 2), (5, 8)])
    return lake


SETS = {
    "whole": lambda lake: lake.select("soft"),
    "some": lambda lake: lake.select("soft")[[2, 0]],
    "stretches": lambda lake: lake.select("soft").during("ends"),
    "trimmed": lambda lake: lake.select("soft").trim_idle(),
    "slower": lambda lake: lake.select("rigid").resample(10),
    "alike": lambda lake: lake.select(["soft", "twin"])[[4, 0, 5, 3]],
    "unlike": lambda lake: lake.select(["rigid", "odd", "twin"])[::-1],
    "streams": lambda lake: lake.select("odd")[[2, 0]],
    "cut_streams": lambda lake: lake.select("odd").during("middle"),
}


@pytest.mark.parametrize("name", SETS)
def test_a_set_has_a_dataset_of_its_own_frames(mixed, name):
    frozen = SETS[name](mixed).freeze(name)
    expected = frozen.dataset(chunks=None)

    for entry in (name, f"{name}.direct"):
        found = catalog(mixed)[entry].read()
        assert (set(found.variables), stock.LEFT_OUT in found.attrs) == (set(expected.variables), False)
        for key, variable in expected.variables.items():
            values = variable.values
            values = (
                np.vectorize(lambda each: each.decode() if isinstance(each, bytes) else each, [object])(
                    values
                )
                if values.dtype == object
                else values
            )
            assert found[key].dims == variable.dims
            np.testing.assert_array_equal(found[key].values.astype(values.dtype), values, key)
    table, actions = (
        catalog(mixed)[f"{name}.episodes"].read(),
        pickle.loads(pickle.dumps(catalog(mixed)[name].read()))["actions"],
    )
    assert actions.chunks
    for episode, start in zip(frozen, table["frame_start"], strict=True):
        own = episode["actions"]
        np.testing.assert_array_equal(actions[start : start + len(own), : own.shape[1]], own)
    assert mixed.verify(name).problems == ()


def test_a_set_copies_no_field_that_it_can_point_at_and_names_what_it_leaves_out(mixed, monkeypatch):
    monkeypatch.setattr(stock, "_COPIED_BYTES", 0)
    monkeypatch.setattr(stock, "_COPIED_ROW_BYTES", 0)
    mixed.select("soft")[1:].freeze("pointed")
    mixed.select(["soft", "rigid"]).freeze("partial")
    assert stock.LEFT_OUT not in catalog(mixed)["pointed"].read().attrs
    partial = catalog(mixed)["partial"].read()
    assert "actions" in partial.attrs[stock.LEFT_OUT].split() and "actions" not in partial


def test_a_catalogs_dataset_still_leads_to_its_episodes(mixed):
    mixed.select("soft")[[2, 0]].freeze("two")
    for name in ("soft", "two"):
        xr.testing.assert_allclose(
            *(
                safety.marker_displacement(each).reset_coords(drop=True)
                for each in (catalog(mixed)[name].read(), mixed[name].dataset())
            )
        )


def test_frames_say_whose_they_are_when_collections_are_joined(mixed):
    parts = [catalog(mixed)[name].read()["actions"] for name in ("soft", "twin")]
    joined = xr.concat(parts, "frame")
    assert joined["collection"].values.tolist() == ["soft"] * 44 + ["twin"] * 21
    assert (
        catalog(mixed)["twin"].read()["episode_id"].values.tolist()
        == mixed.episodes("twin")["episode_id"].tolist()
    )


def test_a_field_keeps_the_name_of_a_coordinate(root, tmp_path):
    lake = Lake(root, workers=1)
    lake.ingest(
        write_generic(
            tmp_path / "a.hdf5",
            [Demo({"actions": np.ones((2, 1)), "episode_id": np.array([7, 7]), "collection": np.ones(2)})],
        )
    )
    for dataset in (catalog(lake)["a"].read(), lake["a"].dataset()):
        assert (dataset["episode_id"].values.tolist(), dataset["collection"].values.tolist()) == (
            [7, 7],
            [1, 1],
        )


def test_a_derived_array_lines_up_or_is_absent(root, tmp_path):
    def twice():
        held = catalog(lake)
        return (
            held["a.derived.twice"].read()["derived.twice"][::3, 0].values.tolist()
            if "a.derived.twice" in list(held)
            else None
        )

    lake = Lake(root, workers=1)
    lake.ingest(recording(tmp_path, 1, 2, 3), "a")
    lake.select("a").map(doubled, store=True)
    lake.drop(lake.select("a")[:1])
    assert twice() == [4, 6]
    lake.ingest(recording(tmp_path, 4), "a")
    assert twice() is None
    lake.select("a")[:1].map(doubled, store=True, missing_only=True)
    np.testing.assert_array_equal(twice(), [4, 6, np.nan])
    lake.select("a").map(doubled, store=True, missing_only=True)
    assert twice() == [4, 6, 8]


def test_a_lost_shard_raises_in_every_entry_of_a_moved_root(lake, root, tmp_path):
    lake.select("soft").map(doubled, store=True)
    lake.select("soft")[1:].freeze("v1")
    lake.build_graph()
    moved = shutil.move(root, tmp_path / "moved")
    for file in [file for name in ("actions", "derived.twice", "src") for file in moved.rglob(f"{name}/c.*")]:
        file.unlink()
    held = intake.open_catalog(str(moved / "catalog.yaml"))
    for entry in ("soft", "soft.direct", "v1", "soft.derived.twice", "graph.edges"):
        with pytest.raises(RuntimeError, match="failed to fetch"):
            held[entry].read().load()
