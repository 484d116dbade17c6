"""Episodes that came from a LeRobot or RLDS dataset, whose own columns are carried into an export."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tabero_lake.episodes.columns import Column, Rows
from tabero_lake.episodes.tracks import Tracks, for_each
from tabero_lake.errors import Unsupported
from tabero_lake.export import fields
from tabero_lake.export.options import Options
from tabero_lake.model.bindings import Binding, arm_and_signal
from tabero_lake.model.fields import INSTRUCTION_FIELDS, Field
from tabero_lake.model.values import json_object
from tabero_lake.recipes.motion import OUTCOMES, SUCCEEDED
from tabero_lake.recipes.names import INSTRUCTION
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.recipes.signals import SIGNALS
from tabero_lake.recipes.sourcing import sourced
from tabero_lake.sources.container import META

if TYPE_CHECKING:
    from tabero_lake.episodes.footage import Footage
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track

Chosen = TypeVar("Chosen", bound=Options)
LEROBOT, RLDS = "lerobot", "rlds"
METADATA = "episode_metadata/"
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


def _without_forces(action: Column) -> Column:
    """Our own exports name them so."""
    kept = [place for place, name in enumerate(action.names or ()) if not name.startswith("force_")]
    if action.names is None or len(kept) == len(action.names):
        return action
    return Column(action.values[:, kept], action.meaning, tuple(action.names[place] for place in kept))


@dataclass(frozen=True)
class _Source:
    """Equal for all episodes of a dataset, whose files are then read once."""

    digest: str
    episode: Track = dataclasses.field(compare=False)


@lru_cache(16)
def _document(source: _Source, name: str) -> dict[str, Any]:
    return json_object(source.episode.attrs().get(META, {}).get(name))


class Carried:
    """An episode's own columns, under the keys that they have in the format `to`."""

    def __init__(self, episode: Track, to: str) -> None:
        self.episode, self.to, self.source = episode, to, str(format_of(episode))
        self._left_out: list[str] = []

    def document(self, name: str) -> dict[str, Any]:
        """One of the dataset's own JSON files. It is shared, and must not be changed."""
        return _document(_Source(self.episode.stored.source.extras.digest, self.episode), name)

    def columns(self, signals: Signals, rows: Rows, vision_only: bool) -> dict[str, Column]:
        cameras = {camera.field for camera in signals.cameras.values()}
        names, columns = self._provenance.get("columns", {}), {}
        corrected = self._corrected(signals)
        for name, field in self.episode.kind.fields.items():
            path = field.path
            if name in cameras or self._is_rebuilt(path) or (vision_only and "tactile" in path):
                continue
            if not field.per_frame:
                self._left_out += [name] * (not self._is_metadata(field))
                continue
            if not self._fits(name, self.episode.read(name, 0, 1)):
                continue
            values = fields.per_frame(self.episode, signals, rows, name)
            if recipe := corrected.get(name):
                values = rows.acted(recipe) if recipe.merge else rows.observed(recipe)
                values = values.reshape(len(rows), *field.shape[1:])
            if name == SUCCEEDED and (success := self.episode.row["success"]) not in (
                None,
                (values > 0).any(),
            ):
                # A label, or the outcome that a stretch inherits, says otherwise.
                values = np.zeros_like(values)
                values[-1] = success
            labels = (field.axes[0].labels if field.axes else None) or names.get(path)
            column = Column(
                values, "", tuple(labels) if labels and values.shape[1:] == (len(labels),) else None
            )
            if path.endswith("instruction") and values.dtype == object and self.episode.relabelled:
                column = Column(np.full(len(rows), self.episode.row["language"], object))
            if path in self.annotations:
                column = Column(self._texts(values))
            columns[self.key(path)] = column
        # The two are their fields unchanged, unless the user has said more about them.
        for signal, key in {
            "state": "observation/state" if self.to == RLDS else "observation.state",
            "action": "action",
        }.items():
            if signals.has(signal) and (key in columns or self.source != self.to):
                columns[key] = fields.column(self.episode, signals, rows, f"signal.{signal}")
        if vision_only and "action" in columns:
            columns["action"] = _without_forces(columns["action"])
        return columns

    def metadata(self) -> dict[str, Column]:
        """What an RLDS episode holds beside its steps, each as one row."""
        rows = {
            name: self.episode.read(name).reshape(1, *field.shape)
            for name, field in self.episode.fields.items()
            if self._is_metadata(field)
        }
        return {
            self.episode.fields[name].path: Column(fields.exportable(name, row))
            for name, row in rows.items()
            if self._fits(name, row)
        }

    def omissions(self, include: Sequence[str]) -> list[str]:
        """What `columns` and `metadata` have left out."""
        names = [name for name in self._left_out if not any(one.endswith(name) for one in include)]
        embeddings = [name for name in self.episode.fields if name.endswith("language_embedding")]
        return [
            f"the export has no place for {', '.join(names):.200}; --include repeats a single value in every frame"
        ] * bool(names) + [
            f"{name} is still that of the recorded instruction; compute it again from the corrected one"
            for name in embeddings * self.episode.relabelled
        ]

    def key(self, path: str) -> str:
        if self.source == self.to:
            return path
        if self.to == RLDS:
            return (
                "observation/" + path.removeprefix("observation.")
                if path.startswith("observation.")
                else path
            )
        key = self._provenance.get("lerobot_keys", {}).get(path) or path.replace("/", ".").replace(
            "image", "img"
        )
        return f"source.{key}" if key in (*_COUNTERS, "task") else key

    def path_of(self, camera: Footage) -> str:
        return camera.video or (
            self.episode.fields[camera.field].path if camera.field in self.episode.fields else camera.name
        )

    def camera_key(self, camera: Footage) -> str:
        path = self.path_of(camera)
        if self.source == RLDS and self.to == LEROBOT:
            return self._provenance.get("lerobot_keys", {}).get(path) or f"observation.images.{camera.name}"
        return self.key(path)

    @cached_property
    def annotations(self) -> list[str]:
        """GR00T's columns of numbers in the table of tasks. They are carried as texts, as the table changes."""
        paths = [field.path for field in self.episode.fields.values() if field.type[1] in "iu"]
        return [path for path in paths if path.startswith("annotation.") and self.document("modality.json")]

    def tasks(self, rows: Rows) -> np.ndarray | None:
        """Each frame's instruction, unless all have the episode's."""
        recipe, language = self.episode.recipe(INSTRUCTION), self.episode.row["language"]
        if not (language and any(recipe.leaves("field"))):
            return None
        tasks = rows.observed(recipe)
        return tasks if set(tasks) != {language} else None

    def texts(self) -> list[str]:
        """The instructions and annotations that its frames hold."""
        episode = self.episode
        tasks = self.tasks(Rows.of(episode, "recorded"))
        texts = [text for text in (episode.row["language"], *(() if tasks is None else tasks)) if text]
        return list(
            dict.fromkeys(
                [*texts, *(text for path in self.annotations for text in self._texts(episode.read(path)))]
            )
        )

    def _corrected(self, signals: Signals) -> dict[str, Recipe]:
        """The fields that a corrected signal is made of, whole and alone, each as that correction has it."""
        found = {}
        for name in self.episode.stored.named:
            arm, own = arm_and_signal(name)
            binding = signals.on(arm).said(own)
            if not isinstance(binding, Binding) or own not in SIGNALS or own in ("state", "action"):
                continue
            if binding.corrections and binding.columns is None and not binding.joined:
                recipe = sourced(signals.on(arm), own, binding).then(np.asarray)
                found[signals.name_of(binding.field)] = replace(
                    recipe, recorded=True, merge=OUTCOMES.get(own)
                )
        return found

    def _is_metadata(self, field: Field) -> bool:
        return self.source == self.to == RLDS and field.path.startswith(METADATA)

    def _fits(self, name: str, row: np.ndarray) -> bool:
        try:
            fields.exportable(name, row)
        except Unsupported:
            self._left_out.append(name)
        return name not in self._left_out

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

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        """Of one of our own exports."""
        return self.document("provenance.json")
