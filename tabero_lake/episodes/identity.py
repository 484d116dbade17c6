"""Tells whether a function is the one that computed a stored value."""

from __future__ import annotations

import dis
import importlib
import os
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tabero_lake.store.checksums import digest


def identity(thing: Any) -> str:
    """Changes with a function's code and the values that it uses, in the user's own modules too, and with the
    versions of its libraries; not with line numbers. Where it cannot be told, it is new each time."""
    try:
        return digest(repr(_traits(thing, {})).encode())[:12]
    except Exception:
        return uuid.uuid4().hex[:12]


def _traits(thing: Any, seen: dict[int, Any], names: tuple[str, ...] = ()) -> Any:
    """In a form that prints alike in every process. Of a module, only the attributes `names` count."""
    if isinstance(thing, bool | int | float | str | bytes | None):
        return thing
    inner = partial(_traits, seen=seen)
    if isinstance(thing, set | frozenset):
        return sorted(repr(inner(item)) for item in thing)
    if isinstance(thing, ModuleType | type | FunctionType):
        module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        if (version := _library_version(module)) is not None and not getattr(thing, "__closure__", None):
            return module, getattr(thing, "__qualname__", ""), version
    if (key := hash((id(thing), names))) in seen:
        return "again"
    seen[key] = thing
    try:
        return _parts(thing, inner, names)
    finally:
        del seen[key]


def _parts(thing: Any, inner: Any, names: tuple[str, ...]) -> Any:
    if isinstance(thing, tuple | list | dict):
        return [inner(item) for item in (thing.items() if isinstance(thing, Mapping) else thing)]
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_names, inner(thing.co_consts)
    if isinstance(thing, ModuleType):
        return [
            (name, inner(value, names=names)) for name, value in sorted(vars(thing).items()) if name in names
        ]
    if isinstance(thing, type):
        members = {
            name: each for name, each in vars(thing).items() if callable(each) or not name.startswith("_")
        }
        return inner((thing.__bases__, members))
    if isinstance(thing, FunctionType):
        return _function(thing, inner)
    if isinstance(thing, partial):
        return inner((thing.func, thing.args, thing.keywords))
    if isinstance(thing, MethodType):
        return inner((thing.__func__, thing.__self__))
    if (
        wrapped := getattr(thing, "fget", None)
        or getattr(thing, "py_func", None)
        or getattr(thing, "__wrapped__", None)
    ):
        return inner((wrapped, getattr(thing, "inputs", None)))
    if _library_version(type(thing).__module__) is None and hasattr(thing, "__dict__"):
        return inner((type(thing), vars(thing)))
    from dask.tokenize import tokenize

    return inner(type(thing)), tokenize(thing, ensure_deterministic=True)


def _function(function: FunctionType, inner: Any) -> Any:
    steps = list(_instructions(function.__code__))
    names = tuple(step.argval for step in steps if step.opcode in dis.hasname)
    # A list that the function only adds to is a log, and no setting.
    loaded = {
        one.argval
        for one, then in pairwise(steps)
        if "LOAD" in one.opname and then.argval != "append"
        if isinstance(one.argval, str)
    }
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    used |= {name: cell.cell_contents for name, cell in cells}
    imported = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    modules = [importlib.import_module(name) for name in imported]
    settings = [value for name, value in used.items() if name in loaded or not isinstance(value, list)]
    if not {"globals", "eval", "exec"}.isdisjoint(
        step.argval for step in steps if step.opname == "LOAD_GLOBAL"
    ):
        raise TypeError("it may read any value")
    if "environ" in names or "getenv" in names:
        settings += [os.environ.get(step.argval) for step in steps if isinstance(step.argval, str)]
    own = function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)
    return inner(own), [
        inner(value, names=names * isinstance(value, ModuleType)) for value in (*settings, *modules)
    ]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _library_version(module: str | None) -> str | None:
    """None for the user's own code."""
    top = sys.modules.get((module or "").partition(".")[0])
    if top is None or top.__name__ == "__main__":
        return None
    file = getattr(top, "__file__", None) or next(iter(getattr(top, "__path__", ())), "")
    installed = file.startswith(_installed()) or top.__name__ in (*sys.stdlib_module_names, "tabero_lake")
    return str(getattr(top, "__version__", "")) if installed else None


@cache
def _installed() -> tuple[str, ...]:
    return (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib"))
