"""Recordings into a collection: find, scan, plan, write, publish."""
