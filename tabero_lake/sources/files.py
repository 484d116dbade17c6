"""Sources on a disk or on S3. A source is one file, or a dataset's folder."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import xxhash

from tabero_lake.errors import Refusal
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import Location, S3Location, locate
from tabero_lake.sources import limits
from tabero_lake.sources.logs.parts import LOG_NAME, LOG_STARTS, ROSBAG_MARK, describes_a_bag, following_parts

# Sizes and stamps, by path from a folder.
Listing = dict[str, tuple[int, str]]


class Dataset(NamedTuple):
    """A kind of folder: the file that marks it, and those that its episodes are read from, videos apart."""

    mark: str
    members: re.Pattern[str]


LEROBOT = Dataset("meta/info.json", re.compile(r"meta/.*|.*\.parquet"))
RLDS = Dataset(
    "features.json",
    re.compile(r"(features|dataset_info|metadata|provenance)\.json|[^/]*\.labels\.txt|.*\.tfrecord[-0-9of]*"),
)
ZARR = Dataset("meta/episode_ends/.zarray", re.compile(r"\.z(group|attrs)|(data|meta)/.*"))
ZARR_3 = Dataset("meta/episode_ends/zarr.json", re.compile(r"zarr\.json|(data|meta)/.*"))
ROSBAG = Dataset(ROSBAG_MARK, re.compile(r"metadata\.yaml|[^/]*\.(db3|mcap)(\.zstd|-wal|-shm)?"))
DATASETS = (LEROBOT, RLDS, ZARR, ZARR_3, ROSBAG)
MEMORY = "memory:"  # before its digest, the path of an episode that came from memory


def is_remote(path: str) -> bool:
    return path.startswith("s3://")


def is_log(path: str) -> bool:
    """By its name or else its content, since a link into a cache leads to a file that is named by a digest."""
    if path.endswith((".hdf5", ".h5", ".npz", ".zip")):
        return False
    if not is_file(path):
        return is_marked(path, ROSBAG)
    return bool(LOG_NAME.search(path)) or place(path).read_ranges([(0, 16)])[0].startswith(LOG_STARTS)


def is_spooled(path: str) -> bool:
    return path.startswith(MEMORY) or is_log(path)


def place(path: str) -> Location:
    return S3Location(path) if is_remote(path) else Location(path)


def absolute(path: PathLike) -> str:
    """A path as the user gave it. Links stay, as a recording's name and videos are where it was found."""
    if "://" in os.fspath(path):
        return locate(path).url
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100


def resolved(path: str) -> str:
    return path if is_remote(path) else os.path.realpath(path)


def parent(path: str) -> str:
    """A bucket is its own parent, as the root of a disk is."""
    return path if is_remote(path) and path.count("/") == 2 else os.path.dirname(path)  # noqa: PTH120


def default_name(path: str) -> str:
    pure = PurePosixPath(path)
    if re.fullmatch(r"\d+\.\d+\.\d+", pure.name) and dataset_at(path) is RLDS:
        return pure.parent.name
    whole = not is_file(path) and pure.suffix != ".zarr"
    return (
        pure.name
        if whole
        else PurePosixPath(re.sub(r"\.(zstd|active)$", "", path)).stem.removesuffix(".zarr")
    )


def exists(path: str) -> bool:
    """What came from memory is never gone."""
    return path.startswith(MEMORY) or place(path).exists()


def is_file(path: str) -> bool:
    if not is_remote(path):
        return Path(path).is_file()
    with suppress(FileNotFoundError):
        return bool(S3Location(path).status())
    return False


def dataset_at(path: str) -> Dataset | None:
    return next((kind for kind in DATASETS if is_marked(path, kind)), None)


def is_marked(folder: str, kind: Dataset) -> bool:
    mark = f"{folder}/{kind.mark}"
    return is_file(mark) and (kind is not ROSBAG or describes_a_bag(place(mark)))


def listing(folder: str) -> Listing:
    """Every file below a folder, outside hidden folders and without macOS's metadata."""
    found = S3Location(folder).objects().items() if is_remote(folder) else _below(folder, "", set())
    return {name: status for name, status in found if not re.search(r"(^|/)\.(_|DS_Store|[^/]*/)", name)}


def _below(folder: str, prefix: str, ancestors: set[str]) -> Iterator[tuple[str, tuple[int, str]]]:
    if (real := os.path.realpath(folder)) in ancestors or not Path(folder).is_dir():
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                yield prefix + entry.name, Location(entry.path).status()
            elif not entry.name.startswith("."):
                yield from _below(entry.path, f"{prefix}{entry.name}/", ancestors | {real})


def sidecar(path: str) -> str | None:
    """ManiSkill describes NAME.h5 in NAME.json."""
    if not path.endswith(".h5") or not is_file(beside := f"{path[:-3]}.json"):
        return None
    with place(beside).open() as file:
        return beside if re.search(b'"(env_info|episode_id)"', file.read(2**16)) else None


def companions(path: str) -> list[str]:
    """The other files that a file is read with: its sidecar, or the rest of a split log and its journals."""
    if not LOG_NAME.search(path):
        return list(filter(None, [sidecar(path)]))
    parts = [part.url for part in following_parts(place(path))] if is_file(path) else []
    return parts + [wal for part in (path, *parts) if part.endswith(".db3") and is_file(wal := f"{part}-wal")]


def members(path: str) -> dict[str, str]:
    """The stamp of each file that a source is read from, by its whole path, in a fixed order."""
    if path.startswith(MEMORY):
        return {path: MEMORY}
    if is_file(path) or not (kind := dataset_at(path)):
        return {file: place(file).status()[1] for file in (path, *companions(path))}
    found = sorted(listing(path).items())
    return {f"{path}/{name}": stamp for name, (_, stamp) in found if kind.members.fullmatch(name)}


def stamp(path: str) -> str:
    """Changes whenever the source is written to, even if its modification time is put back."""
    stamps = members(path)
    return stamps[path] if list(stamps) == [path] else xxhash.xxh3_128_hexdigest(ascii(stamps).encode())


def read_text(file: str) -> str:
    """A file that describes a dataset."""
    if place(file).status()[0] > limits.METADATA_BYTES:
        raise Refusal(f"{file} is past the limit of {limits.METADATA_BYTES:,} bytes")
    return place(file).read().decode(errors="surrogateescape")
