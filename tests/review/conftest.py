import shutil
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest

from tabero_lake import Lake
from tests.recorders import stamped_frames, write_generic, write_isaaclab, write_tabero
from tests.review.proxy import Proxy

HOSTILE = '<img src=x onerror="document.title=1"> pick'


@pytest.fixture(scope="session")
def _made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")

    def fault(number, demo):
        demo.arrays["obs/gripper_width"][5] = np.nan if number == 1 else 0

    lake = Lake(folder / "root", workers=1)
    lake.ingest(
        write_tabero(folder / "in", lengths=(200, 12, 9), videos=True, language=HOSTILE, edit=fault), "soft"
    )
    arrays = {"actions": np.zeros((30, 2)), "obs/front_image": stamped_frames(30)}
    lake.ingest(write_generic(folder / "arrays.hdf5", [arrays]), "arrays")
    lake.ingest(write_isaaclab(folder / "blind.hdf5", lengths=[8]), "blind")
    lake.safety(thresholds={"soft_pastry005": 0.7})
    lake.audit()
    return folder / "root"


@pytest.fixture
def lake(_made, tmp_path):
    """Three episodes with videos and touch, one with a camera as an array, and one with no camera."""
    return Lake(shutil.copytree(_made, tmp_path / "root"), workers=1)


@pytest.fixture
def review(lake):
    with lake.review(port=0) as running:
        yield running


@pytest.fixture(scope="session")
def _made_plain(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("plain"), np.random.default_rng(0)
    demos = [
        {"actions": rng.normal(size=(30, 2)), "obs/eef_pose": rng.normal(size=(30, 7))} for _ in range(52)
    ]
    Lake(folder / "root", workers=1).ingest(write_generic(folder / "plain.hdf5", demos), "plain")
    return folder / "root"


@pytest.fixture
def plain(_made_plain, tmp_path):
    """A list of two pages, of episodes that are quick to show."""
    return Lake(shutil.copytree(_made_plain, tmp_path / "plain"), workers=1)


@pytest.fixture
def proxy(plain):
    with plain.review(port=0) as running, closing(Proxy(running.url)) as between:
        yield between


@pytest.fixture(scope="module")
def browser():
    from tests.review.browsing import chromium

    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    context.set_default_timeout(30_000)
    errors, hosts = [], set()
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield context.new_page()
    context.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})
