"""HDF5 and NPZ files of demos, written and read with nothing but h5py and NumPy."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np


@dataclass
class Demo:
    """`arrays` and `field_attrs` are keyed by the path inside the demo, such as "obs/eef_pose"."""

    arrays: dict
    attrs: dict = field(default_factory=dict)
    field_attrs: dict = field(default_factory=dict)


def make_demos(lengths, seed, make, edit):
    """{number: make(number, frames, rng)}. `edit(number, demo)` may then change each, to plant a fault."""
    numbered = lengths.items() if isinstance(lengths, Mapping) else enumerate(lengths)
    demos = {
        number: make(number, frames, np.random.default_rng([seed, number])) for number, frames in numbered
    }
    if edit:
        for number, demo in demos.items():
            edit(number, demo)
    return demos


def fill_group(group, demo, compression=None):
    for name, values in demo.arrays.items():
        if getattr(values, "dtype", np.dtype(object)).kind == "U":
            values = values.astype(h5py.string_dtype())
        packed = compression if np.ndim(values) and np.size(values) else None
        group.create_dataset(name, data=values, compression=packed)
    group.attrs.update(demo.attrs)
    for name, attrs in demo.field_attrs.items():
        group[name].attrs.update(attrs)


def write_generic(path, demos=None, *, data_attrs=None, root_attrs=None, masks=None, compression=None):
    """A `/data/demo_N` file of any fields. Returns its path.

    `demos` is a list, or a mapping from demo number, of `Demo`s or of plain {path: array} dicts. The default
    is two demos of a 6-joint arm under names that no adapter knows. `masks` maps a split to demo numbers.
    """
    if demos is None:
        demos = make_demos((7, 11), 0, _unknown_robot, None)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(root_attrs or {})
        data = file.create_group("data")
        data.attrs.update(data_attrs or {})
        for number, demo in demos.items() if isinstance(demos, Mapping) else enumerate(demos):
            demo = demo if isinstance(demo, Demo) else Demo(demo)
            fill_group(data.create_group(f"demo_{number}"), demo, compression)
        for split, numbers in (masks or {}).items():
            file[f"mask/{split}"] = np.array([f"demo_{number}" for number in numbers], "S")
    return path


def _unknown_robot(number, frames, rng):
    widths = {"actions": 7, "obs/arm_q": 6, "obs/tool_xyz": 3, "obs/tool_quat": 4, "obs/jaw": 1}
    arrays = {name: rng.uniform(0, 1, (frames, width)) for name, width in widths.items()}
    arrays["obs/tool_quat"] /= np.linalg.norm(arrays["obs/tool_quat"], axis=1, keepdims=True)
    return Demo(arrays, {"num_samples": frames})


def read_demos(path):
    """{"demo_N": Demo} in numeric order, or {"": Demo} for a file that is one episode."""
    if Path(path).suffix == ".npz":
        demos = _read_npz(path)
    else:
        with h5py.File(path, "r") as file:
            groups = file.get("data", {"": file})
            demos = {name: _read_group(group) for name, group in groups.items()}
    return dict(sorted(demos.items(), key=lambda item: int(item[0].rpartition("_")[2] or 0)))


def _read_group(group):
    demo = Demo({}, dict(group.attrs))

    def visit(name, item):
        if isinstance(item, h5py.Dataset):
            demo.arrays[name] = item[...]
        if item.attrs:
            demo.field_attrs[name] = dict(item.attrs)

    group.visititems(visit)
    return demo


def _read_npz(path):
    demos = {}
    with np.load(path) as archive:
        for key, values in archive.items():
            if key.startswith("__meta__"):
                continue
            name, inner = key.split("/", 1) if re.match(r"demo_\d+/", key) else ("", key)
            demo = demos.setdefault(name, Demo({}))
            if inner == "__attrs__":
                demo.attrs = json.loads(values.tobytes())
            else:
                demo.arrays[inner] = values
    return demos
