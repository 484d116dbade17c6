"""Checks the lake against its checksums, and against the recordings that it came from."""
