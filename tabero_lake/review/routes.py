"""The page's requests. They are internal: only its own scripts make them."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Awaitable, Callable, Mapping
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
from tabero_lake.episodes.tracks import view_of
from tabero_lake.errors import Conflict, LakeError, LakeWarning, UsageError
from tabero_lake.review import listing, scenes
from tabero_lake.review.session import Session, fallbacks, labels_of, page_rows
from tabero_lake.runtime.tables import json_rows
from tabero_lake.search.similar import similar

Asked = Mapping[str, Any]
_MOST_BODY_BYTES = 2**20
_MATCHES = 12


def routes(session: Session) -> list[BaseRoute]:
    reads = {"lake": _lake, "list": _list, "histogram": _histogram, "episode": _episode, "curves": _curves}
    reads |= {"frames": _frames, "thumbnail": _thumbnail}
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
            return JSONResponse({"error": str(error)}, 409 if isinstance(error, Conflict) else 400)
        except (KeyError, TypeError, ValueError) as error:
            return JSONResponse({"error": f"the request cannot be served: {error!r}"}, 400)
        return answer if isinstance(answer, Response) else JSONResponse(answer)

    return endpoint


def _where(asked: Asked) -> str | None:
    return asked.get("where", "").strip() or None


def _one(session: Session, asked: Asked) -> Track:
    episode = session.one(asked["collection"], asked["id"])[0]
    if asked.get("revision", episode.revision) != episode.revision:
        raise Conflict("the episode was ingested again since it was shown; reload the page")
    return episode


def _lake(session: Session, asked: Asked) -> Any:
    root = session.repository.root.url
    return {"root": root, "writable": "://" in root or not Path(root).exists() or os.access(root, os.W_OK)}


def _list(session: Session, asked: Asked) -> Any:
    columns = asked.get("columns", "").split("\n")
    return listing.page(session, _where(asked), asked.get("sort", ""), columns, int(asked.get("page", 0)))


def _histogram(session: Session, asked: Asked) -> Any:
    return listing.histogram(session, _where(asked), asked["column"])


def _episode(session: Session, asked: Asked) -> Any:
    one = session.one(asked["collection"], asked["id"])
    around = listing.neighbours(
        session, _where(asked), asked.get("sort", ""), asked["collection"], asked["id"]
    )
    return scenes.describe(one[0]) | around | {"labels": labels_of(one), "fallbacks": fallbacks(one)}


def _curves(session: Session, asked: Asked) -> Any:
    return scenes.curves(_one(session, asked), asked["name"])


def _frames(session: Session, asked: Asked) -> Any:
    stream = scenes.frames(_one(session, asked), max(0, int(asked["start"])), int(asked["stop"]))
    # Reading the first frame now lets a damaged video be answered with its message.
    return StreamingResponse(chain([next(stream)], stream), media_type="application/octet-stream")


def _thumbnail(session: Session, asked: Asked) -> Any:
    picture = scenes.thumbnail(_one(session, asked))
    return Response(picture, media_type="image/png", headers={"cache-control": "private, max-age=300"})


def _freeze(session: Session, asked: Asked) -> Any:
    with session.lock, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LakeWarning)
        share = float(asked.get("val") or 0) / 100
        splits = {"train": 1 - share, "val": share} if share else None
        freeze(
            frozen := session.everything().where(_where(asked)), asked["name"], splits, 0, None, None, None
        )
    return {"episodes": len(frozen), "warnings": [str(each.message) for each in caught]}


def _similar(session: Session, asked: Asked) -> Any:
    everything, query = session.everything(), _one(session, asked)
    found = similar(
        everything, query, asked["name"], start=int(asked["start"]), stop=int(asked["stop"]), k=_MATCHES
    )
    table, matches = everything.table, []
    for match in json_rows(found):
        alike = (table["collection"] == match["collection"]) & (
            table["episode_index"] == match["episode_index"]
        )
        views = {place: view_of(everything[place]) for place in np.flatnonzero(alike).tolist()}
        place = next(
            at for at, view in views.items() if view.start <= match["start"] and match["stop"] <= view.stop
        )
        frames = {end: match[end] - views[place].start for end in ("start", "stop")}
        matches.append(match | frames | page_rows(everything, [place])[0])
    return matches
