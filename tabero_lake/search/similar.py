"""The stretches of a selection's episodes that are most like a query."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.agreement import check_names, one_rate
from tabero_lake.episodes.features import (
    Spread,
    given_features,
    has_widths,
    joined,
    read_alike,
    read_features,
    warn_of,
)
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, for_each, view_of
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.model.text import names_in
from tabero_lake.runtime.files import PICTURE, PathLike, check_suffix
from tabero_lake.search.matches import Match, Query

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

MOST_QUERY_FRAMES = 10_000


def similar(
    selection: Tracks,
    query: Track | ArrayLike | Mapping[str, ArrayLike],
    names: str | Iterable[str],
    *,
    start: int | None = None,
    stop: int | None = None,
    k: int = 10,
    plot: PathLike | None = None,
) -> pd.DataFrame:
    """See `Selection.similar`."""
    import pandas as pd

    if not _is_whole(k) or k < 1:
        raise UsageError(f"k must be a whole number of 1 or more; found {k!r:.60}")
    check_suffix(plot, *PICTURE)
    asked = _read_query(query, names_in(names), start, stop)
    matches = _search(selection.not_empty(), asked)[:k]
    if plot is not None:
        from tabero_lake.runtime.style import save
        from tabero_lake.search.picture import draw_matches

        save(draw_matches(asked, matches), plot)
    table = pd.DataFrame(
        [(match.episode.collection, match.episode.index, *match.recorded, match.cost) for match in matches],
        columns=["collection", "episode_index", "start", "stop", "cost"],
    )
    # `drop` renumbers, so in an earlier version an index alone would lead `Lake.select` to another episode.
    return table if _is_current(selection) else table.assign(episode_id=[each.episode.id for each in matches])


def _is_current(selection: Tracks) -> bool:
    collections = selection.repository.view().state.collections
    return all(
        name in collections and collections[name].current.id == pinned.pin.version.id
        for name, pinned in selection.pins.items()
    )


def _search(selection: Tracks, query: Query) -> list[Match]:
    from tabero_lake.search.dtw import fewest_frames

    # By id, which also knows the episode in another version or collection.
    episodes = [episode for episode in selection if not _shares_frames(episode, query.episode)]
    if not episodes:
        raise Unsupported("the selection holds only the query's own episode; select others to search")
    frames, longest = query.stop - query.start, max(episode.num_frames for episode in episodes)
    if longest < (fewest := fewest_frames(frames)):
        raise UsageError(
            f"the query is too long: its {frames} frames match no fewer than {fewest}, and the longest "
            f"episode searched has {longest}; choose fewer frames"
        )
    notes = [
        f"{episode.label} has {episode.num_frames} frames, and a match needs {fewest}"
        for episode in episodes
        if episode.num_frames < fewest
    ]
    episodes = [episode for episode in episodes if episode.num_frames >= fewest]
    widths = {name: rows.shape[1] for name, rows in query.features.items()}
    own = [query.episode] if query.episode else []
    kinds = [places for places in selection.kinds if has_widths(selection[places[0]], widths)]
    one_rate(selection[[place for places in kinds for place in places]], *own)
    check_names([*own, *(selection[places[0]] for places in kinds)], widths)
    runner = selection.runner
    runner.check_visible([selection.repository.root.url])

    scales = [1.0]
    if len(widths) > 1:
        spreads = for_each(runner, partial(_spreads, widths=widths), episodes, "Scaling")
        scales = [1 / Spread.merged(each).rms for each in zip(*_usable(spreads), strict=True)]
    points = joined(list(query.features.values()), scales)
    results = for_each(
        runner, partial(_match, query=points, widths=widths, scales=scales), episodes, "Searching"
    )
    _usable(results)
    warn_of("left out of the search", [result for result in results if isinstance(result, str)] + notes)
    pairs = zip(episodes, results, strict=True)
    matches = [Match(episode, *result) for episode, result in pairs if not isinstance(result, str)]
    return sorted(matches, key=lambda match: match.cost)


def _shares_frames(episode: Track, query: Track | None) -> bool:
    """Other stretches of the query's recording are episodes of their own."""
    if not query or episode.id != query.id:
        return False
    (start, stop), (first, end) = (view_of(each).stretch or (0, each.length) for each in (episode, query))
    return start < end and first < stop


def _usable(results: Sequence[Any]) -> list[Any]:
    """A text in place of a result says why an episode could not be read."""
    if not (usable := [result for result in results if not isinstance(result, str)]):
        raise Unsupported(f"no selected episode can be searched. The first: {results[0]}")
    return usable


def _spreads(episode: Track, widths: Mapping[str, int]) -> list[Spread] | str:
    try:
        return [Spread.of(part) for part in read_alike(episode, widths)]
    except Unsupported as error:
        return str(error)


def _match(
    episode: Track, query: np.ndarray, widths: Mapping[str, int], scales: Sequence[float]
) -> tuple[int, int, float] | str:
    from tabero_lake.search.dtw import best_match

    try:
        return best_match(query, joined(read_alike(episode, widths), scales))
    except Unsupported as error:
        return str(error)


def _read_query(query: Any, names: Sequence[str], start: int | None, stop: int | None) -> Query:
    if isinstance(query, Track):
        start, stop = _frames(query.num_frames, start, stop)
        return Query(query, start, stop, {name: read_features(query, name, start, stop) for name in names})
    given = query if isinstance(query, Mapping) else {names[0]: query}
    if set(given) != set(names):
        raise UsageError(
            f"give the query as an episode, or as a dict with an array for each of {list(names)}"
        )
    arrays = {name: _as_array(given[name]) for name in names}
    if len(lengths := {len(values) for values in arrays.values()}) > 1:
        raise UsageError(f"the query's arrays must have equally many frames; found {sorted(lengths)}")
    start, stop = _frames(lengths.pop(), start, stop)
    features = {name: given_features(name, values[start:stop], start) for name, values in arrays.items()}
    return Query(None, start, stop, features)


def _as_array(values: Any) -> np.ndarray:
    problem = UsageError(f"a query is an episode, or an array with a row per frame; found {values!r:.60}")
    if hasattr(values, "episodes"):
        raise problem
    try:
        array = np.asarray(values)
    except ValueError:
        raise problem from None
    if not array.ndim:
        raise problem
    return array


def _frames(frames: int, start: int | None, stop: int | None) -> tuple[int, int]:
    start, stop = 0 if start is None else start, frames if stop is None else stop
    if not (_is_whole(start) and _is_whole(stop) and 0 <= start <= frames and 0 <= stop <= frames):
        raise UsageError(f"the query has {frames} frames, so no frames {start!r:.20}:{stop!r:.20}")
    if stop <= start:
        raise UsageError(f"the query is empty: frames {start}:{stop} hold nothing, as the stop is left out")
    if stop - start > MOST_QUERY_FRAMES:
        raise UsageError(
            f"the query is too long: it has {stop - start:,} frames, and a search takes {MOST_QUERY_FRAMES:,}"
        )
    return int(start), int(stop)


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
