import pytest

from tabero_lake import Lake


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


@pytest.fixture
def folder(tmp_path):
    """For recordings; a collection made of it is named "rec"."""
    (tmp_path / "rec").mkdir()
    return tmp_path / "rec"


@pytest.fixture
def ingest(cli, lake):
    """The command, on the root of `lake`."""
    return lambda *arguments: cli("ingest", *arguments, "--root", lake.root, "--workers", "1")
