"""A slow link: a relay that holds each byte back for a while, both ways, and counts the requests on it."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress

METHODS = (b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")


class SlowLink:
    """`watch` is told the sender's address and the first line of each request."""

    def __init__(self, address: str, target: tuple[str, int], round_trip: float) -> None:
        self.requests = self.most_at_once = 0
        self.watch: Callable[[str, str], None] = lambda sender, line: None
        self._target, self._delay, self._waiting = target, round_trip / 2, set()
        loop = asyncio.new_event_loop()
        self._server = loop.run_until_complete(asyncio.start_server(self._relay, address, 0, backlog=512))
        self.url = f"http://{address}:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(*self._target)

        def asked(data: bytes) -> None:
            if data.startswith(METHODS):
                self._waiting.add(to_client)
                self.requests += 1
                self.most_at_once = max(self.most_at_once, len(self._waiting))
                self.watch(to_client.get_extra_info("peername")[0], data.split(b"\r\n")[0].decode("latin-1"))

        await asyncio.gather(
            self._carry(from_client, to_server, asked),
            self._carry(from_server, to_client, lambda _: self._waiting.discard(to_client)),
        )

    async def _carry(
        self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, seen: Callable[[bytes], None]
    ) -> None:
        in_transit: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def receive() -> None:
            with suppress(OSError):
                while data := await source.read(2**16):
                    seen(data)
                    in_transit.put_nowait((time.monotonic() + self._delay, data))
            in_transit.put_nowait((0, b""))

        receiving = asyncio.create_task(receive())
        while (piece := await in_transit.get())[1]:
            await asyncio.sleep(piece[0] - time.monotonic())
            if not sink.is_closing():
                sink.write(piece[1])
        sink.close()
        await receiving
