"""Which episode of another lake each copied one is: that of its id, or else that of its content."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tabero_lake.ingest.comparing import stored_contents, with_marks
from tabero_lake.ingest.evidence import description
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
    by_id = {id_: each for each in base.episodes for id_ in each.record.other_ids} | {
        each.id: each for each in base.episodes
    }
    found = {}
    for each in episodes:
        ids = (each.id, *each.record.other_ids)
        other = next((by_id[id_] for id_ in ids if id_ in by_id), None)
        dropped = next((theirs.dropped[id_] for id_ in ids if id_ in theirs.dropped and not other), None)
        found[each] = Partner(other, bool(other and other.revision == each.revision), dropped)
    if unsure := [each for each, partner in found.items() if not (partner.is_equal or partner.dropped)]:
        ours = with_marks(origin, runner)
        own_ids = {id_ for record in ours.episodes for id_ in (record.id, *record.other_ids)}
        free, gone = defaultdict(list), defaultdict(list)
        for each in (each for each in base.episodes if own_ids.isdisjoint((each.id, *each.record.other_ids))):
            free[theirs.episodes[each.index].mark].append(each)
        for one in (one for one in theirs.dropped.values() if one.id not in own_ids):
            gone[one.mark].append(one)
        candidates = {
            each: ([other], []) if (other := found[each].episode) else (free[mark], gone[mark])
            for each in unsure
            for mark in [ours.episodes[each.index].mark]
        }
        found |= _by_content({each: own for each, own in candidates.items() if any(own)}, runner)
    return list(found.values())


def _by_content(
    candidates: dict[StoredEpisode, tuple[list[StoredEpisode], list[DroppedRecord]]], runner: Runner
) -> dict[StoredEpisode, Partner]:
    wanted = list(dict.fromkeys([*candidates, *(other for own, _ in candidates.values() for other in own)]))
    contents = zip(wanted, stored_contents(wanted, runner), strict=True)
    values, found, taken = {each: content.values for each, content in contents if content}, {}, set()
    for each in (each for each in candidates if each in values):
        others, dropped = candidates[each]
        equal = (
            one
            for one in others
            if one not in taken and values.get(one) == values[each] and _said(one) == _said(each)
        )
        if other := next(equal, None):
            # They may have been told another rate or task.
            found[each] = Partner(
                other, all(other.row[name] == each.row[name] for name in ("fps", "language"))
            )
            taken.add(other)
        elif same := [
            one for one in dropped if (one.content, one.description) == (values[each], _said(each)[0])
        ]:
            found[each] = Partner(dropped=same[0])
    return found


def _said(episode: StoredEpisode) -> tuple[str, dict[str, str]]:
    videos = {name: video.digest for name, video in episode.videos.items()}
    return description(episode.record, episode.source.format), videos
