import json
import os
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import loky
import pytest
from click.testing import CliRunner

from tabero_lake.cli import main
from tests.resilience.servers import seaweedfs


@dataclass
class Ran:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture(autouse=True)
def _no_default_root(monkeypatch):
    monkeypatch.delenv("TABERO_LAKE_ROOT", raising=False)


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process. An unexpected exception fails the test, as a traceback would."""

    def run(*arguments, input=None):
        result = CliRunner().invoke(
            main, [str(each) for each in arguments], input=input, catch_exceptions=False
        )
        return Ran(result.exit_code, result.stdout, result.stderr)

    return run


def _folder_of(what, variable):
    folder = os.environ.get(variable)
    if not folder or not Path(folder).is_dir():
        pytest.skip(f"set {variable} to a folder of real {what} (see docs/development.md)")
    return Path(folder)


@pytest.fixture(scope="session")
def real_data():
    return _folder_of("recordings", "TABERO_LAKE_REAL_DATA")


@pytest.fixture(scope="session")
def real_logs():
    return _folder_of("robot logs", "TABERO_LAKE_LOGS")


@pytest.fixture(scope="session")
def datasets():
    return _folder_of("datasets", "TABERO_LAKE_DATASETS")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An s3fs client of a real S3 server with the bucket "lakes"; the environment points there too."""
    weed = os.environ.get("TABERO_LAKE_WEED") or shutil.which("weed")
    if not weed:
        pytest.skip("needs SeaweedFS: put `weed` on PATH, or name it in TABERO_LAKE_WEED")
    s3fs = pytest.importorskip("s3fs")
    with seaweedfs(weed, tmp_path_factory.mktemp("s3")) as variables, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        # Local workers that an earlier test started would keep the old environment.
        loky.get_reusable_executor(1).shutdown()
        client = s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
        client.mkdir("lakes")
        # A new server holds its first write until the client has repeated it, and takes both, the first one late.
        client.pipe("lakes/ready", b"ready")
        yield client


@pytest.fixture
def s3_root(s3):
    # Stock readers share a client, which keeps the address that an earlier test gave it.
    type(s3).clear_instance_cache()
    return f"s3://lakes/{uuid.uuid4().hex}/my lake"


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def any_root(request, tmp_path):
    return str(tmp_path / "root") if request.param == "disk" else request.getfixturevalue("s3_root")
