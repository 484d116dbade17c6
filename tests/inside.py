"""For the few tests that look at an episode as the jobs do."""

from tabero_lake import Selection
from tabero_lake.api.selection import tracks_of
from tabero_lake.episodes.episode import track_of as track

__all__ = ["stretches", "track"]


def stretches(selection, positions, starts, stops):
    """Frames from each start up to each stop, as the episode at that position counts them."""
    return Selection(tracks_of(selection).stretches(positions, starts, stops))
