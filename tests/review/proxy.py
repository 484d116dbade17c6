"""A loopback proxy in front of the review server, which can drop or stall what passes."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    """`url` leads to the server. A fault applies to the requests that have its text in their first line."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self._fault, self._resumed = (None, b""), threading.Event()
        self.held, self.answered = [], []  # the stalled requests, and those of them that have had an answer
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self, text=""):
        self._fault = "drop", text.encode()

    def drop_answers(self, text=""):
        self._fault = "drop answer", text.encode()

    def stall(self, text=""):
        self._fault = "stall", text.encode()

    def restore(self):
        """New requests pass, while the stalled ones stay where they are."""
        self._fault = None, b""

    def resume(self):
        """The stalled requests reach the server too, even if the browser has given up on them."""
        self.restore()
        resumed, self._resumed = self._resumed, threading.Event()
        resumed.set()

    def close(self):
        self.resume()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, browser):
        """One request for each connection, so that the server's close ends the answer."""
        with suppress(OSError), browser, browser.makefile("rb") as stream:
            lines = list(iter(lambda: stream.readline().rstrip(), b""))
            if not lines:
                return
            headers = dict(line.lower().split(b": ", 1) for line in lines[1:])
            body = stream.read(int(headers.get(b"content-length", 0)))
            resumed, (fault, text) = self._resumed, self._fault
            fault = fault if text in lines[0] else None
            if fault == "drop":
                return
            if fault == "stall":
                self.held.append(lines[0])
                resumed.wait()
            with socket.create_connection(("127.0.0.1", self._port)) as server:
                lines = [line for line in lines if not line.lower().startswith(b"connection:")]
                server.sendall(b"\r\n".join([*lines, b"Connection: close", b"", body]))
                answer = b"".join(iter(lambda: server.recv(2**16), b""))
            if fault == "stall":
                self.answered.append(lines[0])
            if fault != "drop answer":
                browser.sendall(answer)
