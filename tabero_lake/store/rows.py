"""The rows of the episode table, as plain values."""

from collections import Counter
from typing import Any

from tabero_lake.model.columns import RESULT_COLUMN
from tabero_lake.store.records import EpisodeRecord, Records, SourceRecord

COLUMNS = {
    "collection": "string",
    "episode_index": "int64",
    "episode_id": "string",
    "source_file": "string",
    "source_demo": "string",
    "source_format": "string",
    "suite": "string",
    "task_id": "Int64",
    "language": "string",
    "success": "boolean",
    "num_frames": "int64",
    "frame_start": "int64",
    "fps": "float64",
    "robot": "string",
    "pose_form": "string",
    "root_pose_order": "string",
    "action_kind": "string",
    "gripper_convention": "string",
    "image_orientation": "string",
    "observation_timing": "string",
    "asset_name": "string",
    "fem_metric_id": "string",
    "video_status": "string",
    "video_note": "string",
}
# The columns that a label may correct. The recorded value then has this prefix.
OVERRIDABLE, RECORDED = ("language", "success"), "recorded_"
# The label alone. Where a dataset changes the instruction midway, even one that repeats the first corrects it.
LANGUAGE_LABEL = "language_label"
_VIDEO_FAULTS = ("failed", "unreadable", "unconfirmed", "wrong_length", "missing")
_UNCONFIRMED = (
    "the videos may be another demo's. If the replay ran one environment, ingest again with --videos-in-order; "
    "otherwise give them their demos' numbers, and keep one HDF5 file for each folder of videos"
)


def is_of_split(fact: str) -> bool:
    return fact.startswith("mask_") or fact == "source_split"


def lacking_splits(record: EpisodeRecord, facts: dict[str, Any]) -> dict[str, Any]:
    """What the same demo says of its dataset's splits elsewhere, and this episode does not. Held out stays so."""
    own = record.facts | record.told
    return {
        name: said
        for name, said in facts.items()
        if is_of_split(name) and said not in (None, own.get(name))
        if own.get(name) is None or (said not in (False, "train") and own[name] in (False, "train"))
    }


def rate_of_videos(record: EpisodeRecord) -> float | None:
    """One that contradicts the rate which is assumed for its recorder. Videos are often encoded at any rate."""
    assumed = record.facts.get("default_fps")
    rates = (video.fps for video in record.videos.values() if video.frames == record.num_frames)
    return next((rate for rate in rates if assumed and rate and abs(rate - assumed) > 0.01 * assumed), None)


def episode_row(record: EpisodeRecord, source: SourceRecord) -> dict[str, Any]:
    """The built-in columns that do not depend on the episode's place."""
    facts = record.facts | {name: said for name, said in record.told.items() if is_of_split(name)}
    facts |= {name: record.said[name] for name in OVERRIDABLE if name in record.said}
    row = {name: facts.get(name) for name in COLUMNS}
    row |= {name: value for name, value in facts.items() if not name.startswith("_")}
    faults = dict.fromkeys(record.missing_videos, "missing")
    faults |= {name: video.status for name, video in record.videos.items() if video.status != "ok"}
    notes = [
        f"{name}: {record.videos[name].frames} frames for {record.num_frames} steps"
        if fault == "wrong_length"
        else f"{name}: {fault}"
        for name, fault in sorted(faults.items())
    ]
    notes += [_UNCONFIRMED] * ("unconfirmed" in faults.values())
    default_fps = row.pop("default_fps", None)
    if rate_of_videos(record):
        default_fps = None
    return row | {
        "episode_id": record.id,
        "source_file": source.path.encode(errors="backslashreplace").decode(),
        "source_demo": record.demo,
        "source_format": source.format,
        "language": facts.get("language")
        or record.told.get("task")
        or source.task
        or record.said.get("task"),
        "num_frames": record.num_frames,
        "fps": facts.get("fps")
        or record.told.get("fps")
        or source.fps
        or record.said.get("fps")
        or default_fps,
        "video_status": min(
            faults.values(), key=_VIDEO_FAULTS.index, default="ok" if record.videos else None
        ),
        "video_note": "; ".join(notes) or None,
    }


def episode_rows(collection: str, records: Records) -> list[dict[str, Any]]:
    rows = []
    frame_start = 0
    for index, record in enumerate(records.episodes):
        place = {"collection": collection, "episode_index": index, "frame_start": frame_start}
        rows.append(episode_row(record, records.sources[record.source]) | place)
        frame_start += record.num_frames

    # SQL ignores the case of a column's name.
    taken = {name.lower() for row in rows for name in row}
    # Attributes that differ only in case share a column, unless some episode has both.
    spellings = {tuple(record.short_attrs) for record in records.episodes}
    clashing = {
        name for names in spellings for name, count in Counter(map(str.lower, names)).items() if count > 1
    }
    columns: dict[str, str] = {}
    for row, record in zip(rows, records.episodes, strict=True):
        for name, value in record.short_attrs.items():
            if name in COLUMNS and name != "num_frames" and (row[name] == value or name == "success"):
                continue
            if (key := name if name.lower() in clashing else name.lower()) not in columns:
                column = name
                while not column or column.lower() in taken or _is_result_column(column):
                    column = f"attr_{column}"
                columns[key] = column
                taken.add(column.lower())
            row[columns[key]] = value
    return rows


def _is_result_column(name: str) -> bool:
    """A recorded attribute must never pass for a result in --where."""
    return not name.startswith("attr_") and bool(
        RESULT_COLUMN.fullmatch(name.lower()) or name.lower().endswith("_peak")
    )
