"""One array of a source in Zarr 2 or 3.

Chunks are read here, since zarr-python fills in a missing one without a word, and would run a pickle codec.
"""

import bz2
import gzip
import io
import lzma
import math
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numcodecs
import numpy as np
import pyarrow as pa

from tabero_lake.model.values import TEXTS
from tabero_lake.sources import limits
from tabero_lake.sources.container import Header, Refusal, json_in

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
_NO_CHUNK = 2**64 - 1

Shape = tuple[int, ...]
Decode = Callable[[bytes, str], np.ndarray]  # a chunk's bytes and its key


class ZarrArray:
    def __init__(self, path: str, fetch: Callable[[str], bytes], file: str) -> None:
        self._path, self._fetch = path, fetch
        spec = json_in(fetch(f"{path}/{file}").decode(), f"{path}/{file}")
        spec = spec if file == ".zarray" else _as_zarr_2(path, spec)
        self._separator = "/" if spec.get("dimension_separator") == "/" else "."
        self._prefix = ["c"] if file != ".zarray" and spec["prefixed"] else []
        self._chunks = tuple(map(int, spec["chunks"])) or (1,)
        codecs = [codec for codec in (spec.get("compressor"), *reversed(spec.get("filters") or ())) if codec]
        dtype = np.dtype(spec["dtype"])
        if dtype.hasobject and file == ".zarray" and not any(codec["id"] == "vlen-utf8" for codec in codecs):
            raise Refusal(f"array {path} holds Python objects; save it as numbers or as text")
        self.header = Header(tuple(map(int, spec["shape"])), TEXTS if dtype.hasobject else dtype)
        self._shape = self.header.shape or (1,)
        if len(self._chunks) != len(self._shape) or min(self._chunks) < 1:
            raise Refusal(f"array {path} has the shape {self._shape} and chunks of {self._chunks}")
        if math.prod(self._chunks) * dtype.itemsize > limits.BLOCK_BYTES:
            raise Refusal(f"array {path} is past the limit of {limits.BLOCK_BYTES:,} bytes in one chunk")
        if math.prod(self._shape[1:]) > _CHUNKS_IN_A_ROW * math.prod(self._chunks[1:]):
            raise Refusal(f"array {path} is past the limit of {_CHUNKS_IN_A_ROW:,} chunks in one frame")
        if file == ".zarray":
            self._decode = _chain(path, codecs, self._chunks, self.header.dtype, spec.get("order", "C"))
        else:
            self._decode = _zarr_3_chain(
                path, spec["codecs"], self._chunks, self.header.dtype, spec["fill_value"]
            )
        self._latest: tuple[str, np.ndarray] | None = None

    def chunks(self, start: int, stop: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The key and the corner of each chunk that holds these rows."""
        first = range(start // self._chunks[0], -(-stop // self._chunks[0])) if stop > start else ()
        others = (
            range(-(-size // step)) for size, step in zip(self._shape[1:], self._chunks[1:], strict=True)
        )
        for index in product(first, *others):
            corner = tuple(number * step for number, step in zip(index, self._chunks, strict=True))
            parts = (*self._prefix, *index) if self.header.shape else self._prefix or index
            yield f"{self._path}/{self._separator.join(map(str, parts))}", corner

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
            self._latest = key, self._decode(self._fetch(key), key)
        return self._latest[1]


def _as_zarr_2(path: str, spec: dict[str, Any]) -> dict[str, Any]:
    """With the keys of Zarr 2 that say where its chunks are, and what they hold."""
    grid, keys, type_ = spec["chunk_grid"], spec["chunk_key_encoding"], spec["data_type"]
    if isinstance(type_, dict) and type_["name"] == "fixed_length_utf32":
        type_ = f"U{type_['configuration']['length_bytes'] // 4}"
    if grid["name"] != "regular" or spec.get("storage_transformers") or not isinstance(type_, str):
        raise Refusal(
            f"array {path} has a type or a grid of chunks that is not supported; save it with zarr_format=2"
        )
    prefixed = keys["name"] == "default"
    return spec | {
        "chunks": grid["configuration"]["chunk_shape"],
        "dtype": object if type_ == "string" else type_,
        "dimension_separator": keys.get("configuration", {}).get("separator", "/" if prefixed else "."),
        "prefixed": prefixed,
    }


def _chain(
    path: str, codecs: list[dict[str, Any]], shape: Shape, dtype: np.dtype, order: Any = "C"
) -> Decode:
    """`codecs` are in the order of decoding."""
    # A filter may store wider values than it gives.
    most = math.prod(shape) * (16 if codecs[1:] else dtype.itemsize) + 16
    decoders = [_decoder(path, each, limits.TEXT_BYTES if dtype.hasobject else most) for each in codecs]

    def decode(data: Any, key: str) -> np.ndarray:
        for decoder in decoders:
            data = decoder(data)
        flat = data if dtype.hasobject else np.frombuffer(data, dtype)
        if flat.size != math.prod(shape):
            raise Refusal(f"chunk {key} holds {flat.size:,} values in place of {math.prod(shape):,}")
        return flat.reshape(shape, order=order)

    return decode


def _zarr_3_chain(
    path: str, codecs: list[dict[str, Any]], shape: Shape, dtype: np.dtype, fill: Any
) -> Decode:
    name, settings = codecs[0]["name"], codecs[0].get("configuration", {})
    if name == "transpose":
        order = settings["order"]
        inner = _zarr_3_chain(path, codecs[1:], tuple(shape[axis] for axis in order), dtype, fill)
        return lambda data, key: inner(data, key).transpose(np.argsort(order))
    if name == "sharding_indexed" and not codecs[1:]:
        return _sharded(path, settings, shape, dtype, fill)
    if name not in ("bytes", "vlen-utf8"):
        raise Refusal(f"array {path} uses the codec {name}, which is not supported; save it with another")
    # Zarr's own codecs need no settings to be decoded, and those of numcodecs keep theirs.
    chain = [
        (each.get("configuration", {}) if each["name"].startswith("numcodecs.") else {})
        | {"id": each["name"].removeprefix("numcodecs.")}
        for each in reversed(codecs[name == "bytes" :])
    ]
    return _chain(path, chain, shape, dtype.newbyteorder(">") if settings.get("endian") == "big" else dtype)


def _sharded(path: str, settings: dict[str, Any], shape: Shape, dtype: np.dtype, fill: Any) -> Decode:
    """A shard's index says which of its chunks hold only the fill value, so those are not missing."""
    sizes = tuple(settings["chunk_shape"])
    counts = tuple(whole // size for whole, size in zip(shape, sizes, strict=True))
    if min(sizes) < 1 or tuple(np.multiply(counts, sizes)) != shape or math.prod(counts) > _CHUNKS_IN_A_ROW:
        raise Refusal(
            f"array {path} has shards of {shape}, which chunks of {sizes} do not fill, or too many do"
        )
    inner = _zarr_3_chain(path, settings["codecs"], sizes, dtype, fill)
    index_of = _zarr_3_chain(path, settings["index_codecs"], (*counts, 2), np.dtype("u8"), 0)
    index_bytes = 16 * math.prod(counts) + 4 * (len(settings["index_codecs"]) - 1)

    def decode(data: bytes, key: str) -> np.ndarray:
        index = index_of(
            data[:index_bytes] if settings.get("index_location") == "start" else data[-index_bytes:], key
        )
        shard = np.full(shape, float(fill) if dtype.kind == "f" else fill, dtype)
        for place in np.ndindex(counts):
            start, length = index[place].tolist()
            if start != _NO_CHUNK:
                region = tuple(
                    slice(at * size, (at + 1) * size) for at, size in zip(place, sizes, strict=True)
                )
                shard[region] = inner(data[start : start + length], key)
        return shard

    return decode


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
            f"array {path} uses the codec {name}, which needs an extra: run pip install '.[codecs]' in the checkout"
        ) from None
    return getattr(imagecodecs, f"{picture[1]}_decode")
