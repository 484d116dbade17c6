import pytest

from tabero_lake import Lake, write_sample
from tests.sources.one_motion import RATE, RECORDERS


@pytest.fixture(scope="session")
def motions(tmp_path_factory):
    """One motion, as each recorder writes it."""
    folder = tmp_path_factory.mktemp("motions")
    lake = Lake(folder / "root", workers=1)
    for name, (_, write) in RECORDERS.items():
        path, named = write(folder / name.replace(" ", "_"))
        lake.ingest(path, name.replace(" ", "_"), fps=RATE, task="lift", signals=named)
    return lake


@pytest.fixture(scope="session")
def soft(tmp_path_factory):
    folder = tmp_path_factory.mktemp("soft")
    lake = Lake(folder / "root", workers=1)
    write_sample(folder / "in", tasks=2, demos=2, frames=24, image_size=32)
    lake.ingest(folder / "in", "soft")
    return lake
