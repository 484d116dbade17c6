"""What is known of a recorder, as JSON and back, so that a robot builds the very recipes that the lake does."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from tabero_lake.model.bindings import TRAITS, Binding, Bindings, Traits, bindings_from_json, bindings_to_json
from tabero_lake.model.clocks import SECOND, Seconds, seconds
from tabero_lake.model.corrections import corrected
from tabero_lake.model.fields import layout_from_json, layout_to_json
from tabero_lake.model.videos import Video
from tabero_lake.recipes.bound import OWN, Kind
from tabero_lake.recipes.own import OwnRecipe, checked_offsets
from tabero_lake.recipes.recipe import Offsets
from tabero_lake.robot.versions import matched, versions_of

_OF_A_VIDEO = ("status", "frames", "height", "width", "kind", "quantisation")


def kind_to_json(kind: Kind, conventions: Bindings, reads: Collection[str]) -> dict[str, Any]:
    """Of its own names and derived arrays, only those among `reads`."""
    plain = {
        key: replace(one, evidence="") if isinstance(one, Binding) else one
        for key, one in conventions.items()
    }
    derived = {key: one for key, one in kind.derived.items() if any(map(key.endswith, reads))}
    return {
        "collection": kind.collection,
        "facts": kind.facts,
        "conventions": bindings_to_json(plain),
        "corrections": dict(kind.named),
        "names": {name: _name_to_json(given) for name, given in kind.names.items() if OWN + name in reads},
        "fields": dict(zip(kind.fields, layout_to_json(tuple(kind.fields.values())), strict=True)),
        "derived": {key: [*layout_to_json((field,)), form] for key, (field, form) in derived.items()},
        "videos": {
            name: {key: getattr(one, key) for key in _OF_A_VIDEO} for name, one in kind.videos.items()
        },
        "usable_videos": kind.usable_videos,
        "sources": kind.sources,
        "extra": sorted(kind.extra),
    }


def kind_from_json(stored: Mapping[str, Any], recipes: Iterable[OwnRecipe]) -> Kind:
    conventions, named, sources = (
        bindings_from_json(stored["conventions"]),
        stored["corrections"],
        stored["sources"],
    )
    unknown: dict[str, Any] = dict.fromkeys(Video._fields, "")
    return Kind(
        collection=stored["collection"],
        fields=dict(zip(stored["fields"], layout_from_json(list(stored["fields"].values())), strict=True)),
        sources=sources,
        extra=set(stored["extra"]),
        videos={name: Video(**unknown | one) for name, one in stored["videos"].items()},
        usable_videos=stored["usable_videos"],
        derived={
            key: (layout_from_json([field])[0], form) for key, (field, form) in stored["derived"].items()
        },
        bindings=corrected(conventions, named, sources),
        traits=cast(Traits, conventions.get(TRAITS, Traits())),
        named=named,
        names={name: _name_from_json(given, recipes) for name, given in stored["names"].items()},
        may_lack_frames=True,
        facts=stored["facts"],
    )


def offsets_to_json(offsets: Offsets) -> dict[str, Any]:
    if not isinstance(offsets, Seconds):
        return {"offsets": offsets}
    steps = offsets.offsets
    return {"seconds": steps / SECOND if isinstance(steps, int) else [each / SECOND for each in steps]}


def offsets_from_json(stored: Mapping[str, Any]) -> Offsets:
    return (
        seconds(stored["seconds"])
        if "seconds" in stored
        else checked_offsets(stored["name"], stored["offsets"])
    )


def _name_to_json(given: Any) -> Any:
    if isinstance(given, OwnRecipe):
        inputs = [{"name": name} | offsets_to_json(offsets) for name, offsets in given.inputs.values()]
        return {"recipe": given.name, "versions": versions_of(given), "inputs": inputs}
    return given if isinstance(given, str) else {"name": given[0]} | offsets_to_json(given[1])


def _name_from_json(stored: Any, recipes: Iterable[OwnRecipe]) -> Any:
    if isinstance(stored, str):
        return stored
    return matched(stored, recipes) if "recipe" in stored else (stored["name"], offsets_from_json(stored))
