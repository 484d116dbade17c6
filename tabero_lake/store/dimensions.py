"""Names of variables and axes. In a Dataset they share one namespace, and an axis has one size."""

from collections.abc import Iterable
from urllib.parse import quote

import numpy as np

from tabero_lake.model.fields import Axis, Meaning
from tabero_lake.store.checksums import digest

FRAME = "frame"
EPISODE = "episode"
COLLECTION, EPISODE_ID = "collection", "episode_id"  # coordinates that give way to a field of the same name
COORDINATES = ("frame_start", "num_frames", "episode_index", "frame_index")
FIELD_SHAPE = "field_shape"
IRREGULAR_FIELD = "irregular_field"
SHAPE_AXIS = "shape_axis"
RESERVED = (FRAME, EPISODE, *COORDINATES, FIELD_SHAPE, IRREGULAR_FIELD, SHAPE_AXIS, "zarr.json")
ROWS_OF = "rows_of"  # the attribute of a stream's coordinate: the path of a field that has the same rows
_NAME_BYTES = 200


def variable_name(path: str, taken: set[str]) -> str:
    """The path with dots, made safe as a file name. `taken` holds case-folded names, and gains this one."""
    name = "".join(
        quote(c, errors="backslashreplace") if c in "\\*?" or not c.isprintable() else c for c in path
    )
    name = name.replace("/", ".")
    if not name.strip(".") or name.startswith("__"):
        # Zarr reserves these.
        name = f"field{name}"
    if len(name.encode()) > _NAME_BYTES:
        name = f"{name.encode()[: _NAME_BYTES - 9].decode(errors='ignore')}-{digest(name.encode())[:8]}"
    return _unused(name, taken)


def variable_attrs(path: str, meaning: Meaning) -> dict[str, str]:
    attrs = {"source_path": path, "long_name": meaning.description, "units": meaning.units}
    return {name: value for name, value in attrs.items() if value}


class Dimensions:
    """Hands out axis names. A known axis keeps its name unless that already has another size or other labels."""

    def __init__(self, variables: Iterable[str]) -> None:
        self.labels: dict[str, tuple[str, ...]] = {}
        self._taken = {name.casefold() for name in (*RESERVED, *variables)}
        self._known: dict[tuple[Axis, int], str] = {}
        self._streams: dict[tuple[str, bytes], str] = {}

    def of_stream(self, variable: str, clocks: Iterable[str], rows: np.ndarray) -> str:
        """The leading axis, which the fields of a topic share if they have the same `rows` in every episode."""
        topics = {clock.rpartition("/")[0] or clock for clock in clocks}
        if len(topics) != 1 or not (topic := topics.pop()):
            return self.generated(f"{variable}_row")
        if (key := (topic, rows.tobytes())) not in self._streams:
            name = f"{variable_name(topic, set())}_row"
            self._streams[key] = self.generated(f"{variable}_row" if name.casefold() in self._taken else name)
        return self._streams[key]

    def stream_coordinates(self, dim: str) -> tuple[str, str]:
        """Names for the time and the episode of each row along a stream's axis."""
        stem = dim.rpartition("_row")[0]
        return self.generated(f"{stem}_time"), self.generated(f"{stem}_episode")

    def of(self, variable: str, shape: tuple[int, ...], axes: tuple[Axis, ...]) -> tuple[str, ...]:
        """Names for `shape`, whose last axes are `axes`."""
        unknown = len(shape) - len(axes)
        names = [self.generated(f"{variable}_dim{number}") for number in range(unknown)]
        for axis, size in zip(axes, shape[unknown:], strict=True):
            if (axis, size) not in self._known:
                free = axis.name.casefold() not in self._taken
                name = self._known[axis, size] = self.generated(
                    axis.name if free else f"{variable}_{axis.name}"
                )
                if axis.labels is not None:
                    self.labels[name] = axis.labels
            names.append(self._known[axis, size])
        return tuple(names)

    def generated(self, name: str) -> str:
        return _unused(name, self._taken)


def _unused(name: str, taken: set[str]) -> str:
    while name.casefold() in taken:
        name += "_"
    taken.add(name.casefold())
    return name
