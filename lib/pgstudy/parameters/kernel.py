"""Find the parameters cell from inside a running notebook, by IPython's record of its input."""

import ast
from collections.abc import Mapping
from typing import Any

from pgstudy.errors import InputError
from pgstudy.parameters.declaration import Declaration

# papermill begins the cell that it injects with this.
_INJECTED = "# Parameters\n"


def _assigned(source: str) -> set[str]:
    try:
        body = ast.parse(source).body
    except SyntaxError:
        return set()
    targets: list[ast.expr] = [s.target for s in body if isinstance(s, ast.AnnAssign)]
    targets += [target for s in body if isinstance(s, ast.Assign) for target in s.targets]
    return {target.id for target in targets if isinstance(target, ast.Name)}


def declaration_in(namespace: Mapping[str, Any]) -> Declaration:
    """The latest cell that set `blocks`, `seed` and `run` is the parameters cell."""
    cells = list(namespace.get("In", ()))
    for index, source in reversed(list(enumerate(cells))):
        injected = source.startswith(_INJECTED) and "run: " not in source
        if {"blocks", "seed", "run"} <= _assigned(source) and not injected:
            declaration = Declaration.of_cell(source, namespace)
            for later in cells[index + 1 :]:
                if later.startswith(_INJECTED):
                    declaration.require_known(_assigned(later))
            return declaration
    raise InputError("Run the parameters cell first. It must set `blocks`, `seed` and `run`.")
