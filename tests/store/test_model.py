"""The store against a plain model, under any order of changes, kills, races and gc."""

import itertools
import os
import shutil
import sys
import tempfile
import warnings
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tabero_lake import Lake, LakeError
from tabero_lake.runtime.location import Location

NAMES = st.sampled_from("ab")
PICK = st.integers(0, 11)
# What befalls an operation: nothing, a kill at its nth change to the disk or at its commit, or a rival's commit.
FATES = st.one_of(
    st.sampled_from([None, "before commit", "after commit"]),
    st.sampled_from(["gc", "label", "append"]),
    st.integers(0, 30),
)


@dataclass
class Episode:
    value: int  # of every element of its actions; no two demos ever share one
    label: int | None = None
    doubled: int | None = None  # what `map` stored, as a column and as an array
    dropped: bool = False


@dataclass
class Model:
    collections: dict = field(default_factory=dict)  # name -> (file, demo) -> Episode
    sets: dict = field(default_factory=dict)  # name -> (collection, rows)

    def kept(self, name):
        return [episode for episode in self.collections[name].values() if not episode.dropped]

    def rows(self, name):
        return [(each.value, each.label, each.doubled) for each in self.kept(name)]

    def expected(self):
        return {name: self.rows(name) for name in self.collections} | {
            name: rows for name, (_, rows) in self.sets.items()
        }


def frames_of(value):
    return 2 + value % 3


def double(episode):
    return {"doubled": int(episode["actions"][0, 0]) * 2, "twice": episode["actions"][:, 0] * 2}


def observed(lake):
    state, found = lake._repository.log.state(), {}
    for name in (*state.collections, *state.sets):
        found[name] = []
        for episode in lake.select(name):
            value, doubled = int(episode["actions"][0, 0]), episode.row.get("doubled")
            assert episode["actions"].tolist() == [[value] * 2] * frames_of(value)
            if doubled is not None:
                assert episode["derived.twice"].tolist() == [doubled] * frames_of(value)
            found[name].append((value, episode.row.get("label"), doubled))
    return found


def killed(action, root, when):
    """Run it in a child that ends at once, with no cleaning up, at the given moment."""
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    changes, committed = itertools.count(), []

    def hook(event, details):
        changing = event in ("os.rename", "os.link", "os.remove") or (
            event == "open" and details[2] & os.O_WRONLY
        )
        if changing and str(details[0]).startswith(root):
            commits = event == "os.rename" and "catalog" in str(details[0])
            if when in (next(changes), commits and "before commit", bool(committed) and "after commit"):
                os._exit(0)
            committed.extend([True] * commits)

    try:
        sys.addaudithook(hook)
        action()
        os._exit(0)
    finally:
        os._exit(1)


class Store(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.lake, self.model = Lake(self.folder / "root", workers=1), Model()
        self.files = {}  # path -> (collection, each demo's value)
        self.numbers = itertools.count(1)

    def teardown(self):
        try:
            self.lake.gc(older_than=0)
            self.matches_the_model()
            assert self.lake.gc(older_than=0).paths == ()
            assert not self.model.collections or self.lake.verify().problems == ()
        finally:
            shutil.rmtree(self.folder)

    def attempt(self, action, effect, fate=None, name=None):
        """Whatever its fate, an operation happens wholly or not at all, and running it again finishes it."""
        if fate in ("gc", "label", "append"):
            self.race(action, fate, name)
        elif fate is not None:
            after = deepcopy(self.model)
            effect(after)
            killed(action, self.lake.root, fate if isinstance(fate, str) else fate + 1)
            found = observed(self.lake)
            assert found in (self.model.expected(), after.expected())
            if found == self.model.expected():
                action()
        else:
            action()
        effect(self.model)

    def race(self, action, rival, name):
        swap, raced = Location.swap, []

        def overtaken(*arguments):
            if not raced:
                raced.append(True)
                if rival == "gc":
                    self.lake.gc(older_than=0)
                elif rival == "label" and name in self.model.collections:
                    self.annotate(sorted(self.model.collections).index(name), 0, None)
                else:
                    self.append("c" if name != "c" else "b", 1, None)
            return swap(*arguments)

        with mock.patch.object(Location, "swap", overtaken):
            action()

    def ingest(self, path, fate):
        name, values = self.files[path]
        with h5py.File(path, "w") as file:
            for demo, value in enumerate(values):
                file[f"data/demo_{demo}/actions"] = np.full((frames_of(value), 2), value, "f4")

        def effect(model):
            episodes = model.collections.setdefault(name, {})
            for demo, value in enumerate(values):
                episode = episodes.setdefault((path, demo), Episode(value))
                if episode.value != value:
                    episode.value, episode.doubled = value, None

        self.attempt(lambda: self.lake.ingest(path, name), effect, fate, name)

    def pick(self, choices, number):
        return sorted(choices)[number % len(choices)]

    def pick_episode(self, collection, position):
        name = self.pick(self.model.collections, collection)
        value = (kept := self.model.kept(name))[position % len(kept)].value
        key = next(key for key, each in self.model.collections[name].items() if each.value == value)
        return name, key, self.lake.select(name)[[position % len(kept)]]

    @initialize()
    def start(self):
        self.append("a", 2, None)

    @rule(name=NAMES, demos=st.integers(1, 2), fate=FATES)
    def append(self, name, demos, fate):
        path = self.folder / f"{next(self.numbers)}.hdf5"
        self.files[path] = name, [next(self.numbers) for _ in range(demos)]
        self.ingest(path, fate)

    @precondition(lambda self: self.files)
    @rule(file=PICK, demo=st.integers(0, 2), fate=FATES)
    def change_or_add_a_demo(self, file, demo, fate):
        path = self.pick(self.files, file)
        name, values = self.files[path]
        if not self.model.collections[name].get((path, min(demo, len(values))), Episode(0)).dropped:
            values[demo : demo + 1] = [next(self.numbers)]
        self.ingest(path, fate)

    @precondition(lambda self: self.files)
    @rule(file=PICK)
    def ingest_a_copy_of_a_file(self, file):
        path = self.pick(self.files, file)
        self.lake.ingest(shutil.copy(path, self.folder / f"{next(self.numbers)}.hdf5"), self.files[path][0])

    @precondition(lambda self: self.model.collections)
    @rule(collection=PICK, position=PICK, fate=FATES)
    def annotate(self, collection, position, fate):
        name, key, selection = self.pick_episode(collection, position)
        label = next(self.numbers)

        def effect(model):
            model.collections[name][key].label = label

        self.attempt(lambda: self.lake.annotate(selection, label=label), effect, fate, name)

    @precondition(lambda self: self.model.collections)
    @rule(collection=PICK, position=PICK, fate=FATES)
    def map(self, collection, position, fate):
        name, key, selection = self.pick_episode(collection, position)

        def effect(model):
            model.collections[name][key].doubled = model.collections[name][key].value * 2

        self.attempt(lambda: selection.map(double, store=True), effect, fate, name)

    @precondition(lambda self: self.model.collections)
    @rule(collection=PICK, fate=FATES)
    def freeze(self, collection, fate):
        name, frozen = self.pick(self.model.collections, collection), f"set{next(self.numbers)}"
        selection, held = self.lake.select(name), (name, self.model.rows(name))
        self.attempt(
            lambda: selection.freeze(frozen), lambda model: model.sets.update({frozen: held}), fate, name
        )

    @precondition(lambda self: self.model.collections)
    @rule(choice=PICK, fate=FATES)
    def remove(self, choice, fate):
        name = self.pick([*self.model.collections, *self.model.sets], choice)
        if any(name == collection for collection, _ in self.model.sets.values()):
            with pytest.raises(LakeError, match="the frozen set"):
                self.lake.remove(name)
            return

        def effect(model):
            (model.sets if name in model.sets else model.collections).pop(name)

        self.attempt(lambda: self.lake.remove(name), effect, fate, name)
        self.files = {path: file for path, file in self.files.items() if file[0] != name}

    @precondition(lambda self: self.model.collections)
    @rule(collection=PICK, position=PICK, fate=FATES)
    def drop(self, collection, position, fate):
        name, key, selection = self.pick_episode(collection, position)

        def effect(model):
            model.collections[name][key].dropped = True

        if len(self.model.kept(name)) > 1:
            self.attempt(lambda: self.lake.drop(selection), effect, fate, name)

    @precondition(lambda self: self.model.collections)
    @rule(collection=PICK, kill=st.sampled_from([None, 5, 15, "before commit", "after commit"]))
    def copy(self, collection, kill):
        name, mirror = self.pick(self.model.collections, collection), Lake(self.folder / "mirror", workers=1)
        before, rows = observed(mirror), set(self.model.rows(name))
        if kill is not None:
            killed(lambda: self.lake.copy(name, mirror.root), mirror.root, kill)
            assert (found := observed(mirror)) == before or rows <= set(found[name])
        self.lake.copy(name, mirror.root)
        mirror.gc(older_than=0)
        assert rows <= set(observed(mirror)[name])

    @rule(keep=st.integers(1, 2), fate=FATES)
    def collect(self, keep, fate):
        self.attempt(lambda: self.lake.gc(keep=keep), lambda model: None, fate)

    @invariant()
    def matches_the_model(self):
        assert observed(self.lake) == self.model.expected()

    @invariant()
    def the_catalog_names_only_what_is_there(self):
        data = yaml.load((self.folder / "root/catalog.yaml").read_bytes(), yaml.CSafeLoader)["data"]
        paths = {key: each["kwargs"]["url"].format(CATALOG_DIR=self.lake.root) for key, each in data.items()}
        assert all(Path(path).exists() for path in paths.values())
        frames = [frames_of(each.value) for name in self.lake for each in self.model.kept(name)]
        assert (
            list(pd.read_parquet(paths["tabero-lake/episodes"], columns=["num_frames"])["num_frames"])
            == frames
        )


@pytest.mark.slow
def test_the_store_does_what_the_model_does():
    """$TABERO_LAKE_EXAMPLES runs more."""
    limits = settings(
        max_examples=int(os.environ.get("TABERO_LAKE_EXAMPLES", 8)),
        stateful_step_count=14,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with warnings.catch_warnings(action="ignore"):
        run_state_machine_as_test(Store, settings=limits)
