"""The smallest recordings, whose values say which they are."""

import numpy as np

from tests.recorders import Demo, write_generic


def recording(folder, *values, **attrs):
    """A file with a demo of three frames for each value."""
    demos = [Demo({"actions": np.full((3, 2), value, "f4")}, attrs) for value in values]
    return write_generic(folder / f"{'-'.join(map(str, values))}.hdf5", demos)


def values(selection):
    return [int(episode["actions"][0, 0]) for episode in selection]


def files(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}
