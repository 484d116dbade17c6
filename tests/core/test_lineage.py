import copy
import importlib
import os
import sys
import threading

import h5py
import intake
import numpy as np
import pandas as pd
import pytest

from tabero_lake import LakeError, LakeWarning, recipe
from tabero_lake.episodes.identity import identity
from tests.core.bench import recordings
from tests.recorders import write_generic, write_tabero


def catalog(lake, name):
    return intake.open_catalog(f"{lake.root}/catalog.yaml")[name].read()


def have(lake, column, name="arm"):
    return lake.episodes(name)[column].notna().tolist()


def test_a_value_is_stale_exactly_where_something_that_it_read_has_changed(bench):
    lake, calls = bench[0], []
    lake.annotate("arm", grade=1, range_grasp=(1, 3))
    functions = {
        "raw": lambda episode: episode["obs.q"].max(),
        "joint": lambda episode: episode["signal.joints"].max(),
        "graded": lambda episode: {**episode.row}["grade"] if episode.index < 0 else episode.row.get("grade"),
        "grasped": lambda episode: episode["range.grasp"].sum(),
        "felt": lambda episode: "signal.squeeze" in episode,
        "second": lambda episode: episode.row["graded"] + 1,
    }

    def run():
        calls.clear()
        for name, function in functions.items():
            lake.select("arm").map(
                lambda e, n=name, f=function: {n: (calls.append(n), f(e))[1]}, store=True, missing_only=True
            )
        return sorted(calls)

    assert len(run()) == 18 and run() == []
    one = lake.select("arm")[1:2]
    changes = [
        (lambda: lake.annotate(one, note="fine"), []),
        (lambda: lake.name_signals("arm", {"taxels": "obs.skin"}), []),
        (lambda: lake.annotate(one, grade=2), ["graded", "second"]),
        (lambda: lake.annotate(one, range_grasp=(1, 9)), ["grasped"]),
        (lambda: lake.name_signals(one, {"joints": "obs.q:degrees"}), ["joint"]),
        (lambda: lake.name_signals(one, {"net_force": "obs.force"}), ["felt"]),
    ]
    for change, stale in changes:
        change()
        assert [name for name in functions if not all(have(lake, name))] == stale
        assert all(
            catalog(lake, f"arm.computed.{name}")[name].isna().tolist() == [False, True, False]
            for name in stale
        )
        assert run() == stale
    assert lake.episodes("arm")["second"].tolist() == [2, 3, 2]


def test_a_value_of_an_array_is_stale_only_where_the_array_came_out_differently(bench):
    lake = bench[0]
    lake.select("arm").map(lambda episode: {"slip": np.ones(episode.num_frames)}, store=True)
    lake.select("arm").map(lambda episode: {"twice": 2 * episode["derived.slip"]}, store=True)
    lake.select("arm").map(lambda episode: {"peak": episode["derived.twice"].max()}, store=True)
    lake.select("arm").map(
        lambda episode: {"slip": np.ones(episode.num_frames) + (episode.index == 2)}, store=True
    )
    assert (
        have(lake, "peak")
        == ["derived.twice" in episode for episode in lake.select("arm")]
        == [True, True, False]
    )


def test_an_earlier_version_shows_only_what_holds_for_it(bench):
    lake = bench[0]
    lake.name_signals("arm", {"joints": "obs.q:scale=2"})
    lake.select("arm").map(lambda episode: {"high": episode["signal.joints"].max()}, store=True)
    lake.select("arm").map(lambda episode: {"raw": episode["obs.q"].max()}, store=True)
    earlier = lake.collection("arm", version=1).episodes()
    assert earlier["high"].isna().all() and earlier["raw"].notna().all()


def test_a_value_from_a_label_that_has_changed_since_is_not_stored(bench):
    lake = bench[0]
    earlier = lake.select("arm")
    lake.annotate("arm", success=False)
    with pytest.raises(LakeError, match="select it again"):
        earlier.map(lambda episode: {"won": episode.row["success"]}, store=True)


def test_an_edited_recipe_counts_as_a_changed_function(bench):
    lake, demos = bench
    for factor in (2, 3):
        view = lake.select("arm").with_names({"more": recipe(q="obs.q")(lambda q, factor=factor: q * factor)})
        found = view.map(lambda episode: {"most": episode["more"].max()}, store=True, missing_only=True)
        assert found["most"][0] == pytest.approx(factor * demos[0]["obs/q"].max())


def test_identity_follows_ones_own_modules_and_values_and_not_line_numbers(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def identities(helper):
        (tmp_path / "own_helper.py").write_text(helper)
        (tmp_path / "own_main.py").write_text(
            "import own_helper\nfrom own_helper import gain, Filter\n"
            "def a(e): return own_helper.gain()\ndef b(e): return gain()\ndef c(e): return Filter().run()\n"
            "def d(e):\n    from own_helper import gain as inner\n    return inner()\n"
        )
        for name in ("own_helper", "own_main"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return [identity(getattr(importlib.import_module("own_main"), name)) for name in "abcd"]

    helper = "K = 1\ndef gain(): return K\nclass Filter:\n    def run(self): return gain()\n"
    first = identities(helper)
    assert identities(f"\n\n{helper}def unused(): pass\n") == first
    assert set(identities(helper.replace("K = 1", "K = 2"))).isdisjoint(first)

    def using(value):
        return identity(lambda episode: value)

    for make in (np.array, pd.Series, list, set, lambda each: {"k": each}):
        assert using(make([1, 2])) == using(make([1, 2])) != using(make([1, 3]))
    lock = threading.Lock()
    assert using(lock) != using(lock), "what cannot be told counts as changed"


def test_values_that_are_mapped_on_a_set_show_in_it_and_never_change_what_it_had(bench):
    lake, demos = bench
    lake.select("arm").map(lambda episode: {"old": 1}, store=True)
    lake.select("arm").freeze("v1")
    lake.name_signals("arm", {"joints": "obs.q:scale=2"})
    lake.select("arm").map(lambda episode: {"later": 1}, store=True)

    def measures(episode):
        return {"high": episode["signal.joints"].max(), "bent": abs(episode["signal.joints"])}

    lake.select("v1").map(measures, store=True)
    lake.gc(older_than=0)
    frozen = lake.select("v1")
    assert frozen.episodes()["high"].tolist() == [demo["obs/q"].max() for demo in demos]
    np.testing.assert_array_equal(
        frozen.samples({"derived.bent": 0})[:24]["derived.bent"], abs(demos[0]["obs/q"])
    )
    assert "later" not in frozen.episodes() and "high" not in lake.episodes("arm") and lake.verify().ok
    with pytest.raises(LakeError, match="was frozen with old"):
        frozen.map(lambda episode: {"old": 2}, store=True)
    lake.forget("arm", "old")
    assert {"old", "high"} <= set(lake.episodes("v1"))
    lake.forget("v1", "high")
    assert "high" not in lake.episodes("v1")
    with pytest.raises(LakeError, match="old"):
        lake.forget("v1", "old")


def test_map_gives_ranges_vectors_units_and_kinds(bench):
    lake, demos = bench

    def measures(episode):
        moves, late = episode["actions"], np.arange(episode.num_frames) >= 15
        return {
            "moves": moves,
            "mean": moves.mean(axis=0),
            "range_late": late,
            "range_ends": [(0, 2), (16, 18)],
        }

    table = lake.select("arm").map(
        measures, store=True, units={"moves": "rad"}, kinds={"moves": "joint_deltas"}
    )
    np.testing.assert_array_equal(table["mean"][1], demos[1]["actions"].mean(axis=0))
    chosen = lake.select("arm")
    np.testing.assert_array_equal(chosen[1]["derived.mean"], table["mean"][1])
    assert chosen.dataset("derived.mean")["derived.mean"].dims[0] == "episode"
    np.testing.assert_array_equal(chosen.samples({"derived.mean": 0})[30]["derived.mean"], table["mean"][1])
    assert [episode.num_frames for episode in chosen.during("late")] == [9, 16, 3]
    assert chosen.during("ends")[1]["range.late"].all()
    assert chosen[0].describe("derived.moves").meaning.units == "rad"
    np.testing.assert_allclose(
        chosen.resample(5)[0]["derived.moves"], demos[0]["actions"].reshape(-1, 2, 4).sum(1), atol=1e-6
    )
    assert not chosen.samples({"derived.moves": [0, 1]})[23]["derived.moves"][1].any()
    assert catalog(lake, "arm.derived.moves")["derived.moves"].attrs["units"] == "rad"
    with pytest.raises(LakeError, match="a row for each of its 24 frames"):
        chosen[:1].map(lambda episode: {"speed": np.diff(episode["obs.width"])}, store=True)
    with pytest.raises(LakeError, match="stored with the units 'rad'"):
        chosen[:1].map(
            lambda episode: {"moves": episode["actions"]},
            store=True,
            units={"moves": "deg"},
            kinds={"moves": "joint_deltas"},
        )


def test_ranges_that_map_finds_in_a_view_count_recorded_frames(bench):
    lake = bench[0]
    lake.annotate("arm", range_trial=(10, 18))
    lake.select("arm").during("trial").map(lambda episode: {"range_grasp": (1, 3)}, store=True)
    assert lake.select("arm").during("trial").during("grasp")[0].recorded_frames.tolist() == [11, 12]


@pytest.mark.parametrize(
    "rule", [{"thresholds": {"soft_pastry005": 2.5}}, {"threshold_max": 99, "threshold_rms": 2.5}]
)
def test_safety_remembers_its_rule_and_erases_no_verdict(soft, tmp_path, rule):
    soft.safety(**rule)
    soft.ingest(write_tabero(tmp_path / "more", task=1, lengths=[8, 9], peaks=[1, 4]), "soft")
    assert (
        soft.safety().table["safe"].tolist()
        == soft.episodes()["safe"].tolist()
        == [True, False, True, True, False]
    )
    with pytest.warns(LakeWarning, match="4 other episodes keep a verdict by another rule"):
        soft.safety(soft.select()[1:2], threshold_max=99, threshold_rms=9)
    assert soft.safety().table["safe"].tolist() == [True, True, True, True, False]


def test_duplicates_follow_what_the_lake_holds_now(bench, tmp_path):
    lake = bench[0]
    lake.ingest(write_generic(tmp_path / "again.hdf5", recordings()[:2]), "other", fps=10)
    lake.audit("arm")
    assert [finding.check for finding in lake.audit("other").findings].count("duplicate") == 2
    assert lake.episodes("other")["duplicate_of"].tolist() == ["arm/0", "arm/1"]
    lake.drop("arm", where="episode_index = 0")
    assert catalog(lake, "other.audit")["duplicate_of"].fillna("").tolist() == ["", "arm/0"]
    lake.remove("arm")
    table = lake.episodes("other")
    assert table["duplicate_of"].isna().all() and not table["audit_checks"].str.contains("duplicate").any()


@pytest.mark.filterwarnings("ignore:.*(gripper|always open|is stale)")
def test_a_graph_is_stale_once_a_label_that_shaped_it_changes(bench):
    lake = bench[0]
    lake.build_graph(name="all")
    lake.build_graph(name="good", where="success")
    lake.annotate(lake.select("arm")[1], note="fine")
    assert not lake.graph("all").stale and not lake.graph("good").stale
    lake.annotate(lake.select("arm")[1], success=True)
    assert not lake.graph("all").stale and lake.graph("good").stale
    lake.annotate(lake.select("arm")[1], language="rinse")
    assert lake.graph("all").stale


def column(selection, name):
    return [episode.row[name] for episode in selection]


def test_a_job_on_a_set_never_replaces_what_its_collection_has(soft):
    soft.select("soft").freeze("early")
    soft.safety("soft", thresholds={"soft_pastry005": 2.5})
    soft.select("soft").map(lambda episode: {"size": episode.num_frames}, store=True)
    soft.select("soft").freeze("late")

    soft.select("early").map(lambda episode: {"size": 0, "new": 1}, store=True)
    soft.safety("early", thresholds={"soft_pastry005": 9})
    with pytest.warns(LakeWarning, match="not stored"):
        assert soft.safety("late", thresholds={"soft_pastry005": 9}).safe == 3
    soft.name_signals("soft", {"fem_nodes": "states.deformable_object.soft_pastry005.nodal_pos_w:offset=1"})
    soft.safety("soft")
    for name, safe, size in (("soft", False, 16), ("late", False, 16), ("early", True, 0)):
        assert (soft.select(name)[1].row["safe"], soft.select(name)[1].row["size"]) == (safe, size)
    assert column(soft.select("soft"), "new") == [1, 1, 1]


def test_a_value_that_is_made_of_itself_rests_on_what_it_first_read(bench):
    lake, demos = bench
    lake.select().map(lambda one: {"high": one["signal.joints"].max(), "q": one["signal.joints"]}, store=True)
    lake.select().map(lambda one: {"high": one.row["high"] + 1, "q": one["derived.q"] + 1}, store=True)
    lake.name_signals(lake.select()[:1], {"joints": "obs.q:scale=2"})
    assert column(lake.select(), "high") == [
        None,
        *(pytest.approx(each["obs/q"].max() + 1) for each in demos[1:]),
    ]
    assert ["derived.q" in episode for episode in lake.select()] == [False, True, True]


def test_a_circle_of_stored_values_is_refused(bench):
    lake, _ = bench
    lake.select().map(lambda episode: {"first": 1}, store=True)
    lake.select().map(lambda episode: {"second": episode.row["first"] + 1}, store=True)
    with pytest.raises(LakeError, match="in a circle"):
        lake.select().map(lambda episode: {"first": episode.row["second"] * 2}, store=True)
    assert (column(lake.select(), "first"), column(lake.select(), "second")) == ([1] * 3, [2] * 3)


def test_a_views_stale_value_is_empty_and_not_its_recordings(bench):
    lake, _ = bench
    lake.annotate("arm", range_trial=(4, 8))

    def moved(episode):
        return {"moved": episode["signal.joints"] - episode["signal.joints"][0]}

    def total(episode):
        return episode["signal.joints"].sum()

    for selection, function in ((lake.select().during("trial"), moved), (lake.select().resample(5), total)):
        selection.map(function, store=True)
    lake.name_signals(lake.select()[:1], {"joints": "obs.q:scale=2"})
    for function in (moved, total):
        lake.select().map(function, store=True)
    trials, slow = lake.select().during("trial"), lake.select().resample(5)
    assert ["derived.moved" in episode for episode in trials] == [False, True, True]
    assert column(slow, "total") == [None, *(pytest.approx(total(episode)) for episode in slow[1:])]


def test_an_arrays_unit_and_kind_are_never_lost_and_count_as_read(bench):
    lake, _ = bench

    def move(episode):
        return np.ones((episode.num_frames, 4))

    lake.select().map(move, store=True, kinds={"move": "joint_deltas"})
    lake.select().resample(5).map(lambda episode: {"step": episode["derived.move"][0, 0]}, store=True)
    with pytest.raises(LakeError, match=r"stored with kinds=.'move': 'joint_deltas'"):
        lake.select().map(move, store=True, missing_only=True)
    assert column(lake.select().resample(5), "step") == [2] * 3
    lake.select().map(move, store=True, kinds={"move": "joint_positions"})
    assert column(lake.select().resample(5), "step") == [None] * 3


def test_none_clears_an_array(bench, tmp_path):
    lake, _ = bench
    lake.ingest(write_generic(tmp_path / "other.hdf5", recordings((5,), seed=1)), "other")
    lake.select().map(lambda episode: {"q": episode["obs.q"]}, store=True)
    lake.select().map(lambda episode: {"q": -episode["obs.q"] if episode.index == 1 else None}, store=True)
    assert ["derived.q" in episode for episode in lake.select()] == [False, True, False, False]
    assert lake.verify().ok


def test_indirect_reads_count(bench, tmp_path):
    lake, _ = bench
    functions = {
        "gain": lambda episode: episode.file_arrays()["/gain"][0],
        "rig": lambda episode: episode.attrs()["/"]["rig"],
        "graded": lambda episode: "grade" in episode.row,
        "bent": lambda episode: "derived.q" in episode.names,
        "copied": lambda episode: copy.deepcopy(episode)["signal.joints"].max(),
        "day": lambda episode: episode.attrs()[""]["day"],
    }

    def calibrate(gain):
        with h5py.File(tmp_path / "arm.hdf5", "a") as file:
            file.require_dataset("gain", (1,), "f8")[0] = gain
            file.attrs["rig"] = f"rig {gain}"
        lake.ingest(tmp_path / "arm.hdf5", "arm")

    def empty():
        return {name for name in functions if lake.select()[0].row[f"my_{name}"] is None}

    calibrate(1)
    for name, function in functions.items():
        lake.select().map(
            lambda episode, name=name, function=function: {f"my_{name}": function(episode)}, store=True
        )
    assert not empty()
    calibrate(3)
    assert empty() == {"gain", "rig"}
    lake.annotate("arm", grade=1)
    lake.select().map(lambda episode: {"q": episode["obs.q"]}, store=True)
    lake.name_signals("arm", {"joints": "obs.q:scale=2"})
    assert empty() == functions.keys() - {"day"}


def test_identity_follows_the_environment_and_a_functions_attributes(bench, monkeypatch):
    def gain(episode):
        return gain.factor * int(os.environ["GAIN"])

    for gain.factor, text in ((2, "5"), (3, "5"), (3, "7")):
        monkeypatch.setenv("GAIN", text)
        table = bench[0].select().map(gain, store=True, missing_only=True)
        assert table["gain"].tolist() == [gain.factor * int(text)] * 3


def test_a_graph_of_a_set_is_stale_once_an_array_that_the_set_gained_changes(bench):
    lake, _ = bench
    frozen = lake.select("arm").freeze("v1")
    frozen.map(lambda episode: {"place": episode["obs.q"]}, store=True)
    lake.build_graph("v1", on="derived.place")
    frozen.map(lambda episode: {"other": episode["obs.q"]}, store=True)
    assert not lake.graph().stale
    frozen.map(lambda episode: {"place": -episode["obs.q"]}, store=True)
    assert lake.graph().stale
