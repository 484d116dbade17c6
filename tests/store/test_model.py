"""Two lakes against a plain model, under any order of changes to them and their files, kills, races and gc."""

import itertools
import os
import shutil
import sys
import tempfile
import uuid
import warnings
from copy import deepcopy
from functools import partial
from pathlib import Path
from unittest import mock

import intake
import numpy as np
import pytest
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
from tabero_lake.runtime.location import S3Location, locate
from tests.recorders import write_generic
from tests.store.model import Model, arrays_of, assert_holds, assert_the_catalog_agrees, through_lake

PICK = st.integers(0, 11)
MAIN, LAPTOP = 0, 1
# What befalls an operation: nothing, a kill at its nth change to the storage or at its commit, or a rival's commit.
KILLS = st.one_of(st.sampled_from([None, None, "before commit", "after commit"]), st.integers(1, 30))
FATES = st.one_of(KILLS, st.sampled_from(["gc", "label", "append"]))
EDITS = ("grow", "revise", "delete first", "reverse", "record again", "rename", "rename and grow", "copy")


def stamp(number, episode):
    return {"mapped": number, "series": np.full(episode.num_frames, float(number))}


def killed(action, root, when):
    """Run it in a child that ends at once, with no cleaning up, at the given moment."""
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    changes, committed, call = itertools.count(), [], S3Location._call

    def changing(commits):
        if when in (next(changes), commits and "before commit", bool(committed) and "after commit"):
            os._exit(0)
        committed.extend([True] * commits)

    def hook(event, details):
        writes = event in ("os.rename", "os.link", "os.remove") or (
            event == "open" and details[2] & os.O_WRONLY
        )
        if writes and str(details[0]).startswith(root):
            changing(event == "os.rename" and "catalog" in str(details[0]))

    def request(location, method, *arguments, **options):
        if method in ("pipe_file", "rm_file") or arguments[:1] == ("put_object",):
            changing(location.url.endswith("catalog.yaml"))
        return call(location, method, *arguments, **options)

    try:
        sys.addaudithook(hook)
        S3Location._call = request
        action()
        os._exit(0)
    finally:
        os._exit(1)


class Store(RuleBasedStateMachine):
    def __init__(self, top):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.lakes = [Lake(f"{top}/{uuid.uuid4().hex}", workers=1), Lake(self.folder / "laptop", workers=1)]
        self.models, self.checked = [Model(), Model()], [None, None]
        self.files = {}  # path -> (collection, each demo's take and value)
        self.readers = [[], []]  # open Datasets, each with its episodes
        self.numbers = itertools.count(1)

    def teardown(self):
        try:
            for side in (side for side in (MAIN, LAPTOP) if self.models[side].collections):
                self.free(side)
                self.checked[side] = None
                assert self.lakes[side].gc(older_than=0).bytes == 0
                assert self.lakes[side].verify().problems == ()
            self.matches_the_model()
        finally:
            shutil.rmtree(self.folder)

    def attempt(self, side, action, effect, fate=None, name=None):
        """Whatever its fate, an operation happens wholly or not at all, and running it again finishes it."""
        if fate in ("gc", "label", "append"):
            self.race(side, action, fate, name)
        elif fate is not None:
            after = deepcopy(self.models[side])
            effect(after)
            killed(action, self.lakes[side].root, fate)
            found = through_lake(self.lakes[side])
            assert found in (self.models[side].expected(), after.expected())
            if found == self.models[side].expected():
                action()
        else:
            action()
        effect(self.models[side])
        self.checked[side] = None

    def race(self, side, action, rival, name):
        storage = type(locate(self.lakes[side].root))
        swap, raced = storage.swap, []

        def overtaken(*arguments):
            if not raced:
                raced.append(True)
                if rival == "gc":
                    self.free(side)
                elif rival == "label" and name in self.models[side].collections:
                    self.label(side, name, 0, None)
                else:
                    self.append("c" if name != "c" else "b", 1, None)
            return swap(*arguments)

        with mock.patch.object(storage, "swap", overtaken):
            action()

    def free(self, side):
        self.readers[side].clear()
        self.lakes[side].gc(older_than=0)

    def ingest(self, path, fate):
        name, demos = self.files[path]
        write_generic(path, [arrays_of(*demo) for demo in demos])
        self.attempt(
            MAIN,
            lambda: self.lakes[MAIN].ingest(path, name),
            lambda model: model.ingest(name, demos),
            fate,
            name,
        )

    def new_demo(self):
        return (take := next(self.numbers)), take

    def new_path(self):
        return self.folder / f"{next(self.numbers)}.hdf5"

    def pick(self, number, sets=False):
        """A lake, and one of its names."""
        held = [
            (side, name)
            for side, model in enumerate(self.models)
            for name in (*model.collections, *(model.sets if sets else ()))
        ]
        return sorted(held)[number % len(held)]

    def episode(self, side, name, position):
        kept = self.models[side].kept(name)
        return kept[position % len(kept)].take, self.lakes[side].select(name)[[position % len(kept)]]

    def label(self, side, name, position, fate):
        (take, selection), number = self.episode(side, name, position), next(self.numbers)

        def effect(model):
            model.collections[name][take].label = number

        rival = "gc" if fate == "label" else fate  # a rival label would be older, with a larger number
        self.attempt(side, lambda: self.lakes[side].annotate(selection, label=number), effect, rival, name)

    def holds_any(self):
        return any(model.collections for model in self.models)

    @initialize()
    def start(self):
        self.append("a", 3, None)

    @rule(name=st.sampled_from("ab"), demos=st.integers(1, 3), fate=FATES)
    def append(self, name, demos, fate):
        self.files[path := self.new_path()] = name, [self.new_demo() for _ in range(demos)]
        self.ingest(path, fate)

    @precondition(lambda self: self.files)
    @rule(file=PICK, edits=st.lists(st.sampled_from(EDITS), min_size=1, max_size=3), fate=FATES)
    def edit_a_file(self, file, edits, fate):
        path = sorted(self.files)[file % len(self.files)]
        name, demos = self.files[path]
        for edit in edits:
            if edit == "copy":
                self.lakes[MAIN].ingest(shutil.copy(path, self.new_path()), name)
            if edit.startswith("rename"):
                del self.files[path]
                self.files[path := path.rename(self.new_path())] = name, demos
            if edit.endswith("grow"):
                demos.append(self.new_demo())
            if edit == "revise" and not self.models[MAIN].collections[name][demos[-1][0]].dropped:
                demos[-1] = demos[-1][0], next(self.numbers)
            if edit == "delete first" and len(demos) > 1:
                del demos[0]
            if edit == "reverse":
                demos.reverse()
            if edit == "record again":
                demos[:] = [self.new_demo() for _ in demos]
            self.ingest(path, fate)

    @precondition(holds_any)
    @rule(choice=PICK, position=PICK, fate=FATES)
    def annotate(self, choice, position, fate):
        self.label(*self.pick(choice), position, fate)

    @precondition(holds_any)
    @rule(choice=PICK, position=PICK, fate=FATES)
    def map(self, choice, position, fate):
        side, name = self.pick(choice)
        (take, selection), number = self.episode(side, name, position), next(self.numbers)

        def effect(model):
            model.collections[name][take].mapped = number

        self.attempt(side, lambda: selection.map(partial(stamp, number), store=True), effect, fate, name)

    @precondition(holds_any)
    @rule(choice=PICK, step=st.sampled_from([1, 2, -1]), fate=FATES)
    def freeze(self, choice, step, fate):
        (side, name), frozen = self.pick(choice), f"set{next(self.numbers)}"
        selection, held = (
            self.lakes[side].select(name)[::step],
            deepcopy(self.models[side].kept(name)[::step]),
        )
        self.attempt(
            side,
            lambda: selection.freeze(frozen),
            lambda model: model.sets.update({frozen: (name, held)}),
            fate,
            name,
        )

    @precondition(holds_any)
    @rule(choice=PICK, fate=FATES)
    def remove(self, choice, fate):
        side, name = self.pick(choice, sets=True)
        if any(name == collection for collection, _ in self.models[side].sets.values()):
            with pytest.raises(LakeError, match="the frozen set"):
                self.lakes[side].remove(name)
            return

        def effect(model):
            (model.sets if name in model.sets else model.collections).pop(name)

        self.readers[side].clear()
        self.attempt(side, lambda: self.lakes[side].remove(name), effect, fate, name)
        self.files = {path: file for path, file in self.files.items() if (MAIN, file[0]) != (side, name)}

    @precondition(holds_any)
    @rule(choice=PICK, position=PICK, fate=FATES)
    def drop(self, choice, position, fate):
        side, name = self.pick(choice)
        take, selection = self.episode(side, name, position)

        def effect(model):
            model.collections[name][take].dropped = True

        if len(self.models[side].kept(name)) > 1:
            self.attempt(side, lambda: self.lakes[side].drop(selection), effect, fate, name)

    @precondition(holds_any)
    @rule(choice=PICK, kill=KILLS)
    def copy(self, choice, kill):
        side, name = self.pick(choice, sets=True)
        ours, theirs = self.models[side], self.models[1 - side]
        collection, episodes = (
            ours.sets.get(name, [name])[0],
            sorted(ours.kept(name), key=partial(self.rank, side, name)),
        )
        # Whether a drop has gone along depends on which files were copied, which the model does not follow.
        if any(ours.collections[collection][each.take].dropped for each in episodes) or (
            side == LAPTOP
            and not {each.take for each in episodes} <= theirs.collections.get(collection, {}).keys()
        ):
            return

        def effect(model):
            model.receive(collection, episodes)
            model.sets |= {name: deepcopy(ours.sets[name])} if name in ours.sets else {}

        self.attempt(1 - side, lambda: self.lakes[side].copy(name, self.lakes[1 - side].root), effect, kill)

    def rank(self, side, name, episode):
        """Episodes arrive in the order of their collection."""
        model = self.models[side]
        return list(model.collections[model.sets.get(name, [name])[0]]).index(episode.take)

    @precondition(holds_any)
    @rule(choice=PICK)
    def open_readers(self, choice):
        side, name = self.pick(choice, sets=True)
        stock = intake.open_catalog(f"{self.lakes[side].root}/catalog.yaml")[name].read()
        episodes = deepcopy(self.models[side].kept(name))
        self.readers[side] += [(stock, episodes), (self.lakes[side][name].dataset(), episodes)]

    @precondition(holds_any)
    @rule(choice=PICK, options=st.sampled_from([{}, {}, {"keep": 2}, {"older_than": 0}]), fate=FATES)
    def collect(self, choice, options, fate):
        side, _ = self.pick(choice)
        if options:
            self.readers[side].clear()
        self.attempt(side, lambda: self.lakes[side].gc(**options), lambda model: None, fate)

    @invariant()
    def matches_the_model(self):
        for side, (lake, model) in enumerate(zip(self.lakes, self.models, strict=True)):
            if self.checked[side] != model and (model.collections or side == MAIN):
                assert through_lake(lake) == model.expected()
                assert_the_catalog_agrees(lake.root, model)
                for dataset, episodes in self.readers[side][-4:]:
                    assert_holds(dataset, episodes)
                self.checked[side] = deepcopy(model)


@pytest.mark.slow
def test_the_store_does_what_the_model_does(any_root):
    """$TABERO_LAKE_EXAMPLES runs more."""
    limits = settings(
        max_examples=int(os.environ.get("TABERO_LAKE_EXAMPLES", 3 if "://" in any_root else 8)),
        stateful_step_count=16,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with warnings.catch_warnings(action="ignore"):
        run_state_machine_as_test(partial(Store, any_root), settings=limits)
