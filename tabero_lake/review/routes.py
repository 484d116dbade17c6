"""The page's requests. They are internal: only its own scripts make them."""

from __future__ import annotations

import functools
import os
import shlex
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from tabero_lake.curation.freezing import freeze
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, view_of
from tabero_lake.errors import Conflict, LakeError, LakeWarning, Unsupported, UsageError, unknown_name
from tabero_lake.model.columns import RANK
from tabero_lake.review import curves, listing, scatters, scenes
from tabero_lake.review.session import Session, fallbacks, labels_of, page_rows
from tabero_lake.runtime.tables import json_rows
from tabero_lake.search.similar import similar

Asked = Mapping[str, Any]
_MOST_BODY_BYTES = 2**20
_MATCHES = 12


def routes(session: Session) -> list[BaseRoute]:
    reads = {"lake": _lake, "list": _list, "histogram": _histogram, "episode": _episode, "curves": _curves}
    reads |= {"place": _place, "frames": _frames, "thumbnail": _thumbnail, "scores": _scores}
    writes = {"save": Session.save, "freeze": _freeze, "similar": _similar}
    return [
        *(Route(f"/api/{name}", _endpoint(session, handler)) for name, handler in reads.items()),
        *(
            Route(f"/api/{name}", _endpoint(session, handler), methods=["POST"])
            for name, handler in writes.items()
        ),  # type: ignore[arg-type]
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]


def _endpoint(
    session: Session, handler: Callable[[Session, Asked], Any]
) -> Callable[[Request], Awaitable[Response]]:
    @functools.wraps(handler)
    async def endpoint(request: Request) -> Response:
        try:
            if int(request.headers.get("content-length", 0)) > _MOST_BODY_BYTES:
                raise UsageError(f"a request is limited to {_MOST_BODY_BYTES:,} bytes")
            asked = await request.json() if request.method == "POST" else request.query_params
            answer = await run_in_threadpool(handler, session, asked)
        except (LakeError, OSError) as error:
            return JSONResponse({"error": str(error)}, 400)
        except (KeyError, TypeError, ValueError) as error:
            return JSONResponse({"error": f"the request cannot be served: {error!r}"}, 400)
        return answer if isinstance(answer, Response) else JSONResponse(answer)

    return endpoint


def _where(asked: Asked) -> str | None:
    return asked.get("where", "").strip() or None


def _ordered(session: Session, asked: Asked) -> Tracks:
    """Unless the user sorts it, the worst come first."""
    return session.ordered(asked.get("sort") or RANK, asked.get("walk", ""))


@contextmanager
def _warnings(session: Session) -> Iterator[list[str]]:
    """Filled at the end. The lock keeps other requests' warnings out."""
    with session.lock, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LakeWarning)
        texts: list[str] = []
        yield texts
    texts += [str(each.message) for each in caught if each.category is LakeWarning]


def _one(session: Session, asked: Asked) -> Track:
    episode = session.one(asked["collection"], asked["id"])[0]
    if asked.get("revision", episode.revision) != episode.revision:
        raise Conflict("the episode was ingested again since it was shown; reload the page")
    return episode


def _lake(session: Session, asked: Asked) -> Any:
    root = session.repository.root.url
    return {"root": root, "writable": "://" in root or not Path(root).exists() or os.access(root, os.W_OK)}


def _list(session: Session, asked: Asked) -> Any:
    with _warnings(session) as notes:
        everything = _ordered(session, asked)
        listed = everything.where(_where(asked))
        session.with_first_scores(everything.table, asked.get("walk", ""))
    if (column := asked.get("sort", "").removeprefix("-")) and column not in everything.table:
        notes.append(f"Not sorted: {unknown_name('column', column, everything.table)}")
    columns = asked.get("columns", "").split("\n")
    return listing.page(everything, listed, columns, int(asked.get("page", 0))) | {"warnings": notes}


def _histogram(session: Session, asked: Asked) -> Any:
    return listing.histogram(session.everything().where(_where(asked)).table, asked["column"])


def _scores(session: Session, asked: Asked) -> Any:
    return scatters.of_task(session.everything().where(_where(asked)), int(asked["task"]))


def _place(session: Session, asked: Asked) -> Any:
    everything = _ordered(session, asked)
    table = session.with_first_scores(everything.table, asked.get("walk", ""))
    return listing.neighbours(everything, table, _where(asked), asked["collection"], asked["id"])


def _episode(session: Session, asked: Asked) -> Any:
    one = session.one(asked["collection"], asked["id"])
    return (
        scenes.describe(one[0])
        | {"root": shlex.quote(str(session.repository.root))}
        | _place(session, asked)
        | {"labels": labels_of(one), "fallbacks": fallbacks(one)}
    )


def _curves(session: Session, asked: Asked) -> Any:
    return curves.named(_one(session, asked), asked["name"], asked.get("column"))


def _frames(session: Session, asked: Asked) -> Any:
    stream = scenes.frames(_one(session, asked), max(0, int(asked["start"])), int(asked["stop"]))
    # Reading the first frame now lets a damaged video be answered with its message.
    return StreamingResponse(chain([next(stream)], stream), media_type="application/octet-stream")


def _thumbnail(session: Session, asked: Asked) -> Any:
    picture = scenes.thumbnail(_one(session, asked))
    return Response(picture, media_type="image/png", headers={"cache-control": "private, max-age=300"})


def _freeze(session: Session, asked: Asked) -> Any:
    with _warnings(session) as notes:
        listed = session.everything().where(_where(asked))
        if listing.fingerprint(listed) != asked["fingerprint"]:
            raise Conflict("Not frozen: the list has changed since it was shown. Reload it, and look again.")
        share = float(asked.get("val") or 0) / 100
        splits = {"train": 1 - share, "val": share} if share else None
        freeze(listed.changed(splits={}), asked["name"], splits, 0, None, None, None)
    return {"episodes": len(listed), "warnings": notes}


def _comparable(listed: Tracks, query: Track, name: str) -> Tracks:
    """Those of the same robot, in which the name has the same columns. An unnamed robot is its collection's own."""

    def form(episode: Track) -> object:
        field = episode.describe(name)
        robot = episode.row["robot"] or (episode.collection,)
        return robot, field.shape[1:], field.meaning.labels, field.meaning.units

    own, robots = form(query), listed.table[["collection", "robot"]].astype(str).to_numpy().tolist()
    alike = functools.cache(lambda place: name in listed[place] and form(listed[place]) == own)
    first: dict[object, int] = {}
    places = [
        place
        for kind, members in enumerate(listed.kinds)
        for place in members
        if alike(first.setdefault((kind, *robots[place]), place))
    ]
    if not places:
        raise Unsupported(f"No episode of the list has this robot and the same {name}.")
    return listed[sorted(places)]


def _similar(session: Session, asked: Asked) -> Any:
    query = _one(session, asked)
    listed = _comparable(session.everything().where(_where(asked)), query, asked["name"])
    found = similar(
        listed, query, asked["name"], start=int(asked["start"]), stop=int(asked["stop"]), k=_MATCHES
    )
    table, matches = listed.table, []
    for match in json_rows(found):
        alike = (table["collection"] == match["collection"]) & (
            table["episode_index"] == match["episode_index"]
        )
        views = {place: view_of(listed[place]) for place in np.flatnonzero(alike).tolist()}
        place = next(
            at for at, view in views.items() if view.start <= match["start"] and match["stop"] <= view.stop
        )
        frames = {end: match[end] - views[place].start for end in ("start", "stop")}
        matches.append(match | frames | page_rows(listed, [place])[0])
    return matches
