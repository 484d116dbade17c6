"""Serves the page on loopback, to whoever has its address."""

from __future__ import annotations

import errno
import secrets
import socket
import threading
from typing import Self
from urllib.parse import urlencode, urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.routing import Mount
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tabero_lake.errors import LakeError, UsageError
from tabero_lake.review.routes import routes
from tabero_lake.review.session import Session

# A browser keeps unsent verdicts by port, so a server that starts again should get the same one.
USUAL_PORT = 8731
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class Review:
    """The running page. Open `url` in a browser; `stop()`, or the end of a `with` block, ends the server."""

    def __init__(self, session: Session, where: str | None, port: int | None) -> None:
        session.everything().where(where)
        # The token is in the path and not in a cookie, which a browser would send to every port of the host.
        token = secrets.token_hex(16)
        app = _Guard(Starlette(routes=[Mount(f"/{token}", routes=routes(session))]), token)
        config = uvicorn.Config(
            app,
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        listener = _listen(port)
        self.url = (
            f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
            + f"?{urlencode({'where': where})}" * bool(where)
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"<Review at {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self) -> None:
        """Serve until interrupted."""
        self._thread.join()

    def stop(self) -> None:
        """End the server."""
        self._server.should_exit = True
        self._thread.join()


def _listen(port: int | None) -> socket.socket:
    if port is not None and port not in range(2**16):
        raise UsageError(f"a port is a number up to 65535; found {port!r:.20}")
    try:
        listener = socket.create_server((_LOOPBACK[0], USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(0)
        raise LakeError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from None
    # Else an answer's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Guard:
    """Other users of the host lack the token, and other sites in the browser have a foreign Host or Origin."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        refusal = PlainTextResponse("Open the whole address that `tabero-lake review` printed.", 403)
        await (self._app if self._admits(scope) else refusal)(scope, receive, with_headers)

    def _admits(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        try:
            # Any port will do, since a tunnel may use another at its near end.
            local = urlsplit(f"//{host}").hostname in _LOOPBACK and "@" not in host
        except ValueError:
            return False
        own = headers.get("origin", f"http://{host}") == f"http://{host}"
        return (
            local
            and own
            and secrets.compare_digest(scope["path"].lstrip("/").partition("/")[0].encode(), self._token)
        )
