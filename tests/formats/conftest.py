import os
from pathlib import Path

import pytest

from tabero_lake import Lake


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


@pytest.fixture
def folder(tmp_path):
    """For a dataset; a collection made of it is named "rec"."""
    return tmp_path / "rec"


@pytest.fixture(scope="session")
def datasets():
    folder = os.environ.get("TABERO_LAKE_DATASETS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set TABERO_LAKE_DATASETS to a folder of real datasets (see docs/development.md)")
    return Path(folder)
