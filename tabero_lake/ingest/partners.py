"""Which episode of another lake each copied one is: that of its id, or else that of its content."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tabero_lake.ingest.comparing import stored_contents, with_marks
from tabero_lake.ingest.recognising import description
from tabero_lake.runtime.cluster import Runner
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import DroppedRecord, Records
from tabero_lake.store.snapshot import Snapshot


class Partner(NamedTuple):
    episode: StoredEpisode | None = None
    is_equal: bool = False  # in all that a result may rest on
    dropped: DroppedRecord | None = None


def partners(
    episodes: Sequence[StoredEpisode], origin: Snapshot, base: Snapshot, theirs: Records, runner: Runner
) -> list[Partner]:
    """`theirs` are the records of `base`, with their marks."""
    by_id = {episode.id: episode for episode in base.episodes}
    found = {
        each: Partner(other, bool(other and other.revision == each.revision), theirs.dropped.get(each.id))
        for each in episodes
        for other in [by_id.get(each.id)]
    }
    if not (unsure := [each for each, partner in found.items() if not (partner.is_equal or partner.dropped)]):
        return list(found.values())

    ours = with_marks(origin, runner)
    own_ids, free = {record.id for record in ours.episodes}, defaultdict(list)
    for each in (each for each in base.episodes if each.id not in own_ids):
        free[theirs.episodes[each.index].mark].append(each)
    dropped_marks = {each.mark for each in theirs.dropped.values() if each.id not in own_ids}
    candidates = {}
    for each in unsure:
        mark, other = ours.episodes[each.index].mark, found[each].episode
        alike = [one for one in ([other] if other else free[mark]) if _said(one) == _said(each)]
        if alike or (not other and mark in dropped_marks):
            candidates[each] = alike
    wanted = list(dict.fromkeys([*candidates, *(other for alike in candidates.values() for other in alike)]))
    values = {
        each: content and content.values
        for each, content in zip(wanted, stored_contents(wanted, runner), strict=True)
    }
    dropped, taken = {each.content: each for each in theirs.dropped.values()}, set()
    for each in (each for each in candidates if values[each]):
        equal = (other for other in candidates[each] if other not in taken and values[other] == values[each])
        if other := next(equal, None):
            found[each] = Partner(other, True)
            taken.add(other)
        elif not found[each].episode:
            found[each] = Partner(dropped=dropped.get(str(values[each])))
    return list(found.values())


def _said(episode: StoredEpisode) -> tuple[object, ...]:
    videos = {name: video.digest for name, video in episode.videos.items()}
    return (
        description(episode.record, episode.source.format),
        videos,
        episode.row["fps"],
        episode.row["language"],
    )
