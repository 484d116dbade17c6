"""Replays the steps in a folder through each interface there, with nothing but NumPy, SciPy and Pillow to import."""

import importlib.metadata
import sys
from pathlib import Path

for module in importlib.metadata.packages_distributions().keys() - {"numpy", "scipy", "PIL", "tabero_lake"}:
    sys.modules.setdefault(module, None)

import numpy as np  # noqa: E402

import tabero_lake  # noqa: E402

for file in Path(sys.argv[1]).glob("*.json"):
    robot, given, found = tabero_lake.load_interface(file), dict(np.load(file.with_suffix(".npz"))), {}
    for step, output in enumerate(given["output"]):
        for key, value in robot.observe({name: given[name][step] for name in robot.inputs}).items():
            found.setdefault(key, []).append(value)
        commands = robot.act(output)
        for name, chunk in (
            commands.items() if isinstance(commands, dict) else [(robot.commands[0], commands)]
        ):
            found.setdefault(f"command {name}", []).append(chunk)
    np.savez(file.with_suffix(".found.npz"), **found)
assert not {"h5py", "zarr", "pandas", "dask"} & {name for name, module in sys.modules.items() if module}
