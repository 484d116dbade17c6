"""The arrays that can hold every episode's fields: their types, shapes, names and axes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from tabero_lake.model.fields import Field, Layout, agreed_meaning
from tabero_lake.model.values import BYTES, TEXT, stored_type
from tabero_lake.sources import limits
from tabero_lake.store.dimensions import (
    EPISODE,
    FRAME,
    RESERVED,
    ROWS_OF,
    Dimensions,
    variable_attrs,
    variable_name,
)
from tabero_lake.store.placement import Placement, rows_shape
from tabero_lake.store.records import Records
from tabero_lake.store.shards import (
    CHUNK_ROWS,
    SHARD_BYTES,
    SHARD_ROWS,
    STREAM_CHUNK_ROWS,
    STREAM_SHARD_ROWS,
    ArraySpec,
)
from tabero_lake.store.snapshot import Manifest

UNALIGNED = "unaligned"
_PADDED_BYTES = 256 * 2**10  # an array of unknown timing that is larger becomes a stream
_EPISODES_PER_SHARD = 1024
_SMALLEST_FRAME_CHUNK = 64
_DASK_CHUNKS = 512
_CROSSWISE_PADDING, _HARMLESS_ROW_BYTES = 16, 2**20
_TILE_BYTES, _TILE_ROWS, _FEWEST_TILES, _MOST_TILES = 4096, 16, 8, 1024
_INDEXED_CHUNKS = 16384


@dataclass(frozen=True)
class Column:
    """One array of the collection."""

    path: str | None  # None for a coordinate that we derive
    name: str
    placement: Placement
    spec: ArraySpec
    item_bytes: int
    dims: tuple[str, ...]
    attrs: dict[str, str]

    @property
    def rows_of(self) -> str | None:
        """The path of the field whose rows it has."""
        return self.attrs.get(ROWS_OF, self.path)


class Extent(NamedTuple):
    """The episodes that have rows in an array, in order."""

    episodes: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    row_bytes: np.ndarray  # without padding

    def bytes_before(self, rows: np.ndarray) -> np.ndarray:
        if not len(self.rows):
            return np.zeros(len(rows))
        sizes = self.rows * self.row_bytes
        last = np.maximum(0, np.searchsorted(self.starts, rows, "right") - 1)
        within = np.clip(rows - self.starts[last], 0, self.rows[last])
        return (np.cumsum(sizes) - sizes)[last] + within * self.row_bytes[last]

    def shard_bytes(self, spec: ArraySpec) -> np.ndarray:
        """The real values in each shard. One without any gets no file."""
        return np.diff(self.bytes_before(np.arange(spec.shards + 1) * spec.shard))


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    frame_chunk: int
    labels: dict[str, tuple[str, ...]]
    frames: np.ndarray  # of each episode
    layout_of: np.ndarray  # each episode's layout, by number
    # The rest is by the name of a column.
    fields: dict[str, dict[int, Field]]  # what it holds of each layout
    extents: dict[str, Extent]
    irregular: list[str]  # the filled, the padded and the streams
    unaligned: set[str]


class Admission:
    """Tells whether the collection's arrays can be widened for another layout without losing anything."""

    def __init__(self, layouts: Iterable[Layout]) -> None:
        self._variants: dict[str, set[Field]] = defaultdict(set)
        self._verdicts: dict[int, str | None] = {}
        for layout in layouts:
            self._add(layout)

    def objection(self, layout: Layout) -> str | None:
        """None admits the layout."""
        if id(layout) not in self._verdicts:
            new = [
                field
                for field in map(_of_any_length, layout)
                if field not in self._variants.get(field.path, ())
            ]
            self._verdicts[id(layout)] = verdict = next(filter(None, map(self._objection, new)), None)
            if not verdict:
                self._add(layout)
        return self._verdicts[id(layout)]

    def _add(self, layout: Layout) -> None:
        for field in layout:
            self._variants[field.path].add(_of_any_length(field))

    def _objection(self, field: Field) -> str | None:
        others = self._variants.get(field.path, set())
        advice = "ingest this file under another --name"
        if not others and len(self._variants) >= limits.COLLECTION_FIELDS:
            return f"field {field.path} is past the limit of {limits.COLLECTION_FIELDS:,} in a collection; {advice}"
        fields = [field, *others]
        if _common_type(fields) is None:
            held = " and ".join(sorted({stored_type(other.type) for other in others}))
            return (
                f"field {field.path} is {stored_type(field.type)} here and {held} in other episodes, and no type "
                f"holds both exactly; {advice}"
            )
        skip = 0 if all(other.role == "episode" for other in fields) else 1
        rows = [other.shape[skip:] for other in fields]
        padded, widest = (
            math.prod(row) * field.item_bytes for row in (_largest(rows), max(rows, key=math.prod))
        )
        if padded > limits.ROW_BYTES:
            return f"padding field {field.path} would pass the limit of {limits.ROW_BYTES:,} bytes a row; {advice}"
        if padded > max(_HARMLESS_ROW_BYTES, _CROSSWISE_PADDING * widest):
            return (
                f"padding field {field.path} to rows of {_largest(rows)} would pass the limit of "
                f"{_CROSSWISE_PADDING} times its largest row, as its axes differ between episodes; {advice}"
            )
        return None


def _of_any_length(field: Field) -> Field:
    """Each log's streams have another, which would make each a variant."""
    return field._replace(shape=(-1, *field.shape[1:])) if field.clock else field


def build_schema(records: Records, earlier: Manifest | None, specs: Mapping[str, ArraySpec]) -> Schema:
    """A variable keeps the name that it has in `earlier`, and as far as it can, its placement and its shards."""
    episodes = _Episodes(records)
    placed, apart = (earlier.variables, earlier.unaligned) if earlier else ({}, {})
    taken = {
        name.casefold() for name in (*RESERVED, *(name for name, _ in (*placed.values(), *apart.values())))
    }
    held: dict[str, dict[int, Field]] = {}
    unaligned = set()
    for path, fields in episodes.by_path.items():
        name, placement = placed.get(path) or (variable_name(path, taken), None)
        held[name] = fields
        if _stays_along_frame(fields, episodes, placement, path in apart):
            other = apart[path][0] if path in apart else variable_name(f"{UNALIGNED}/{path}", taken)
            held[name] = {number: field for number, field in fields.items() if field.per_frame}
            held[other] = {number: field for number, field in fields.items() if not field.per_frame}
            unaligned.add(other)

    dimensions = Dimensions(held)
    columns, extents, irregular = [], {}, []
    for name, fields in held.items():
        column, extents[name], is_regular = _column(name, fields, episodes, dimensions)
        columns.append(column)
        irregular += [] if is_regular else [name]
    columns += _stream_coordinates(columns, held, extents, episodes, dimensions)
    frames = episodes.frames
    index_spec = ArraySpec((int(frames.sum()),), "int64", CHUNK_ROWS, SHARD_ROWS)
    for name in ("episode_index", "frame_index"):
        columns.append(Column(None, name, "frame", index_spec, 8, (FRAME,), {}))
        extents[name] = Extent(np.arange(len(frames)), episodes.starts, frames, np.full_like(frames, 8))

    # All variables get one Dask chunk length, which the widest limits and no stored chunk may exceed.
    widest = min(
        ArraySpec.sized(column.spec.shape, column.spec.type, column.item_bytes).shard
        for column in columns
        if column.placement == "frame"
    )
    frame_chunk = max(_SMALLEST_FRAME_CHUNK, min(widest, _frames_per_dask_chunk(int(frames.sum()))))
    columns = [
        replace(column, spec=column.spec._replace(chunk=min(column.spec.chunk, frame_chunk)))
        if column.placement == "frame"
        else column
        for column in columns
    ]
    return Schema(
        [replace(column, spec=column.spec.continuing(specs.get(column.name))) for column in columns],
        frame_chunk,
        dimensions.labels,
        frames,
        episodes.layout_of,
        held,
        extents,
        irregular,
        unaligned,
    )


def _stream_coordinates(
    columns: list[Column],
    held: dict[str, dict[int, Field]],
    extents: dict[str, Extent],
    episodes: "_Episodes",
    dimensions: Dimensions,
) -> list[Column]:
    """Each row's time and episode. `held` and `extents` gain theirs. A time's shards are mostly its field's too."""
    coordinates = []
    clocked = (each for each in columns if all(field.clock for field in held[each.name].values()))
    for dim, column in {each.dims[0]: each for each in clocked}.items():
        time, episode = dimensions.stream_coordinates(dim)
        held[time] = {n: episodes.by_path[field.clock][n] for n, field in held[column.name].items()}
        spec = ArraySpec(column.spec.shape[:1], "int64", STREAM_CHUNK_ROWS, STREAM_SHARD_ROWS)
        extent = extents[column.name]
        for name, attrs in ((time, {"units": "ns"}), (episode, {})):
            extents[name] = extent._replace(row_bytes=np.full_like(extent.rows, 8))
            coordinates.append(
                Column(None, name, "stream", spec, 8, (dim,), attrs | {ROWS_OF: str(column.path)})
            )
    return coordinates


class _Episodes:
    """Grouped by layout, so that a field costs only as much as the episodes that have it."""

    def __init__(self, records: Records) -> None:
        layouts, numbers = records.layouts()
        self.frames = np.array([episode.num_frames for episode in records.episodes])
        self.starts = np.cumsum(self.frames) - self.frames
        self.layout_of = np.array(numbers)
        in_order = np.argsort(self.layout_of, kind="stable")
        self.members = np.split(in_order, np.cumsum(np.bincount(self.layout_of))[:-1])
        self.lengths = [{int(self.frames[each].min()), int(self.frames[each].max())} for each in self.members]
        self.by_path: dict[str, dict[int, Field]] = defaultdict(dict)
        for number, layout in enumerate(layouts):
            for field in layout:
                self.by_path[field.path][number] = field

    def count(self, layouts: Iterable[int]) -> int:
        return sum(len(self.members[number]) for number in layouts)

    def shapes(self, fields: Mapping[int, Field]) -> set[tuple[int, ...]]:
        """In the shortest and the longest episode of each layout."""
        return {field.with_frames(frames).shape for n, field in fields.items() for frames in self.lengths[n]}


def _stays_along_frame(
    fields: Mapping[int, Field], episodes: _Episodes, earlier: Placement | None, was_split: bool
) -> bool:
    """Whether a field that has a row per frame in only some episodes is set apart in the others."""
    aligned = episodes.count(number for number, field in fields.items() if field.per_frame)
    others = episodes.count(fields) - aligned
    if not aligned or not others or earlier not in (None, "frame"):
        return False
    if was_split:
        return True
    shapes = episodes.shapes(fields)
    if not all(shapes) or len({shape[1:] for shape in shapes}) > 1:
        return False  # it is another thing of the same name
    if any(field.shape[0] > 2 * max(episodes.lengths[number]) for number, field in fields.items()):
        return False  # it has a rate of its own
    # A field of one fixed shape, such as a 4 x 4 matrix, has a row per frame only by chance.
    return aligned >= 2 * others or (earlier is not None and len(shapes) > 1)


def _column(
    name: str, fields: Mapping[int, Field], episodes: _Episodes, dimensions: Dimensions
) -> tuple[Column, Extent, bool]:
    """Also tells whether every episode fills its rows."""
    variants, shapes = list(dict.fromkeys(fields.values())), episodes.shapes(fields)
    placement = _placement(variants, shapes)
    own_rows = {rows_shape(shape, placement)[1:] for shape in shapes}
    row_shape = _largest(own_rows)
    type_ = str(_common_type(variants))
    of_objects = type_ in (TEXT, BYTES)
    item_bytes = max(field.item_bytes for field in variants) if of_objects else np.dtype(type_).itemsize
    leading = {"frame": FRAME, "episode": EPISODE, "episode_row": EPISODE}.get(placement)
    extent = _extent(fields, episodes, placement, item_bytes)
    length = {FRAME: episodes.frames.sum(), EPISODE: len(episodes.frames), None: extent.rows.sum()}[leading]
    most = _EPISODES_PER_SHARD if leading == EPISODE else SHARD_ROWS
    spec = ArraySpec.sized((int(length), *row_shape), type_, item_bytes, shard=most)
    if tile := _tile(own_rows, row_shape, item_bytes):
        spec = _tiled(spec._replace(tile=tile, shard=most), item_bytes, extent)
    elif any(field.clock for field in variants):
        spec = ArraySpec.sized(spec.shape, type_, item_bytes, STREAM_CHUNK_ROWS, STREAM_SHARD_ROWS)
    else:
        spec = spec.for_appends(item_bytes, per_episode=leading == EPISODE)

    meaning = agreed_meaning(name, variants, len(row_shape))
    clocks = (field.clock for field in variants)
    leading = leading or dimensions.of_stream(name, clocks, np.stack([extent.episodes, extent.rows]))
    dims = (leading, *dimensions.of(name, row_shape, meaning.axes))
    path = variants[0].path
    is_regular = (
        placement != "stream"
        and len(own_rows if placement == "frame" else shapes) == 1
        and len(extent.episodes) == len(episodes.frames)
    )
    return (
        Column(path, name, placement, spec, item_bytes, dims, variable_attrs(path, meaning)),
        extent,
        is_regular,
    )


def _extent(
    fields: Mapping[int, Field], episodes: _Episodes, placement: Placement, item_bytes: int
) -> Extent:
    parts = []
    for number, field in fields.items():
        members = episodes.members[number]
        first = episodes.frames[members] if field.per_frame else np.full_like(members, (*field.shape, 1)[0])
        rest = np.full_like(members, math.prod(field.shape[1:]) * item_bytes)
        rows, size = (np.ones_like(members), first * rest) if placement == "episode" else (first, rest)
        parts.append(np.stack([members, rows, size]))
    joined = np.concatenate(parts, axis=1)
    indices, rows, row_bytes = joined[:, np.argsort(joined[0])]
    if placement == "stream":
        return Extent(indices, np.cumsum(rows) - rows, rows, row_bytes)
    return Extent(indices, episodes.starts[indices] if placement == "frame" else indices, rows, row_bytes)


def _tile(own_rows: set[tuple[int, ...]], row_shape: tuple[int, ...], item_bytes: int) -> tuple[int, ...]:
    """Where rows are padded many times over, the part of a row that a chunk holds, so that padding is left out."""
    filled = [row + (1,) * (len(row_shape) - len(row)) for row in own_rows if math.prod(row)]
    if len(filled) < 2:
        return ()
    smallest, tile = np.min(filled, axis=0), np.array(row_shape)
    items = max(_TILE_BYTES // item_bytes, min(map(math.prod, filled)), math.prod(row_shape) // _MOST_TILES)
    if math.prod(row_shape) < _FEWEST_TILES * items:
        return ()
    while tile.prod() > items:
        axis = np.argmax(tile / smallest)
        tile[axis] = max(smallest[axis], -(-tile[axis] // 2))
    return tuple(tile.tolist())


def _tiled(spec: ArraySpec, item_bytes: int, extent: Extent) -> ArraySpec:
    """With shards as long as their real values and their index allow."""
    chunk = ArraySpec.sized((0, *spec.tile), spec.type, item_bytes, chunk=_TILE_ROWS).chunk
    spec = spec._replace(chunk=chunk)
    while spec.shard > 1 and (
        spec.chunks_per_shard > _INDEXED_CHUNKS or extent.shard_bytes(spec).max(initial=0) > SHARD_BYTES
    ):
        spec = spec._replace(shard=spec.shard // 2, chunk=min(spec.chunk, spec.shard // 2))
    return spec


def _frames_per_dask_chunk(frames: int) -> int:
    """Few enough chunks that opening and slicing stay quick at any size, and no larger than that needs."""
    return max(CHUNK_ROWS, 1 << (frames // _DASK_CHUNKS).bit_length())


def _placement(variants: Sequence[Field], shapes: set[tuple[int, ...]]) -> Placement:
    roles = {field.role for field in variants}
    if roles == {"frame"}:
        return "frame"
    if "stream" in roles:
        return "stream"
    if roles == {"episode"}:
        return "episode_row" if all(shape[:1] == (1,) for shape in shapes) else "episode"
    padded_bytes = math.prod(_largest(shapes)) * max(field.item_bytes for field in variants)
    return "episode" if padded_bytes <= _PADDED_BYTES else "stream"


def _largest(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(max(sizes) for sizes in zip_longest(*shapes, fillvalue=1))


def _common_type(fields: Sequence[Field]) -> str | None:
    types = {stored_type(field.type) for field in fields}
    if types & {TEXT, BYTES}:
        return types.pop() if len(types) == 1 else None
    common = np.result_type(*types)
    return None if common.kind in "fc" and any(field.huge_integers for field in fields) else common.name
