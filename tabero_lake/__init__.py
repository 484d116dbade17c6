"""A lossless Zarr, xarray and Dask data lake for robot demonstrations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tabero_lake.errors import LakeError, LakeWarning

if TYPE_CHECKING:
    from tabero_lake.api.collection import Collection
    from tabero_lake.api.lake import Lake
    from tabero_lake.sample import write_sample

__version__ = "0.1.0"
__all__ = ["Collection", "Lake", "LakeError", "LakeWarning", "write_sample"]

_HOMES = {"Collection": "api.collection", "Lake": "api.lake", "write_sample": "sample"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and worker processes start quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
