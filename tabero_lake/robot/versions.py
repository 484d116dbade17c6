"""Tells on another machine whether a user's recipe is the one that a policy was trained with."""

from __future__ import annotations

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from tabero_lake.errors import UsageError
from tabero_lake.recipes.own import OwnRecipe

TextOf = Callable[[FunctionType], Any]
_DEEPEST = 16


def versions_of(recipe: OwnRecipe) -> list[str]:
    """By its source, which holds across versions of Python, and by its code, which needs no source file."""
    found = []
    for text_of in (_source, _code):
        try:
            traits = repr((recipe.inputs, _traits(recipe.function, text_of)))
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
            f"the recipe {wanted['recipe']} is another version than the one that was trained with; use that code"
        )
    raise UsageError(
        f"this interface needs your recipe {wanted['recipe']}; pass recipes=[{wanted['recipe']}]"
    )


def _traits(thing: Any, text_of: TextOf, within: tuple[int, ...] = (), names: Collection[str] = ()) -> Any:
    """With the plain values and the user's functions that it uses, also through attributes of these `names`."""
    if isinstance(thing, bool | int | float | str | bytes | slice | range):
        return thing
    if id(thing) in within or len(within) > _DEEPEST or _is_of_a_library(thing):
        return None
    inner = partial(_traits, text_of=text_of, within=(*within, id(thing)), names=names)
    if isinstance(thing, np.ndarray | np.generic):
        return repr(thing.tolist())
    if isinstance(thing, tuple | list | dict):
        return list(map(inner, thing.items() if isinstance(thing, dict) else thing))
    if isinstance(thing, partial):
        return inner((thing.func, thing.args, thing.keywords))
    if isinstance(thing, MethodType):
        return inner((thing.__func__, thing.__self__), names=_names(getattr(thing, "__code__")))  # noqa: B009
    if isinstance(thing, OwnRecipe):
        return inner(thing.function)
    if not isinstance(thing, FunctionType):
        own = [name for name in sorted({*names, "__call__"}) if hasattr(thing, name)]
        return [(name, found) for name in own if (found := inner(getattr(thing, name))) is not None] or None
    names = _names(thing.__code__)
    cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
    used = {name: thing.__globals__.get(name) for name in names} | {
        name: cell.cell_contents for name, cell in cells
    }
    # A list that it adds to is a log, and no setting.
    settings = (
        (name, one) for name, one in sorted(used.items()) if not (isinstance(one, list) and "append" in names)
    )
    values = [(name, found) for name, one in settings if (found := inner(one, names=names)) is not None]
    return text_of(thing), values, inner((thing.__defaults__, thing.__kwdefaults__), names=names)


def _is_of_a_library(thing: Any) -> bool:
    """Of a module, a class or a function. A library's version may differ on the robot."""
    if not (
        inspect.ismodule(thing)
        or inspect.isclass(thing)
        or inspect.isroutine(thing)
        or isinstance(thing, np.ufunc)
    ):
        return thing is None
    module = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", "numpy") or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return (
        module.partition(".")[0] in (*sys.stdlib_module_names, "numpy", "tabero_lake") or "-packages" in file
    )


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
