"""Everything that is decided before workers write, so that their number cannot change the result."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import msgspec
import numpy as np

from tabero_lake.episodes.agreement import check_sizes
from tabero_lake.episodes.columns import Feature, common, with_real_actions, with_usable_frames
from tabero_lake.episodes.identity import identity
from tabero_lake.episodes.spills import Spill, Spiller, gather
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, cut_to_videos, for_each
from tabero_lake.errors import LakeError
from tabero_lake.export.clips import Clip, Layout
from tabero_lake.export.labels import by_split, label, trained_on
from tabero_lake.export.options import Options
from tabero_lake.export.pictures import stored_format
from tabero_lake.export.stage import Stage
from tabero_lake.export.staging import Kind, staged
from tabero_lake.export.summary import ExportSummary, path_of
from tabero_lake.export.survey import Finding, agreed_features, check_left_out, inspected
from tabero_lake.model.bindings import CAMERA, DERIVED, SIGNAL
from tabero_lake.model.version import __version__
from tabero_lake.physics.statistics import Statistics
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location

# The size of a data file, roughly, and so the work and the memory of one task.
FILE_BYTES = 48 * 2**20
_EPISODES_PER_FILE = 250
_REFUSED = "refused"


@dataclass(frozen=True)
class Entry:
    """An episode's place in the export. Its length is the most that it can have, until it is written."""

    episode: Track
    number: int
    first_frame: int
    length: int
    task: str
    split: str


@dataclass(frozen=True)
class Run:
    """The episodes of one writing task, which all belong to one split."""

    number: int
    entries: Sequence[Entry]
    counted: bool  # in the statistics
    first: tuple[Clip, Finding] | None = None  # its first episode, if that is converted already

    @property
    def split(self) -> str:
        return self.entries[0].split

    @property
    def span(self) -> slice:
        return slice(self.entries[0].number, self.entries[-1].number + 1)

    def spill(self, stage: Stage, spiller: Spiller) -> None:
        if self.counted:
            with stage.opened(stage.scratch / f"spill-{self.number}") as file:
                spiller.write(file)


# Writes a run's clips with these features, and returns what it has to tell, as JSON.
Writer = Callable[[Stage, dict[str, Feature], Run, list[Clip]], Any]


class Plan:
    """`features` are the first episode's until `write` has found those of all. `trained` are the splits that the
    statistics are of."""

    def __init__(
        self,
        runner: Runner,
        stage: Stage,
        layout: Layout,
        entries: list[Entry],
        fps: float | None,
        trained: list[str],
        leave_out: Sequence[str],
    ) -> None:
        self.runner, self.stage, self.layout, self.entries, self.fps = runner, stage, layout, entries, fps
        self.trained, self.episodes = trained, [entry.episode for entry in entries]
        ((clip, finding, self.stored_formats),) = runner.map(
            partial(_first, layout), self.episodes[:1], "Checking"
        )
        if clip is None or set(leave_out) - set(finding.optional):
            others = for_each(runner, partial(_finding, layout), self.episodes[1:], "Checking")
            check_left_out(leave_out, [finding, *others])
            agreed_features(self.episodes, [finding, *others])
        assert clip
        firsts = list({each.collection: each for each in reversed(self.episodes)}.values())
        if len(firsts) > 1 and "as recorded" in finding.conventions.values():
            for name in ("signal.state", "signal.action"):
                runner.map(partial(check_sizes, name), [firsts])
        self.first, self.features, self.findings = clip, finding.features, [finding]

    @property
    def frames(self) -> int:
        return sum(entry.length for entry in self.entries)

    @property
    def splits(self) -> dict[str, range]:
        groups = {name: list(group) for name, group in groupby(self.entries, lambda entry: entry.split)}
        return {name: range(group[0].number, group[-1].number + 1) for name, group in groups.items()}

    def runs(self, bytes_per_frame: float) -> list[Run]:
        runs: list[Run] = []
        for split, numbers in self.splits.items():
            entries = self.entries[numbers.start : numbers.stop]
            weights = (max(one.length * bytes_per_frame, FILE_BYTES / _EPISODES_PER_FILE) for one in entries)
            for part in batches(entries, weights, FILE_BYTES):
                runs.append(Run(len(runs), part, split in self.trained))
        return [replace(runs[0], first=(self.first, self.findings[0])), *runs[1:]]

    def write(self, runs: list[Run], writer: Writer, label: str) -> list[Any]:
        """Convert, check and write every run. Raise Unsupported unless all episodes convert and agree."""
        (self.stage.scratch / _REFUSED).remove()
        results = self._attempt(runs, writer, label)
        if any(result["written"] is None for result in results):
            # A later episode holds a feature in a wider type than the first, which is known only now.
            results = self._attempt(runs, writer, label)
        if any(result["written"] is None for result in results):
            raise LakeError("a task of an earlier export to this place has interfered; run it again")
        lengths = [length for result in results for length in result["lengths"]]
        self.entries = [replace(one, length=n) for one, n in zip(self.entries, lengths, strict=True)]
        return [result["written"] for result in results]

    def statistics(self, features: dict[str, Feature], runs: list[Run]) -> dict[str, Statistics]:
        """Of the features that the runs have spilled."""
        frames = {
            run.number: sum(one.length for one in self.entries[run.span]) for run in runs if run.counted
        }
        spills = [Spill(self.stage.scratch / f"spill-{number}", rows) for number, rows in frames.items()]
        return gather(self.runner, features, spills)

    def notes(self) -> list[str]:
        converted = dict.fromkeys(finding.conventions.get("converted") for finding in self.findings)
        return [
            f"The state and the action hold converted values: {what}. A policy's inputs and outputs need the same"
            for what in converted
            if what
        ] + [
            "No episode is for training, so the export has no statistics; use those of the training part"
        ] * (not self.trained)

    def summary(
        self, folder: Location, title: str, layout: str, name: str, notes: tuple[str, ...]
    ) -> ExportSummary:
        splits = {split: len(numbers) for split, numbers in self.splits.items()}
        sizes = len(self.entries), self.frames, self.fps
        return ExportSummary(
            path_of(folder), title, layout, name, *sizes, tuple(self.features), splits, notes
        )

    def _attempt(self, runs: list[Run], writer: Writer, label: str) -> list[dict[str, Any]]:
        work = partial(_convert, self.layout, self.features, writer)
        types = " ".join(feature.dtype for feature in self.features.values())
        results = self.stage.map(self.runner, work, runs, label, stamp=types)
        self.findings = []
        for result in results:
            distinct = msgspec.convert(result["findings"], list[Finding])
            self.findings += [distinct[number] for number in result["which"]]
        self.features = agreed_features(self.episodes, self.findings)
        return results


@contextmanager
def planned(
    runner: Runner,
    selection: Tracks,
    folder: Location,
    kind: Kind,
    options: Options,
    layout: Layout,
    *,
    force: bool,
    needs_rate: bool,
    validates_on_last: bool = False,
    flags_last_step: bool = False,
) -> Iterator[Plan]:
    """Check the selection and yield the plan. What the block writes to its stage then becomes `folder`.

    With `flags_last_step`, the export tells its readers that the last step's action may be invalid.
    """
    selection.decided()
    episodes, splits = by_split(
        cut_to_videos(selection) if options.cut_to_videos else selection, validates_on_last
    )
    tasks, fps = label(episodes, options, needs_rate)
    episodes = with_usable_frames(episodes, partial(_cameras_shown, layout))
    episodes = episodes if flags_last_step else list(map(with_real_actions, episodes))
    lengths = [
        len(range(max(0, each.usable.start), each.usable.stop)) - options.shifts(each) for each in episodes
    ]
    places = zip(episodes, accumulate(lengths, initial=0), lengths, tasks, splits, strict=False)
    entries = [Entry(episode, number, *rest) for number, (episode, *rest) in enumerate(places)]  # type: ignore[arg-type]
    job = job_digest(selection, episodes, [asdict(options), tasks, splits, fps, FILE_BYTES])
    with staged(runner, folder, kind, force, job) as stage:
        yield Plan(runner, stage, layout, entries, fps, trained_on(selection, splits), options.leave_out)


def job_digest(selection: Tracks, episodes: Sequence[Track], settings: Any) -> str:
    """It changes with anything that may change an export's bytes."""
    pins = [pinned.pin for pinned in selection.pins.values()]
    sources = [
        (pin.version.folder, [one for kind, one in pin.results.items() if DERIVED in kind]) for pin in pins
    ]
    settings = settings, identity(dict(selection.own_names))
    digest = hashlib.sha256(repr((__version__, sources, settings)).encode())
    for each in episodes:
        digest.update(repr((each.revision, each.view, each.row)).encode())
    return digest.hexdigest()[:32]


def _cameras_shown(layout: Layout, episode: Track) -> list[Recipe]:
    with np.errstate(invalid="ignore"):
        cameras = layout(episode).cameras
    return [episode.recipe(SIGNAL + CAMERA + each.name) for each in cameras if each.binding.lag or each.clock]


def _first(layout: Layout, episode: Track) -> tuple[Clip | None, Finding, dict[str, str | None]]:
    """With the format in which each of its cameras is kept, where an export can take that."""
    ((clip, finding),) = inspected(layout, [episode])
    return clip, finding, {key: stored_format(one) for key, one in clip.pictures.items()} if clip else {}


def _finding(layout: Layout, episode: Track) -> Finding:
    return next(inspected(layout, [episode]))[1]


def _convert(
    layout: Layout, features: dict[str, Feature], writer: Writer, stage: Stage, run: Run
) -> dict[str, Any]:
    """Once any task has met a fault, the others only look for more, so that the refusal comes soon."""
    converted: list[tuple[Clip | None, Finding]] = [run.first] if run.first else []
    converted += inspected(layout, (entry.episode for entry in run.entries[len(converted) :]))
    findings: list[Finding] = []
    which = []
    for _, finding in converted:
        if finding not in findings:
            findings.append(finding)
        which.append(findings.index(finding))
    clips = [clip for clip, _ in converted if clip]
    shared = {
        key: common([features.get(key), *(finding.features.get(key) for finding in findings)])
        for key in set(features).union(*(finding.features for finding in findings))
    }
    written = None
    if len(clips) < len(converted) or None in shared.values():
        (stage.scratch / _REFUSED).write(b"")
    elif all(one and one.dtype == features[key].dtype for key, one in shared.items()):
        written = None if (stage.scratch / _REFUSED).exists() else writer(stage, features, run, clips)
    return {
        "findings": [asdict(finding) for finding in findings],
        "which": which,
        "lengths": [clip.length for clip in clips],
        "written": written,
    }
