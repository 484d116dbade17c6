import pytest

from tabero_lake import Lake
from tests.recorders import write_tabero


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def lake(tmp_path, root):
    """The collection "soft" in two versions, of 2 and 3 episodes. The first two have videos."""
    lake = Lake(root, workers=1)
    lake.ingest(write_tabero(tmp_path / "first", videos=True), "soft")
    lake.ingest(write_tabero(tmp_path / "second", task=1, lengths=[9], seed=1), "soft")
    return lake
