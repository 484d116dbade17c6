"""What is wrong with an episode, and whether the episodes of an export agree."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from tabero_lake.episodes.agreement import explained
from tabero_lake.episodes.columns import Feature, common
from tabero_lake.episodes.gaps import uneven_frames
from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported, UsageError, unknown_name
from tabero_lake.export.clips import Clip, Layout
from tabero_lake.model.agreement import difference
from tabero_lake.model.clocks import SECOND
from tabero_lake.model.values import is_number
from tabero_lake.store.episode import read_together

_HELD_BYTES = 2**19
_NAMED_EPISODES, _LISTED_CASES, _LISTED_PROBLEMS, _LISTED_LOSSES = 3, 3, 2, 8


@dataclass(frozen=True)
class Finding:
    problem: str | None = None
    features: dict[str, Feature] = field(default_factory=dict)
    conventions: dict[str, str] = field(default_factory=dict)
    # As in `Losses`.
    optional: list[str] = field(default_factory=list)
    lost: dict[str, str] = field(default_factory=dict)
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)


def inspected(layout: Layout, episodes: Iterable[Track]) -> Iterator[tuple[Clip | None, Finding]]:
    """Each episode converted, unless it has a problem."""
    for _, (first, *others) in groupby(episodes, lambda each: (each.kind, bool(each.view))):
        for episode in (first, *others):
            # A state and an action are made of the same few fields. A view may show little of them.
            episode.room = 0 if episode.view else _HELD_BYTES
            try:
                found = _inspect(layout, episode)
                if episode is first:
                    _read_ahead([*first.held], others)
            finally:
                episode.room = 0
                episode.held.clear()
            yield found


def _read_ahead(names: list[str], episodes: list[Track]) -> None:
    """Episodes of one kind need the same fields, and a read for all of them costs little more than one for each."""
    wanted = []
    for episode in episodes:
        fields = {name: episode.kind.fields[name] for name in names}
        numbers = {name: one for name, one in fields.items() if one.per_frame and is_number(one.dtype)}
        if 0 < sum(one.with_frames(episode.length).nbytes for one in numbers.values()) <= _HELD_BYTES:
            wanted += [(episode, name, one.path) for name, one in numbers.items()]
    found = read_together((episode.stored, path) for episode, _, path in wanted)
    for (episode, name, _), values in zip(wanted, found, strict=True):
        assert values is not None
        episode.held[name] = values


def _inspect(layout: Layout, episode: Track) -> tuple[Clip | None, Finding]:
    try:
        with np.errstate(invalid="ignore"):
            _check_even_frames(episode)
            clip = layout(episode)
    except Unsupported as error:
        return None, Finding(str(error).removeprefix(episode.label).lstrip(": "))
    problem, lost = next(_non_finite(clip), None), clip.losses.unasked
    finding = Finding(problem, clip.features, clip.conventions, clip.losses.optional, lost, clip.sources)
    return None if problem or lost else clip, finding


def agreed_features(episodes: Sequence[Track], findings: Sequence[Finding]) -> dict[str, Feature]:
    """Raise Unsupported unless all episodes convert and agree."""
    failed = _grouped(episodes, [finding.problem for finding in findings])
    _refuse([(f"{listed(group)}: {problem}", group) for problem, group in failed.items() if problem])
    features, problems = {}, []
    for key in dict.fromkeys(key for finding in findings for key in finding.features):
        variants = _grouped(episodes, [finding.features.get(key) for finding in findings])
        if feature := common(list(variants)):
            features[key] = feature
        else:
            problems.append((_disagreement(key, variants), min(variants.values(), key=len)))
    _refuse(problems)
    _refuse_losses(episodes, findings)
    return features


def check_left_out(names: Sequence[str], findings: Sequence[Finding]) -> None:
    """An episode that has a problem has not told its names."""
    known = dict.fromkeys(name for finding in findings for name in finding.optional)
    if all(finding.features for finding in findings) and (odd := [one for one in names if one not in known]):
        raise UsageError(f"--leave-out: {unknown_name('name', odd[0], known)}")


def listed(episodes: Sequence[Track]) -> str:
    first, *others = episodes
    labels = [
        f"episode {one.index}" if one.collection == first.collection and not one.view else one.label
        for one in others[: _NAMED_EPISODES - 1]
    ]
    rest = len(others) - len(labels)
    return ", ".join([first.label, *labels]) + (f" and {rest} more" if rest else "")


def _check_even_frames(episode: Track) -> None:
    """An export shows its frames evenly, so one that a camera missed would speed the robot up."""
    if (frames := uneven_frames(episode)).size:
        raise Unsupported(
            "its frames tick with a camera that drops pictures or changes its rate, first before frame "
            f"{frames[0]}, which would change the robot's speed; give it even frames with `tabero-lake ingest --fps "
            f"{max(1, round(SECOND / episode.period))} --replace`, which drops its labels, or leave it out with --where"
        )


def _grouped(episodes: Sequence[Track], keys: Sequence[Any]) -> dict[Any, list[Track]]:
    groups = defaultdict(list)
    for episode, key in zip(episodes, keys, strict=True):
        groups[key].append(episode)
    return groups


def _non_finite(clip: Clip) -> Iterator[str]:
    advice = "leave such episodes out with --where"
    for key, column in clip.columns.items():
        if column.values.dtype.kind == "f" and not (finite := np.isfinite(column.values)).all():
            frame, *place = np.argwhere(~finite)[0].tolist()
            found = column.values[(frame, *place)]
            where = f" ({column.names[place[0]]})" if column.names and place else ""
            yield f"{key}{where} is non-finite ({found}) at frame {frame}; {advice}"
    for key, pictures in clip.pictures.items():
        if pictures.feature.kind == "depth" and pictures.feature.dtype.startswith("float"):
            for frame, depths in enumerate(pictures.frames()):
                if not np.isfinite(depths).all():
                    cure = f"--leave-out {pictures.cameras[0].name}"
                    yield f"{key} is non-finite at frame {frame}; {advice}, or the camera with {cure}"


def _disagreement(key: str, variants: dict[Feature | None, list[Track]]) -> str:
    features = [feature for feature in variants if feature]
    first, *others = ((variants[one][0], one.about) for one in features)
    for second in others if None not in variants and not features[0].is_picture else ():
        # Another kind of value is told best with its shape.
        if (found := difference(first[1], second[1])) and found.aspect != "kind":
            return explained(key, first, second, found)
    lacking, is_picture = variants.get(None, []), features[0].is_picture
    broken = [one for one in lacking if is_picture and any(v.status != "ok" for v in one.videos.values())]

    def case(feature: Feature | None) -> str:
        if feature is None:
            if broken:
                return f"unusable in {listed(broken)}, where {broken[0].row['video_note']}"
            return f"missing in {listed(lacking)}"
        what = feature.meaning
        return f"shape {feature.shape}{what and f' ({what})'} in {listed(variants[feature])}"

    if any(video.status == "wrong_length" for one in broken for video in one.videos.values()):
        other = "cut each episode to its shortest video with --cut-to-videos"
    elif is_picture:
        other = "choose cameras with --leave-out NAME or --no-cameras" if lacking else "set --image-size"
    else:
        other = "leave it out with --vision-only" if "tactile" in key else "export them separately"
    cases = map(case, list(variants)[:_LISTED_CASES])
    lines = [f"the episodes disagree on {'the camera ' * is_picture}{key}:", *cases]
    return "\n  ".join([*lines, f"select matching episodes with --where, or {other}"])


def _refuse_losses(episodes: Sequence[Track], findings: Sequence[Finding]) -> None:
    groups = defaultdict(list)
    for episode, finding in zip(episodes, findings, strict=True):
        for loss in finding.lost.items():
            groups[loss].append(episode)
    options = " ".join(dict.fromkeys(f"--leave-out {shlex.quote(name)}" for name, _ in groups))
    problems = [(f"{listed(group)} would lose {name}: {why}", group) for (name, why), group in groups.items()]
    _refuse(
        problems, _LISTED_LOSSES, f"to export without {'it' if len(groups) == 1 else 'them'}, add {options}"
    )


def _refuse(problems: list[tuple[str, list[Track]]], most: int = _LISTED_PROBLEMS, *cures: str) -> None:
    if problems:
        lines = [text for text, _ in problems[:most]]
        if rest := len(problems) - len(lines):
            lines.append(f"and {rest} more problem{'s' * (rest > 1)}, which --json lists")
        error = Unsupported("\n".join([*lines, *cures]))
        error.details = {
            "problems": [
                {
                    "problem": text,
                    "episodes": [{"collection": e.collection, "episode_index": e.index} for e in group],
                }
                for text, group in problems
            ]
        }
        raise error
