"""What a running notebook asks for, found by IPython's record of its input."""

import ast
import os
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from pgstudy import workbench
from pgstudy.errors import InputError
from pgstudy.parameters.declaration import Declaration
from pgstudy.parameters.resolving import Asked, resolve

FIRST_PRESET = "smoke"
# Where a kernel keeps what its parameters were before a study rebound them.
_BEFORE = "_pgstudy_before"


def _assignments(source: str) -> list[tuple[str, ast.AnnAssign | ast.Assign]]:
    try:
        body = ast.parse(source).body
    except SyntaxError:
        return []
    return [
        (target.id, statement)
        for statement in body
        if isinstance(statement, ast.AnnAssign | ast.Assign)
        for target in getattr(statement, "targets", None) or [statement.target]  # type: ignore[union-attr]
        if isinstance(target, ast.Name)
    ]


def _assigned(source: str) -> set[str]:
    return {name for name, _ in _assignments(source)}


def _is_injected(source: str) -> bool:
    """papermill adds a cell that begins so."""
    return source.startswith("# Parameters\n") and "run: " not in source


def asked_in(namespace: Mapping[str, Any], study: str) -> Asked:
    cells = list(namespace.get("In", ()))
    # The parameters cell, each time that it was run.
    places = [
        place
        for place, source in enumerate(cells)
        if {"blocks", "seed", "run"} <= _assigned(source) and not _is_injected(source)
    ]
    if not places:
        raise InputError("Run the parameters cell first. It must set `blocks`, `seed` and `run`.")
    versions, later = [cells[place] for place in places], cells[places[-1] + 1 :]
    notebook = Path(os.environ.get("JPY_SESSION_NAME") or workbench.root() / "notebooks" / study)
    shipped = workbench.about(notebook)
    types = shipped.get("types", {}) | _annotations(versions)
    declaration = Declaration.of_cell(versions[-1], namespace, types)
    injected = set().union(*map(_assigned, filter(_is_injected, later)))
    declaration.require_known(injected)
    values = _as_typed(namespace, declaration)
    own = injected | _edited(versions, declaration, types, shipped.get("defaults", {}))
    own |= {name for name, default in declaration.defaults().items() if values[name] != default}
    presets = workbench.presets(notebook, study)
    in_jupyterlab = "JPY_SESSION_NAME" in os.environ and not injected
    usual = FIRST_PRESET if in_jupyterlab and declaration.has_preset else ""
    given = {name: value for name, value in values.items() if name in own}
    asked = resolve(declaration, given, presets, usual if usual in presets else "")
    asked.in_jupyterlab = in_jupyterlab
    return asked


def _annotations(versions: list[str]) -> dict[str, str]:
    return {
        name: ast.unparse(statement.annotation)
        for source in versions
        for name, statement in _assignments(source)
        if isinstance(statement, ast.AnnAssign)
    }


def _edited(
    versions: list[str],
    declaration: Declaration,
    types: Mapping[str, str],
    shipped: Mapping[str, Any],
) -> set[str]:
    """The parameters that the user has typed in the cell, even with the value that they had."""
    now = declaration.defaults()
    found = {name for name, value in shipped.items() if now.get(name, value) != value}
    seen: dict[str, set[str]] = {}
    for name, statement in (pair for source in versions for pair in _assignments(source)):
        seen.setdefault(name, set()).add(ast.unparse(statement.value or statement))
    found |= {name for name, texts in seen.items() if len(texts) > 1}
    bare = (name for name, s in _assignments(versions[-1]) if isinstance(s, ast.Assign))
    return found | {name for name in bare if name in types}


def _as_typed(namespace: Mapping[str, Any], declaration: Declaration) -> dict[str, Any]:
    """A label or a stored value that an earlier study bound to a name is no new parameter."""
    values = {key: namespace.get(key, value) for key, value in declaration.defaults().items()}
    cells_then, before = namespace.get(_BEFORE, (0, {}))
    typed_since = set().union(*map(_assigned, namespace["In"][cells_then:]))
    return values | {key: before[key] for key in values.keys() & before.keys() - typed_since}


def rebind(namespace: MutableMapping[str, Any], asked: Asked, values: Mapping[str, Any]) -> None:
    namespace[_BEFORE] = len(namespace["In"]), _as_typed(namespace, asked.declaration)
    namespace.update(values)
