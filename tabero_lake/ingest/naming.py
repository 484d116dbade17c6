"""Corrections: what a user says of the signals of a collection, or of some of its episodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.scope import Part, Scope
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import LakeError, MissingSignal, Unsupported, UsageError, unknown_name, warn
from tabero_lake.model.bindings import (
    CAMERA,
    DERIVED,
    NO_GRIPPER,
    SIGNAL,
    VIDEO,
    Binding,
    arm_and_signal,
    check_signal,
    corrects,
    parse_binding,
    says_no_gripper,
)
from tabero_lake.model.corrections import corrected
from tabero_lake.physics.agreement import FARTHEST_JOINT, mostly_beyond, quarter_turns
from tabero_lake.recipes.names import is_new
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.recipes.signals import openness, signal
from tabero_lake.store.job import Job
from tabero_lake.store.repository import Repository
from tabero_lake.store.snapshot import Manifest, Snapshot

if TYPE_CHECKING:
    import pandas as pd

Named = Mapping[str, str | None]
_MOST_CHECKED_FRAMES = 1_000_000
_PAST_AN_END = 0.02  # of a gripper's range; less is noise


def tidied(named: Named, fields: set[str]) -> dict[str, str | None]:
    """Each text in its one spelling. None takes a name back."""
    if not isinstance(named, Mapping) or not all(
        isinstance(name, str) and isinstance(text, str | None) for name, text in named.items()
    ):
        raise UsageError(f"signals are named as in {{'joints': 'obs.q:degrees'}}; found {named!r:.60}")
    named = {name.removeprefix(SIGNAL): text for name, text in named.items()}
    for name in (name for name, text in named.items() if text is not None):
        check_signal(name)
    return {
        name: None if text is None else str(parse_binding(name, text, fields)) for name, text in named.items()
    }


def with_named(manifest: Manifest, named: Named, job: str, ids: set[str] | None = None) -> Manifest:
    """For these episodes, or for all. For each episode the latest word on a signal holds."""
    for name, text in named.items():
        if (told := _with_named(manifest, {name: text}, ids)) != manifest:
            manifest = told.dating(name, told.dates(name) | dict.fromkeys(ids or [None], job))  # type: ignore[list-item]
    return manifest


def _with_named(manifest: Manifest, named: Named, ids: set[str] | None) -> Manifest:
    for name, text in named.items():
        own, usual = manifest.excepted(name), manifest.signals.get(name, "")
        if text is None and not usual and not (own if ids is None else own.keys() & ids):
            raise UsageError(unknown_name("named signal", name, {**manifest.signals, **manifest.exceptions}))
        if ids is not None:
            earlier = {id_: own.get(id_, usual) for id_ in ids}
            texts = {each: _after(name, text, each) for each in set(earlier.values())} if text else {}
            new = {id_: texts.get(each) or (usual if own.get(id_) else "") for id_, each in earlier.items()}
            if text and usual in texts:
                _check_nothing_lapses(name, text, usual)
            manifest = manifest.excepting(name, new)
            continue
        text = text and _after(name, text, usual)
        if own and text and text == usual:
            continue
        if text and (count := sum(said not in ("", text) for said in own.values())):
            raise UsageError(
                f"{count} episodes were told their own {name}, which this would replace. Name it for the others with "
                f"--where, or take all back first with --unset {name}"
            )
        signals = {key: each for key, each in {**manifest.signals, name: text}.items() if each}
        manifest = replace(manifest, signals=signals).excepting(name, dict.fromkeys(own, text or ""))
    return manifest


def _check_nothing_lapses(name: str, text: str, usual: str) -> None:
    """Whoever corrects a few episodes may not know what was said of all."""
    if not corrects(usual):
        return
    new, old = (parse_binding(name, each, {each.partition(":")[0]}) for each in (text, usual))
    lapsed = [
        word for word in old.corrections if word.partition("=")[0].replace("unit", "units") not in new.amends
    ]
    if lapsed and new.field.replace("/", ".") == old.field.replace("/", "."):
        raise UsageError(
            f"the collection has {name}={usual}, and {text} would take its place in these episodes. Add "
            f"{','.join(lapsed)} if that still holds, or else its neutral value, such as lag=0 or scale=1"
        )


def _after(name: str, text: str, earlier: str) -> str:
    """With the conventions that the user gave the same source before."""
    if not earlier or not corrects(text) or says_no_gripper(name, earlier):
        return text
    new, old = (parse_binding(name, each, {each.partition(":")[0]}) for each in (text, earlier))
    return str(new.keeping(old)) if new.field.replace("/", ".") == old.field.replace("/", ".") else text


def check_replaced(base: Snapshot, snapshot: Snapshot) -> None:
    """What was said of one episode's values may be wrong for others, as when its file has been mended."""
    before = {record.id: index for index, record in enumerate(base.records.episodes)}
    for name in snapshot.manifest.exceptions:
        texts = snapshot.manifest.excepted(name)
        for index, record in enumerate(snapshot.records.episodes):
            if not texts.get(record.id) or record.id not in before:
                continue
            old, new = (
                Track(one, one.row) for one in (base.episodes[before[record.id]], snapshot.episodes[index])
            )
            sources = (
                parse_binding(name, texts[record.id], old.kind.sources).sources
                if old.revision != new.revision
                else []
            )
            for source in (
                each for each, _ in sources if not _starts_alike(old, new, old.kind.sources.get(each, each))
            ):
                raise LakeError(
                    f"{source} has changed in {old.label}, which was told {name}={texts[record.id]}, so nothing was "
                    f"ingested. Take that back with `tabero-lake signals {base.name} --unset {name} --where "
                    f'"episode_index = {old.index}"`, ingest again, and name it again if it still holds'
                )


def _starts_alike(old: Track, new: Track, name: str) -> bool:
    if video := old.videos.get(suffix := name.removeprefix(VIDEO)):
        return suffix in new.videos and new.videos[suffix].digest == video.digest
    if name not in old.fields or name not in new.fields:
        return name not in old.fields
    blocks = (
        [each.read(name, rows.start, rows.stop) for each in (old, new)] for rows in old.fields[name].blocks()
    )
    return all(
        np.array_equal(first, second, first.dtype.kind == second.dtype.kind == "f")
        for first, second in blocks
    )


def episodes_to_name(selection: Tracks) -> dict[str, set[str] | None]:
    for part in (part for part in selection.scope.parts if part.frozen):
        raise UsageError(
            f"{part.name!r} is a frozen set, which never changes; correct its collection, and freeze again"
        )
    if any(view and view.stretch for view in selection.views):
        raise UsageError(
            "a correction holds for a whole recording, and these are stretches; select the recordings"
        )
    return {
        str(name): set(ids) for name, ids in selection.table.groupby("collection", sort=False)["episode_id"]
    }


def name_signals(job: Job, repository: Repository, chosen: dict[str, set[str] | None], named: Named) -> None:
    """`chosen` has the ids of the episodes by collection, or None for all, now and later."""
    snapshots = []
    for name, ids in chosen.items():
        base = job.snapshot(name)
        if gone := sorted((ids or set()) - set(base.table["episode_id"])):
            raise LakeError(f"{name} episode {gone[0]} was dropped since it was selected; select again")
        tidy = tidied(
            named, {each for path, (own, _) in base.manifest.variables.items() for each in (path, own)}
        )
        if (manifest := with_named(base.manifest, tidy, job.id, ids)) != base.manifest:
            snapshots.append(job.write_snapshot(name, base.records, manifest))
            check_named(job, repository, snapshots[-1], tidy, ids)
    job.commit(*(partial(job.store_version, snapshot=each) for each in snapshots))


def check_named(
    job: Job, repository: Repository, snapshot: Snapshot, named: Named, ids: set[str] | None = None
) -> None:
    """Read each signal once in each kind of episode, so that what cannot hold fails now and not in a later job."""
    if not named:
        return
    pinned = job.ahead(snapshot)
    tracks = Tracks(Scope(repository, [Part(snapshot.name, {snapshot.name: pinned})]))
    tracks = tracks if ids is None else tracks[tracks.table["episode_id"].isin(ids).to_numpy()]
    for name in dict.fromkeys(
        [*named, *(name for example in tracks.examples for name in example.stored.named)]
    ):
        if name in named and (text := named[name]) and not says_no_gripper(name, text):
            _check_one(job, tracks, name, text, ids is not None)
        elif name not in named:
            # Another signal may have been made of what has changed.
            for example in (each for each in tracks.examples if SIGNAL in each.stored.named.get(name, "")):
                _recipe(example, name)


def _check_one(job: Job, tracks: Tracks, name: str, text: str, everywhere: bool) -> None:
    holders = []
    for places, example in zip(tracks.kinds, tracks.examples, strict=True):
        binding = parse_binding(name, text, example.kind.sources)
        computed = [source for source, _ in binding.sources if source.startswith(DERIVED)]
        holds = getattr(example.kind.bindings.get(name), "sources", None) == binding.sources
        if holds and all(source in example for source in computed):
            holders.append((example, places))
        elif computed and holds:
            _check_not_circular(job, example, name, computed)
            holders += [(example, places)] * everywhere
        elif everywhere:
            raise LakeError(f"{example.label}: {unknown_name('field', binding.field, example.names)}")
    if not holders:
        example = tracks[0]
        source = parse_binding(name, text, example.kind.sources).field
        known = dict.fromkeys(each for one in tracks.examples for each in one.names)
        raise LakeError(unknown_name("field", source, known))
    for example, places in holders:
        recipe = _recipe(example, name)
        example.take(
            recipe,
            range(min(example.num_frames, 1) if name.startswith(CAMERA) else min(example.num_frames, 1024)),
        )
        tared = [need for each in recipe.tree for need in each.inputs if need.first]
        first = max((need.first for need in tared if not need.recipe.streams), default=0)
        for episode in (
            (tracks[place] for place in places) if first > 1 or example.kind.may_lack_frames else ()
        ):
            if episode.num_frames and (not episode.valued(recipe) or first > episode.num_frames):
                if recipe.streams and first <= episode.num_frames:
                    raise UsageError(
                        f"{name}={text} has no value in any frame of {episode.label}; are they on one clock?"
                    )
                what = "tare" if first > episode.num_frames else "lag"
                raise UsageError(
                    f"{name}={text}: the {what} is longer than {episode.label}, of {episode.num_frames} frames"
                )
    if is_new(name) and corrects(text):
        _check_meant_as_new(holders[0][0], name, text)
    arm, own = arm_and_signal(name)
    every = (tracks[place] for _, places in holders for place in places)
    if own in ("gripper_opening", "gripper_command") and all(_outside_ends(each, arm, own) for each in every):
        raise UsageError(f"{name}={text} never comes between those ends; check the field's range")
    for example, _ in holders:
        _check_against_values(example, arm, own, text)


def _check_against_values(episode: Track, arm: str, name: str, text: str) -> None:
    """A user's word settles what is merely unusual. These are slips."""
    signals = episode.signals.on(arm)
    if name not in ("joints", "action") or episode.num_frames > _MOST_CHECKED_FRAMES:
        return
    binding, values = signals.binding(name), episode.peek(signal(signals, name)).astype(float)
    said = f"{signals.key(name)}={text}"
    if name == "joints" or binding.form == "joint_positions":
        angles = np.delete(values, list(signals.action_grippers) if name == "action" else [], axis=1)
        # An action's last column may be a gripper that is not named yet.
        angles = angles[:, : -1 if name == "action" else None]
        if not (binding.unit or binding.units or binding.scale) and mostly_beyond(angles, 4 * FARTHEST_JOINT):
            raise UsageError(
                f"{said} reaches {np.nanmax(np.abs(angles)):.3g} rad in {episode.label}; add degrees, or scale=1 if "
                "it really turns so far"
            )
    elif signals.action_kind == "absolute_pose" and "turn" not in binding.amends:
        with suppress(Unsupported):
            target, seen = (episode.peek(signal(signals, each)) for each in ("action_target", "ee_rotation"))
            if turn := quarter_turns("xyzw", target[:, 3:], "xyzw", seen):
                raise UsageError(
                    f"{said} is turned by {turn:g} degrees about the tool's z axis in {episode.label}. Add "
                    f"turn={turn + binding.turn:g} if its controller steers that frame, or else turn={binding.turn:g}"
                )


def _check_meant_as_new(episode: Track, name: str, text: str) -> None:
    """A correction under a name of its own reaches no job."""
    signals, source = episode.signals, episode.signals.field_of(name)
    if name in signals.cameras:
        raise UsageError(f"{name} is a camera, and is corrected as {CAMERA}{name}={text}")
    for other in (
        each for each in signals.kind.bindings if not is_new(each) and signals.field_of(each) == source
    ):
        if (
            str(source) in episode.fields
            and signals.binding(name).sources[0][1] == signals.binding(other).sources[0][1]
        ):
            warn(
                f"{SIGNAL}{name} is a new name; the jobs read {source} as {other}, so correct that to reach them"
            )


def _recipe(episode: Track, name: str) -> Recipe:
    arm, own = arm_and_signal(name)
    whole_name = name.startswith(CAMERA) or is_new(name)
    try:
        return episode.recipe(SIGNAL + name) if whole_name else signal(episode.signals.on(arm), own)
    except MissingSignal as error:
        # Its advice is the very command that is running.
        raise MissingSignal(str(error).partition(". Name its field")[0]) from None


def _check_not_circular(job: Job, episode: Track, name: str, sources: list[str]) -> None:
    for source in sources if episode.collection in job.state.collections else ():
        digests = job.pinned(episode.collection).digests(source)
        if (
            digests is not None
            and episode.index < len(digests)
            and source not in episode
            and digests.notna().iloc[episode.index]
        ):
            raise UsageError(
                f"{name} would be made of itself, in a circle: {source} was computed from a signal that this changes. "
                "Compute it from the recorded field, or give the result a new name"
            )


def _outside_ends(episode: Track, arm: str, name: str) -> bool:
    """Whether a gripper's values never come between its closed and open ends, and go well past one."""
    found = episode.peek(openness(episode.signals.on(arm), name))
    found = found[np.isfinite(found)]
    beyond = np.abs(found - 0.5) - 0.5
    return bool(len(np.unique(found > 0.5)) == 1 and beyond.min() >= 0 and beyond.max() > _PAST_AN_END)


def signal_table(snapshot: Snapshot) -> pd.DataFrame:
    import pandas as pd

    counts: Counter[tuple[str, str, str | None, str | None]] = Counter()
    topics = counts.copy()
    for episode in snapshot.episodes:
        sources = episode.storage.sources(episode.record)
        for name, binding in corrected(episode.record.bindings, episode.named, sources).items():
            if isinstance(binding, Binding):
                field, *joined = (sources.get(source, source) for source, _ in binding.sources)
                text = str(replace(binding, field=field, joined=tuple(joined), frame=""))
                counts[name, text, binding.frame or None, binding.evidence or None] += 1
            else:
                counts[name, "none" if binding == NO_GRIPPER else f"ambiguous: {binding}", None, None] += 1
        for clock in dict.fromkeys(field.clock for field in episode.record.layout if field.clock):
            if about := episode.record.facts.get("_topics", {}).get(topic := clock.rpartition("/")[0]):
                evidence = f"{about['type']}{', not decoded' * about['undecoded']}; {about['clock']}"
                topics[f"topic {topic}", sources[clock], None, evidence] += 1
    rows = [(name, text, count, *more) for (name, text, *more), count in (counts + topics).items()]
    return pd.DataFrame(rows, columns=["signal", "binding", "episodes", "frame", "evidence"])
