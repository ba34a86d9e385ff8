"""Compare what two servers answered, value by value and in any order of rows.

An answer is held in memory while arms are compared, and is never stored.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from decimal import Context, Decimal
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from pgstudy.words import DIFFERENT_ROWS, SAME_ROWS, counted

NO_ROWS = "not compared: no rows"
VARYING = "not compared: they vary on the baseline too"

_FLOAT4, _FLOAT8, _NUMERIC, _TIMESTAMPTZ, _INTEGERS = 700, 701, 1700, 1184, (20, 21, 23)
# A sum of floats depends on its order. Within this share, two values are the same.
TOLERANCES = {_FLOAT4: 1e-4, _FLOAT8: 1e-9}
# Arrays of floats and the geometric types, whose digits changed in 12.
_HOLDING_FLOATS = {1021: 5, 1022: 12, **dict.fromkeys((600, 601, 602, 603, 604, 628, 718), 12)}
_NUMBER = re.compile(rb"-?\d+(\.\d+)?(e[-+]?\d+)?")
_EXACT = Context(prec=150_000)


class Column(NamedTuple):
    """A hash of each value. A column of numbers has those too, with NaN for NULL."""

    hashes: NDArray[np.uint64]
    numbers: NDArray[np.float64] | None = None
    tolerance: float = 0


class Table(NamedTuple):
    """One result. `name` is that of the table, if these are the rows that a write left."""

    name: str
    rows: int
    columns: list[Column]

    def only(self, chosen: NDArray[np.bool_]) -> "Table":
        columns = [
            Column(hashes[chosen], None if numbers is None else numbers[chosen], tolerance)
            for hashes, numbers, tolerance in self.columns
        ]
        return Table(self.name, int(chosen.sum()), columns)


Answer = list[Table]


def of(results: Iterable[PGresult], name: str = "") -> Answer:
    return [
        Table(name, result.ntuples, [_column(result, n) for n in range(result.nfields)])
        for result in results
        if result.status == ExecStatus.TUPLES_OK
    ]


def matched_rows(results: Iterable[PGresult]) -> bool:
    """Whether a statement found or wrote any. An aggregate over none gives only NULL and 0."""

    def has_rows(result: PGresult) -> bool:
        if result.ntuples != 1:
            return result.command_tuples != 0
        is_aggregate = (result.ftable(place) == 0 for place in range(result.nfields))
        values = {result.get_value(0, place) for place in range(result.nfields)}
        return not (all(is_aggregate) and values <= {None, b"0"})

    return any(map(has_rows, results))


def _column(result: PGresult, place: int) -> Column:
    kind, plain = result.ftype(place), _plain_text(result.ftype(place))
    texts = [result.get_value(row, place) for row in range(result.ntuples)]
    hashes = [0 if text is None else xxhash.xxh3_64_intdigest(plain(text)) for text in texts]
    if kind not in (*TOLERANCES, _NUMERIC, *_INTEGERS):
        return Column(np.array(hashes, np.uint64))
    numbers = np.array([float(text or "nan") for text in texts])
    return Column(np.array(hashes, np.uint64), numbers, TOLERANCES.get(kind, 0))


def _plain_text(kind: int) -> Callable[[bytes], bytes]:
    """What brings a value to the text that every release would agree on."""
    if digits := _HOLDING_FLOATS.get(kind):
        return lambda text: _NUMBER.sub(lambda n: b"%.*g" % (digits, float(n[0])), text)
    if kind in (*TOLERANCES, _NUMERIC):
        return lambda text: f"{_EXACT.plus(Decimal(text.decode())).normalize(_EXACT):f}".encode()
    return _plain_time if kind == _TIMESTAMPTZ else bytes


def _plain_time(text: bytes) -> bytes:
    try:
        return datetime.fromisoformat(text.decode()).astimezone(UTC).isoformat().encode()
    except (ValueError, OverflowError):
        return text


def _mixed(rows: int, columns: Iterable[NDArray[np.uint64]]) -> NDArray[np.uint64]:
    """One hash for each row."""
    found = np.zeros(rows, np.uint64)
    for hashes in columns:
        found = (found ^ (found >> np.uint64(29)) ^ hashes) * np.uint64(0x9E3779B97F4A7C15)
    return found


def _same_in(a: Table, b: Table, places: Sequence[int]) -> bool:
    """Whether two tables of one size have the same rows, as far as these columns go."""
    if all(a.columns[n].hashes.tobytes() == b.columns[n].hashes.tobytes() for n in places):
        return True
    exact: list[NDArray[np.uint64]] = []
    inexact: list[tuple[NDArray[np.float64], float]] = []
    for x, y in ((a.columns[place], b.columns[place]) for place in places):
        hashes, tolerance = np.concatenate([x.hashes, y.hashes]), max(x.tolerance, y.tolerance)
        if tolerance and x.numbers is not None and y.numbers is not None:
            inexact.append((numbers := np.concatenate([x.numbers, y.numbers]), tolerance))
            hashes = np.where(np.isnan(numbers), hashes, _neighbourhoods(numbers, tolerance))
        exact.append(hashes)
    identity = _mixed(2 * a.rows, exact)
    keys = np.array([numbers for numbers, _ in inexact]).reshape(len(inexact), 2 * a.rows)
    ours, theirs = (
        half[np.lexsort([*keys[:, half], identity[half]])]
        for half in np.split(np.arange(2 * a.rows), 2)
    )
    return np.array_equal(identity[ours], identity[theirs]) and all(
        np.allclose(numbers[ours], numbers[theirs], tolerance, 0, equal_nan=True)
        for numbers, tolerance in inexact
    )


def _neighbourhoods(numbers: NDArray[np.float64], tolerance: float) -> Any:
    """A label that near numbers share, so that rounding doesn't change how rows are paired."""
    order = np.argsort(numbers)
    is_near = np.isclose(numbers[order], np.roll(numbers[order], 1), tolerance, 0)
    labels = np.empty(len(numbers), np.uint64)
    labels[order] = np.cumsum(~is_near) + 1
    return labels


def _outline(answer: Answer) -> list[tuple[str, int]]:
    return [(table.name, len(table.columns)) for table in answer]


def verdict(baseline: Sequence[Answer], arm: Sequence[Answer]) -> str:
    """Of several executions on each. Only what varies on the baseline itself is left out."""
    if not (baseline and arm and (baseline[0] or arm[0])):
        return NO_ROWS
    if any(_outline(answer) != _outline(baseline[0]) for answer in baseline):
        return VARYING
    if any(_outline(answer) != _outline(baseline[0]) for answer in arm):
        return DIFFERENT_ROWS
    compared, varying = 0, set()
    for number, first in enumerate(baseline[0]):
        own, others = ([answer[number] for answer in side] for side in (baseline[1:], arm))
        places = range(len(first.columns))
        steady: list[int] = []
        if all(table.rows == first.rows for table in own):
            steady = [n for n in places if all(_same_in(first, table, [n]) for table in own)]
            # Columns may each be steady while their pairing is not, as with row_number() OVER ().
            together = all(_same_in(first, table, steady) for table in own)
            groups = [steady] if together else [[place] for place in steady]
            for table in others:
                if table.rows != first.rows or not all(_same_in(first, table, g) for g in groups):
                    return DIFFERENT_ROWS
        compared += len(steady)
        varying |= {(first.name, place) for place in places if place not in steady}
    if not varying:
        return SAME_ROWS
    left_out = counted(len(varying), "column that varies", "columns that vary")
    return f"{SAME_ROWS}, but for {left_out} on the baseline too" if compared else VARYING


def recall(baseline: Answer, arm: Answer) -> float | None:
    """The share of the baseline's rows that the arm returned too."""
    if _outline(baseline) != _outline(arm) or not (total := sum(t.rows for t in baseline)):
        return None

    def rows(table: Table) -> Counter[int]:
        return Counter(_mixed(table.rows, (column.hashes for column in table.columns)).tolist())

    return sum((rows(a) & rows(b)).total() for a, b in zip(baseline, arm, strict=True)) / total


def digest(answer: Answer, key: bytes) -> str:
    """Of all but its floats. Without the key, not even a small count can be guessed from it."""
    sums = [
        (t.rows, int(_mixed(t.rows, (c.hashes for c in t.columns if not c.tolerance)).sum()))
        for t in answer
    ]
    return hashlib.blake2b(repr(sums).encode(), key=key, digest_size=8).hexdigest()
