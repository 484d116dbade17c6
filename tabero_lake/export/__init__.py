"""Exports for trainers.

A layout turns an episode into a `Clip`: named columns and pictures. Tasks convert, check and write runs of
episodes into a staging folder, which takes its place only once all of them are found to agree.
"""
