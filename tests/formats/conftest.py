import pytest

from tabero_lake import Lake


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


@pytest.fixture
def folder(tmp_path):
    """For a dataset; a collection made of it is named "rec"."""
    return tmp_path / "rec"
