"""Which damaged shards of a collection its recordings can give again."""

from collections.abc import Collection, Mapping

from tabero_lake.ingest.scan import spool
from tabero_lake.ingest.scanning import stamp_now
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tabero_lake.sources.files import MEMORY
from tabero_lake.sources.logs.framing import Framing
from tabero_lake.sources.spool import spool_of
from tabero_lake.store.records import Records
from tabero_lake.store.snapshot import Snapshot

# By the key of a damaged file of the group, the episodes that have values in it.
Lost = dict[str, tuple[int, ...]]


def lost_in(base: Snapshot, damaged: Collection[str]) -> Lost:
    return {key: base.episodes_in(key) for key, file in base.group.files.items() if file.path in damaged}


def beyond_reach(lost: Mapping[str, tuple[int, ...]], records: Records, job: Location) -> dict[int, str]:
    """The episodes whose recordings are not as they were when last read, each with its path."""
    sources = {n: records.sources[records.episodes[n].source] for own in lost.values() for n in own}
    stamps = {path: stamp_now(path) for path in {source.path for source in sources.values()}}
    return {
        n: source.path
        for n, source in sources.items()
        if source.is_former
        or stamps[source.path] != source.stamp
        or (source.path.startswith(MEMORY) and not spool_of(job, source.path).exists())
    }


def spool_again(episodes: Collection[int], records: Records, job: Location, runner: Runner) -> None:
    """The logs that these episodes came from, unless this job has read them anyway."""
    sources = (records.sources[key] for key in {records.episodes[index].source for index in episodes})
    logs = [each for each in sources if each.framing and not spool_of(job, each.path).exists()]
    runner.map(spool, [(each.path, job, Framing.of(each.framing)) for each in logs], "Decoding")
