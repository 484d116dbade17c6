"""Applies today's recorder rules to episodes that were ingested under earlier ones."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from tabero_lake.model.bindings import CAMERA, Binding, Bindings
from tabero_lake.model.fields import Layout
from tabero_lake.sources.adapters import ADAPTERS, RULES_VERSION
from tabero_lake.sources.adapters.base import Demo, bindings_of
from tabero_lake.sources.adapters.evidence import checked
from tabero_lake.sources.adapters.format_1 import format_1_bindings
from tabero_lake.sources.container import Container, Header, Tree
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import EpisodeRecord

# The facts that stored results depend on, besides the rate and the bindings.
_WEIGHTY_FACTS = ("observation_timing", "asset_name")
_NAMED_BY_FILE = ("suite", "task_id", "language")


class _Stored(Container):
    """A stored episode, as the recording that it came from."""

    def __init__(self, episode: StoredEpisode) -> None:
        super().__init__()
        self._episode, self._attrs = episode, episode.attrs()
        self.demos = [episode.record.demo]

    def tree(self, demo: str) -> Tree:
        fields = self._episode.fields.values()
        return Tree(
            {field.path: Header(field.shape, field.dtype) for field in fields},
            {path: named for path, named in self._attrs.items() if not path.startswith("/")},
            frames=self._episode.num_frames,
            once={field.path for field in fields if field.role == "episode"},
            fields={field.path: field for field in fields},
        )

    def outside(self) -> Tree:
        return Tree({}, {path: named for path, named in self._attrs.items() if path.startswith("/")})

    def read(self, demo: str | None, path: str, rows: slice = slice(None)) -> np.ndarray:
        if demo is None:
            return self._episode.file_arrays()[path][rows]
        return self._episode.read(self._episode.storage.variables[path].name, rows.start, rows.stop)

    def close(self) -> None:
        pass


def reread(episode: StoredEpisode) -> EpisodeRecord:
    """From the stored fields alone. The revision changes only if a result computed earlier may be wrong."""
    record, adapter, stored = episode.record, ADAPTERS[episode.source.format], _Stored(episode)
    demo = Demo(
        Path(episode.source.path), record.demo, stored.tree(record.demo), stored.outside().attrs, stored
    )
    facts = record.facts | adapter.facts(demo)
    facts["default_fps"] = facts.get("default_fps") or adapter.default_fps
    if record.facts.get("suite") and not facts.get("suite"):
        # The file was found by a symbolic link, whose name said more than the path that is stored.
        facts |= {name: record.facts[name] for name in _NAMED_BY_FILE if name in record.facts}
    layout = tuple(field.described(adapter.meaning_in(demo, field.path, facts)) for field in record.layout)
    bindings = checked(demo, bindings_of(adapter, layout, facts, record.num_frames))
    earlier = record.bindings or format_1_bindings(adapter.name, layout, record.facts, bindings)
    rate = episode.row["fps"]
    misread = (
        _readings(earlier, episode) != _readings(bindings, episode) or (facts.get("fps") or rate) != rate
    )
    misread |= any(facts.get(name) != record.facts.get(name) for name in _WEIGHTY_FACTS)
    return replace(
        record,
        facts=facts,
        layout=_shared(layout),
        bindings=bindings,
        revision=f"{record.revision}~{RULES_VERSION}" if misread else record.revision,
    )


@lru_cache(maxsize=64)
def _shared(layout: Layout) -> Layout:
    """Episodes with equal layouts hold one object, which makes comparing them quick."""
    return layout


def _readings(bindings: Bindings, episode: StoredEpisode) -> dict[str, str]:
    """What decides the values of the signals that the user has not named. No stored result is of a camera."""
    return {
        signal: str(replace(binding, frame=""))
        for signal, binding in bindings.items()
        if isinstance(binding, Binding) and not signal.startswith(CAMERA) and signal not in episode.named
    }
