import pytest

from tabero_lake import Lake
from tests.recorders import read_demos, write_libero, write_tabero

CAMERAS = ["agentview_rgb", "eye_in_hand_rgb"]


class Recorded(tuple):
    def __new__(cls, *parts):
        return super().__new__(cls, parts)

    def _repr_pretty_(self, printer, cycle):
        """Hypothesis would print every array."""
        printer.text("...")


@pytest.fixture(scope="session")
def trained_on(tmp_path_factory):
    """A lake, and each collection's recorded arrays. Only its picture cache may change."""
    folder = tmp_path_factory.mktemp("training")
    files = {
        "soft": write_tabero(folder / "soft", lengths=(23, 3, 12), videos=CAMERAS),
        "more": write_tabero(folder / "more", lengths=(9,), language="lift it", rigid=True, seed=1),
        "libero": write_libero(folder / "libero", lengths=(14, 6)),
    }
    lake = Lake(folder / "root", workers=1)
    for name, file in files.items():
        lake.ingest(file, name)
    return Recorded(
        lake, {name: [demo.arrays for demo in read_demos(file).values()] for name, file in files.items()}
    )
