"""Exports for trainers.

A layout turns an episode into a `Clip`: named columns and pictures. Every export surveys all clips, writes
them in parallel into a staging folder, and then moves that folder into place.
"""
