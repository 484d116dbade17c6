"""Outputs that appear whole or not at all, and whose finished parts outlive a kill."""

import ctypes
import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tabero_lake.errors import Conflict, DamagedLake, LakeError, Unsupported, UsageError
from tabero_lake.export.stage import Stage
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import Location, locate

_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2
_PARTIAL = ".partial"
_LITTER = {".DS_Store", "Thumbs.db"}
_FULL = (errno.ENOSPC, errno.EDQUOT)
_COPIES_PER_TASK = 32


@dataclass(frozen=True)
class Kind:
    """How to know an earlier export: the file that it must have, and all that its top folder may hold."""

    title: str
    marker: str
    entries: frozenset[str]


def output_folder(out: PathLike, root: str) -> Location:
    if "://" in (text := os.fspath(out)) and not text.startswith(("s3://", "file://")):
        raise UsageError("--out must be a folder or s3://BUCKET/PREFIX, not a URL of another kind")
    folder = locate(out)
    if f"{folder}/".startswith(f"{root}/lake/"):
        raise UsageError(f"{folder} is inside the lake's own folder, which gc cleans; choose another --out")
    return folder


@contextmanager
def staged(runner: Runner, target: Location, kind: Kind, force: bool, job: str) -> Iterator[Stage]:
    """Yield a stage whose folder replaces `target` if the block succeeds. Otherwise `target` stays as it is.

    `job` is a digest of all that decides the export's bytes. What an export of that job left is taken up.
    """
    at = partial(_on_disk, Path(target.url)) if target.is_local else partial(_in_bucket, runner, target)
    with at(kind, force, job) as stage:
        # Only a folder made just now shows that a worker shares this disk, and not merely its paths.
        runner.check_visible([stage.scratch.url])
        yield stage


def _is_final(error: BaseException) -> bool:
    """Whether the work is given up. After a lost cluster or connection it is kept for the next run."""
    full = isinstance(error, OSError) and error.errno in _FULL
    return full or isinstance(error, Unsupported | UsageError | DamagedLake | KeyboardInterrupt)


def _keep_only(work: Location, *names: str) -> None:
    for child in set(work.children()) - set(names):
        (work / child).remove()


def _check_replaceable(target: Location, kind: Kind, force: bool) -> None:
    if not (entries := set(target.children()) - (_LITTER if target.is_local else {_PARTIAL})):
        return
    if not (target / kind.marker).exists():
        raise LakeError(
            f"{target} holds something other than {kind.title} (it has no {kind.marker}), which even "
            "--force does not replace; choose a new or empty folder"
        )
    if foreign := sorted(entries - kind.entries):
        raise LakeError(
            f"{target} holds {', '.join(foreign[:5])} beside {kind.title}, and replacing it would lose "
            "that; move it away or choose another folder"
        )
    if not force:
        raise LakeError(f"{target} already holds {kind.title}; pass --force to replace it")


@contextmanager
def _in_bucket(runner: Runner, target: Location, kind: Kind, force: bool, job: str) -> Iterator[Stage]:
    """A bucket has neither locks nor renames. So the export that started last owns the place, and the marker,
    without which no reader opens a dataset, is the first file to go and the last to come."""
    work, token = target / _PARTIAL, uuid.uuid4().hex.encode()
    owner, publishing = work / "owner", work / "publishing"

    def is_ours() -> bool:
        return owner.exists() and owner.read() == token

    def check_ours() -> None:
        if not is_ours():
            raise Conflict(f"another export has taken over {target}; wait for it, or choose another --out")

    def check_replaceable() -> None:
        # What an export left half copied is no one else's.
        if not publishing.exists() or (target / kind.marker).exists():
            _check_replaceable(target, kind, force)

    check_replaceable()
    owner.write(token)
    _keep_only(work, "owner", "publishing", job)
    stage = Stage(work / job / "export", work / job / "scratch")
    (stage.scratch / "started").write(b"")
    try:
        yield stage
        check_ours()
        check_replaceable()
        publishing.write(b"")
        (target / kind.marker).remove()
        _keep_only(target, _PARTIAL)
        names = sorted(stage.files - {kind.marker})
        copy = partial(_copy, stage.folder, target)
        runner.map(copy, batches(names, [1] * len(names), _COPIES_PER_TASK), label="Publishing")
        check_ours()
        copy([kind.marker])
    except BaseException as error:
        if _is_final(error) and is_ours() and not publishing.exists():
            work.remove()
        raise
    work.remove()


def _copy(source: Location, target: Location, names: list[str]) -> None:
    for name in names:
        (target / name).copy_from(source / name)


@contextmanager
def _on_disk(target: Path, kind: Kind, force: bool, job: str) -> Iterator[Stage]:
    _check_folder(target, kind, force)
    work = target.with_name(f".{target.name}{_PARTIAL}")
    displaced = work / "displaced"
    with _explaining_full_disk(target), _parents(target), _locked(target):
        _restore(displaced, target)
        # A folder for each job keeps out the tasks of another, killed export that still run on a cluster.
        _keep_only(Location(work), job)
        folder, scratch = work / job / "export", work / job / "scratch"
        try:
            _check_folder(target, kind, force)
        except LakeError:
            shutil.rmtree(work, ignore_errors=True)
            raise
        try:
            if (scratch / "complete").exists():
                # The folder may have changed places with the export that it replaced.
                shutil.rmtree(work / job)
            folder.mkdir(parents=True, exist_ok=True)
            scratch.mkdir(exist_ok=True)
            yield Stage(Location(folder), Location(scratch))
            _check_folder(target, kind, force)
            (scratch / "complete").touch()
            _publish(folder, target, displaced)
        except BaseException as error:
            _restore(displaced, target)
            if _is_final(error):
                shutil.rmtree(work, ignore_errors=True)
            raise
        # The old export goes before the note that tells it from unfinished work.
        shutil.rmtree(folder, ignore_errors=True)
        shutil.rmtree(work, ignore_errors=True)


def _check_folder(target: Path, kind: Kind, force: bool) -> None:
    for path in (target, *target.parents):
        if path.exists() and not path.is_dir():
            raise LakeError(f"{path} is a file, so {target} cannot be a folder; choose another --out")
    _check_replaceable(Location(target), kind, force)
    if target.is_mount() or target == Path.cwd():
        raise LakeError(
            f"{target} is a mount point or the working folder, so an export cannot take its place; "
            "name a folder inside it"
        )


@contextmanager
def _explaining_full_disk(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise LakeError(
            f"cannot write {target}: {os.strerror(error.errno)}. The partial export was removed and any "
            "earlier one is unchanged; free some space or choose another --out"
        ) from None


@contextmanager
def _parents(target: Path) -> Iterator[None]:
    """Create the folders above `target`, and leave none behind that stayed empty."""
    missing = [path for path in target.parents if not path.exists()]
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in missing:
                path.rmdir()


@contextmanager
def _locked(target: Path) -> Iterator[None]:
    """The system frees the lock when its holder dies, which tells abandoned work from running work."""
    from filelock import FileLock, Timeout

    path = target.with_name(f".{target.name}.lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=0, mode=0o666))
        except Timeout:
            raise Conflict(
                f"another export is writing {target}; wait for it, or choose another --out"
            ) from None
        stack.callback(path.unlink, missing_ok=True)
        yield


def _restore(displaced: Path, target: Path) -> None:
    if displaced.exists() and not target.exists():
        displaced.rename(target)


def _publish(folder: Path, target: Path, displaced: Path) -> None:
    if not target.exists():
        folder.rename(target)
    elif not _exchange(folder, target):
        # Stopped between these two steps, the next export puts the old one back.
        target.rename(displaced)
        folder.rename(target)
        displaced.rename(folder)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. Linux can on local disks; NFS and other systems cannot."""
    rename: Callable[..., int] | None = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = (_CURRENT_FOLDER, os.fsencode(first), _CURRENT_FOLDER, os.fsencode(second))
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0
