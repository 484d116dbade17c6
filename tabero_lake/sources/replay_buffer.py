"""diffusion_policy's and UMI's replay buffers: Zarr 2 or 3, as a folder or a zip file."""

import re
import zipfile
from functools import cached_property
from typing import Any

import numpy as np

from tabero_lake.sources import files, limits
from tabero_lake.sources.container import Container, Header, Refusal, Tree, VideoSource, json_in
from tabero_lake.sources.zarr_array import ZarrArray

ENDS = "meta/episode_ends"


class ReplayBufferContainer(Container):
    recorder = "replay_buffer"

    def __init__(self, path: str, kind: files.Dataset, archive: zipfile.ZipFile | None = None) -> None:
        """In an archive, the buffer may lie within a folder."""
        super().__init__()
        self._path, self._kind, self._archive = path, kind, archive
        self._spec = kind.mark.rpartition("/")[2]  # the file that describes an array
        marks = [name for name in archive.namelist() if name.endswith(kind.mark)] if archive else []
        self._top = min(marks, key=len, default="").removesuffix(kind.mark)
        self._arrays: dict[str, ZarrArray] = {}
        shape, dtype = self._array(ENDS).header
        if len(shape) != 1 or dtype.kind not in "iu" or shape[0] > limits.DEMOS:
            raise Refusal(f"{ENDS} should list at most {limits.DEMOS:,} integers; found {dtype} {shape}")
        self._ends = [0, *self._array(ENDS).read().tolist()]
        if self._ends != sorted(self._ends):
            raise Refusal(f"{ENDS} should rise from 0, as each episode ends after the one before")

    @cached_property
    def demos(self) -> list[str]:  # type: ignore[override]
        return [f"episode_{number}" for number in range(len(self._ends) - 1) if self._series]

    def close(self) -> None:
        if self._archive:
            self._archive.close()

    def tree(self, demo: str) -> Tree:
        start, stop = self._span(demo)
        tree = Tree(frames=stop - start)
        for path in self._series if stop > start else ():
            array = self._array(f"data/{path}")
            shape, dtype = array.header
            if stop > shape[0]:
                raise Refusal(f"it ends at row {stop:,}, and array {path} has {shape[0]:,}")
            tree.add(path, Header((stop - start, *shape[1:]), dtype))
            for key, _ in array.chunks(start, stop):
                if key not in self._keys:
                    raise _missing(key)
        return tree

    def outside(self) -> Tree:
        tree = Tree()
        for key in sorted(self._keys):
            owner, _, name = key.rpartition("/")
            node = self._node(key) if name in (".zattrs", "zarr.json") else {}
            if attrs := node.get("attributes") if name == "zarr.json" else node:
                tree.attrs[f"/{owner}"] = attrs
        for path in self._declared:
            if not path.startswith("data/"):
                tree.add(f"/{path}", self._array(path).header)
        return tree

    def read(self, demo: str | None, path: str, rows: slice = slice(None)) -> np.ndarray:
        if demo is None:
            return self._array(path[1:]).read()
        own = range(*self._span(demo))[rows]
        return self._array(f"data/{path}").read(own.start, own.stop)

    def videos(self, demo: str, steps: int) -> dict[str, VideoSource | None]:
        """diffusion_policy's real robot keeps videos/EPISODE/CAMERA.mp4 beside its buffer."""
        number = demo.removeprefix("episode_")
        return {camera: by_episode.get(number) for camera, by_episode in self._videos.items()}

    @cached_property
    def _videos(self) -> dict[str, dict[str, VideoSource]]:
        found: dict[str, dict[str, VideoSource]] = {}
        folder = f"{files.parent(self._path)}/videos"
        beside = files.listing(folder) if "/replay_buffer.zarr" in self._path[len(folder) - 7 :] else {}
        for name, (_, stamp) in sorted(beside.items()):
            if match := re.fullmatch(r"([0-9]+)/(\w{1,100})\.mp4", name):
                camera = f"camera_{match[2]}" if match[2].isdigit() else match[2]
                found.setdefault(camera, {})[match[1]] = VideoSource(f"{folder}/{name}", stamp, own_rate=True)
        return found

    @cached_property
    def _series(self) -> list[str]:
        """The arrays that have a row for each frame."""
        declared = [path.removeprefix("data/") for path in self._declared if path.startswith("data/")]
        chunk = re.compile(r"data/(.+?)(/c[0-9.]*)?(/[0-9][0-9.]*)*(?<=[0-9])")
        filled = {match[1] for key in self._keys if (match := chunk.fullmatch(key))}
        lengths = {}
        for path in declared:
            if any(path == each or path.startswith(f"{each}/") for each in filled):
                lengths[path] = sum(self._array(f"data/{path}").header.shape[:1])
            else:
                self.report(f"the array {path} is declared, but has no chunks")
        if not lengths:
            raise Refusal("no array below data has any chunks; download them too")
        # Arrays that agree with each other are in step, even if recording stopped between them and the ends.
        length = max(lengths.values()) if len(set(lengths.values())) == 1 else self._ends[-1]
        if length > self._ends[-1]:
            self.report(f"{length - self._ends[-1]:,} rows follow the last episode's end, and were left out")
        if odd := [path for path in lengths if lengths[path] != length]:
            raise Refusal(f"array {odd[0]} has {lengths[odd[0]]:,} rows, and {ENDS} ends at {length:,}")
        return list(lengths)

    @cached_property
    def _declared(self) -> list[str]:
        """Every array."""
        keys = (key for key in sorted(self._keys) if key.endswith(f"/{self._spec}"))
        return [
            key.rpartition("/")[0]
            for key in keys
            if self._kind is files.ZARR or self._node(key)["node_type"] == "array"
        ]

    def _node(self, key: str) -> dict[str, Any]:
        return json_in(self._fetch(key).decode(), key)

    @cached_property
    def _keys(self) -> set[str]:
        names = self._archive.namelist() if self._archive else files.listing(self._path)
        keys = (name.removeprefix(self._top) for name in names if name.startswith(self._top))
        return set(filter(self._kind.members.fullmatch, keys))

    def _span(self, demo: str) -> tuple[int, int]:
        number = int(demo.removeprefix("episode_"))
        return self._ends[number], self._ends[number + 1]

    def _array(self, path: str) -> ZarrArray:
        if path not in self._arrays:
            self._arrays[path] = ZarrArray(path, self._fetch, self._spec)
        return self._arrays[path]

    def _fetch(self, key: str) -> bytes:
        try:
            if not self._archive:
                return files.place(f"{self._path}/{key}").read()
            if self._archive.getinfo(self._top + key).file_size > limits.BLOCK_BYTES:
                raise Refusal(f"member {key} is past the limit of {limits.BLOCK_BYTES:,} bytes")
            return self._archive.read(self._top + key)
        except (FileNotFoundError, KeyError):
            raise _missing(key) from None


def _missing(key: str) -> Refusal:
    return Refusal(
        f"chunk {key} is missing; download it, or if the writer left out chunks of zeros, save the buffer "
        "with write_empty_chunks=True"
    )
