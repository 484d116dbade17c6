"""Imports run one way, and starting up stays light."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tabero_lake
from tabero_lake.cli import main

PACKAGE = Path(tabero_lake.__file__).parent
JOBS = (
    "ingest",
    "verify",
    "safety",
    "audit",
    "export",
    "graph",
    "report",
    "sample",
    "training",
    "search",
    "rollouts",
    "curation",
)
LAYERS = {
    "__main__": 9,
    "cli": 8,
    "xarray": 7,
    "api": 6,
    "review": 5.5,
    **dict.fromkeys(JOBS, 5),
    "episodes": 4,
    "store": 3,
    "sources": 3,
    "runtime": 2,
    "physics": 2,
    "model": 1,
    "errors": 0,
}
HEAVY = {
    "numpy",
    "pandas",
    "xarray",
    "dask",
    "zarr",
    "h5py",
    "scipy",
    "pyarrow",
    "av",
    "matplotlib",
    "intake",
}


def imported_parts(file):
    """What a file imports when it runs; an import for type checkers alone does not count."""
    tree = ast.parse(file.read_text())
    tree.body = [
        node
        for node in tree.body
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("tabero_lake"):
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def test_no_layer_imports_a_higher_one_and_no_job_another():
    wrong = [
        (str(file.relative_to(PACKAGE)), other)
        for file in PACKAGE.rglob("*.py")
        for own in [file.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for other in imported_parts(file)
        if other != own and other in LAYERS and LAYERS[other] >= LAYERS.get(own, 0) and own != "__init__"
    ]
    assert wrong == []


def test_every_module_lies_in_a_package_of_a_known_layer():
    assert {path.stem for path in PACKAGE.glob("*.py")} == {"__init__", "__main__"}
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == LAYERS.keys() - {"__main__"}


def test_help_lists_every_command_once(cli):
    listed = re.findall(r"^  ([a-z][a-z-]+)  ", cli("--help").stdout, re.MULTILINE)
    assert sorted(listed) == sorted(main.commands)


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from tabero_lake.cli import main\n"
        "for name in [[], *([name] for name in main.commands)]: main([*name, '--help'], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert HEAVY.isdisjoint(ran.stderr.split())
    assert ran.stdout.count("Usage:") == len(main.commands) + 1


@pytest.mark.parametrize(
    "command",
    [
        ["nonsense"],
        ["ingest"],
        ["safety", "--workers", "0"],
        ["safety", "--workers", "1", "--scheduler", "x"],
    ],
)
def test_wrong_usage_exits_with_2(cli, command):
    assert cli(*command).exit_code == 2
