"""Runs of formats 1 and 2 as they may be shown today. The store itself keeps them whole.

They could hold a user's data in set-ups, settings, variables, queries' numbers and error messages.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pgstudy.postgres import lexer
from pgstudy.postgres.lexer import as_literal
from pgstudy.privacy import PRIVATE, PRIVATE_LABEL, is_public

WITHHOLDING_FROM = 3
_LONGEST_TYPED = 5000
_IN_JSON = r'(?:\\.|[^"\\])*'
_QUOTING = "pgbench|the server (?:crashed|gave up|did not come back)|the standby"
# For DuckDB's regexp_replace: what to find, and what to put in its place.
_MESSAGES_IN_JSON = [
    (rf'"(error|fault)": ?"{_IN_JSON}\(SQLSTATE (\w+)\)"', r'"\1": "an error (SQLSTATE \2)"'),
    (rf'"(error|fault)": ?"({_QUOTING}){_IN_JSON}"', r'"\1": "\2: its message is withheld"'),
]
_MESSAGE = [(rf"(?is)({_QUOTING})[^:]*:.*", r"\1: its message is withheld")]
_CONDITIONS = [(rf'"([^"]*(Cond|Filter|Key|Output|Call))": (\[.*?"\]|"{_IN_JSON}")', r'"\1": "?"')]


def study_of(study: str, parameters: Mapping[str, Any]) -> str:
    """Logs were once read under the name of the study that measures the gap."""
    return "autovacuum_logs" if study == "autovacuum_gap" and parameters.get("logs") else study


class Withheld:
    """`parameters` are the run's, less what may be private."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._labels: dict[tuple[str, str], str] = {}
        self._plans_hold_data = False
        # A format 1 run kept a set-up file's text as if it were typed.
        self._has_files = "share_data" not in stored
        self.parameters = {name: self._public(name, value) for name, value in stored.items()}
        if self._has_files:
            self.parameters = {name: self._typed(value) for name, value in self.parameters.items()}

    def _public(self, key: str, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if key in ("settings", "sweep", "variables"):
            return {name: self._value(key, name, each) for name, each in value.items()}
        # `pgstudy question` wrote these, and left the numbers of a logged statement in its text.
        if "calls" in value and lexer.parameter_count(sql := str(value.get("sql"))):
            parts = ["?" if kind == "number" else text for kind, text in lexer.tokens(sql)]
            self._plans_hold_data |= "".join(parts) != sql
            return value | {"sql": "".join(parts)}
        return {name: self._public(name, inner) for name, inner in value.items()}

    def _value(self, key: str, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._value(key, name, each) for each in value]
        if not isinstance(value, str) or PRIVATE_LABEL.fullmatch(value):
            return value
        if is_public(name, value, is_setting=key != "variables"):
            return value
        return self._labels.setdefault((name, value), f"{PRIVATE} {len(self._labels) + 1}")

    def _typed(self, text: Any) -> Any:
        """SQL that could hold rows gives way to its size and digest."""
        if not isinstance(text, str):
            return text
        words = set(lexer.words(text[:_LONGEST_TYPED]))
        is_sql = {"CREATE", "INSERT", "COPY", "UPDATE", "DO", "SELECT"} & words
        quotes = any(t.kind in ("string", "open") for t in lexer.tokens(text[:_LONGEST_TYPED]))
        if len(text) <= _LONGEST_TYPED and not (is_sql and (quotes or {"VALUES", "STDIN"} & words)):
            return text
        self._plans_hold_data = True
        digest = hashlib.sha256(content := text.encode()).hexdigest()[:16]
        return f"-- Withheld, as it may hold data: {len(content):,} bytes, digest {digest}"

    def columns(self, table: str, *, exported: bool) -> dict[str, str]:
        """SQL for each of a table's columns that may hold something private."""
        found = {
            "runs": {"parameters": as_literal(json.dumps(self.parameters))},
            "experiments": {"arms": self._with_labels("arms", depth=2)},
            "trials": {"reason": _replaced("reason", _MESSAGE)},
            "claims": {"reason": _replaced("reason", _MESSAGE)},
            "samples": {"metrics": _replaced("metrics", _MESSAGES_IN_JSON)},
            "facts": {"value": _replaced("value", _MESSAGES_IN_JSON)},
        }.get(table, {})
        if table in ("trials", "samples", "slices", "facts"):
            found["arm"] = self._with_labels("arm", depth=1)
        if table == "facts" and self._plans_hold_data:
            found["value"] = _replaced(found["value"], _CONDITIONS)
        if table == "samples" and exported and self._plans_hold_data and self._has_files:
            # Its digests of rows have no key, so a count could be guessed from one.
            found["metrics"] = f"""json_merge_patch({found["metrics"]}, '{{"outcome": null}}')"""
        return found

    def _with_labels(self, column: str, depth: int) -> str:
        """A sweep's values are part of its arms' names, which lie that deep in JSON."""
        sql = f"{column}::VARCHAR"
        for name, value in sorted(self._labels, key=lambda pair: -len(pair[1])):
            text = f"{name} = {value}"
            for _ in range(depth):
                text = json.dumps(text, ensure_ascii=False)[1:-1]
            labelled = f"{name} = {self._labels[name, value]}"
            sql = f"replace({sql}, {as_literal(text)}, {as_literal(labelled)})"
        return sql


def _replaced(column: str, replacements: list[tuple[str, str]]) -> str:
    for pattern, replacement in replacements:
        column = f"regexp_replace({column}, {as_literal(pattern)}, {as_literal(replacement)}, 'g')"
    return column
