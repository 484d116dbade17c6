"""Applies today's recorder rules to episodes that were ingested under earlier ones."""

from dataclasses import replace

from tabero_lake.sources.adapters import ADAPTERS, RULES_VERSION
from tabero_lake.sources.adapters.base import bindings_of
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import EpisodeRecord
from tabero_lake.store.snapshot import Rules


def reread(episode: StoredEpisode) -> EpisodeRecord:
    """From the stored fields alone. The revision changes only if a result computed earlier may have."""
    record = episode.record
    adapter = ADAPTERS[episode.source.format]
    return replace(record, bindings=bindings_of(adapter, record.layout, record.facts, record.num_frames))


RULES = Rules(RULES_VERSION, reread)
