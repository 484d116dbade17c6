"""Places in a folder or a bucket, with the few operations that a lake needs from either."""

import errno
import os
import shutil
import stat
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar
from urllib.parse import urlsplit

from tabero_lake.errors import LakeError, UsageError
from tabero_lake.runtime.files import PathLike, replacing
from tabero_lake.runtime.s3 import connection, quick_ranges, s3_filesystem

Item = TypeVar("Item")
Result = TypeVar("Result")
Piece = tuple["Location", int, int]  # a file, an offset and a length
_AT_ONCE = 32


class Location:
    """A path on a local or shared disk. It holds no handle, so it can be pickled and survives a fork.

    What is made below a location, by way of `/`, takes that location's permissions whatever the umask.
    """

    is_local = True

    def __init__(self, url: PathLike, top: str | None = None) -> None:
        self.url, self._top = os.fspath(url), top

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url}/{name}", self._top or self.url)

    def __str__(self) -> str:
        return self.url

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Location) and other.url == self.url

    def __hash__(self) -> int:
        return hash(self.url)

    def exists(self) -> bool:
        return Path(self.url).exists()

    def status(self) -> tuple[int, str]:
        """A file's size, and a stamp that changes whenever it is written to, even if its time is put back."""
        found = Path(self.url).stat()
        return found.st_size, f"{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}"

    def read(self) -> bytes:
        return Path(self.url).read_bytes()

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Read (offset, length) pieces of the file."""
        descriptor = os.open(self.url, os.O_RDONLY)
        try:
            return [os.pread(descriptor, length, offset) for offset, length in ranges]
        finally:
            os.close(descriptor)

    def read_pieces(self, pieces: Sequence[Piece]) -> list[bytes]:
        """Read pieces of any files on this storage. A server gets all requests at once."""
        return [file.read_ranges([(offset, length)])[0] for file, offset, length in pieces]

    def open(self, mode: str = "rb") -> BinaryIO:
        path = Path(self.url)
        if "r" in mode:
            return path.open(mode)  # type: ignore[return-value]
        self._make_folder(path.parent)
        file = path.open(mode)
        self._share(path)
        return file  # type: ignore[return-value]

    def write(self, data: bytes) -> None:
        with self.open("wb") as file:
            file.write(data)

    def copy_from(self, source: Self) -> None:
        """Duplicate a file that never changes, without moving its bytes where the disk allows."""
        target = Path(self.url)
        self._make_folder(target.parent)
        target.unlink(missing_ok=True)
        try:
            target.hardlink_to(source.url)
        except OSError:
            shutil.copyfile(source.url, target)
            self._share(target)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of each item, where it mostly waits for this storage. Requests to a server overlap."""
        return list(map(function, items)) if self.is_local else _overlapped(function, items)

    def missing(self, paths: Collection[str]) -> set[str]:
        """Those of these files below it that are not there."""
        there = self.each(lambda path: (self / path).exists(), paths)
        return {path for path, found in zip(paths, there, strict=True) if not found}

    def discard(self) -> None:
        """Delete this file where that is allowed. Otherwise it is left to `gc`."""
        self.remove()

    def children(self) -> list[str]:
        try:
            return sorted(os.listdir(self.url))  # noqa: PTH208 (only the names are wanted)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def size(self, children: Sequence[str]) -> int:
        """The bytes in these files and folders."""
        return sum({file.st_ino: file.st_size for file in self._files(children)}.values())

    def bytes_held_by(self, children: Sequence[str]) -> int:
        """What deleting these files and folders would free. A file that is also linked elsewhere stays."""
        files = self._files(children)
        links = Counter(file.st_ino for file in files)
        return sum(
            {file.st_ino: file.st_size for file in files if links[file.st_ino] == file.st_nlink}.values()
        )

    def flush(self, children: Sequence[str]) -> None:
        """Make these files and folders, and the way to them from here, outlast a power cut."""
        paths = {path for child in children for path, _ in _walk(f"{self.url}/{child}")}
        paths |= {f"{self.url}/{parent}" for child in children for parent in Path(child).parents}
        # Together, since the disk then serves many of them with one write of its journal.
        _overlapped(_flush, paths)

    def remove(self) -> None:
        """Delete this file or folder, if it is there. Another process may be deleting it too."""
        path = Path(self.url)
        while os.path.lexists(path):
            with suppress(FileNotFoundError):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def replace(self, data: bytes) -> None:
        """Write so that a reader sees the old bytes or the new."""
        self._make_folder(Path(self.url).parent)
        with replacing(self.url) as temporary:
            temporary.write_bytes(data)
            self._share(temporary)

    def check_swaps(self) -> None:
        """Refuse storage on which `swap` would let two writers win. It may write in this folder to find out."""

    def swap(self, expected: bytes | None, data: bytes, lock: Self) -> bool:
        """Replace the file for good, only if it still holds `expected` (None: only if it does not exist)."""
        from filelock import FileLock

        self._make_folder(Path(lock.url).parent)
        # Colleagues share the lock file, so it must be writable by all who can reach it.
        with FileLock(lock.url, timeout=120, mode=0o666):
            if (self.read() if self.exists() else None) != expected:
                return False
            # Under the lock one temporary name will do, so a killed writer leaves no litter for long.
            target = Path(self.url)
            temporary = target.with_name(f".{target.name}.next")
            temporary.unlink(missing_ok=True)
            temporary.write_bytes(data)
            self._share(temporary)
            if expected is not None:
                shutil.copymode(target, temporary)
            _flush(temporary)
            temporary.replace(target)
            _flush(target.parent)
            return True

    def _files(self, children: Sequence[str]) -> list[os.stat_result]:
        found = (status for child in children for _, status in _walk(f"{self.url}/{child}"))
        return [status for status in found if stat.S_ISREG(status.st_mode)]

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            try:
                folder.mkdir()
            except FileExistsError:
                if not folder.is_dir():
                    raise
            else:
                self._share(folder, 0o2777)

    def _share(self, path: Path, bits: int = 0o666) -> None:
        if self._top is None or not str(path).startswith(f"{self._top}/"):
            return
        top = Path(self._top).stat()
        # A sticky folder, such as /tmp, is open to all without its files being so.
        if not top.st_mode & stat.S_ISVTX:
            # Some disks have no groups or modes, and only a member can give a file to a group.
            with suppress(OSError):
                os.chown(path, -1, top.st_gid)
            with suppress(OSError):
                path.chmod(top.st_mode & bits)


def _walk(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """A file, or a folder and all below it. What vanishes meanwhile is left out."""
    with suppress(FileNotFoundError):
        yield path, (status := os.lstat(path))
        for name in os.listdir(path) if stat.S_ISDIR(status.st_mode) else ():  # noqa: PTH208
            yield from _walk(f"{path}/{name}")


def _flush(path: PathLike) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network disks cannot flush a folder
            raise
    finally:
        os.close(descriptor)


def _overlapped(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    if len(items := list(items)) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(function, items))


class S3Location(Location):
    """An object or a prefix. Credentials come from each process's own AWS configuration.

    It calls nothing of fsspec that takes a path for a pattern, as `rm`, `cat` and `copy` do.
    """

    is_local = False

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        s3 = s3_filesystem(*connection())
        from botocore.exceptions import BotoCoreError

        try:
            return getattr(s3, method)(*args, **kwargs)
        except BotoCoreError as error:
            raise LakeError(f"cannot reach {self.url}: {error}") from None
        except OSError as error:
            error.strerror = error.strerror or str(error.args[0] if error.args else "")
            error.filename = error.filename or self.url
            raise

    def exists(self) -> bool:
        return self._call("exists", self.url)

    def status(self) -> tuple[int, str]:
        if (found := self._call("info", self.url))["type"] == "directory":
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.url)
        return _status(found)

    def objects(self) -> dict[str, tuple[int, str]]:
        """The status of every object below this prefix, by its path from here."""
        prefix = self.url.removeprefix("s3://") + "/"
        return {
            key.removeprefix(prefix): _status(found)
            for key, found in self._call("find", self.url, detail=True).items()
            if key.startswith(prefix) and not key.endswith("/")
        }

    def read(self) -> bytes:
        return self._call("cat_file", self.url)

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        return self.read_pieces([(self, *each) for each in ranges])

    def read_pieces(self, pieces: Sequence[Piece]) -> list[bytes]:
        found = quick_ranges([(file.url, offset, length) for file, offset, length in pieces])
        again = iter(self.each(self._piece, compress(pieces, (each is None for each in found))))
        return [next(again) if each is None else each for each in found]

    @staticmethod
    def _piece(piece: Any) -> bytes:
        file, offset, length = piece
        try:
            return file._call("cat_file", file.url, start=offset, end=offset + length) if length else b""
        except OSError as error:
            if _code(error) != "InvalidRange":
                raise
        return b""  # The object is cut short. As on a disk, the caller learns that from the short piece.

    def open(self, mode: str = "rb") -> BinaryIO:
        # Readers of HDF5, Parquet and MP4 seek about, and the default would fetch 50 MB at each seek.
        blocks = {"block_size": 4 * 2**20, "cache_type": "blockcache", "cache_options": {"maxblocks": 16}}
        return self._call("open", self.url, mode, **(blocks if "r" in mode else {}))

    def write(self, data: bytes) -> None:
        self._call("pipe_file", self.url, data)

    replace = write

    def copy_from(self, source: Self) -> None:
        self._call("cp_file", source.url, self.url)

    def missing(self, paths: Collection[str]) -> set[str]:
        if len(paths) <= _AT_ONCE:
            return super().missing(paths)
        return set(paths) - self.objects().keys()

    def discard(self) -> None:
        with suppress(FileNotFoundError, PermissionError):
            self._call("rm_file", self.url)

    def children(self) -> list[str]:
        try:
            keys = self._call("ls", self.url)
        except FileNotFoundError:
            return []
        prefix = self.url.removeprefix("s3://") + "/"
        return sorted(name for key in keys if key.startswith(prefix) and (name := key.removeprefix(prefix)))

    def size(self, children: Sequence[str]) -> int:
        listings = _overlapped(lambda child: self._call("find", (self / child).url, detail=True), children)
        return sum(found["size"] for listing in listings for found in listing.values())

    bytes_held_by = size

    def flush(self, children: Sequence[str]) -> None:
        """A server answers a write only once it is safe."""

    def remove(self) -> None:
        """One by one, since fsspec's bulk deletion does not report what the server denied."""

        def delete(key: str) -> None:
            try:
                self._call("rm_file", key)
            except FileNotFoundError:
                pass
            except PermissionError as error:
                raise LakeError(
                    f"the server denied the deletion of s3://{key} ({error.strerror}), so its space is not "
                    "freed; run `tabero-lake gc` with credentials that may delete"
                ) from None

        _overlapped(delete, self._call("find", self.url))

    def check_swaps(self) -> None:
        _quotes_tags(self, *connection())

    def swap(self, expected: bytes | None, data: bytes, lock: Self) -> bool:
        quoted = _quotes_tags(type(self)(lock.url.rsplit("/", 1)[0]), *connection())
        if expected is None:
            return self._put_if(data, IfNoneMatch="*")
        # The tag is fetched first: if the bytes then match, it cannot belong to a later write.
        tag = self._tag(quoted)
        return self.read() == expected and self._put_if(data, IfMatch=tag)

    def _request(self, operation: str, **arguments: Any) -> Any:
        bucket, key = self.url.removeprefix("s3://").split("/", 1)
        return self._call("call_s3", operation, Bucket=bucket, Key=key, **arguments)

    def _tag(self, quoted: bool) -> str:
        tag = self._request("head_object")["ETag"].strip('"')
        return f'"{tag}"' if quoted else tag

    def _put_if(self, data: bytes, **condition: str) -> bool:
        try:
            self._request("put_object", Body=data, **condition)
        except OSError as error:
            if (
                _code(error) in ("PreconditionFailed", "ConditionalRequestConflict")
                or error.errno == errno.EEXIST
            ):
                return False
            raise
        return True


def _code(error: OSError) -> str | None:
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")


def _status(found: dict[str, Any]) -> tuple[int, str]:
    return found["size"], f"{found['size']}-" + found["ETag"].strip('"')


@cache
def _quotes_tags(folder: S3Location, process: int, endpoint: str | None) -> bool:
    """Try the server's conditional writes on an object of no value. Ceph matches a tag only without quotes."""
    probe = folder / f"_probe-{uuid.uuid4().hex}"
    try:
        # Only the refusals prove anything: a server that ignores conditions takes every write.
        probe._put_if(b"first", IfNoneMatch="*")
        if not probe._put_if(b"second", IfNoneMatch="*"):
            for quoted in (True, False):
                tag = probe._tag(quoted)
                if probe._put_if(b"third", IfMatch=tag) or probe.read() == b"third":
                    if not probe._put_if(b"fourth", IfMatch=tag):
                        return quoted
                    break
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
    finally:
        with suppress(OSError, LakeError):
            probe._call("rm_file", probe.url)
    raise LakeError(
        f"the server of {folder} does not honour conditional writes (If-Match and If-None-Match), so two writers "
        "could undo each other's work; use a server that does, or write the lake on a disk and copy it there"
    )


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
