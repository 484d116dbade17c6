"""Everything that is decided before workers write, so that their number cannot change the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabero_lake import __version__
from tabero_lake.episodes.columns import Feature
from tabero_lake.export.clips import Layout
from tabero_lake.export.labels import label
from tabero_lake.export.options import Options
from tabero_lake.export.staging import Kind, Stage, staged
from tabero_lake.export.survey import survey
from tabero_lake.runtime.cluster import Runner, batches

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.selection import Selection

# The size of a data file, roughly, and so the work and the memory of one task.
FILE_BYTES = 48 * 2**20
_EPISODES_PER_FILE = 250


@dataclass(frozen=True)
class Entry:
    """An episode's place in the export."""

    episode: Episode
    number: int
    first_frame: int
    length: int
    task: str
    task_number: int


@dataclass(frozen=True)
class Target:
    """What each writing task needs to know."""

    stage: Stage
    layout: Layout
    features: dict[str, Feature]
    fps: float | None


@dataclass(frozen=True)
class Plan:
    target: Target
    entries: list[Entry]
    provenance: dict[str, Any]

    @property
    def frames(self) -> int:
        return self.entries[-1].first_frame + self.entries[-1].length

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(entry.task for entry in self.entries))

    def files(self, bytes_per_frame: float) -> list[list[Entry]]:
        weights = (max(one.length * bytes_per_frame, FILE_BYTES / _EPISODES_PER_FILE) for one in self.entries)
        return batches(self.entries, weights, FILE_BYTES)


@contextmanager
def planned(
    runner: Runner,
    selection: Selection,
    folder: Path,
    kind: Kind,
    options: Options,
    layout: Layout,
    *,
    force: bool,
    needs_rate: bool,
) -> Iterator[Plan]:
    """Check the selection and yield the plan. What the block writes to its stage then becomes `folder`."""
    episodes = list(selection)
    tasks, fps = label(episodes, options, needs_rate)
    with staged(folder, kind, force) as stage:
        # Only a folder made just now shows that a worker shares this disk, and not merely its paths.
        runner.check_visible([stage.folder])
        found = survey(runner, episodes, layout)
        numbers = {task: number for number, task in enumerate(dict.fromkeys(tasks))}
        places = zip(episodes, accumulate(found.lengths, initial=0), found.lengths, tasks, strict=False)
        entries = [Entry(one[0], number, *one[1:], numbers[one[3]]) for number, one in enumerate(places)]
        target = Target(stage, layout, found.features, fps)
        yield Plan(target, entries, _provenance(selection, options, target, entries, found.conventions))


def _provenance(
    selection: Selection,
    options: Options,
    target: Target,
    entries: list[Entry],
    conventions: list[dict[str, str]],
) -> dict[str, Any]:
    """It holds no time and no root, so that the same lake and options give the same bytes anywhere."""
    distinct: dict[tuple[tuple[str, str], ...], int] = {}
    sources = [
        {
            "exported_index": entry.number,
            "exported_frames": entry.length,
            **_source(entry.episode),
            "conventions": distinct.setdefault(tuple(used.items()), len(distinct)),
        }
        for entry, used in zip(entries, conventions, strict=True)
    ]
    return {
        "generator": f"tabero-lake {__version__}",
        "lake_versions": selection.versions,
        "selection": {"collections": selection.names, "where": selection.condition},
        "options": asdict(options),
        "fps": target.fps,
        "features": {key: feature.meaning for key, feature in target.features.items() if feature.meaning},
        "conventions": [dict(used) for used in distinct],
        "episodes": sources,
    }


def _source(episode: Episode) -> Mapping[str, Any]:
    row = episode.row
    return {
        "collection": episode.collection,
        "episode_index": int(episode.index),
        "episode_id": episode.id,
        "revision": episode.revision,
        **{name: row[name] for name in ("source_file", "source_demo", "source_format")},
        "success": row["success"],
    }
