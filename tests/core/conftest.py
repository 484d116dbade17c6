import pytest

from tabero_lake import Lake
from tests.core.bench import recordings
from tests.recorders import write_generic, write_tabero


@pytest.fixture
def bench(tmp_path):
    """The collection `arm`, of three synthetic demos at 10 Hz, and their arrays."""
    demos = recordings()
    lake = Lake(tmp_path / "root", workers=1)
    signals = {
        "state": "obs.q",
        "joints": "obs.q",
        "action": "actions:joint_deltas",
        "gripper_opening": "none",
    }
    lake.ingest(write_generic(tmp_path / "arm.hdf5", demos), "arm", fps=10, task="wipe", signals=signals)
    return lake, [demo.arrays for demo in demos]


@pytest.fixture
def soft(tmp_path):
    """Three synthetic Tabero demos with videos."""
    write_tabero(tmp_path / "in", lengths=(12, 16, 14), peaks=[1, 3, 2], videos=True)
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(tmp_path / "in", "soft")
    return lake
