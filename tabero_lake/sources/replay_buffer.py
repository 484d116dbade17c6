"""diffusion_policy's and UMI's replay buffers: Zarr 2, as a folder or a zip file.

Chunks are read here, since zarr-python fills in a missing one without a word, and would run a pickle codec.
"""

import bz2
import gzip
import io
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product
from typing import Any

import numcodecs
import numpy as np
import pyarrow as pa

from tabero_lake.model.values import TEXTS
from tabero_lake.sources import files, limits
from tabero_lake.sources.container import Container, Header, Refusal, Tree, VideoSource, json_in

ENDS = "meta/episode_ends"
_CODECS = re.compile(
    "blosc|lz4|shuffle|delta|fixedscaleoffset|quantize|bitround|astype|packbits"
    "|crc32c?|adler32|fletcher32|vlen-utf8"
)
# These can expand without bound, so each is asked for at most so many bytes.
_STREAMS: dict[str, Callable[[Any, int], bytes]] = {
    "zlib": lambda data, most: zlib.decompressobj().decompress(data, most),
    "gzip": lambda data, most: gzip.GzipFile(fileobj=io.BytesIO(data)).read(most),
    "bz2": lambda data, most: bz2.BZ2Decompressor().decompress(data, most),
    "lzma": lambda data, most: lzma.LZMADecompressor().decompress(data, most),
    "zstd": lambda data, most: pa.input_stream(pa.py_buffer(data), "zstd").read(most),
}
_CHUNKS_IN_A_ROW = 100_000
_PICTURE_CODECS = re.compile("imagecodecs_(jpegxl|jpeg2k|jpeg|png|webp|avif)")


class _Array:
    def __init__(self, path: str, fetch: Callable[[str], bytes]) -> None:
        self._path, self._fetch = path, fetch
        spec = json_in(fetch(f"{path}/.zarray").decode(), f"{path}/.zarray")
        self._order, self._separator = (
            spec.get("order", "C"),
            "/" if spec.get("dimension_separator") == "/" else ".",
        )
        self._chunks = tuple(map(int, spec["chunks"])) or (1,)
        codecs = [codec for codec in (spec.get("compressor"), *reversed(spec.get("filters") or ())) if codec]
        dtype = np.dtype(spec["dtype"])
        if dtype.hasobject and not any(codec["id"] == "vlen-utf8" for codec in codecs):
            raise Refusal(f"array {path} holds Python objects; save it as numbers or as text")
        self.header = Header(tuple(map(int, spec["shape"])), TEXTS if dtype.hasobject else dtype)
        self._shape = self.header.shape or (1,)
        if len(self._chunks) != len(self._shape) or min(self._chunks) < 1:
            raise Refusal(f"array {path} has the shape {self._shape} and chunks of {self._chunks}")
        if math.prod(self._chunks) * dtype.itemsize > limits.BLOCK_BYTES:
            raise Refusal(f"array {path} is past the limit of {limits.BLOCK_BYTES:,} bytes in one chunk")
        if math.prod(self._shape[1:]) > _CHUNKS_IN_A_ROW * math.prod(self._chunks[1:]):
            raise Refusal(f"array {path} is past the limit of {_CHUNKS_IN_A_ROW:,} chunks in one frame")
        # A filter may store wider values than it gives.
        most = math.prod(self._chunks) * (16 if codecs[1:] else dtype.itemsize) + 16
        self._decoders = [
            _decoder(path, each, limits.TEXT_BYTES if dtype.hasobject else most) for each in codecs
        ]
        self._latest: tuple[str, np.ndarray] | None = None

    def chunks(self, start: int, stop: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The key and the corner of each chunk that holds these rows."""
        first = range(start // self._chunks[0], -(-stop // self._chunks[0])) if stop > start else ()
        others = (
            range(-(-size // step)) for size, step in zip(self._shape[1:], self._chunks[1:], strict=True)
        )
        for index in product(first, *others):
            corner = tuple(number * step for number, step in zip(index, self._chunks, strict=True))
            yield f"{self._path}/{self._separator.join(map(str, index))}", corner

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = self._shape[0] if stop is None else stop
        found = np.empty((stop - start, *self._shape[1:]), self.header.dtype)
        for key, (row, *corner) in self.chunks(start, stop):
            chunk = self._chunk(key)[max(0, start - row) :]
            at = (max(0, row - start), *corner)
            target = found[tuple(slice(low, low + size) for low, size in zip(at, chunk.shape, strict=True))]
            target[...] = chunk[tuple(map(slice, target.shape))]
        return found if self.header.shape else found.reshape(())

    def _chunk(self, key: str) -> np.ndarray:
        if not self._latest or self._latest[0] != key:
            data: Any = self._fetch(key)
            for decode in self._decoders:
                data = decode(data)
            flat = data if self.header.dtype.hasobject else np.frombuffer(data, self.header.dtype)
            if flat.size != math.prod(self._chunks):
                raise Refusal(
                    f"chunk {key} holds {flat.size:,} values in place of {math.prod(self._chunks):,}"
                )
            self._latest = key, flat.reshape(self._chunks, order=self._order)
        return self._latest[1]


def _decoder(path: str, codec: dict[str, Any], most: int) -> Callable[[Any], Any]:
    if (name := str(codec["id"])) in _STREAMS:
        return lambda data: _STREAMS[name](data, most)
    if _CODECS.fullmatch(name):
        return numcodecs.get_codec(codec).decode
    if not (picture := _PICTURE_CODECS.fullmatch(name)):
        why = "and pickle can run code" if name == "pickle" else "which is not supported"
        raise Refusal(f"array {path} uses the codec {name}, {why}; save it with another")
    try:
        import imagecodecs
    except ImportError:
        raise Refusal(
            f"array {path} uses the codec {name}, which needs the codecs extra: pip install 'tabero-lake[codecs]'"
        ) from None
    return getattr(imagecodecs, f"{picture[1]}_decode")


class ReplayBufferContainer(Container):
    recorder = "replay_buffer"

    def __init__(self, path: str, archive: zipfile.ZipFile | None = None) -> None:
        """In an archive, the buffer may lie within a folder."""
        super().__init__()
        self._path, self._archive = path, archive
        marks = [name for name in archive.namelist() if name.endswith(files.ZARR.mark)] if archive else []
        self._top = min(marks, key=len, default="").removesuffix(files.ZARR.mark)
        self._arrays: dict[str, _Array] = {}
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
            if name == ".zattrs" and (attrs := json_in(self._fetch(key).decode(), key)):
                tree.attrs[f"/{owner}"] = attrs
            elif name == ".zarray" and not key.startswith("data/"):
                tree.add(f"/{owner}", self._array(owner).header)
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
        declared = [
            match[1] for key in sorted(self._keys) if (match := re.fullmatch(r"data/(.+)/\.zarray", key))
        ]
        filled = {
            match[1] for key in self._keys if (match := re.fullmatch(r"data/(.+?)(/[0-9][0-9.]*)+", key))
        }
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
    def _keys(self) -> set[str]:
        names = self._archive.namelist() if self._archive else files.listing(self._path)
        keys = (name.removeprefix(self._top) for name in names if name.startswith(self._top))
        return set(filter(files.ZARR.members.fullmatch, keys))

    def _span(self, demo: str) -> tuple[int, int]:
        number = int(demo.removeprefix("episode_"))
        return self._ends[number], self._ends[number + 1]

    def _array(self, path: str) -> _Array:
        if path not in self._arrays:
            self._arrays[path] = _Array(path, self._fetch)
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
