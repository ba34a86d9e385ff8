"""Numbers, lists and frames as the text of a report."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from pgstudy.analysis.ratios import Ratio, mean_of
from pgstudy.present import blocks


def _of_series(values: pd.Series, formatted: Callable[[float], str]) -> str:
    mean = mean_of(values)
    return "≥ " * (mean.high == math.inf) + formatted(mean.estimate)


def number(value: float | pd.Series) -> str:
    """Three significant digits, and never an exponent. A series gives its mean, or lower bound."""
    if isinstance(value, pd.Series):
        return _of_series(value, number)
    if not math.isfinite(value):
        return ""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 6)}f}"


def duration(seconds: float | pd.Series) -> str:
    if isinstance(seconds, pd.Series):
        return _of_series(seconds, duration)
    if not math.isfinite(seconds):
        return "no valid time"
    if seconds >= 0.1 or not seconds:
        return f"{number(seconds)} s"
    return f"{number(seconds * 1e3)} ms" if seconds >= 1e-4 else f"{number(seconds * 1e6)} µs"


def percent(share: float) -> str:
    """Two significant digits: 18%, 5.6%, 0.41%."""
    return f"{float(f'{100 * share:.2g}'):g}%"


def counted(count: int, thing: str) -> str:
    """1 block, 2 blocks"""
    return f"{count:,} {thing}{'s' * (count != 1)}"


def listed(items: Iterable[object]) -> str:
    """a, b and c"""
    *most, last = list(map(str, items)) or ["none"]
    return f"{', '.join(most)} and {last}" if most else last


def _cell(value: Any) -> str:
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Ratio) and not value:
        return ""
    return number(float(value)) if isinstance(value, Real) else str(value)


def as_table(rows: pd.DataFrame | Sequence[Mapping[str, Any]], caption: str = "") -> blocks.Table:
    frame = (
        rows.astype(object) if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, dtype=object)
    )
    cells = [[_cell(value) for value in row] for row in frame.itertuples(index=False)]
    wordy = blocks.is_wordy(cells)
    numeric = [
        index > 0
        and not wordy
        and all(len(text) < 26 and text[:1] in "0123456789+-−≥" for text in column)
        for index, column in enumerate(zip(*cells, strict=True))
    ]
    return blocks.Table(
        list(map(str, frame.columns)), cells, numeric or [False] * frame.shape[1], caption
    )
