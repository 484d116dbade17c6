import shutil

import pytest

from tabero_lake import Lake
from tests.recorders import write_tabero


@pytest.fixture(scope="session")
def _made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curation")
    files = [
        write_tabero(
            folder / "in", task=task, lengths=(7, 11, 9), success=(1, 0, 1), language=f"do task {task}"
        )
        for task in (0, 1)
    ]
    Lake(folder / "root", workers=1).ingest(files, "soft")
    return folder / "root", files


@pytest.fixture
def files(_made):
    return _made[1]


@pytest.fixture
def lake(_made, tmp_path):
    """Two tasks of three demos, as "soft"."""
    return Lake(shutil.copytree(_made[0], tmp_path / "root"), workers=1)
