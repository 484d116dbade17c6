import pytest

from tabero_lake import Lake
from tests import recorders
from tests.export.oracle import sources


def pytest_collection_modifyitems(items):
    # Synthetic arms hold some axis still, and have no camera more often than real ones.
    for item in items:
        if item.path.parent.name == "export":
            item.add_marker(pytest.mark.filterwarnings("ignore::tabero_lake.errors.LakeWarning"))


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """A lake with a collection of each recorder, and each collection's sources. Tests only read it."""
    folder = tmp_path_factory.mktemp("exports")
    tabero = [
        recorders.write_tabero(folder / "tabero", videos=True, lengths=(7, 11, 4), success=[1, 0, 1]),
        recorders.write_tabero(
            folder / "tabero", videos=True, task=1, language="拿起", pose_form="quaternion"
        ),
    ]
    files = {
        "tabero": tabero,
        "libero": [recorders.write_libero(folder / "libero", image_size=32)],
        "isaaclab": [recorders.write_isaaclab(folder / "isaaclab.hdf5", version=3)],
        "eden": [recorders.write_eden(folder / "eden.hdf5", camera=True)],
        "ur5e": recorders.write_ur5e(folder / "ur5e", image_size=32),
    }
    lake = Lake(folder / "root", workers=1)
    for name, paths in files.items():
        lake.ingest(paths, name=name, task="stack" if name in ("isaaclab", "eden") else None)
    return lake, {name: sources(name, *paths) for name, paths in files.items()}


@pytest.fixture
def lake(recorded):
    return recorded[0]


@pytest.fixture
def demos(recorded):
    return recorded[1]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "exports" / "out"


@pytest.fixture
def lake_of(tmp_path):
    """Make a lake of this test's own: lake_of(name=paths, ...)."""

    def make(**collections):
        lake = Lake(tmp_path / "root", workers=1)
        for name, paths in collections.items():
            lake.ingest(paths, name=name)
        return lake

    return make
