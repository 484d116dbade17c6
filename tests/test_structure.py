"""Imports run one way, only what is meant for users is public, and starting up stays light."""

import ast
import graphlib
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
    "scoring",
    "export",
    "graph",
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
    "review": 5.7,
    "report": 5.5,
    **dict.fromkeys(JOBS, 5),
    "episodes": 4,
    "neighbours": 3.5,
    "store": 3,
    "sources": 3,
    "robot": 2.7,
    "recipes": 2.5,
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


def module_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_of(file): file for file in PACKAGE.rglob("*.py")}


def imports(module):
    """Every module that a file imports: at its top, within a function, or for type checkers alone."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


def part_of(module):
    return module.partition(".")[2].partition(".")[0]


def test_no_layer_imports_a_higher_one_and_no_job_another():
    wrong = [
        (module, other)
        for module in FILES.keys() - {"tabero_lake"}
        for other in imports(module)
        if other in FILES and part_of(other) not in ("", part_of(module))
        if LAYERS[part_of(other)] >= LAYERS[part_of(module)]
    ]
    assert wrong == []


def test_no_files_import_one_another_in_a_circle():
    graph = {module: FILES.keys() & imports(module) for module in FILES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_the_store_knows_no_job():
    named = re.compile(r"safe(ty|_success)|audit|duplicate_of|export_|lerobot|rlds", re.IGNORECASE)
    assert [file.name for file in (PACKAGE / "store").glob("*.py") if named.search(file.read_text())] == []


def test_recipes_need_only_numpy_scipy_and_pillow():
    script = (
        "import sys, tabero_lake.recipes.names, tabero_lake.recipes.pictures, tabero_lake.recipes.relative\n"
    )
    script += "import tabero_lake.recipes.scaling, tabero_lake.recipes.evaluation; print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert HEAVY & set(ran.stdout.split()) <= {"numpy", "scipy"}


def test_a_worker_starts_without_the_libraries_for_tables():
    modules = (
        "audit.checks",
        "audit.near",
        "scoring.runs",
        "safety.peaks",
        "curation.calling",
        "export.rlds.job",
        "export.lerobot.job",
    )
    script = f"import sys, {', '.join(f'tabero_lake.{name}' for name in modules)}; print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"pandas", "duckdb", "xarray"} & set(ran.stdout.split())


PUBLIC = {
    "Episode": "attrs collection dataset describe file_arrays id index names num_frames read recorded_frames row "
    "stream times",
    "Selection": "cut_to_videos dataset during episodes freeze map resample samples similar statistics trim_idle "
    "where windows with_names",
}


@pytest.mark.parametrize("name", ["Lake", "Collection", *PUBLIC])
def test_all_that_is_public_is_meant_for_users_and_in_the_reference(name):
    members = [each for each in dir(getattr(tabero_lake, name)) if not each.startswith("_")]
    assert members == PUBLIC.get(name, " ".join(members)).split()
    page = (PACKAGE.parent / "docs/api.md").read_text()
    assert [each for each in members if f"`{name.lower()}.{each}" not in page] == []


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
