import shutil

import numpy as np
import pytest

from tabero_lake import Lake
from tests.recorders import stamped_frames, write_generic, write_isaaclab, write_tabero

HOSTILE = '<img src=x onerror="document.title=1"> pick'


@pytest.fixture(scope="session")
def _made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")

    def fault(number, demo):
        demo.arrays["obs/gripper_width"][5] = np.nan if number == 1 else 0

    lake = Lake(folder / "root", workers=1)
    lake.ingest(
        write_tabero(folder / "in", lengths=(200, 12, 9), videos=True, language=HOSTILE, edit=fault), "soft"
    )
    arrays = {"actions": np.zeros((30, 2)), "obs/front_image": stamped_frames(30)}
    lake.ingest(write_generic(folder / "arrays.hdf5", [arrays]), "arrays")
    lake.ingest(write_isaaclab(folder / "blind.hdf5", lengths=[8]), "blind")
    lake.safety(thresholds={"soft_pastry005": 0.7})
    lake.audit()
    return folder / "root"


@pytest.fixture
def lake(_made, tmp_path):
    """Three episodes with videos and touch, one with a camera as an array, and one with no camera."""
    return Lake(shutil.copytree(_made, tmp_path / "root"), workers=1)


@pytest.fixture
def review(lake):
    with lake.review(port=0) as running:
        yield running
