"""`import tabero_lake.xarray` gives every Dataset and DataArray the accessor `.tabero`."""

from tabero_lake.episodes.accessor import Episodes

__all__ = ["Episodes"]
