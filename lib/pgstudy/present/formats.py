"""Numbers, lists and frames as the text of a report."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from pgstudy.analysis import units
from pgstudy.analysis.values import Value
from pgstudy.present import blocks
from pgstudy.words import capitalised


def sentence(template: str, *values: object, when: object = True) -> str:
    """Fill in the braces. It is empty if a value is empty or None, or `when` is false."""
    missing = any(value is None or _says_nothing(value) for value in values)
    return template.format(*values) if when and not missing else ""


def _says_nothing(value: object) -> bool:
    """Empty, or bounded on both sides, as the ratio of two timeouts is."""
    return isinstance(value, Value) and all(
        not cell.kept or (cell.at_least and cell.at_most) for cell in value.cells.values()
    )


def rows_of(columns: Mapping[str, Value], by: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each label of the axes `by`. Each cell is looked up by its own labels."""
    parts = {heading: dict(value.each(*by)) for heading, value in columns.items() if value.cells}
    return [
        dict(
            zip(map(capitalised, by), map(_label, labels if len(by) > 1 else [labels]), strict=True)
        )
        | {heading: found.get(labels) for heading, found in parts.items()}
        for labels in dict.fromkeys(labels for found in parts.values() for labels in found)
    ]


def _label(label: Any) -> Any:
    return label if isinstance(label, bool) else str(label)


def _cell(value: Any) -> str:
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Value):
        # Of one arm, so with no label. An arm that ran and has no value says so.
        return (
            value.cell.text(interval=value.unit is units.RATIO)
            if value
            else ("lost" if value.cells else "")
        )
    return units.number(float(value)) if isinstance(value, Real) else str(value)


def as_table(rows: pd.DataFrame | Sequence[Mapping[str, Any]], caption: str = "") -> blocks.Table:
    frame = (
        rows.astype(object) if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, dtype=object)
    )
    cells = [[_cell(value) for value in row] for row in frame.itertuples(index=False)]
    wordy = blocks.is_wordy(cells)
    numeric = [
        index > 0
        and not wordy
        and all(len(text) < 28 and text[:1] in "0123456789+-−≥" for text in column)
        for index, column in enumerate(zip(*cells, strict=True))
    ]
    return blocks.Table(
        list(map(str, frame.columns)), cells, numeric or [False] * frame.shape[1], caption
    )
