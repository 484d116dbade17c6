"""Where one episode's field lies in the array that joins all episodes.

Every array is a run of rows. Along "frame" an episode has a row per frame, along "episode" exactly one
row, and in a "stream" as many as the field is long.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from tabero_lake.model.fields import Field
from tabero_lake.model.values import from_stored
from tabero_lake.store.shards import StoredArray

# "episode_row" is "episode" for a field whose own first axis has size one, and serves as that row.
Placement = Literal["frame", "episode", "episode_row", "stream"]


class Variable(NamedTuple):
    name: str  # the field's, which is also its array's unless the field is unaligned
    placement: Placement
    array: StoredArray


def rows_shape(shape: tuple[int, ...], placement: Placement, ndim: int = 0) -> tuple[int, ...]:
    """A field's shape as rows. One with fewer axes than the array gains axes of size one."""
    rows = (1, *shape) if placement == "episode" or not shape else shape
    return rows + (1,) * (ndim - len(rows))


def read_field(variable: Variable, field: Field, first_row: int, rows: slice = slice(None)) -> np.ndarray:
    """A field as it was recorded, or those of its rows."""
    shape = rows_shape(field.shape, variable.placement, variable.array.ndim)
    one_row = variable.placement == "episode" or not field.shape
    wanted = range(shape[0])[slice(None) if one_row else rows]
    own_shape = field.shape if one_row else (len(wanted), *field.shape[1:])
    if math.prod(own_shape):
        stored = variable.array.read(first_row + wanted.start, first_row + wanted.stop, shape[1:])
        values = from_stored(stored.reshape(own_shape), field.type)
    else:
        values = np.empty(own_shape, field.dtype)
    return values[rows] if one_row and field.shape else values
