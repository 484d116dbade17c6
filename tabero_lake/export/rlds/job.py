"""An RLDS export from start to end."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tabero_lake.episodes.columns import Feature
from tabero_lake.episodes.spills import Spiller
from tabero_lake.episodes.splits import TRAIN
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import LakeError, Unsupported, warn
from tabero_lake.export.carried import LEROBOT, METADATA, RLDS, Carried, with_own_time
from tabero_lake.export.clips import Clip
from tabero_lake.export.interfaces import write_interfaces
from tabero_lake.export.pictures import Shot
from tabero_lake.export.plan import Plan, Run, planned
from tabero_lake.export.provenance import provenance
from tabero_lake.export.rlds import layouts, openvla, records, tfds
from tabero_lake.export.rlds.options import RldsOptions, usable_name
from tabero_lake.export.stage import Stage
from tabero_lake.export.staging import Kind
from tabero_lake.export.summary import ExportSummary
from tabero_lake.physics.statistics import as_lists
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location, locate
from tabero_lake.sources.tfds import Leaf, leaves

_KIND = Kind("an RLDS dataset", f"{tfds.VERSION}/dataset_info.json", frozenset({tfds.VERSION}))
_PROVENANCE = f"{tfds.VERSION}/provenance.json"
# A guess, which only sets the size of the shards.
_JPEG_SHARE = 0.1
_TOO_LARGE = (
    "more than the 2 GiB that a TFRecord can hold; lower --image-size, or leave out cameras or fields"
)


def export(
    runner: Runner, selection: Tracks, out: Location, options: RldsOptions, force: bool
) -> ExportSummary:
    name = options.dataset_name or usable_name(selection.names[0])
    folder = locate((out / name).url)
    if not options.dataset_name:
        _check_name_is_ours(folder, selection.names[0])
    options = replace(options, dataset_name=name)
    layout = partial(layouts.libero, options)
    if options.layout == "standard":
        layout = partial(layouts.standard, with_own_time(selection, options))
    with planned(
        runner,
        selection,
        folder,
        _KIND,
        options,
        layout,
        force=force,
        needs_rate=False,
        validates_on_last=True,
        flags_last_step=not options.encodes,
    ) as plan:
        stage = plan.stage
        runs = plan.runs(
            sum(one.nbytes * (_JPEG_SHARE if one.kind == "rgb" else 1) for one in plan.features.values())
        )
        counts, firsts = Counter(run.split for run in runs), {run.split: run.number for run in reversed(runs)}
        shards = [
            tfds.shard_name(name, run.split, run.number - firsts[run.split], counts[run.split])
            for run in runs
        ]
        forms = partial(_forms, plan.stored_formats, _own_leaves(plan, options))
        sizes = plan.write(runs, partial(_write_shard, shards, forms), "Writing episodes")
        if plan.trained:
            statistics = plan.statistics(_described(plan.features), runs)
            stage.write_json(f"{tfds.VERSION}/statistics.json", as_lists(statistics))

        splits = {
            split: [
                (len(run.entries), size) for run, size in zip(runs, sizes, strict=True) if run.split == split
            ]
            for split in plan.splits
        }
        notes = (
            *_notes(plan),
            *write_interfaces(selection, plan, plan.features, tfds.VERSION, options),
        )
        stage.write_text(f"{tfds.VERSION}/register_openvla.py", _registration(plan, name, options))
        stage.write_json(_PROVENANCE, provenance(selection, options, plan, notes) | _lerobot_keys(plan))
        stage.write_json(
            f"{tfds.VERSION}/features.json", tfds.features_tree(plan.features, forms(plan.features))
        )
        stage.write_json(_KIND.marker, tfds.dataset_info(name, splits))
    summary = plan.summary(folder / tfds.VERSION, "RLDS", options.layout, name, notes)
    return replace(summary, features=tuple(key for key in summary.features if not key.startswith(METADATA)))


def _check_name_is_ours(folder: Location, collection: str) -> None:
    """Two collections may have one name in TFDS, as task-1 and task_1 do."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        other = json.loads((folder / _PROVENANCE).read())["selection"]["collections"][0]
        if other != collection and usable_name(other) == usable_name(collection):
            raise LakeError(
                f"{folder} holds the export of {other!r}, which has the same name in TFDS as {collection!r}; "
                "choose another with --dataset-name"
            )


def _own_leaves(plan: Plan, options: RldsOptions) -> dict[str, Leaf]:
    """How an RLDS dataset declared the features that it keeps."""
    if (own := Carried(plan.episodes[0], RLDS)).source != RLDS or options.encodes:
        return {}
    return {leaf.key: leaf for leaf in leaves(own.document("features.json"))}


def _forms(
    stored: Mapping[str, str | None], own: Mapping[str, Leaf], features: Mapping[str, Feature]
) -> dict[str, tfds.Form]:
    return {
        key: tfds.form_of(key, one, stored.get(key), own.get(tfds.full_key(key)))
        for key, one in features.items()
    }


def _described(features: Mapping[str, Feature]) -> dict[str, Feature]:
    """No RLDS trainer normalises by stored tactile statistics, and sorting them takes a fifth of the export."""
    return {key: one for key, one in features.items() if not key.startswith((layouts.TACTILE, METADATA))}


def _write_shard(
    shards: list[str],
    forms_of: Callable[[dict[str, Feature]], dict[str, tfds.Form]],
    stage: Stage,
    features: dict[str, Feature],
    run: Run,
    clips: list[Clip],
) -> int:
    spiller, size, forms = Spiller(_described(features)), 0, forms_of(features)
    exact = sum(one.nbytes for one in features.values() if one.kind != "rgb")
    with stage.opened(stage.folder / tfds.VERSION / shards[run.number]) as file:
        for entry, clip in zip(run.entries, clips, strict=True):
            if clip.length * exact > records.LARGEST_RECORD:
                raise Unsupported(f"{entry.episode.label}: {_TOO_LARGE}")
            values = clip.values(features)
            spiller.add(values)
            stored = {
                tfds.full_key(key): tfds.store_values(key, one, forms[key]) for key, one in values.items()
            }
            stored |= {
                tfds.full_key(key): tfds.store_pictures(one, forms[key]) for key, one in clip.pictures.items()
            }
            stored[tfds.INSTRUCTION] = (
                records.text_feature(entry.task, clip.length)
                if clip.tasks is None
                else records.bytes_feature(task.encode(errors="replace") for task in clip.tasks)
            )
            record = records.example(stored)
            if (length := records.size(record)) > records.LARGEST_RECORD:
                raise Unsupported(f"{entry.episode.label}: {_TOO_LARGE}")
            records.write_record(file, record)
            size += length
    run.spill(stage, spiller)
    return size


def _lerobot_keys(plan: Plan) -> dict[str, dict[str, str]]:
    """Where a camera of a LeRobot dataset went, so that it gets its name again on the way back."""
    own, views = Carried(plan.episodes[0], RLDS), plan.first.pictures.items()
    if own.source != LEROBOT:
        return {}
    return {"lerobot_keys": {key: own.path_of(view.camera) for key, view in views if isinstance(view, Shot)}}


def _notes(plan: Plan) -> Iterator[str]:
    yield from plan.notes()
    if TRAIN in plan.splits and "val" not in plan.splits:
        yield (
            "There is no split val, so OpenVLA holds out the last 5% of the episodes, to which each task gives "
            "its share; to choose them, export a set frozen with --split train=0.9,val=0.1"
        )


def _registration(plan: Plan, name: str, options: RldsOptions) -> str:
    observation = {
        key.removeprefix("observation/") for key in plan.features if key.startswith("observation/")
    }
    if options.layout == "libero":
        return openvla.libero_module(name, observation)
    # The episodes agree on the meaning of their features, and so on their encodings.
    used = plan.findings[0].conventions
    state, action = used["state_encoding"], used["action_encoding"]
    if "image" not in observation and any(one.is_picture for one in plan.features.values()):
        warn(
            "the export has no primary image, which OpenVLA trains on; assign one with --camera primary=NAME"
        )
    if (
        action == layouts.RECORDED
        or layouts.OTHERS in used
        or plan.features["action"].shape[0] > layouts.ONE_ARM
    ):
        reason = "keep their recorded meaning" if action == layouts.RECORDED else "move more than one arm"
        warn(f"the actions {reason}, so OpenVLA skips the dataset until you complete register_openvla.py")
        return openvla.incomplete_module(name, observation)
    if action == "joint_pos" and not options.action_encoding:
        warn("without an end-effector pose the actions are joint_pos, and OpenVLA skips datasets with those")
    return openvla.standard_module(name, observation, state, action)
