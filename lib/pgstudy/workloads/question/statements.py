"""The statements that a server ran: from its log, or from an export of pg_stat_statements."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from typing import NamedTuple

from pgstudy.errors import InputError
from pgstudy.postgres import lexer
from pgstudy.serverlog.lines import SEVERITY
from pgstudy.serverlog.message import Message
from pgstudy.serverlog.reader import Log

_STATEMENT = re.compile(
    r"(?:duration: ([\d.]+) ms *)?(?:(statement|execute [^:\n]*|(?:parse|bind) [^:\n]*): (.*))?",
    re.DOTALL,
)
_PARAMETER = re.compile(r"\$\d+ = (NULL|'(?:[^']|'')*')")


class Executed(NamedTuple):
    """`values` are those of its parameters, or None if the source doesn't tell them."""

    sql: str
    milliseconds: float
    values: list[str | None] | None
    calls: float = 1
    is_cut: bool = False


def read(log: Log) -> Iterator[Executed]:
    first = next((line for line in log.head if line.strip()), "")
    if {"query", "calls"} <= set(re.findall(r"\w+", first.lower())) and not SEVERITY.search(first):
        return _from_statistics(dropwhile(str.isspace, log.lines()), max(",;\t", key=first.count))
    return _from_messages(log.messages())


def _from_statistics(lines: Iterable[str], delimiter: str) -> Iterator[Executed]:
    for given in csv.DictReader(lines, delimiter=delimiter):
        row = {str(name).strip().lower(): value for name, value in given.items()}
        try:
            total = row.get("total_exec_time") or row["total_time"]
            has_parameters = lexer.parameter_count(row["query"])
            yield Executed(
                row["query"], float(total), None if has_parameters else [], float(row["calls"])
            )
        except (KeyError, TypeError, ValueError):
            raise InputError(
                "An export of pg_stat_statements needs the columns query, calls and "
                "total_exec_time, as CSV with a header."
            ) from None


def _from_messages(messages: Iterable[Message]) -> Iterator[Executed]:
    # With log_statement, a statement is logged as it starts, and its duration apart from it.
    started: dict[str, Executed] = {}
    for message in messages:
        text = message.text.rstrip()
        if message.severity not in ("LOG", "") or not (
            text and (found := _STATEMENT.fullmatch(text))
        ):
            continue
        milliseconds, kind, sql = float(found[1] or 0), found[2] or "", found[3]
        if started and (earlier := started.pop(message.process, None)):
            yield earlier if kind else earlier._replace(milliseconds=milliseconds)
        if kind.startswith(("statement", "execute")) and not kind.startswith("execute fetch"):
            executed = Executed(sql, milliseconds, _values(sql, message.detail), 1, message.is_cut)
            if found[1]:
                yield executed
            else:
                started[message.process] = executed
    yield from started.values()


def _values(sql: str, detail: str) -> list[str | None] | None:
    given = _PARAMETER.findall(detail)
    # log_parameter_max_length cuts a value, and marks that with three dots.
    if len(given) != lexer.parameter_count(sql) or any(text.endswith("...'") for text in given):
        return None
    return [None if text == "NULL" else text[1:-1].replace("''", "'") for text in given]
