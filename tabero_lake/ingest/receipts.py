"""Each finished task leaves a receipt, by which the next ingest takes over the work of one that was killed."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from tabero_lake.errors import DamagedLake, LakeError
from tabero_lake.model.version import __version__
from tabero_lake.runtime.location import Location
from tabero_lake.store import leases
from tabero_lake.store.checksums import Checksums, check_digest, digest, read_checked
from tabero_lake.store.job import Job

_DONE = "done"


class Receipt(NamedTuple):
    """Of one task. Its files are named from the job's folder."""

    name: str
    job: Location
    earlier: Location | None  # the folder of another job that finished this very task

    def leave(self, files: Checksums, result: Any = None) -> None:
        content = json.dumps([files, result]).encode()
        (self.job / _DONE / self.name).write(digest(content).encode() + b"\n" + content)

    def take(self) -> tuple[Checksums, Any] | None:
        """Bring the earlier job's files over. None if `gc` or a power cut has spoilt any of them."""
        if self.earlier is not None:
            with suppress(DamagedLake, OSError):
                checksum, _, content = read_checked(file := self.earlier / _DONE / self.name).partition(b"\n")
                check_digest(content, checksum.decode(errors="replace"), file)
                files, result = json.loads(content)
                for path, expected in files.items():
                    (self.job / path).write(read_checked(self.earlier / path, expected))
                self.leave(files, result)
                return files, result
        return None


class Receipts:
    def __init__(self, job: Job, name: str) -> None:
        self.collection, self.job = job.collection_folder(name), job.id
        self._job = self.collection / job.id
        # A job that was killed on another machine passes for running for a while.
        running, abandoned = leases.survey(job.root)
        others = [self.collection / other for other in (*running, *abandoned) if other != job.id]
        self._earlier = {name: other for other in others for name in (other / _DONE).children()}

    def of(self, *inputs: object) -> Receipt:
        """`inputs` are all that the task's result depends on."""
        name = digest(ascii((__version__, inputs)).encode())
        return Receipt(name, self._job, self._earlier.get(name))

    def discard(self) -> None:
        # Where deleting is denied, gc frees them later.
        with suppress(LakeError):
            (self._job / _DONE).remove()
