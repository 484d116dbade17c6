"""Corrections, views, recipes and labels, composed at random, against plain loops over the recorded arrays."""

import pickle
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pytest

import tabero_lake
from tabero_lake import LakeWarning
from tests.core.bench import LENGTHS
from tests.export.reading import read_lerobot
from tests.recorders import frame_number

SOURCES = {
    "state": {
        "obs.q": lambda demo: demo["obs/q"],
        "obs.q[:3]+obs.width": lambda demo: np.column_stack([demo["obs/q"][:, :3], demo["obs/width"]]),
        "derived.doubled": lambda demo: 2 * demo["obs/q"],
    },
    "net_force": {"obs.force": lambda demo: demo["obs/force"]},
    "taxels": {"obs.skin": lambda demo: demo["obs/skin"], "obs.skin[-5:]": lambda demo: demo["obs/skin"]},
    "action": {"actions": lambda demo: demo["actions"]},
    "camera.eye": {"obs.eye": lambda demo: np.arange(len(demo["actions"]))},
}
WORDS = {"action": ["joint_deltas"], "camera.eye": ["upright"]}
EYE = "signal.camera.eye"


@dataclass(frozen=True)
class Correction:
    source: str
    lag: int = 0
    tare: int = 0
    scale: float = 1
    offset: float = 0

    def text(self, signal):
        words = [f"{word}={value}" for word, value in vars(self).items() if word != "source" and value]
        return (
            f"{self.source}:{','.join(WORDS.get(signal, []) + [word for word in words if word != 'scale=1'])}"
        )

    def values(self, signal, demo):
        rows = SOURCES[signal][self.source](demo).astype(float)
        bias = rows[: self.tare].mean(axis=0) if self.tare else 0
        last = len(rows) - 1
        return np.array(
            [
                (rows[min(max(t + self.lag, 0), last)] - bias) * self.scale + self.offset
                for t in range(last + 1)
            ]
        )


@dataclass(frozen=True)
class Seen:
    """An episode in view: frame f shows the recorded frame start + f * step."""

    number: int
    demo: dict
    told: dict
    grasps: list
    task: str
    start: int
    stop: int
    step: int = 1

    @property
    def count(self):
        return len(range(self.start, self.stop, self.step))

    def at(self, frame):
        return self.start + frame * self.step

    def valued(self, name):
        """Its frames, with their history, in which the name has a value."""
        signal = {"change": "state", "signal.squeeze": "net_force", "first": "taxels"}.get(name, name[7:])
        lag, length = self.told[signal].lag if signal in self.told else 0, len(self.demo["actions"])
        ahead = (self.step - 1) * (signal == "action" and lag > 0)
        frames = range(-(self.start // self.step), self.count)
        return [f for f in frames if self.at(f) + lag >= 0 and self.at(f) + ahead + lag < length]

    def value(self, name, frame):
        if name == "change":
            earlier = max(min(frame - 1, self.valued(name)[-1]), self.valued(name)[0])
            now = max(min(frame, self.valued(name)[-1]), self.valued(name)[0])
            return self.value("signal.state", now) - self.value("signal.state", earlier)
        if name == "first":
            return self.value("signal.taxels", frame)[0]
        if name == "signal.squeeze":
            return 2 * np.abs(self.value("signal.net_force", frame)[:, 2]).min()
        if name == "range.grasp":
            return any(start <= self.at(frame) < stop for start, stop in self.grasps)
        if name == "row.success":
            return self.number != 1
        rows = self.told[name[7:]].values(name[7:], self.demo)
        if name == "signal.action":
            return rows[self.at(frame) : min(self.at(frame + 1), self.stop)].sum(axis=0)
        return rows[self.at(frame)]

    def usable(self, names):
        return sorted(set.intersection(*(set(self.valued(name)) for name in names)))


@tabero_lake.recipe(state=("signal.state", [-1, 0]))
def change(state):
    return state[:, 1] - state[:, 0]


def corrected(lake, rng):
    usual = {signal: Correction(next(iter(sources))) for signal, sources in SOURCES.items()}
    lake.name_signals("arm", {signal: each.text(signal) for signal, each in usual.items()})
    told = [dict(usual) for _ in LENGTHS]
    for _ in range(5):
        signal = str(rng.choice(list(SOURCES)))
        new = Correction(str(rng.choice(list(SOURCES[signal]))), int(rng.integers(-2, 3)))
        if signal not in WORDS:
            new = replace(
                new, tare=int(rng.choice([0, 4])), scale=rng.choice([1, 0.5]), offset=rng.choice([0, -2.0])
            )
        # Episodes whose states are made of different fields do not mix, so those are told together.
        some = sorted(rng.choice(3, 2, replace=False)) if signal != "state" and rng.random() < 0.6 else None
        if some is None:
            lake.name_signals("arm", {signal: None})
        text = new.text(signal)
        # What the collection was told lapses only by name.
        for word in ("lag=0", "tare=0", "scale=1", "offset=0") if some else ():
            if word.partition("=")[0] not in text and (signal not in WORDS or word == "lag=0"):
                text += ("," if ":" in text.replace("[:", "") else ":") + word
        lake.name_signals("arm" if some is None else lake.select("arm")[some], {signal: text})
        for number in some or range(3):
            told[number][signal] = new
    return told


def viewed(lake, demos, told, rng):
    seen = []
    for number, demo in enumerate(demos):
        start = int(rng.integers(0, 8))
        lake.annotate(lake.select("arm")[number], range_grasp=(start, start + 5))
        seen.append(Seen(number, demo, told[number], [(start, start + 5)], "wipe", 0, len(demo["actions"])))
    selection = lake.select("arm")
    if rng.random() < 0.7:
        cuts = [
            (int(rng.integers(0, 3)), int(rng.integers(8, 11)), length - int(rng.integers(0, 2)))
            for length in LENGTHS
        ]
        for number, (first, middle, end) in enumerate(cuts):
            lake.annotate(selection[number], range_trial=[(first, middle), (middle, end)])
        lake.annotate(lake.select("arm").during("trial")[1::2], language="rinse")
        selection = lake.select("arm").during("trial")
        seen = [
            replace(whole, start=start, stop=stop, task=task)
            for whole, (first, middle, end) in zip(seen, cuts, strict=True)
            for start, stop, task in ((first, middle, "wipe"), (middle, end, "rinse"))
        ]
    if rng.random() < 0.5:
        selection, seen = selection.resample(5), [replace(each, step=2) for each in seen]
    if rng.random() < 0.3:
        selection.freeze("kept")
        lake.name_signals("arm", {"taxels": "obs.skin:scale=100"})
        selection = lake.select("kept")
    return selection.with_names({"change": change, "first": "signal.taxels[0]"}), seen


def same(found, expected, name):
    if name == EYE:
        found = np.reshape(
            [frame_number(each) for each in found.reshape(-1, *found.shape[-3:])], found.shape[:-3]
        )
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), atol=1e-5, err_msg=name)


@pytest.mark.parametrize("seed", range(16))
def test_an_episode_a_dataset_samples_and_an_export_agree_with_plain_loops(bench, tmp_path, seed):
    (lake, demos), rng = bench, np.random.default_rng(seed)
    warnings.simplefilter("ignore", LakeWarning)
    lake.select("arm").map(lambda episode: {"doubled": 2 * episode["obs.q"]}, store=True)
    selection, seen = viewed(lake, demos, corrected(lake, rng), rng)
    names = [
        *(f"signal.{name}" for name in (*SOURCES, "squeeze")),
        "change",
        "first",
        "range.grasp",
        "row.success",
    ]

    for name in names:
        expected = [[each.value(name, frame) for frame in range(each.count)] for each in seen]
        for episode, rows in zip(selection, expected, strict=True):
            same(episode[name], rows, name)
            same(episode.read(name, 1, 3), rows[1:3], name)
        dataset = selection.dataset([name], chunks=None if seed % 2 else 7)
        same(dataset[name].to_numpy(), [row for rows in expected for row in rows], name)

    offsets = {str(name): rng.integers(-6, 7, 3).tolist() for name in rng.choice(names, 4, replace=False)}
    samples = (
        pickle.loads(pickle.dumps(selection.samples(offsets))) if seed % 2 else selection.samples(offsets)
    )
    frames = [(each, frame) for each in seen for frame in each.usable(offsets) if frame >= 0]
    batch = samples[:]
    assert batch["recorded_frame"].tolist() == [each.at(frame) for each, frame in frames]
    assert batch["task"].tolist() == [each.task for each, _ in frames]
    for name, steps in offsets.items():
        for number, (each, frame) in enumerate(frames):
            usable = each.usable([name])
            padded = [frame + step not in usable for step in steps]
            rows = np.array(
                [each.value(name, min(max(frame + step, usable[0]), usable[-1])) for step in steps]
            )
            rows[np.array(padded) & (name == "signal.action")] = 0
            same(batch[name][number], rows, name)
            assert batch[f"{name}_is_pad"][number].tolist() == padded

    keys = {"observation.state": "signal.state", "action": "signal.action", "observation.images.eye": EYE}
    keys |= {
        "observation.tactile.net_force": "signal.net_force",
        "change": "change",
        "range.grasp": "range.grasp",
    }
    lake.export_lerobot(selection, tmp_path / "out", include=["change", "range.grasp"])
    for exported, each in zip(read_lerobot(tmp_path / "out"), seen, strict=True):
        assert exported["task"] == each.task
        for key, name in keys.items():
            rows = [each.value(name, frame) for frame in each.usable(keys.values()) if frame >= 0]
            same(np.asarray(exported[key]).squeeze(), np.squeeze(rows), name)
