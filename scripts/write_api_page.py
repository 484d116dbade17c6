#!/usr/bin/env python
"""Writes docs/api.md from the signatures and docstrings. Run it after changing either; a test compares them."""

import ast
import inspect
import textwrap
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
# The public interface. A class's methods without a docstring serve the jobs, and are left out.
PUBLIC = {
    "The lake": (
        "Lake",
        "Selection",
        "Episode",
        "Collection",
        "recipe",
        "seconds",
        "write_sample",
        "LakeError",
        "LakeWarning",
    ),
    "Training": ("training.samples.Samples", "mix", "training.mixing.Mix", "training.windows.Windows"),
    "The robot": ("load_interface", "robot.interface.Interface"),
    "Policies": ("rollouts.run.Run", "rollouts.run.Rollout", "rollouts.comparing.Comparison"),
    "Safety and the audit": ("safety.*", "audit.*"),
    "Graphs": ("graph.*",),
    "What jobs return": (
        "ingest.report.IngestReport",
        "ingest.dropping.Dropped",
        "ingest.copying.Copied",
        "curation.annotating.Annotated",
        "training.cache.Cached",
        "export.summary.ExportSummary",
        "rollouts.storing.RolloutReport",
        "review.server.Review",
    ),
}
_HEAD = """# Python reference

This page lists all that is public, each with the first paragraph of its docstring. `help()` has the rest, as in
`help(Lake.ingest)`. Import from `tabero_lake`, `tabero_lake.safety`, `tabero_lake.audit` and `tabero_lake.graph`; the
other classes are only ever returned to you. A parameter `names` of `Lake` takes collections, sets or a selection;
elsewhere it takes [names](names.md) to read.
"""


def page() -> str:
    parts = [_HEAD]
    for section, paths in PUBLIC.items():
        parts.append(f"## {section}\n")
        for path in paths:
            home, _, name = f"tabero_lake.{path}".rpartition(".")
            module = import_module(home)
            for each in module.__all__ if name == "*" else [name]:
                parts += _entry(getattr(module, each))
    return "\n".join(parts)


def _entry(thing: Any) -> list[str]:
    if not inspect.isclass(thing):
        return [f"### {thing.__name__}\n", f"{_function(_tree(thing), '')}\n"]
    owners = [each for each in reversed(thing.__mro__) if each.__module__.startswith("tabero_lake")]
    body = [node for owner in owners for node in _tree(owner).body]
    fields = [node.target.id for node in body if isinstance(node, ast.AnnAssign) and node.target.id[0] != "_"]
    about = _summary(_tree(thing))
    if fields:
        about += f" Attributes: {', '.join(f'`{name}`' for name in fields)}."
    members = "".join(
        f"- {_function(node, f'{thing.__name__.lower()}.')}\n"
        for node in body
        if isinstance(node, ast.FunctionDef) and node.name[0] != "_" and ast.get_docstring(node)
    )
    return [f"### {thing.__name__}\n", f"{textwrap.fill(about.strip(), 120)}\n", *filter(None, [members])]


def _summary(node: Any) -> str:
    return " ".join((ast.get_docstring(node) or "").partition("\n\n")[0].split())


def _tree(thing: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def _function(node: ast.FunctionDef, prefix: str) -> str:
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    is_property = any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
    signature = prefix + node.name + ("" if is_property else f"({arguments})")
    return f"**`{signature}`**: {_summary(node)}"


if __name__ == "__main__":
    PAGE.write_text(page())
