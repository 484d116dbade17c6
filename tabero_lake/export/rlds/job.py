"""An RLDS export from start to end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tabero_lake.episodes.spills import Spill, Spiller, gather
from tabero_lake.errors import Unsupported, warn
from tabero_lake.export.plan import Entry, Plan, Target, planned
from tabero_lake.export.rlds import layouts, openvla, records, tfds
from tabero_lake.export.rlds.options import RldsOptions, usable_name
from tabero_lake.export.staging import Kind
from tabero_lake.export.summary import ExportSummary
from tabero_lake.export.survey import listed
from tabero_lake.physics.statistics import as_lists
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location

if TYPE_CHECKING:
    from tabero_lake.episodes.selection import Selection

_KIND = Kind("an RLDS dataset", f"{tfds.VERSION}/dataset_info.json", frozenset({tfds.VERSION}))
# The column of the episode table behind each entry of `episode_metadata`.
_METADATA = {
    "standard": {
        "file_path": "source_file",
        "demo": "source_demo",
        "collection": "collection",
        "episode_id": "episode_id",
    },
    "libero": {"file_path": "source_file"},
}
# A guess, which only sets the size of the shards.
_JPEG_SHARE = 0.1
_TOO_LARGE = (
    "more than the 2 GiB that a TFRecord can hold; lower --image-size, or leave out cameras or fields"
)


def export(
    runner: Runner, selection: Selection, out: Path, options: RldsOptions, force: bool
) -> ExportSummary:
    name = options.dataset_name or usable_name(selection.names[0])
    options, metadata = replace(options, dataset_name=name), _METADATA[options.layout]
    layout = partial(layouts.standard if options.layout == "standard" else layouts.libero, options)
    folder = (out / name).resolve()
    with planned(runner, selection, folder, _KIND, options, layout, force=force, needs_rate=False) as plan:
        stage, features = plan.target.stage, plan.target.features
        pixels = sum(one.nbytes for one in features.values() if one.kind == "rgb")
        exact = sum(one.nbytes for one in features.values()) - pixels
        if large := [
            entry.episode for entry in plan.entries if entry.length * exact > records.LARGEST_RECORD
        ]:
            raise Unsupported(f"{listed(large)}: {_TOO_LARGE}")
        runs = plan.files(exact + pixels * _JPEG_SHARE)
        write = partial(_write_shard, plan.target, name, metadata, len(runs))
        written = runner.map(write, enumerate(runs), label="Writing episodes")
        statistics = gather(
            runner,
            {key: one for key, one in features.items() if not key.startswith(layouts.TACTILE)},
            [spills for spills, _ in written],
        )

        tree = tfds.features_tree(features | {"language_instruction": tfds.TEXT}, list(metadata))
        info = tfds.dataset_info(name, [len(run) for run in runs], sum(size for _, size in written))
        stage.write_text(f"{tfds.VERSION}/register_openvla.py", _registration(plan, name, options))
        stage.write_json(f"{tfds.VERSION}/statistics.json", as_lists(statistics))
        stage.write_json(f"{tfds.VERSION}/provenance.json", plan.provenance)
        stage.write_json(f"{tfds.VERSION}/features.json", tree)
        stage.write_json(_KIND.marker, info)
    return ExportSummary(
        folder / tfds.VERSION,
        "RLDS",
        options.layout,
        name,
        len(plan.entries),
        plan.frames,
        plan.target.fps,
        tuple(features),
    )


def _write_shard(
    target: Target, name: str, metadata: dict[str, str], count: int, shard: tuple[int, Sequence[Entry]]
) -> tuple[Spill, int]:
    number, entries = shard
    # No RLDS trainer normalises by stored tactile statistics, and sorting them takes a fifth of the export.
    spiller = Spiller(
        {key: one for key, one in target.features.items() if not key.startswith(layouts.TACTILE)}
    )
    path = target.stage.folder / tfds.VERSION / tfds.shard_name(name, number, count)
    size = 0
    with target.stage.writing(path) as temporary, temporary.open("wb") as file:
        for entry in entries:
            clip = target.layout(entry.episode)
            values = clip.values(target.features)
            spiller.add(values)
            stored = {f"steps/{key}": tfds.store_values(one) for key, one in values.items()}
            stored |= {f"steps/{key}": tfds.store_pictures(one) for key, one in clip.pictures.items()}
            stored["steps/language_instruction"] = records.text_feature(entry.task, entry.length)
            for key, column in metadata.items():
                stored[f"episode_metadata/{key}"] = records.text_feature(entry.episode.row[column] or "", 1)
            record = records.example(stored)
            if records.size(record) > records.LARGEST_RECORD:
                raise Unsupported(f"{entry.episode.label}: {_TOO_LARGE}")
            records.write_record(file, record)
            size += records.size(record)
    path = target.stage.scratch / f"spill-{number}"
    with target.stage.writing(path) as temporary, temporary.open("wb") as file:
        spiller.write(file)
    return Spill(Location(path), sum(entry.length for entry in entries)), size


def _registration(plan: Plan, name: str, options: RldsOptions) -> str:
    observation = {key.removeprefix("observation/") for key in plan.target.features if "/" in key}
    if options.layout == "libero":
        return openvla.libero_module(name, observation)
    # The survey has shown that all episodes share their encodings.
    used = plan.provenance["conventions"][0]
    if "image" not in observation and any(one.is_picture for one in plan.target.features.values()):
        warn(
            "the export has no primary image, which OpenVLA trains on; assign one with --camera primary=NAME"
        )
    if used["action_encoding"] == "joint_pos" and not options.action_encoding:
        warn("without an end-effector pose the actions are joint_pos, and OpenVLA skips datasets with those")
    return openvla.standard_module(name, observation, used["state_encoding"], used["action_encoding"])
