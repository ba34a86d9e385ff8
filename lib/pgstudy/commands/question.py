"""`pgstudy question`: write a parameter file for `compare` from what a server really ran."""

import os
import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pgstudy.errors import InputError
from pgstudy.parameters.declaration import MAX_LIST
from pgstudy.parameters.files import MAX_FILE_BYTES, MAX_VALUES
from pgstudy.postgres import lexer
from pgstudy.progress import say
from pgstudy.serverlog import files as log_files
from pgstudy.serverlog.reader import Log
from pgstudy.words import counted, listed
from pgstudy.workloads.question import statements
from pgstudy.workloads.question.statements import Executed

# Of each statement's executions, a random sample of this many gives its values.
MOST_VALUES = 20
_USABLE = {"SELECT", "WITH", "TABLE", "VALUES", "INSERT", "UPDATE", "DELETE", "MERGE", "CALL"}
NO_VALUES = "whose parameters have no values there"
HOW_TO_LOG = (
    "Set log_min_duration_statement = 0 and lc_messages = 'C' on the server, or export "
    "pg_stat_statements as CSV with a header."
)


@dataclass
class _Group:
    """The executions of one statement. With `inline`, its values were constants in its text."""

    inline: bool
    calls: float = 0
    milliseconds: float = 0
    rows: list[list[str | None]] = field(default_factory=list)
    seen: int = 0

    def add(self, executed: Executed, row: list[str | None] | None, chance: random.Random) -> None:
        self.calls += executed.calls
        self.milliseconds += executed.milliseconds
        if row is not None:
            self.seen += 1
            place = len(self.rows) if self.seen <= MOST_VALUES else chance.randrange(self.seen)
            if place < MOST_VALUES:
                self.rows[place : place + 1] = [row]


def _why_unusable(executed: Executed) -> str:
    sql, words = executed.sql, lexer.words(executed.sql)
    if any("\N{REPLACEMENT CHARACTER}" in (text or "") for text in [sql, *(executed.values or ())]):
        return "that are not in UTF-8 (convert the log with iconv to use them)"
    if len(lexer.statements(sql)) != 1:
        return "with several statements, or none"
    if not words or words[0] not in _USABLE:
        return "that are no queries (transaction control, DDL, COPY, SET and so on)"
    if executed.is_cut or any(token.kind == "open" for token in lexer.tokens(sql)):
        return "that are cut off"
    return (
        "about the catalogs" if re.search(r"(?i)\b(pg_catalog|information_schema)\.", sql) else ""
    )


def _grouped(files: Sequence[str]) -> tuple[dict[str, _Group], Counter[str]]:
    groups: dict[str, _Group] = {}
    unused: Counter[str] = Counter()
    chance = random.Random(0)
    for file in log_files.expand(files):
        with log_files.opened(file) as text:
            for executed in statements.read(Log(text)):
                if why := _why_unusable(executed):
                    unused[why] += round(executed.calls)
                    continue
                # Constants may be anyone's data, so they become values, which stay private.
                sql, constants = lexer.without_constants(executed.sql)
                row = executed.values
                if constants and row is not None:
                    row = [*map(lexer.as_literal, row), *constants]
                groups.setdefault(sql, _Group(bool(constants))).add(executed, row, chance)
    return groups, unused


def _name(number: int, sql: str) -> str:
    table = re.search(r"(?i)\b(?:from|into|update)\s+(?:\S+\.)?\"?([a-z_]\w*)", sql)
    return f"q{number} {lexer.words(sql)[0].lower()} {table[1] if table else ''}".strip()


def _entry(sql: str, group: _Group) -> dict[str, Any]:
    entry: dict[str, Any] = {"sql": sql, "calls": round(group.calls)}
    if rows := [list(row) for row in dict.fromkeys(map(tuple, group.rows)) if row]:
        entry |= {"inline": True} if group.inline else {}
        entry["values"] = rows
    return entry


def _fitting(queries: dict[str, Any]) -> dict[str, Any]:
    """Thin out the largest entries, until they fit in a parameter file."""

    def share_of_limit(entry: dict[str, Any]) -> float:
        text = _as_yaml({"queries": {"name": entry}})
        values = 5 + sum(len(row) + 1 for row in entry.get("values", ()))
        return max(len(text.encode()) / MAX_FILE_BYTES, values / MAX_VALUES, 1 / MAX_LIST)

    shares, thinned = {name: share_of_limit(entry) for name, entry in queries.items()}, set()
    while sum(shares.values()) > 0.9:
        largest = max(reversed(shares), key=shares.__getitem__)
        if len(rows := queries[largest].get("values", ())) > 1:
            queries[largest]["values"] = rows[: len(rows) // 2]
            shares[largest] = share_of_limit(queries[largest])
            thinned.add(largest)
        else:
            say(f"Left out: {largest}, which a parameter file has no room for.")
            del queries[largest], shares[largest]
    if thinned := thinned & queries.keys():
        say(f"To fit in a parameter file, fewer values are kept for {listed(sorted(thinned))}.")
    return queries


def write(
    files: Sequence[str], out: Path, setup: Sequence[Path], versions: Sequence[str], top: int
) -> None:
    if out.exists():
        raise InputError(f"{out} exists already. Choose another --out, or remove it.")
    if not files or top < 1:
        raise InputError(
            "Name a server's log or an export of pg_stat_statements, and a --top of 1 or more."
        )
    groups, unused = _grouped(files)
    ranked = sorted(groups, key=lambda sql: (-groups[sql].milliseconds, -groups[sql].calls))
    lacking = [sql for sql in ranked if not groups[sql].rows]
    usable = [sql for sql in ranked if groups[sql].rows]
    unused[NO_VALUES] = sum(round(groups[sql].calls) for sql in lacking)
    unused["past --top"] = sum(round(groups[sql].calls) for sql in usable[top:])
    for why, calls in (+unused).items():
        say(f"Left out: {counted(calls, 'execution')} of statements {why}.")
    if not groups:
        raise InputError(f"There is no query in that. {HOW_TO_LOG}")
    question = {
        "title": f"Will these queries be slower on {versions[-1]}?",
        "arms": {version: {"version": version} for version in versions},
        "setup": [os.path.relpath(path, out.parent) for path in setup],
        "queries": _fitting(
            {_name(n, sql): _entry(sql, groups[sql]) for n, sql in enumerate(usable[:top], 1)}
        ),
    }
    text = _as_yaml(question).replace("queries: {}", "queries:")
    for number, sql in enumerate(lacking[:top], len(usable[:top]) + 1):
        entry = _entry(sql, groups[sql]) | {"values": [["?"] * lexer.parameter_count(sql)]}
        comment = re.sub(r"(?m)^(?=.)", "  # ", _as_yaml({_name(number, sql): entry}))
        if len(f"{text}{comment}".encode()) < MAX_FILE_BYTES:
            text += comment
    if lacking:
        say(f"Those {NO_VALUES} are comments in {out}. Fill in their values to use them.")
    out.touch(mode=0o600)  # it holds real values
    out.write_text(text, encoding="utf-8")
    print(f"Wrote {counted(len(question['queries']), 'query', 'queries')} to {out}")
    print(f"Run it with: pgstudy run compare -f {out}")


class _Dumper(yaml.SafeDumper):
    """A line for each field, and one for each row of values."""

    def represent_mapping(self, tag: str, mapping: Any, flow_style: Any = None) -> Any:
        return super().represent_mapping(tag, mapping, flow_style=False)


def _as_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(
        values,
        None,
        _Dumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=100,
    )
