"""A lossless Zarr, xarray and Dask data lake for robot demonstrations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tabero_lake.errors import LakeError, LakeWarning
from tabero_lake.model.version import __version__ as __version__

if TYPE_CHECKING:
    from tabero_lake.api.collection import Collection
    from tabero_lake.api.lake import Lake
    from tabero_lake.api.selection import Selection
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.model.clocks import seconds
    from tabero_lake.recipes.own import recipe
    from tabero_lake.robot.interface import load_interface
    from tabero_lake.sample import write_sample
    from tabero_lake.training.mixing import mix

__all__ = [
    "Collection",
    "Episode",
    "Lake",
    "LakeError",
    "LakeWarning",
    "Selection",
    "load_interface",
    "mix",
    "recipe",
    "seconds",
    "write_sample",
]

_HOMES = {
    "Collection": "api.collection",
    "Episode": "episodes.episode",
    "Lake": "api.lake",
    "Selection": "api.selection",
    "load_interface": "robot.interface",
    "mix": "training.mixing",
    "recipe": "recipes.own",
    "seconds": "model.clocks",
    "write_sample": "sample",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and worker processes start quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
