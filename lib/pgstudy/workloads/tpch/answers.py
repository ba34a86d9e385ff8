"""A query's right answer, and checking another engine's rows against it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, takewhile
from typing import Any

import duckdb

Row = Sequence[Any]
# For quotients, which DuckDB computes as doubles. Sums and counts must be equal.
TOLERANCE = 1e-9


def _same(ours: Any, theirs: Any) -> bool:
    numbers = all(isinstance(value, int | float | Decimal) for value in (ours, theirs))
    if numbers and (isinstance(ours, float) or isinstance(theirs, float)):
        return math.isclose(ours, theirs, rel_tol=TOLERANCE)
    if isinstance(ours, str) and isinstance(theirs, str):
        return ours.rstrip(" ") == theirs.rstrip(" ")  # CHAR comes back padded
    return bool(ours == theirs)


def _same_row(ours: Row, theirs: Row) -> bool:
    return len(ours) == len(theirs) and all(map(_same, ours, theirs))


@dataclass(frozen=True)
class Answer:
    """`rows` goes on past the LIMIT for as long as rows tie with the last one within it."""

    rows: list[Row]
    count: int
    sort_columns: list[int]

    @classmethod
    def of(cls, database: duckdb.DuckDBPyConnection, query: str) -> "Answer":
        unlimited, _, limit = query.partition("\nLIMIT ")
        cursor = database.execute(unlimited)
        names = [column[0] for column in cursor.description]
        order = re.search(r"\nORDER BY (.*)", unlimited)
        columns = [names.index(term.split()[0]) for term in order[1].split(",")] if order else []
        remaining = iter(cursor.fetchone, None)
        rows: list[Any] = list(islice(remaining, int(limit) if limit else None))
        count = len(rows)
        if limit and rows:
            last = rows[-1]
            rows += takewhile(lambda row: all(row[c] == last[c] for c in columns), remaining)  # type: ignore[index,unused-ignore]
        return cls(rows, count, columns)

    def mismatch(self, rows: Sequence[Row]) -> str | None:
        """What is wrong with these rows, or None. Ties may come in any order."""
        if len(rows) != self.count:
            return f"wrong answer: {len(rows)} rows, where DuckDB has {self.count}"
        ties: dict[tuple[Any, ...], list[Row]] = {}
        for expected in self.rows:
            ties.setdefault(self._key(expected), []).append(expected)
        for place, (row, expected) in enumerate(zip(rows, self.rows, strict=False), start=1):
            candidates = ties[self._key(expected)]
            match = next((other for other in candidates if _same_row(row, other)), None)
            if match is None:
                ours, theirs = (", ".join(str(v).strip() for v in r) for r in (row, expected))
                return f"wrong answer: row {place} is ({ours}), where DuckDB has ({theirs})"
            candidates.remove(match)
        return None

    def _key(self, row: Row) -> tuple[Any, ...]:
        return tuple(row[column] for column in self.sort_columns)
