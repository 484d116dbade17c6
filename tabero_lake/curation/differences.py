"""How two selections differ, episode by episode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from tabero_lake.curation.annotating import subjects
from tabero_lake.episodes.splits import SPLIT
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, for_each
from tabero_lake.runtime.tables import json_rows
from tabero_lake.store.content import content_of, reader_of
from tabero_lake.store.state import LABELS

COLUMNS = ["collection", "episode_id", "change", "detail"]


def differences(old: Tracks, new: Tracks) -> pd.DataFrame:
    """See `Lake.diff`."""
    before, after = _keyed(old, new)
    both = [key for key in after if key in before]
    labels = _label_names(old, new)
    was, now = (json_rows(each.table.reindex(columns=labels)) for each in (old, new))
    said = {key: list(_changes(old[before[key]], new[after[key]])) for key in both}
    # A new revision may have the very same values, as after a drop was undone.
    unsure = [key for key in both if not said[key] and old[before[key]].revision != new[after[key]].revision]
    values = [
        for_each(each.runner, _values, (each[places[key]] for key in unsure), "Comparing")
        for each, places in ((old, before), (new, after))
    ]
    said |= {key: ["values"] for key, first, second in zip(unsure, *values, strict=True) if first != second}

    rows = [_row(old, place, "removed") for key, place in before.items() if key not in after]
    for key, place in after.items():
        if key not in before:
            rows.append(_row(new, place, "added"))
            continue
        rows += [_row(new, place, "changed", "; ".join(said[key]))] if said[key] else []
        texts = [_from_to(name, was[before[key]][name], now[place][name]) for name in labels]
        rows += [_row(new, place, "relabelled", detail)] if (detail := "; ".join(filter(None, texts))) else []
    return pd.DataFrame(rows, columns=COLUMNS, dtype="string")


def moved_on(frozen: Tracks, now: Tracks) -> list[dict[str, Any]]:
    """For each collection of a set: its new episodes, and what has become of the set's."""
    recordings = frozen[~frozen.table.duplicated(["collection", "episode_id"]).to_numpy()]
    recordings = recordings.viewed([None] * len(recordings)) if any(recordings.views) else recordings
    found = []
    for name, pinned in frozen.pins.items():
        own, current = (each[(each.table["collection"] == name).to_numpy()] for each in (recordings, now))
        counts = Counter(differences(own, current)["change"])
        found.append(
            {
                "collection": name,
                "frozen_at": pinned.pin.version.number,
                "now_at": now.pins[name].pin.version.number,
                "new": int((~current.table["episode_id"].isin(pinned.snapshot.table["episode_id"])).sum()),
                **{change: counts[change] for change in ("removed", "changed", "relabelled")},
            }
        )
    return found


def _keyed(*sides: Tracks) -> list[dict[tuple[str, str], int]]:
    """Positions by id. The collection counts only where one side has an id in several."""
    pairs = [list(zip(each.table["collection"], subjects(each), strict=True)) for each in sides]
    repeated = {
        id_ for own in pairs for id_, count in Counter(id_ for _, id_ in set(own)).items() if count > 1
    }
    return [
        {(name * (id_ in repeated), id_): place for place, (name, id_) in enumerate(own)} for own in pairs
    ]


def _label_names(old: Tracks, new: Tracks) -> list[str]:
    entries = (pinned.pin.results.get(LABELS) for each in (old, new) for pinned in each.pins.values())
    names = [name for entry in entries if entry for name in entry.about["types"]]
    return list(dict.fromkeys(names + [SPLIT] * (SPLIT in old.table and SPLIT in new.table)))


def _changes(old: Track, new: Track) -> Iterator[str]:
    first, second = old.stored, new.stored
    texts = [_from_to("frames in view", *(str(each.view or "all") for each in (old, new)))]
    texts += [
        _from_to(f"signal {name}", *(each.named.get(name, "as recorded") for each in (first, second)))
        for name in sorted({*first.named, *second.named})
    ]
    if first.revision != second.revision:
        texts += [
            _from_to(name, first.row[name], second.row[name])
            for name in ("num_frames", "fps", "language", "success")
        ]
        videos = [{name: video.digest for name, video in each.videos.items()} for each in (first, second)]
        texts += ["videos"] * (videos[0] != videos[1])
        texts += ["attributes"] * (first.record.attrs.digest != second.record.attrs.digest)
        texts += ["how its signals are read"] * (first.record.bindings != second.record.bindings)
    return filter(None, texts)


def _values(episode: Track) -> str:
    return content_of(episode.stored.fields.values(), reader_of(episode.stored), ()).values


def _from_to(name: str, old: object, new: object) -> str:
    return (
        "" if old == new else f"{name}: {'none' if old is None else old} -> {'none' if new is None else new}"
    )


def _row(selection: Tracks, place: int, change: str, detail: str = "") -> tuple[str, ...]:
    episode = selection[place]
    stretch = "frames {}:{}".format(*episode.view.stretch) if episode.view and episode.view.stretch else ""
    detail = detail or f"{episode.num_frames} frames, from {episode.stored.row['source_file']}"
    return episode.collection, episode.id, change, "; ".join(filter(None, (stretch, detail)))
