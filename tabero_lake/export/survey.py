"""The first pass of an export: every episode is converted and checked before anything is written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.columns import Feature
from tabero_lake.errors import Unsupported, warn
from tabero_lake.export.clips import Clip, Layout
from tabero_lake.runtime.cluster import Runner, batches

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode

_FRAMES_PER_TASK = 12_000
_NAMED_EPISODES, _LISTED_PROBLEMS = 5, 10


@dataclass(frozen=True)
class Survey:
    features: dict[str, Feature]
    lengths: list[int]
    conventions: list[dict[str, str]]


@dataclass(frozen=True)
class _Finding:
    problem: str | None = None
    length: int = 0
    features: dict[str, Feature] = field(default_factory=dict)
    conventions: dict[str, str] = field(default_factory=dict)
    omissions: list[str] = field(default_factory=list)


def survey(runner: Runner, episodes: Sequence[Episode], layout: Layout) -> Survey:
    """Raise Unsupported unless all episodes convert and agree."""
    work = batches(episodes, (episode.num_frames for episode in episodes), _FRAMES_PER_TASK)
    results = runner.map(partial(_inspect_all, layout), work, label="Checking")
    findings = [finding for result in results for finding in result]
    failed, incomplete = defaultdict(list), defaultdict(list)
    for episode, finding in zip(episodes, findings, strict=True):
        if finding.problem:
            failed[finding.problem].append(episode)
        for omission in finding.omissions:
            incomplete[omission].append(episode)
    _refuse([f"{listed(group)}: {problem}" for problem, group in failed.items()])

    features, problems = {}, []
    for key in dict.fromkeys(key for finding in findings for key in finding.features):
        variants = defaultdict(list)
        for episode, finding in zip(episodes, findings, strict=True):
            variants[finding.features.get(key)].append(episode)
        if feature := _common(list(variants)):
            features[key] = feature
        else:
            problems.append(_disagreement(key, variants))
    _refuse(problems)
    for omission, group in incomplete.items():
        warn(f"{listed(group)}: {omission}")
    return Survey(features, [one.length for one in findings], [one.conventions for one in findings])


def listed(episodes: Sequence[Episode]) -> str:
    labels = [episode.label for episode in episodes[:_NAMED_EPISODES]]
    rest = len(episodes) - len(labels)
    return ", ".join(labels) + (f" and {rest} more" if rest else "")


def _inspect_all(layout: Layout, episodes: Sequence[Episode]) -> list[_Finding]:
    return [_inspect(layout, episode) for episode in episodes]


def _inspect(layout: Layout, episode: Episode) -> _Finding:
    try:
        with np.errstate(invalid="ignore"):
            clip = layout(episode)
    except Unsupported as error:
        return _Finding(str(error).removeprefix(episode.label).lstrip(": "))
    return _Finding(
        next(_non_finite(clip), None), clip.length, clip.features, clip.conventions, clip.omissions
    )


def _non_finite(clip: Clip) -> Iterator[str]:
    advice = "leave such episodes out with --where"
    for key, column in clip.columns.items():
        if column.values.dtype.kind == "f" and not (finite := np.isfinite(column.values)).all():
            frame, *place = np.argwhere(~finite)[0].tolist()
            found = column.values[(frame, *place)]
            where = f" ({column.names[place[0]]})" if column.names else ""
            yield f"{key}{where} is non-finite ({found}) at frame {frame}; {advice}"
    for key, pictures in clip.pictures.items():
        if pictures.feature.kind == "depth":
            for frame, depths in enumerate(pictures.frames()):
                if not np.isfinite(depths).all():
                    yield f"{key} is non-finite at frame {frame}; {advice}, or the camera with --camera"


def _common(variants: list[Feature | None]) -> Feature | None:
    present = [variant for variant in variants if variant]
    if (
        len(present) < len(variants)
        or len({replace(variant, dtype="", names=None) for variant in present}) > 1
    ):
        return None
    # Where arms of different lengths are padded to one, the longest names the columns.
    fullest = min(present, key=lambda variant: sum(name.startswith("pad") for name in variant.names or ()))
    return replace(fullest, dtype=np.result_type(*(variant.dtype for variant in present)).name)


def _disagreement(key: str, variants: dict[Feature | None, list[Episode]]) -> str:
    cases = [
        f"shape {feature.shape}{feature.meaning and f' ({feature.meaning})'} in {listed(episodes)}"
        if feature
        else f"missing in {listed(episodes)}"
        for feature, episodes in list(variants.items())[:_NAMED_EPISODES]
    ]
    example = next(feature for feature in variants if feature)
    if example.is_picture:
        other = "choose cameras with --camera or --no-cameras" if None in variants else "set --image-size"
    else:
        other = "leave it out with --vision-only" if "tactile" in key else "export them separately"
    lines = [f"the episodes disagree on {'the camera ' * example.is_picture}{key}:", *cases]
    return "\n  ".join([*lines, f"select matching episodes with --where, or {other}"])


def _refuse(problems: list[str]) -> None:
    if problems:
        rest = len(problems) - _LISTED_PROBLEMS
        raise Unsupported("\n".join(problems[:_LISTED_PROBLEMS] + [f"and {rest} more problems"] * (rest > 0)))
