"""Which sets and versions a selection is of. It names no root and no time of its own, so it is the same anywhere."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tabero_lake.model.version import __version__

if TYPE_CHECKING:
    from tabero_lake.episodes.tracks import Tracks


def origin(selection: Tracks) -> dict[str, Any]:
    sets = {
        part.name: {"created": frozen.created, "episodes": frozen.episodes, "checksum": frozen.table.checksum}
        for part in selection.scope.parts
        if (frozen := part.frozen)
    }
    return {
        "generator": f"tabero-lake {__version__}",
        "lake_versions": selection.versions,
        "selection": {"collections": selection.names, "where": selection.condition},
        "sets": sets,
    }
