"""No code outside sources/ asks which recorder wrote an episode, or assumes a Panda."""

import ast
import re
from pathlib import Path

import tabero_lake
from tabero_lake.sources.adapters import ADAPTERS

PACKAGE = Path(tabero_lake.__file__).parent
# These are also formats that we write.
RECORDERS = set(ADAPTERS) - {"lerobot", "rlds"} | {"panda"}
EXEMPT = re.compile(
    r"sources/|sample/"  # the sample is a recorder
    r"|physics/(kinematics|agreement)|model/(robots|axes)"  # what a Panda is
    r"|.*/(softvtbench|openvla)\.py"  # layouts made for one trainer
    r"|export/carried"  # a LeRobot or RLDS dataset, written in those same formats
)
ALLOWED = {
    "libero": "export/",  # the name of OpenVLA's layout
    "tabero": "episodes/accessor",  # the name of our xarray accessor
    # The graph's specification is written for a Panda: its ee_base, and its threshold in metres.
    **dict.fromkeys(("panda_tool", "PANDA_FINGER_TRAVEL", "PANDA_OPEN_FINGER"), "graph/"),
    # Only a Panda's kinematics are known, and they bring a position from the world to the base.
    "PANDA": ("graph/", "episodes/agreement"),
    "panda_pose": ("graph/", "recipes/signals"),
    "aloha": "training/openpi",  # that trainer treats the robot in a way of its own
}


def faults(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node.value in RECORDERS:
            yield node.value
        elif isinstance(node, ast.alias) and re.search("panda(?!s)", node.name, re.IGNORECASE):
            yield node.name
        elif isinstance(node, ast.Compare) and "['source_format']" in ast.unparse(node.left):
            yield ast.unparse(node)


def test_the_rule_sees_each_kind_of_fault():
    code = "from k import PANDA_TRAVEL\nif row['source_format'] in X: y = 'eden'"

    assert set(faults(ast.parse(code))) == {"PANDA_TRAVEL", "row['source_format'] in X", "eden"}


def test_no_code_outside_sources_names_a_recorder():
    files = {file.relative_to(PACKAGE).as_posix(): file for file in PACKAGE.rglob("*.py")}
    found = {
        (name, fault)
        for name, file in files.items()
        if not EXEMPT.match(name)
        for fault in faults(ast.parse(file.read_text()))
        if not name.startswith(ALLOWED.get(fault, "\0"))
    }
    assert found == set()
