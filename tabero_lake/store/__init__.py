"""The lake on disk: arrays, versions, the catalog and commits. docs/format.md is its specification."""
