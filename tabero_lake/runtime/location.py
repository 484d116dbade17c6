"""Places in a folder or a bucket, with the few operations that a lake needs from either."""

import errno
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Self
from urllib.parse import urlsplit

from tabero_lake.errors import LakeError, UsageError
from tabero_lake.runtime.files import PathLike, replacing


class Location:
    """A path on a local or shared disk. It holds no handle, so it can be pickled and survives a fork."""

    is_local = True

    def __init__(self, url: PathLike) -> None:
        self.url = os.fspath(url)

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Location) and other.url == self.url

    def __hash__(self) -> int:
        return hash(self.url)

    def exists(self) -> bool:
        return Path(self.url).exists()

    def read(self) -> bytes:
        return Path(self.url).read_bytes()

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Read (offset, length) pieces of the file."""
        descriptor = os.open(self.url, os.O_RDONLY)
        try:
            return [os.pread(descriptor, length, offset) for offset, length in ranges]
        finally:
            os.close(descriptor)

    def open(self, mode: str = "rb") -> BinaryIO:
        if "w" in mode:
            Path(self.url).parent.mkdir(parents=True, exist_ok=True)
        return Path(self.url).open(mode)  # type: ignore[return-value]

    def write(self, data: bytes) -> None:
        with self.open("wb") as file:
            file.write(data)

    def copy_from(self, source: Self) -> None:
        """Duplicate a file that never changes, without moving its bytes where the disk allows."""
        target = Path(self.url)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        try:
            target.hardlink_to(source.url)
        except OSError:
            shutil.copyfile(source.url, target)

    def children(self) -> list[str]:
        path = Path(self.url)
        return sorted(child.name for child in path.iterdir()) if path.is_dir() else []

    def bytes_held_by(self, children: Sequence[str]) -> int:
        """What deleting these files and folders would free. A file that is also linked elsewhere stays."""
        tops = [Path(self.url, child) for child in children]
        files = [path.stat() for top in tops for path in (top, *top.rglob("*")) if path.is_file()]
        links = Counter(file.st_ino for file in files)
        return sum(
            {file.st_ino: file.st_size for file in files if links[file.st_ino] == file.st_nlink}.values()
        )

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        path = Path(self.url)
        with suppress(FileNotFoundError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def replace(self, data: bytes) -> None:
        """Write so that a reader sees the old bytes or the new."""
        with replacing(self.url) as temporary:
            _write_through(temporary, data)

    def swap(self, expected: bytes | None, data: bytes, lock: Self) -> bool:
        """Replace the file only if it still holds `expected` (None: only if it does not exist)."""
        from filelock import FileLock

        # Colleagues share the lock file, so it must be writable by all who can reach it.
        with FileLock(lock.url, timeout=120, mode=0o666):
            if (self.read() if self.exists() else None) != expected:
                return False
            # Under the lock one temporary name will do, so a killed writer leaves no litter for long.
            target = Path(self.url)
            _write_through(temporary := target.with_name(f".{target.name}.next"), data)
            if expected is not None:
                # One writer's umask must not lock colleagues out.
                shutil.copymode(target, temporary)
            temporary.replace(target)
            return True


def _write_through(path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


class S3Location(Location):
    """An object or a prefix. Credentials come from each process's own AWS configuration."""

    is_local = False

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        s3 = _s3_filesystem(os.getpid(), os.environ.get("AWS_ENDPOINT_URL"))
        from botocore.exceptions import BotoCoreError

        try:
            return getattr(s3, method)(*args, **kwargs)
        except BotoCoreError as error:
            raise LakeError(f"cannot reach {self.url}: {error}") from None
        except OSError as error:
            error.filename = error.filename or self.url
            error.strerror = error.strerror or str(error.args[0] if error.args else "")
            raise

    def exists(self) -> bool:
        return self._call("exists", self.url)

    def read(self) -> bytes:
        return self._call("cat_file", self.url)

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        starts = [offset for offset, _ in ranges]
        ends = [offset + length for offset, length in ranges]
        pieces = self._call("cat_ranges", [self.url] * len(ranges), starts, ends)
        for piece in pieces:
            if isinstance(piece, Exception):
                raise piece
        return pieces

    def open(self, mode: str = "rb") -> BinaryIO:
        return self._call("open", self.url, mode)

    def write(self, data: bytes) -> None:
        self._call("pipe_file", self.url, data)

    replace = write

    def copy_from(self, source: Self) -> None:
        self._call("cp_file", source.url, self.url)

    def children(self) -> list[str]:
        try:
            keys = self._call("ls", self.url)
        except FileNotFoundError:
            return []
        prefix = self.url.removeprefix("s3://") + "/"
        return sorted(name for key in keys if key.startswith(prefix) and (name := key.removeprefix(prefix)))

    def bytes_held_by(self, children: Sequence[str]) -> int:
        return sum(self._call("du", (self / child).url) for child in children)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self._call("rm", self.url, recursive=True)

    def swap(self, expected: bytes | None, data: bytes, lock: Self) -> bool:
        bucket, key = self.url.removeprefix("s3://").split("/", 1)
        condition = {"IfNoneMatch": "*"}
        if expected is not None:
            # The tag is fetched first: if the bytes then match, it cannot belong to a later write.
            condition = {"IfMatch": self._call("call_s3", "head_object", Bucket=bucket, Key=key)["ETag"]}
            if self.read() != expected:
                return False
        try:
            self._call("call_s3", "put_object", Bucket=bucket, Key=key, Body=data, **condition)
        except OSError as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            if code in ("PreconditionFailed", "ConditionalRequestConflict") or error.errno == errno.EEXIST:
                return False
            raise
        return True


@cache
def _s3_filesystem(process: int, endpoint: str | None) -> Any:
    """One per process: its connections do not survive a fork."""
    try:
        import s3fs
    except ImportError:
        raise LakeError("an s3:// root needs the s3 extra: run pip install '.[s3]' in the checkout") from None
    # Cached listings would hide other writers.
    return s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)


def locate(root: PathLike) -> Location:
    """The location of a root as a user gave it."""
    text = os.fspath(root).removeprefix("file://")
    if "://" not in text:
        return Location(Path(os.path.expanduser(text)).resolve())  # noqa: PTH111 (Path raises on ~nobody)
    parts = urlsplit(text)
    if "@" in text.split("://", 1)[1].split("/")[0] or ":" in parts.netloc or parts.query:
        raise UsageError("a root URL must not hold credentials or options; set them in the AWS environment")
    if parts.scheme != "s3" or not parts.netloc:
        raise UsageError(f"a root is a folder or s3://BUCKET/PREFIX; found a {parts.scheme}:// URL")
    return S3Location(text.rstrip("/"))
