"""Define the types that a parameters cell names, without running the rest of the notebook."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any


def used_by(cell: str, earlier_cells: Sequence[str]) -> dict[str, Any]:
    """Run only the earlier statements that the cell depends on, and so no slow import."""
    needed = _names(ast.parse(cell), ast.Load)
    chosen: list[ast.stmt] = []
    for statement in reversed(list(_statements(earlier_cells))):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [
                alias
                for alias in statement.names
                if (alias.asname or alias.name.partition(".")[0]) in {*needed, "*"}
            ]
            chosen += [statement] if statement.names else []
        elif _bound_by(statement) & needed:
            needed |= _names(statement, ast.Load)
            chosen.append(statement)
    namespace: dict[str, Any] = {}
    exec("\n".join(map(ast.unparse, reversed(chosen))), namespace)
    return namespace


def _statements(cells: Sequence[str]) -> Iterator[ast.stmt]:
    for cell in cells:
        with suppress(SyntaxError):
            yield from ast.parse(re.sub(r"(?m)^[%!].*", "", cell)).body  # less IPython's magics


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    return _names(statement, ast.Store)


def _names(tree: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}
