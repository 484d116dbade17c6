"""Output folders that appear whole or not at all."""

import ctypes
import errno
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabero_lake.errors import Conflict, LakeError, UsageError
from tabero_lake.runtime.files import PathLike

_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db"}


@dataclass(frozen=True)
class Kind:
    """How to know an earlier export: the file that it must have, and all that its top folder may hold."""

    title: str
    marker: str
    entries: frozenset[str]


@dataclass(frozen=True)
class Stage:
    """The export as it grows, and a folder beside it for files that readers must never meet."""

    folder: Path
    scratch: Path

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path that becomes `path`, so that a task may run twice, even at once."""
        temporary = self.scratch / f"{uuid.uuid4().hex}{path.suffix}"
        yield temporary
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.replace(path)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(self.folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")

    def write_json(self, name: str, data: Any) -> None:
        self.write_text(name, json.dumps(data, indent=1, allow_nan=False) + "\n")


def output_folder(out: PathLike, root: str) -> Path:
    if "://" in os.fspath(out):
        raise UsageError("--out must be a folder on a local or shared disk, not a URL; upload it afterwards")
    folder = Path(out).expanduser().resolve()
    if folder.is_relative_to(Path(root) / "lake"):
        raise UsageError(f"{folder} is inside the lake's own folder, which gc cleans; choose another --out")
    return folder


@contextmanager
def staged(target: Path, kind: Kind, force: bool) -> Iterator[Stage]:
    """Yield a stage whose folder replaces `target` if the block succeeds. Otherwise nothing changes."""
    _check_replaceable(target, kind, force)
    work = target.with_name(f".{target.name}.partial")
    displaced = work / "displaced"
    with _explaining_full_disk(target), _parents(target), _locked(target):
        _clear(work, displaced, target)
        _check_replaceable(target, kind, force)
        # A name of its own keeps out the tasks of a killed export that still run on a cluster.
        run = work / uuid.uuid4().hex
        stage = Stage(run / "export", run / "scratch")
        try:
            stage.folder.mkdir(parents=True)
            stage.scratch.mkdir()
            yield stage
            _check_replaceable(target, kind, force)
            _publish(stage.folder, target, displaced)
        finally:
            _clear(work, displaced, target)


def _check_replaceable(target: Path, kind: Kind, force: bool) -> None:
    for path in (target, *target.parents):
        if path.exists() and not path.is_dir():
            raise LakeError(f"{path} is a file, so {target} cannot be a folder; choose another --out")
    if not target.exists():
        return
    if entries := {path.name for path in target.iterdir()} - _DESKTOP_LITTER:
        if not (target / kind.marker).is_file():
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
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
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


def _clear(work: Path, displaced: Path, target: Path) -> None:
    if displaced.exists() and not target.exists():
        displaced.rename(target)
    shutil.rmtree(work, ignore_errors=True)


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
