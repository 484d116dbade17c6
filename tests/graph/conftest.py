import shutil

import pytest

from tabero_lake import Lake
from tests.recorders import write_libero


@pytest.fixture(scope="session")
def suite_files(tmp_path_factory):
    """Two tasks of libero_10, then one of libero_goal."""
    folder = tmp_path_factory.mktemp("suites")
    tasks = [
        ("libero_10", "open the drawer"),
        ("libero_10", "shut the door"),
        ("libero_goal", "push the plate"),
    ]
    return [
        write_libero(folder, lengths=(24, 33), suite=suite, language=language, seed=seed, image_size=None)
        for seed, (suite, language) in enumerate(tasks)
    ]


@pytest.fixture(scope="session")
def _ingested_suites(suite_files, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    Lake(root, workers=1).ingest(suite_files, name="libero")
    return root


@pytest.fixture
def suites_root(_ingested_suites, tmp_path):
    """A lake of its own that holds `suite_files` as the collection libero."""
    return shutil.copytree(_ingested_suites, tmp_path / "root")
