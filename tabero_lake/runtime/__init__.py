"""Where work runs and where bytes lie: Dask, locations, files, videos and resources."""
