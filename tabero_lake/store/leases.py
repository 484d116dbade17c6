"""A running job's claim on what it reads and writes, which keeps `gc` away."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tabero_lake.errors import LakeError
from tabero_lake.runtime.location import Location
from tabero_lake.store.state import DATA, JOB_ID, State

HEARTBEAT_SECONDS = 60
ABANDONED_SECONDS = 3600


class Lease:
    def __init__(self, root: Location, job: str) -> None:
        self.file = _folder(root) / f"{job}.json"
        self._content: dict[str, Any] = {"machine": _machine(), "pid": os.getpid()}
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def hold(self, state: State) -> None:
        self._content["reads"] = state.to_dict()
        self._write()
        if not self._heart.is_alive():
            self._heart.start()

    def release(self) -> None:
        self._released.set()
        if self._heart.is_alive():
            self._heart.join()
        self.file.remove()

    def _write(self) -> None:
        self.file.replace(json.dumps(self._content | {"heartbeat": time.time()}).encode())

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            # A lease that gc has taken must stay gone, so that the job cannot publish what gc deleted.
            with suppress(OSError, LakeError):
                if self.file.exists():
                    self._write()


def survey(root: Location) -> tuple[dict[str, State], list[Location]]:
    """The state that each running job reads, by its id, and the leases of jobs that have died."""
    running, abandoned = {}, []
    for name in _folder(root).children():
        if not JOB_ID.fullmatch(job := name.removesuffix(".json")):
            continue
        file = _folder(root) / name
        try:
            lease = json.loads(file.read())
        except FileNotFoundError:
            continue
        except ValueError:
            # A lease is replaced whole, so only a machine that crashed leaves a broken one.
            lease = None
        if lease and _is_running(lease):
            running[job] = State.from_dict(lease["reads"])
        else:
            abandoned.append(file)
    return running, abandoned


def _is_running(lease: dict[str, Any]) -> bool:
    if lease["machine"] != _machine():
        return time.time() - lease["heartbeat"] < ABANDONED_SECONDS
    try:
        process = psutil.Process(lease["pid"])
        # A process that started after the last heartbeat has merely inherited the number.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < lease["heartbeat"] + 60
    except psutil.NoSuchProcess:
        return False


def _machine() -> str:
    """Containers may share a host name and still not see each other's processes."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"


def _folder(root: Location) -> Location:
    return root / DATA / "_jobs"
