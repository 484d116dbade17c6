"""Tells on another machine whether a user's recipe is the one that a policy was trained with."""

from __future__ import annotations

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from tabero_lake.errors import UsageError
from tabero_lake.recipes.own import OwnRecipe


def versions_of(recipe: OwnRecipe) -> list[str]:
    """By its source, which holds across versions of Python, and by its code, which needs no source file."""
    found = []
    for text_of in (_source, _code):
        try:
            traits = repr((recipe.inputs, _traits(recipe.function, text_of, ())))
        except (OSError, SyntaxError):
            continue
        found.append(hashlib.sha256(traits.encode()).hexdigest()[:12])
    return found


def matched(wanted: Mapping[str, Any], given: Iterable[OwnRecipe]) -> OwnRecipe:
    for each in given:
        if set(versions_of(each)) & set(wanted["versions"]):
            return each
    if any(each.name == wanted["recipe"] for each in given):
        raise UsageError(
            f"the recipe {wanted['recipe']} is another version than the one that was trained with"
        )
    raise UsageError(
        f"this interface needs your recipe {wanted['recipe']}; pass recipes=[{wanted['recipe']}]"
    )


def _traits(thing: Any, text_of: Callable[[FunctionType], Any], within: tuple[FunctionType, ...]) -> Any:
    """With the plain values and the functions of its own module that it uses."""
    inner = partial(_traits, text_of=text_of, within=within)
    if isinstance(thing, np.ndarray | np.generic):
        return inner(thing.tolist())
    if isinstance(thing, tuple | list | dict):
        return list(map(inner, thing.items() if isinstance(thing, dict) else thing))
    if isinstance(thing, partial | OwnRecipe):
        return inner(
            (thing.func, thing.args, thing.keywords) if isinstance(thing, partial) else thing.function
        )
    if not isinstance(thing, FunctionType):
        return thing if isinstance(thing, bool | int | float | str | bytes | slice | range) else None
    if thing in within or (within and thing.__globals__ is not within[0].__globals__):
        return None
    names, cells = (
        _names(thing.__code__),
        zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True),
    )
    used = {name: thing.__globals__.get(name) for name in names} | {
        name: cell.cell_contents for name, cell in cells
    }
    # A list that it adds to is a log, and no setting.
    settings = {
        name: one for name, one in sorted(used.items()) if not (isinstance(one, list) and "append" in names)
    }
    values = _traits((settings, thing.__defaults__, thing.__kwdefaults__), text_of, (*within, thing))
    return text_of(thing), [pair for pair in values[0] if pair[1] is not None], values[1:]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _source(function: FunctionType) -> str:
    """Without its comments, docstring, annotations and layout."""
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body[:1]
    if not isinstance(node, ast.FunctionDef):
        return ast.unparse(next(each for each in ast.walk(node) if isinstance(each, ast.Lambda)))
    return "\n".join(map(ast.unparse, node.body[ast.get_docstring(node) is not None :]))


def _code(function: FunctionType | CodeType) -> Any:
    code = function if isinstance(function, CodeType) else function.__code__
    constants = (
        _code(each)
        if isinstance(each, CodeType)
        else sorted(map(repr, each))
        if isinstance(each, frozenset)
        else each
        for each in code.co_consts
    )
    return code.co_code, code.co_names, list(constants)
