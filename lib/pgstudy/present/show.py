"""Show computed text, tables and figures in a notebook, so that every export can carry them.

Strings are plain text, and stay so in HTML and Markdown. Nothing to show shows nothing.
"""

import base64
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import matplotlib.figure
import pandas as pd
from IPython.display import display

from pgstudy.analysis.ratios import Ratio
from pgstudy.present import blocks, to_html, to_text

__all__ = ["bullets", "code", "duration", "figure", "listed", "number", "table", "text", "warning"]

DPI = 170


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if not math.isfinite(value):
        return ""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 6)}f}"


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "no valid time"
    if seconds >= 0.1 or not seconds:
        return f"{number(seconds)} s"
    return f"{number(seconds * 1e3)} ms" if seconds >= 1e-4 else f"{number(seconds * 1e6)} µs"


def listed(items: Iterable[object]) -> str:
    """a, b and c"""
    *most, last = list(map(str, items)) or ["none"]
    return f"{', '.join(most)} and {last}" if most else last


def _emit(block: blocks.Block) -> None:
    bundle = {
        blocks.MIME: blocks.dump(block),
        # JupyterLab would read the text between two dollar signs as a formula.
        "text/html": f'<div class="mathjax_ignore">{to_html.fragment(block)}</div>',
        "text/plain": to_text.fragment(block),
    }
    display(bundle, raw=True)


def text(paragraph: str) -> None:
    _emit(blocks.Paragraph(paragraph))


def warning(paragraph: str) -> None:
    _emit(blocks.Paragraph(paragraph, warning=True))


def bullets(items: Iterable[str | None]) -> None:
    if kept := [item for item in items if item]:
        _emit(blocks.Bullets(kept))


def code(source: str, *, language: str = "sql", caption: str = "") -> None:
    _emit(blocks.Code(source.strip("\n"), language, caption))


def _cell(value: Any) -> str:
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Ratio):
        return str(value) if value else ""
    return number(float(value)) if isinstance(value, Real) else str(value)


def as_table(rows: pd.DataFrame | Sequence[Mapping[str, Any]], caption: str = "") -> blocks.Table:
    frame = (
        rows.astype(object) if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, dtype=object)
    )
    cells = [[_cell(value) for value in row] for row in frame.itertuples(index=False)]
    numeric = [
        index > 0 and all(len(text) < 26 and text[:1] in "0123456789+-−≥" for text in column)
        for index, column in enumerate(zip(*cells, strict=True))
    ]
    return blocks.Table(
        list(map(str, frame.columns)), cells, numeric or [False] * frame.shape[1], caption
    )


def table(rows: pd.DataFrame | Sequence[Mapping[str, Any]], caption: str = "") -> None:
    """A frame's columns (not its index), or a list of dicts."""
    if len(rows):
        _emit(as_table(rows, caption))


def png(drawn: matplotlib.figure.Figure, dpi: int = DPI) -> bytes:
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def figure(drawn: matplotlib.figure.Figure, *, alt: str) -> None:
    """Any matplotlib figure, with a description for those who can't see it."""
    bundle = {"image/png": base64.b64encode(png(drawn)).decode(), "text/plain": alt}
    about = {"alt": alt, "width": round(drawn.get_figwidth() * 100)}
    display(bundle, metadata={"image/png": about}, raw=True)
