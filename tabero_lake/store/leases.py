"""A running job's claim on what it reads and writes, which keeps `gc` away."""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import psutil

from tabero_lake.errors import Conflict, LakeError
from tabero_lake.runtime.location import Location
from tabero_lake.store.state import DATA, JOB_ID, Pin, State

HEARTBEAT_SECONDS = 60
ABANDONED_SECONDS = 3600
PATIENCE_SECONDS = 600


class Claim(NamedTuple):
    state: State  # the job reads its current versions
    pins: list[tuple[str, Pin]]  # and these, by collection
    collects: bool  # the job is a gc


class Lease:
    def __init__(self, root: Location, job: str, *, collects: bool = False) -> None:
        self.file = _folder(root) / f"{job}.json"
        self._content: dict[str, Any] = {
            "machine": _machine(),
            "pid": os.getpid(),
            "collects": collects,
            "pins": [],
        }
        self._released, self._writing = threading.Event(), threading.Lock()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def hold(self, state: State, pins: Sequence[tuple[str, Pin]] = ()) -> None:
        """`pins` add to those that are held already."""
        self._content |= {"reads": state, "pins": [*self._content["pins"], *pins]}
        if self._heart.is_alive():
            self._renew()
        else:
            self._write()
            self._heart.start()

    def release(self, *, leave: bool = False) -> None:
        """With `leave`, the file stays for gc, like that of a job that died."""
        self._released.set()
        if self._heart.is_alive():
            self._heart.join()
        if not leave:
            with suppress(LakeError):  # credentials may allow writing and not deleting
                return self.file.remove()
        self._content["pid"] = None
        return self._renew()

    def _write(self) -> None:
        self.file.replace(msgspec.json.encode(self._content | {"heartbeat": time.time()}))

    def _renew(self) -> None:
        # A lease that gc has taken must stay gone, so that the job cannot publish what gc deleted.
        with self._writing:
            if self.file.exists():
                self._write()

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError, LakeError):
                self._renew()


def survey(root: Location) -> tuple[dict[str, Claim], dict[str, Location]]:
    """By each job's id: the claims of those that run, and the leases of those that have died."""
    running, abandoned = {}, {}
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
            claim = lease["reads"], lease.get("pins", []), lease.get("collects", False)
            running[job] = msgspec.convert(claim, Claim)
        else:
            abandoned[job] = file
    return running, abandoned


def wait_for_collectors(root: Location) -> None:
    """Until each `gc` that is running now has ended."""
    waiting = {job for job, claim in survey(root)[0].items() if claim.collects}
    deadline = time.monotonic() + PATIENCE_SECONDS
    while waiting:
        if time.monotonic() > deadline:
            raise Conflict("gc is still running, and may be freeing what was selected; run the command again")
        time.sleep(0.1)
        waiting &= survey(root)[0].keys()


def _is_running(lease: dict[str, Any]) -> bool:
    if lease["pid"] is None:
        return False
    if not lease["machine"] or lease["machine"] != _machine():
        return time.time() - lease["heartbeat"] < ABANDONED_SECONDS
    try:
        # Under hidepid, /proc leaves out other users' processes. The kernel still says whether one exists.
        with suppress(PermissionError):
            os.kill(lease["pid"], 0)
        process = psutil.Process(lease["pid"])
        # A process that started after the last heartbeat has merely inherited the number.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < lease["heartbeat"] + 60
    except ProcessLookupError:
        return False
    except psutil.Error:
        return time.time() - lease["heartbeat"] < ABANDONED_SECONDS


def _machine() -> str:
    """Names the processes that this one can ask after. Hosts and containers may share a name and not those."""
    if sys.platform != "linux":
        return socket.gethostname()
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return ""


def _folder(root: Location) -> Location:
    return root / DATA / "_jobs"
