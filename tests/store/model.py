"""What two lakes should hold, as plain lists, and what they do hold through `Lake` and through stock readers."""

from copy import deepcopy
from dataclasses import dataclass, field

import intake
import numpy as np
import pandas as pd


@dataclass
class Episode:
    """Every number comes from one counter, so a larger one is newer."""

    take: int  # tells the demo, and seeds its joints
    value: int  # of every element of its actions; a revision has another
    label: int | None = None
    mapped: int | None = None  # what `map` stored, as a column and as an array
    dropped: bool = False
    copied: bool = False


@dataclass
class Model:
    collections: dict = field(default_factory=dict)  # name -> take -> Episode
    sets: dict = field(default_factory=dict)  # name -> (collection, episodes)

    def kept(self, name):
        if name in self.sets:
            return self.sets[name][1]
        return [episode for episode in self.collections[name].values() if not episode.dropped]

    def expected(self):
        names = (*self.collections, *self.sets)
        return {name: [(each.value, each.label, each.mapped) for each in self.kept(name)] for name in names}

    def ingest(self, name, demos):
        episodes = self.collections.setdefault(name, {})
        for take, value in demos:
            if (episode := episodes.setdefault(take, Episode(take, value))).value != value:
                episode.value, episode.mapped = value, None

    def receive(self, name, episodes):
        held = self.collections.setdefault(name, {})
        for ours in deepcopy(episodes):
            ours.copied = True
            if (theirs := held.setdefault(ours.take, ours)).dropped:
                continue
            if theirs.copied and theirs.value < ours.value:
                theirs.value, theirs.mapped = ours.value, None
            theirs.label = max(theirs.label or 0, ours.label or 0) or None
            if theirs.value == ours.value:
                theirs.mapped = max(theirs.mapped or 0, ours.mapped or 0) or None


def arrays_of(take, value):
    frames = 3 + take % 3
    return {
        "actions": np.full((frames, 2), value, "f4"),
        "obs/q": np.random.default_rng(take).random((frames, 2)),
    }


def through_lake(lake):
    state, found = lake._repository.log.state(), {}
    for name in (*state.collections, *state.sets):
        found[name] = []
        for episode in lake.select(name):
            (value,), mapped = np.unique(episode["actions"]), episode.row.get("mapped")
            assert ("derived.series" in episode) == (mapped is not None)
            assert mapped is None or episode["derived.series"].tolist() == [mapped] * episode.num_frames
            found[name].append((int(value), episode.row.get("label"), mapped))
    return found


def assert_the_catalog_agrees(root, model):
    catalog, tables = intake.open_catalog(f"{root}/catalog.yaml"), {}
    assert {name for name in catalog if "." not in name} - {"episodes"} == model.expected().keys()
    for name, rows in model.expected().items():
        episodes, dataset = model.kept(name), catalog[f"{name}.direct"].read()
        tables[name] = table = catalog[f"{name}.episodes"].read()
        assert _plain(table) == [row[1:] for row in rows]
        assert_holds(dataset, episodes)
        assert table["frame_start"].tolist() == dataset["frame_start"].values.tolist()
        assert table["episode_id"].tolist() == dataset["episode_id"].values.tolist()
        assert set(dataset["collection"].values.tolist()) == {model.sets.get(name, [name])[0]}
        if f"{name}.derived.series" in list(catalog):
            mapped = np.repeat([each.mapped or np.nan for each in episodes], table["num_frames"])
            np.testing.assert_array_equal(catalog[f"{name}.derived.series"].read()["derived.series"], mapped)
    if model.collections:
        every = catalog["episodes"].read()
        for name in model.collections:
            assert _plain(every[every["collection"] == name]) == _plain(tables[name])


def assert_holds(dataset, episodes):
    for path in ("actions", "obs/q"):
        expected = np.concatenate([arrays_of(each.take, each.value)[path] for each in episodes])
        np.testing.assert_array_equal(dataset[path.replace("/", ".")].values, expected)


def _plain(table):
    cells = table.reindex(columns=["label", "mapped"]).to_numpy(object)
    return [tuple(None if pd.isna(cell) else cell for cell in row) for row in cells]
