"""A digest of what a function does: its code, and the values and helpers that it uses."""

import dataclasses
import dis
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType

import numpy as np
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
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return _describe([getattr(thing, f.name) for f in dataclasses.fields(thing)], inside)
    return type(thing).__name__


def _parts(function: FunctionType) -> list[object]:
    used = {}
    for name in sorted(set(_names(function.__code__)) & function.__globals__.keys()):
        value = function.__globals__[name]
        imported = isinstance(value, FunctionType) and value.__module__ != function.__module__
        used[name] = value.__qualname__ if imported else value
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
