"""Finds the Kind of a stored episode. Those of one kind share it, so each recipe is built once."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from tabero_lake.model.bindings import TRAITS, Binding, Traits
from tabero_lake.model.corrections import corrected
from tabero_lake.model.fields import Field, Meaning, Role
from tabero_lake.recipes.bound import Kind
from tabero_lake.store.derived import PER_EPISODE, Derived, DerivedRows
from tabero_lake.store.episode import StoredEpisode

_FACTS = ("robot", "observation_timing", "source_format")


def kind_of(
    stored: StoredEpisode,
    relabelled: bool,
    derived: Mapping[str, DerivedRows],
    names: Mapping[str, Any],
    to_videos: bool,
) -> Kind:
    record, shared = stored.record, stored.storage.shared
    # Objects are told apart by identity, which is quick; each entry keeps its own alive.
    if (parts := (id(record.layout), id(record.bindings), id(stored.named), id(names))) not in shared:
        readings = [(signal, _without_evidence(each)) for signal, each in record.bindings.items()]
        irregular = [field for field in record.layout if not field.per_frame and field.shape]
        texts = [*stored.named.values(), *(each for each in names.values() if isinstance(each, str))]
        timed = any(re.search("lag|times|rate", text.lower()) for text in texts)
        timed |= any(field.clock for field in irregular)
        number = shared.setdefault((id(record.layout), repr(readings), *parts[2:]), len(shared))
        shared[parts] = number, irregular, timed, (record.layout, record.bindings, stored.named, names)
    number, irregular, timed, _ = shared[parts]
    extra = tuple(
        field.path for field in irregular if field.shape[0] == record.num_frames + 1 and not field.clock
    )
    facts = {name: stored.row[name] for name in _FACTS} | {
        "fps": stored.row["fps"] if timed else None,
        "instructed": bool(stored.row["language"]),
        "relabelled": relabelled,
    }
    videos = tuple((name, one.status, one.kind, one.shape) for name, one in record.videos.items())
    arrays = tuple((name, rows.of.array.location) for name, rows in derived.items())
    if (key := (number, extra, *facts.values(), videos, arrays, to_videos)) not in shared:
        sources = stored.storage.sources(record)
        fit = ("ok", "wrong_length") if to_videos else ("ok",)
        shared[key] = Kind(
            collection=stored.collection,
            fields={stored.storage.variables[field.path].name: field for field in record.layout},
            sources=sources,
            extra={sources[path] for path in extra},
            videos=record.videos,
            usable_videos=[name for name, video in record.videos.items() if video.status in fit],
            derived={name: _described(name, rows.of) for name, rows in derived.items()},
            bindings=corrected(record.bindings, stored.named, sources),
            traits=cast(Traits, record.bindings.get(TRAITS, Traits())),
            named=stored.named,
            names=names,
            may_lack_frames=timed,
            facts=facts,
        )
    return shared[key]


def _without_evidence(binding: Binding | str | Traits) -> Any:
    """The evidence for a reading differs from episode to episode."""
    return (*vars(replace(binding, evidence="")).values(),) if isinstance(binding, Binding) else binding


def _described(name: str, derived: Derived) -> tuple[Field, str]:
    array, once = derived.array, derived.kind == PER_EPISODE
    shape = array.shape[1:] if once else (-1, *array.shape[1:])
    role: Role = "episode" if once else "frame"
    field = Field(
        name, shape, array.dtype.str, role, array.dtype.itemsize, meaning=Meaning(units=derived.units)
    )
    return field, "" if once else derived.kind
