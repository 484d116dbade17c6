import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from tabero_lake.cli import main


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


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TABERO_LAKE_REAL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set TABERO_LAKE_REAL_DATA to a folder of real recordings (see docs/development.md)")
    return Path(folder)
