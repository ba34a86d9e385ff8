"""A digest of what a function does: its code, and the values and helpers that it uses."""

import dataclasses
import dis
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np
import pandas as pd
from psycopg.sql import Composable
from pydantic import BaseModel


def fingerprint(*things: object) -> str:
    """Equal across kernels for equal work. Comments and layout play no part."""
    return hashlib.sha256(repr(_describe(things, frozenset())).encode()).hexdigest()[:16]


def _describe(thing: object, inside: frozenset[int]) -> object:
    if id(thing) in inside:
        return "recursion"
    inside |= {id(thing)}
    match thing:
        case None | str() | bytes() | int() | float() | range():
            return thing
        case PurePath() | Number() | date() | timedelta() | Enum() | Composable():
            return repr(thing)
        case np.ndarray():
            return thing.tolist()
        case pd.DataFrame() | pd.Series():
            return thing.to_csv()
        case list() | tuple():
            return [_describe(item, inside) for item in thing]
        case set() | frozenset():
            return sorted(repr(_describe(item, inside)) for item in thing)
        case Mapping():
            return _describe(list(thing.items()), inside)
        case BaseModel():
            return thing.model_dump_json()
        case partial():
            return _describe((thing.func, thing.args, thing.keywords), inside)
        case CodeType():
            return _describe((thing.co_code, thing.co_consts, thing.co_names), inside)
        case FunctionType():
            return _describe(_parts(thing), inside)
        case MethodType():
            return _describe((thing.__func__, thing.__self__), inside)
    return type(thing).__name__, _describe(_state(thing), inside)


def _state(thing: object) -> object:
    """What another kind of object holds, where that can be known to matter."""
    if isinstance(thing, ModuleType):
        return (
            Path(thing.__file__).read_bytes()
            if _is_users(thing.__name__) and thing.__file__
            else None
        )
    if isinstance(thing, type):
        members = vars(thing).items() if _is_users(thing.__module__) else ()
        return {n: v for n, v in members if isinstance(v, FunctionType) or not n.startswith("_")}
    if _is_users(type(thing).__module__):
        return type(thing), getattr(thing, "__dict__", None)
    if dataclasses.is_dataclass(thing):
        # Without the defaults, so that a field added by a later release changes no digest.
        values = ((field, getattr(thing, field.name)) for field in dataclasses.fields(thing))
        return {field.name: value for field, value in values if value is not field.default}
    # A study, whose parameters a recipe may read.
    return getattr(thing, "parameters", None) if type(thing).__module__ == "pgstudy.study" else None


def _is_users(module: str | None) -> bool:
    """Whether the module is a notebook, a script or a helper file, and not an installed one."""
    package = (module or "").partition(".")[0]
    if package == "pgstudy" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not {"site-packages", "dist-packages"} & set(PurePath(file).parts)


def _parts(function: FunctionType) -> list[object]:
    used = {}
    for name in sorted(set(_names(function.__code__)) & function.__globals__.keys()):
        value = function.__globals__[name]
        installed = isinstance(value, FunctionType) and not _is_users(value.__module__)
        used[name] = value.__qualname__ if installed else value
    closure = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            closure.append(cell.cell_contents)
    return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, used]


def _names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
