from typing import NamedTuple

import dask
import pytest

from tabero_lake import Lake
from tests.recorders import read_demos, write_tabero


class Made(NamedTuple):
    lake: Lake
    demos: list  # the arrays of each episode of `lake.select()`, as h5py reads them


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="session")
def two(tmp_path_factory):
    """ "soft" has five episodes with videos and two node counts; "rigid" has two, with narrower actions."""
    folder = tmp_path_factory.mktemp("two")
    videos = ["agentview_rgb"]
    soft = [
        write_tabero(folder / "soft", lengths=(9, 4, 13), success=(1, 0, 1), videos=videos),
        write_tabero(folder / "soft", task=1, lengths=(7, 11), nodes=5, videos=videos),
    ]
    rigid = write_tabero(folder / "rigid", lengths=(6, 8), rigid=True, action_width=7, seed=1)
    lake = Lake(folder / "root", workers=1)
    lake.ingest(soft, "soft")
    lake.ingest(rigid, "rigid")
    return Made(lake, [demo.arrays for file in (*soft, rigid) for demo in read_demos(file).values()])
