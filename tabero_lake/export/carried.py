"""Episodes that came from a LeRobot or RLDS dataset, whose own columns are carried into an export."""

import base64
import json
import re
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from tabero_lake.episodes.columns import Column, Rows, picked
from tabero_lake.episodes.footage import Footage
from tabero_lake.episodes.signals import Signals
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, for_each
from tabero_lake.errors import Unsupported
from tabero_lake.export import fields
from tabero_lake.export.clips import Losses
from tabero_lake.export.options import Options
from tabero_lake.export.pictures import Shot
from tabero_lake.model.bindings import Binding, arm_and_signal
from tabero_lake.model.corrections import video_name
from tabero_lake.model.fields import INSTRUCTION_FIELDS, Field
from tabero_lake.model.values import json_object, unpack
from tabero_lake.recipes.motion import OUTCOMES
from tabero_lake.recipes.names import INSTRUCTION
from tabero_lake.recipes.pictures import Fit
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.recipes.signals import SIGNALS
from tabero_lake.recipes.sourcing import sourced
from tabero_lake.runtime.location import Location
from tabero_lake.sources.adapters.base import nested
from tabero_lake.sources.adapters.datasets import mapping
from tabero_lake.sources.adapters.lerobot import OUTCOME_COLUMNS
from tabero_lake.sources.container import META
from tabero_lake.sources.lerobot import BOOKKEEPING
from tabero_lake.store.records import Note

Chosen = TypeVar("Chosen", bound=Options)
LEROBOT, RLDS = "lerobot", "rlds"
_STATE_KEYS = {LEROBOT: "observation.state", RLDS: "observation/state"}
METADATA = "episode_metadata/"
NOTES = f"{METADATA}notes"  # what a LeRobot dataset says of the episode, as JSON
PERSISTENT, EVENTS = "language_persistent", "language_events"
_REBUILT_FILES = re.compile(r"(info|provenance|modality|interface(-\d+)?)\.json|tasks|.*stats.*")
_LARGEST_NOTE = 4096  # values
_COUNTERS = ("frame_index", "episode_index", "index", "task_index", "timestamp")
_TIME_TOLERANCE = 1e-4


def format_of(episode: Track) -> str | None:
    return found if (found := episode.row["source_format"]) in INSTRUCTION_FIELDS else None


def with_own_time(selection: Tracks, options: Chosen) -> Chosen:
    """An export's timestamps only count frames. Where a dataset's say more, they are included beside them."""
    episodes = [one.whole for one in selection[(selection.table["source_format"] == LEROBOT).to_numpy(bool)]]
    timed = len(episodes) == len(selection) and all("timestamp" in one.fields for one in episodes)
    if (
        timed
        and "timestamp" not in options.include
        and any(for_each(selection.runner, _has_own_time, episodes, "Reading times"))
    ):
        return replace(options, include=(*options.include, "timestamp"))
    return options


def _has_own_time(episode: Track) -> bool:
    regular = np.arange(episode.num_frames) / (episode.row["fps"] or np.nan)
    return not np.allclose(episode.read("timestamp").ravel(), regular, rtol=1e-6, atol=_TIME_TOLERANCE)


def shot_of(options: Options, rows: Rows, camera: Footage) -> Shot:
    shot, own = Shot(camera, rows.frames, Fit(options.image_size)), Carried(rows.episode, LEROBOT)
    if camera.kind != "depth" or own.source != LEROBOT:
        return shot
    stated = nested(own.document("info.json"), "features", own.path_of(camera), "info", "depth_unit")
    return replace(shot, unit="m" if shot.quantisation else str(stated or ""))


def _without_forces(action: Column) -> Column:
    """Our own exports name them so."""
    kept = [place for place, name in enumerate(action.names or ()) if not name.startswith("force_")]
    if action.names is None or len(kept) == len(action.names):
        return action
    return replace(
        action,
        values=action.values[:, kept],
        names=tuple(action.names[at] for at in kept),
        parts=(),
        source=picked(action.source, kept),
    )


@lru_cache(16)
def _files(folder: Location, extras: Note) -> dict[str, str]:
    """Those that describe a dataset. Its episodes share the note, which is then read once."""
    return {name: unpack(text) for name, text in extras.read(folder)["attrs"].get(META, {}).items()}


@lru_cache(16)
def _document(folder: Location, extras: Note, name: str) -> dict[str, Any]:
    return json_object(_files(folder, extras).get(name))


@lru_cache(16)
def _tables(folder: Location, extras: Note) -> dict[str, bytes]:
    return {
        f"meta/{name}": base64.b64decode(text)
        if name.endswith(".parquet")
        else text.encode(errors="surrogateescape")
        for name, text in _files(folder, extras).items()
        if not _REBUILT_FILES.fullmatch(name)
    }


def _holds_numbers(note: Any) -> bool:
    if isinstance(note, dict | list):
        return any(map(_holds_numbers, note.values() if isinstance(note, dict) else note))
    return type(note) in (int, float)


class Carried:
    """An episode's own columns, under the keys that they have in the format `to`. What has no place there is added
    to `losses`. An episode that came from no dataset has no `source`, and no documents, tables or tasks."""

    def __init__(self, episode: Track, to: str, losses: Losses | None = None) -> None:
        self.episode, self.to, self.source = episode, to, format_of(episode)
        self._losses = losses or Losses()
        self._dataset = episode.stored.storage.folder, episode.stored.source.extras

    def document(self, name: str) -> dict[str, Any]:
        """One of the dataset's own JSON files. It is shared, and must not be changed."""
        return _document(*self._dataset, name) if self.source else {}

    @property
    def is_foreign(self) -> bool:
        """Whether it goes back to the format that another writer gave it."""
        return self.source == self.to and not self._provenance

    def columns(self, rows: Rows, options: Options) -> dict[str, Column]:
        signals = self.episode.signals
        cameras = {camera.field for camera in signals.cameras.values()}
        names, columns = self._provenance.get("columns", {}), {}
        corrected = self._corrected(signals)
        for name, field in self.episode.kind.fields.items():
            path = field.path
            if name in cameras or self._is_rebuilt(path) or (options.vision_only and "tactile" in path):
                continue
            if not field.per_frame:
                if not (self._is_metadata(field) or options.includes(name)):
                    self._losses.add(
                        name, f"it has no row for each frame; --include {name} repeats a single one"
                    )
                continue
            if not self._fits(name, self.episode.read(name, 0, 1)):
                continue
            values = fields.per_frame(rows, name)
            recipe, source = corrected.get(name, (None, name))
            if recipe:
                values = rows.acted(recipe) if recipe.merge else rows.observed(recipe)
                values = values.reshape(len(rows), *field.shape[1:])
            values = self._as_shown(signals, rows, name, values)
            labels = (field.axes[0].labels if field.axes else None) or names.get(path)
            labels = tuple(labels) if labels and values.shape[1:] == (len(labels),) else None
            column = Column(values, "", labels, about=rows.paired.meaning(name), source=source)
            if path in self.annotations:
                column = Column(self._texts(values))
            columns[self.key(path)] = column
        # The two are their fields unchanged, unless the user has said more about them.
        for signal, key in (("state", _STATE_KEYS[self.to]), ("action", "action")):
            wanted = key in columns or (
                self.source != self.to and signals.field_of(signal) not in self._losses.asked
            )
            if signals.has(signal) and wanted:
                columns[key] = fields.column(rows, f"signal.{signal}")
        if options.vision_only and "action" in columns:
            columns["action"] = _without_forces(columns["action"])
        return columns

    def metadata(self) -> dict[str, Column]:
        """What an RLDS episode holds beside its steps, each as one row."""
        if self.source == LEROBOT:
            return {NOTES: Column(np.array([json.dumps(self.notes())], object))}
        found = {}
        for name, field in self.episode.fields.items():
            if self._is_metadata(field) and self._fits(
                name, row := self.episode.read(name).reshape(1, *field.shape)
            ):
                row = fields.exportable(name, row)
                if name.endswith("success") and row.size == 1 and row.dtype != object:
                    row = fields.as_outcome(row, self.episode.row["success"])
                found[METADATA + field.path.removeprefix(METADATA).removeprefix("episode:")] = Column(row)
        return found

    def notes(self) -> dict[str, Any]:
        """What its dataset's table of episodes, or its `episode_metadata`, says of it."""
        episode = self.episode
        if self.source == RLDS:
            found = {key.replace("/", "."): one.values.tolist()[0] for key, one in self.metadata().items()}
            found |= json_object(found.pop(NOTES.replace("/", "."), None))
        else:
            # `episode.attrs()` would read the dataset's own files again for each episode.
            packed = nested(episode.stored.record.attrs.read(self._dataset[0]), "meta", "episode")
            found = json_object(packed and unpack(packed))
        found = {key: one for key, one in found.items() if key != "tasks" and not BOOKKEEPING.fullmatch(key)}
        if isinstance(found.get("success"), bool) and episode.row["success"] is not None:
            found["success"] = episode.row["success"]
        for key, note in found.items() if episode.view else ():
            if isinstance(note, dict | list) and _holds_numbers(note):
                self._losses.add(key, "this note may count the recorded frames, which the selection changes")
        return {key: note for key, note in found.items() if self._losses.keeps(key)}

    def tables(self) -> dict[str, bytes]:
        """A LeRobot dataset's further files, such as its table of subtasks, by their paths."""
        found = _tables(*self._dataset) if self.source == LEROBOT else {}
        for name, content in found.items():
            if self.to == RLDS:
                self._losses.add(name, "RLDS has no place for such a file")
            elif b"episode_index" in content:
                self._losses.add(name, "it refers to episodes by their numbers, which an export changes")
        return {name: content for name, content in found.items() if self._losses.keeps(name)}

    def no_cameras(self) -> set[str]:
        """Its columns, and the cameras that GR00T's modality.json does not list among those in use."""
        if not self.source:
            return set()
        videos = mapping(self.document("modality.json").get("video"))
        used = {mapping(one).get("original_key") for one in videos.values()}
        missing = self.episode.stored.record.missing_videos if used and None not in used else ()
        columns = {name for name, field in self.episode.kind.fields.items() if field.per_frame}
        return columns | {video_name(key) for key in missing if key not in used}

    def key(self, path: str) -> str:
        if self.source == self.to:
            return path
        if self.to == RLDS:
            return re.sub(r"^observation\.", "observation/", path)
        key = self._lerobot_key(path) or path.replace("/", ".").replace("image", "img")
        return f"source.{key}" if key in (*_COUNTERS, "task") else key

    def path_of(self, camera: Footage) -> str:
        return camera.video or (
            self.episode.fields[camera.field].path if camera.field in self.episode.fields else camera.name
        )

    def camera_key(self, camera: Footage) -> str:
        path = self.path_of(camera)
        if self.to == LEROBOT != self.source:
            return self._lerobot_key(path) or f"observation.images.{camera.name}"
        return self.key(path)

    @cached_property
    def annotations(self) -> list[str]:
        """GR00T's columns of numbers in the table of tasks. They are carried as texts, as the table changes."""
        own = self.episode.fields.values() if self.document("modality.json") else ()
        return [one.path for one in own if one.type[1] in "iu" and one.path.startswith("annotation.")]

    def tasks(self, rows: Rows) -> np.ndarray | None:
        """Each frame's instruction, unless all have the episode's."""
        language = self.episode.row["language"]
        if not (
            self.source and language and any((recipe := self.episode.recipe(INSTRUCTION)).leaves("field"))
        ):
            return None
        tasks = rows.observed(recipe)
        return tasks if set(tasks) != {language} else None

    def texts(self) -> list[str]:
        """The instructions and annotations that its frames hold."""
        episode = self.episode
        tasks = self.tasks(Rows.of(episode, "recorded"))
        texts = [text for text in (episode.row["language"], *(() if tasks is None else tasks)) if text]
        texts += [text for path in self.annotations for text in self._texts(episode.read(path))]
        return list(dict.fromkeys(texts))

    def _corrected(self, signals: Signals) -> dict[str, tuple[Recipe, str]]:
        """The fields that a corrected signal is made of, whole and alone, each as that correction has it."""
        found = {}
        for name in self.episode.stored.named:
            arm, own = arm_and_signal(name)
            binding = signals.on(arm).said(own)
            if not isinstance(binding, Binding) or own not in SIGNALS or own in ("state", "action"):
                continue
            if binding.corrections and binding.columns is None and not binding.joined:
                recipe = sourced(signals.on(arm), own, binding).then(np.asarray)
                field, merged = (
                    signals.name_of(binding.field),
                    replace(recipe, recorded=True, merge=OUTCOMES.get(own)),
                )
                found[field] = merged, f"{field}:{','.join(binding.corrections)}"
        return found

    def _as_shown(self, signals: Signals, rows: Rows, name: str, values: np.ndarray) -> np.ndarray:
        """A column that agrees with the episode's labels, and with the frames that are exported."""
        episode, path = self.episode, self.episode.kind.fields[name].path
        if path in OUTCOME_COLUMNS and values.dtype != object:
            # A label, or the outcome that a stretch inherits, may say otherwise.
            return fields.as_outcome(values, episode.row["success"])
        if name in (signals.field_of("reward"), "reward"):
            return fields.rewards_as_labelled(episode, name, values)
        if path in ("is_first", "is_last") and len(rows) < episode.length:
            flags = np.arange(len(rows)) == (0 if path == "is_first" else len(rows) - 1)
            return flags.astype(values.dtype).reshape(values.shape)
        if episode.relabelled and re.search(r"(instruction(_\d)?|language_embedding)$", path):
            if values.dtype == object:
                return np.full(len(rows), episode.row["language"], object)
            self._losses.add(name, "it encodes the recorded instruction, which a label has corrected")
        if path in (EVENTS, PERSISTENT) and not all(re.match(r"\[[{\]]|null$", str(text)) for text in values):
            self._losses.add(name, "LeRobot keeps this name for lists of records")
            return values
        if path == EVENTS and episode.view and episode.view.step != 1 and set(episode.whole[name]) != {"[]"}:
            self._losses.add(name, "at a lower rate, the frames that hold its events may be gone")
        if path == PERSISTENT and (first := episode.recorded_frames[rows.frames[0]]):
            start = first / episode.stored.row["fps"]
            moved = (
                [one | {"timestamp": one["timestamp"] - start} for one in json.loads(text) or ()]
                for text in values
            )
            return np.array(list(map(json.dumps, moved)), object)
        return values

    def _is_metadata(self, field: Field) -> bool:
        small = self.to == RLDS or np.prod(field.shape) <= _LARGEST_NOTE
        return self.source == RLDS and field.role == "episode" and bool(small)

    def _fits(self, name: str, row: np.ndarray) -> bool:
        try:
            fields.exportable(name, row)
        except Unsupported as error:
            self._losses.add(name, str(error).removeprefix(f"{name}: "))
            return False
        return self._losses.keeps(name)

    def _is_rebuilt(self, path: str) -> bool:
        if self.source == RLDS:
            return path == INSTRUCTION_FIELDS[RLDS][0]
        return path in (*_COUNTERS, *INSTRUCTION_FIELDS[LEROBOT]) or path.endswith("/path")

    def _texts(self, numbers: np.ndarray) -> np.ndarray:
        row = self.episode.row
        table = self.document("tasks")
        texts = [table.get(str(number), "") for number in numbers.ravel().tolist()]
        if self.episode.relabelled:
            texts = [row["language"] if text == row["recorded_language"] else text for text in texts]
        return np.array(texts, object)

    def _lerobot_key(self, path: str) -> str | None:
        """The one that it had before our export as RLDS."""
        return self._provenance.get("lerobot_keys", {}).get(path)

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        """Of one of our own exports."""
        return self.document("provenance.json")
