"""The arrays that can hold every episode's fields: their types, shapes, names and axes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from tabero_lake.model.fields import Axis, Field, Layout, Meaning
from tabero_lake.model.values import TEXT, stored_type
from tabero_lake.sources import limits
from tabero_lake.store.dimensions import EPISODE, FRAME, RESERVED, Dimensions, variable_attrs, variable_name
from tabero_lake.store.placement import Placement, rows_shape
from tabero_lake.store.records import Records
from tabero_lake.store.shards import CHUNK_ROWS, SHARD_ROWS, ArraySpec

_PADDED_BYTES = 256 * 2**10  # an array of unknown timing that is larger becomes a stream
_EPISODES_PER_SHARD = 1024
_SMALLEST_FRAME_CHUNK = 64
_DASK_CHUNKS = 512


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


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    frame_chunk: int
    labels: dict[str, tuple[str, ...]]
    rows: dict[str, np.ndarray]  # for each leading dimension, how many rows each episode has
    irregular: dict[
        str, np.ndarray
    ]  # for filled or padded variables: each episode's number of axes, then their sizes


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
            new = [field for field in layout if field not in self._variants.get(field.path, ())]
            self._verdicts[id(layout)] = verdict = next(filter(None, map(self._objection, new)), None)
            if not verdict:
                self._add(layout)
        return self._verdicts[id(layout)]

    def _add(self, layout: Layout) -> None:
        for field in layout:
            self._variants[field.path].add(field)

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
        if math.prod(_largest(other.shape[skip:] for other in fields)) * field.item_bytes > limits.ROW_BYTES:
            return f"padding field {field.path} would pass the limit of {limits.ROW_BYTES:,} bytes a row; {advice}"
        return None


def build_schema(records: Records, earlier_names: Mapping[str, str]) -> Schema:
    frames = np.array([episode.num_frames for episode in records.episodes])
    layouts, numbers = records.layouts()
    layout_of = np.array(numbers)
    by_path: dict[str, dict[int, Field]] = defaultdict(dict)
    for number, layout in enumerate(layouts):
        for field in layout:
            by_path[field.path][number] = field

    # A variable keeps its name from version to version.
    taken = {name.casefold() for name in (*RESERVED, *earlier_names.values())}
    names = {path: earlier_names.get(path) or variable_name(path, taken) for path in by_path}
    dimensions = Dimensions(names.values())
    rows = {FRAME: frames, EPISODE: np.ones_like(frames)}
    columns, irregular = [], {}
    for path, fields in by_path.items():
        variants = list(dict.fromkeys(fields.values()))
        shapes = _true_shapes(fields, len(layouts), layout_of, frames)
        present = np.isin(layout_of, list(fields))
        own_shapes = {
            tuple(size for size in shape if size >= 0)
            for shape in np.unique(shapes[present], axis=0).tolist()
        }
        placement = _placement(variants, own_shapes)
        row_shape = _largest(rows_shape(shape, placement)[1:] for shape in own_shapes)
        leading = {"frame": FRAME, "episode": EPISODE, "episode_row": EPISODE}.get(placement)
        if leading is None:
            leading = dimensions.generated(f"{names[path]}_row")
            rows[leading] = np.where(present, np.abs(shapes[:, 0]), 0)
        distinct = {shape[1:] for shape in own_shapes} if placement == "frame" else own_shapes
        if placement == "stream" or len(distinct) > 1 or not present.all():
            irregular[names[path]] = np.column_stack(
                [np.where(present, (shapes >= 0).sum(axis=1), -1), shapes]
            )
        type_ = str(_common_type(variants))
        item_bytes = (
            max(field.item_bytes for field in variants) if type_ == TEXT else np.dtype(type_).itemsize
        )
        most = _EPISODES_PER_SHARD if leading == EPISODE else SHARD_ROWS
        spec = ArraySpec.sized((int(rows[leading].sum()), *row_shape), type_, item_bytes, shard=most)
        meaning = _agreed_meaning(names[path], variants, len(row_shape))
        dims = (leading, *dimensions.of(names[path], row_shape, meaning.axes))
        columns.append(
            Column(path, names[path], placement, spec, item_bytes, dims, variable_attrs(path, meaning))
        )

    index_spec = ArraySpec((int(frames.sum()),), "int64", CHUNK_ROWS, SHARD_ROWS)
    columns += [
        Column(None, name, "frame", index_spec, 8, (FRAME,), {}) for name in ("episode_index", "frame_index")
    ]
    # All variables get one Dask chunk length, which the widest limits and no stored chunk may exceed.
    widest = min(column.spec.shard for column in columns if column.placement == "frame")
    frame_chunk = max(_SMALLEST_FRAME_CHUNK, min(widest, _frames_per_dask_chunk(int(frames.sum()))))
    columns = [
        replace(column, spec=column.spec._replace(chunk=min(column.spec.chunk, frame_chunk)))
        if column.placement == "frame"
        else column
        for column in columns
    ]
    return Schema(columns, frame_chunk, dimensions.labels, rows, irregular)


def _frames_per_dask_chunk(frames: int) -> int:
    """Few enough chunks that opening and slicing stay quick at any size, and no larger than that needs."""
    return max(CHUNK_ROWS, 1 << (frames // _DASK_CHUNKS).bit_length())


def _true_shapes(
    fields: Mapping[int, Field], layouts: int, layout_of: np.ndarray, frames: np.ndarray
) -> np.ndarray:
    """(episode, axis), with -1 for an axis that the field does not have."""
    table = np.full((layouts, max(1, *(len(field.shape) for field in fields.values()))), -1)
    for number, field in fields.items():
        table[number, : len(field.shape)] = field.shape
    shapes = table[layout_of]
    per_frame = np.isin(layout_of, [number for number, field in fields.items() if field.per_frame])
    shapes[per_frame, 0] = frames[per_frame]
    return shapes


def _placement(variants: Sequence[Field], shapes: set[tuple[int, ...]]) -> Placement:
    roles = {field.role for field in variants}
    if roles == {"frame"}:
        return "frame"
    if roles == {"episode"}:
        return "episode_row" if all(shape[:1] == (1,) for shape in shapes) else "episode"
    padded_bytes = math.prod(_largest(shapes)) * max(field.item_bytes for field in variants)
    return "episode" if padded_bytes <= _PADDED_BYTES else "stream"


def _largest(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(max(sizes) for sizes in zip_longest(*shapes, fillvalue=1))


def _common_type(fields: Sequence[Field]) -> str | None:
    types = {stored_type(field.type) for field in fields}
    if TEXT in types:
        return TEXT if len(types) == 1 else None
    common = np.result_type(*types)
    return None if common.kind in "fc" and any(field.huge_integers for field in fields) else common.name


def _agreed_meaning(name: str, variants: Sequence[Field], row_axes: int) -> Meaning:
    """Only what holds for every episode."""

    def agreed(choices: Iterable[str]) -> str:
        return found.pop() if len(found := set(choices)) == 1 else ""

    axes: tuple[Axis, ...] = ()
    if (
        len({(len(field.shape), len(field.axes)) for field in variants}) == 1
        and len(variants[0].axes) <= row_axes
    ):
        first = row_axes - len(variants[0].axes)
        by_position = enumerate(zip(*(field.axes for field in variants), strict=True), first)
        axes = tuple(
            each[0] if len(set(each)) == 1 else Axis(f"{name}_dim{number}") for number, each in by_position
        )
    meanings = [field.meaning for field in variants]
    description = agreed(meaning.description for meaning in meanings)
    if not description and any(meaning.description for meaning in meanings):
        description = "Its meaning differs between episodes; see the conventions in the episode table"
    return Meaning(description, agreed(meaning.units for meaning in meanings), axes)
