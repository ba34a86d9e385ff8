"""The usual figures of a study. Each takes a `title` and `alt` text; no data draws nothing."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pgstudy.analysis.ratios import Ratio, format_ratio, mean_of, ratio
from pgstudy.postgres.versions import release_key
from pgstudy.present import show, theme
from pgstudy.present.theme import GREY, PALETTE

__all__ = ["PALETTE", "custom", "heat_map", "points", "ratios", "stacked"]


@contextmanager
def custom(*, title: str, alt: str, height: float = 3.9) -> Iterator[Figure]:
    """An empty figure in the common style, which is shown when the block ends."""
    with theme.canvas(title, height) as figure:
        yield figure
        show.figure(figure, alt=alt)


def log_ticks(axis: Axis, suffix: str = "") -> None:
    low, high = sorted(axis.get_view_interval())
    span = high / low
    steps = (1,) if span > 300 else (1, 2, 5) if span > 12 else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(ticker.LogLocator(subs=steps) if span > 3 else ticker.MaxNLocator(6))
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}{suffix}")
    axis.set_minor_locator(ticker.NullLocator())


def _in_order(values: pd.Series) -> list[Any]:
    distinct = list(values.drop_duplicates())
    if pd.api.types.is_numeric_dtype(values):
        return sorted(distinct)
    if values.name == "version" and all(release_key(str(value)) for value in distinct):
        return sorted(distinct, key=lambda value: release_key(str(value)))
    return distinct


def _legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    if handles:
        longest = max(map(len, handles))
        fitting = (
            len(handles) if sum(len(text) + 7 for text in handles) < 100 else 96 // (longest + 7)
        )
        columns = max(1, min(len(handles), fitting))
        figure.legend(
            list(handles.values()), list(handles), loc="outside lower center", ncols=columns
        )


def points(
    samples: pd.DataFrame,
    *,
    x: str,
    y: str = "seconds",
    hue: str | None = None,
    panel: str | None = None,
    title: str,
    alt: str,
    x_label: str,
    y_label: str,
    log: bool = False,
    joined: bool = True,
    share_y: bool = True,
    published: pd.DataFrame | None = None,
) -> None:
    """Raw samples behind their geometric mean and its 95% interval, for each value of `x`.

    `published` has the same columns, and is drawn dashed and hollow. Timeouts point upwards.
    """
    samples = samples.dropna(subset=[y])
    if samples.empty:
        return
    both = pd.concat([samples, published], ignore_index=True) if published is not None else samples
    places = {value: place for place, value in enumerate(_in_order(both[x]))}
    hues = _in_order(both[hue]) if hue else [None]
    styles = theme.styles(map(str, hues))
    panels = _in_order(samples[panel]) if panel else [None]
    columns = 2 if len(panels) == 4 else min(len(panels), 3 if len(panels) < 10 else 4)
    lines = math.ceil(len(panels) / columns)
    height = 3.9 if lines == 1 else 1.3 + lines * (2.2 if columns < 4 else 1.5)
    with custom(title=title, alt=alt, height=height) as figure:
        grid = figure.subplots(lines, columns, sharey=share_y, squeeze=False).ravel()
        handles: dict[str, Any] = {}
        for axes, shown in zip(grid, panels, strict=False):
            for n, series in enumerate(hues):
                wanted = {name: v for name, v in ((hue, series), (panel, shown)) if name}
                colour, marker = styles[str(series)]
                shift = (n - (len(hues) - 1) / 2) * min(0.18, (0.3 if joined else 0.7) / len(hues))
                label = str(series) if hue else "this run"
                if not (ours := _only(samples, wanted)).empty:
                    at = ours[x].map(places) + shift
                    handles[label] = _series(axes, at, ours, y, colour, marker, joined)
                if published is not None and not (theirs := _only(published, wanted)).empty:
                    [handles[f"{label}, published" if hue else "published"]] = axes.plot(
                        theirs[x].map(places) + shift,
                        theirs[y],
                        **{"color": colour, "marker": marker, "mfc": "white", "ms": 4.5},
                        **{"ls": "--" if joined else "", "lw": 1},
                    )
            crowded = sum(len(str(value)) + 1 for value in places) * columns > 84
            slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
            turned: dict[str, Any] = slant if columns == 1 else {"rotation": 90}
            axes.set_xticks(range(len(places)), map(str, places), **turned if crowded else {})
            axes.set(title=shown if panel else "", xlim=(-0.5, len(places) - 0.5))
            axes.grid(visible=False, axis="x")
        for n, axes in enumerate(grid):
            if n >= len(panels):
                axes.remove()
                continue
            if log:
                axes.set_yscale("log")
                log_ticks(axes.yaxis)
            else:
                axes.set_ylim(bottom=0)
            if n >= len(panels) - columns:
                axes.set_xlabel(x_label)
        figure.supylabel(y_label, size=9.5)
        _legend(figure, handles if hue or len(handles) > 1 else {})


def _only(frame: pd.DataFrame, wanted: Mapping[str, Any]) -> pd.DataFrame:
    for column, value in wanted.items():
        frame = frame[frame[column] == value]
    return frame


def _series(
    axes: Axes, at: pd.Series, rows: pd.DataFrame, y: str, colour: str, marker: str, joined: bool
) -> Any:
    spread = at + np.random.default_rng(0).uniform(-0.04, 0.04, len(at))
    late = rows.get("status", pd.Series("ok", rows.index)) == "timeout"
    axes.plot(spread[~late], rows[y][~late], ".", color=colour, alpha=0.35, ms=5, mew=0)
    axes.plot(spread[late], rows[y][late], marker="^", ls="", color=colour, mfc="none", ms=8)
    # A mean that left the timeouts out would flatter the arm.
    groups = [(place, v) for place, v in rows[y].groupby(at) if not late[v.index].any()]
    means = {place: mean_of(v) for place, v in groups}
    low, high = [m.low for m in means.values()], [m.high for m in means.values()]
    axes.vlines(list(means), low, high, color=colour, lw=1.2)
    centres = [mean.estimate for mean in means.values()]
    style: dict[str, Any] = {
        "color": colour,
        "marker": marker,
        "ms": 4.5,
        "ls": theme.dashes(marker) if joined else "",
        "lw": 1.4,
    }
    return axes.plot(list(means), centres, **style)[0]


def ratios(
    pairs: Mapping[str, pd.Series],
    *,
    title: str,
    alt: str,
    x_label: str,
    published: Mapping[str, float] | None = None,
) -> None:
    """One row for each series of ratios by block, with its mean and 95% interval."""
    pairs = {label: values.dropna() for label, values in pairs.items() if ratio(values)}
    if not pairs:
        return
    styles = theme.styles(pairs) if all(map(release_key, pairs)) else {}
    labels = [textwrap.fill(label, 38) for label in pairs]
    row_height = 0.42 if any("\n" in label for label in labels) else 0.3
    with custom(title=title, alt=alt, height=1.5 + row_height * len(pairs)) as figure:
        axes = figure.subplots()
        handles = {}
        for row, (label, values) in enumerate(pairs.items()):
            found, colour = ratio(values), styles.get(label, PALETTE)[0]
            axes.plot(values, [row] * len(values), ".", color=colour, alpha=0.35, ms=7, mew=0)
            if found.has_interval and not found.is_bound:
                axes.hlines(row, found.low, found.high, color=colour, lw=1.8)
            axes.plot(found.estimate, row, "o", color=colour, ms=6)
            axes.text(1.02, row, str(found), transform=axes.get_yaxis_transform(), va="center")
            if published and label in published:
                [handles["published"]] = axes.plot(published[label], row, "kD", mfc="white")
        axes.plot([1, 1], [-0.6, len(pairs) - 0.4], color=GREY, lw=1)
        axes.set(xscale="log", xlabel=x_label, ylim=(len(pairs) - 0.4, -0.6))
        axes.set_yticks(range(len(pairs)), labels)
        log_ticks(axes.xaxis, "×")
        _legend(figure, handles)


def stacked(
    parts: pd.DataFrame,
    *,
    title: str,
    alt: str,
    x_label: str,
    totals: Mapping[str, Sequence[float]] | None = None,
) -> None:
    """A bar for each row, divided by its columns. `totals` adds each row's raw totals as marks."""
    if parts.empty:
        return
    parts = parts.fillna(0)
    with custom(title=title, alt=alt, height=1.7 + 0.29 * len(parts)) as figure:
        axes = figure.subplots()
        rows = np.arange(len(parts))
        left = np.zeros(len(parts))
        handles: dict[str, Any] = {}
        for name, colour in zip(parts, (*PALETTE, GREY), strict=False):
            colour = "#c4cad0" if name in ("remainder", "unexplained") else colour
            widths = parts[name].to_numpy(dtype=float)
            # A negative part is drawn to the left of zero.
            axes.barh(rows, widths, left=left * (widths > 0), color=colour, height=0.7, lw=0)
            left += widths.clip(min=0)
            handles[str(name)] = Patch(color=colour)
        for row, label in enumerate(parts.index):
            if len(raw := (totals or {}).get(label, ())):
                [handles["total of one trial"]] = axes.plot(
                    raw, [row] * len(raw), "k|", ms=6, alpha=0.6
                )
        axes.set_yticks(rows, [str(name)[-60:] for name in parts.index])
        axes.set(xlabel=x_label, ylim=(len(parts) - 0.4, -0.6))
        axes.grid(visible=False, axis="y")
        _legend(figure, handles)


def heat_map(
    cells: Mapping[tuple[str, str], Ratio], *, title: str, alt: str, x_label: str, label: str
) -> None:
    """Ratios by (row, column). Only the significant ones get a colour and a number."""
    if not any(cells.values()):
        return
    rows = list(dict.fromkeys(row for row, _ in cells))
    columns = list(dict.fromkeys(column for _, column in cells))
    shown = np.full((len(rows), len(columns)), np.nan)
    with custom(title=title, alt=alt, height=1.6 + 0.24 * len(rows)) as figure:
        axes = figure.subplots()
        for (row, column), found in cells.items():
            y, x = rows.index(row), columns.index(column)
            text = "·" if found else "no time"
            if found.significant:
                shown[y, x], text = found.estimate, format_ratio(found.estimate)
            dark = found.significant and abs(math.log(found.estimate)) > math.log(2.4)
            axes.text(x, y, text, ha="center", va="center", size=8.5, color="w" if dark else "k")
        scale = colors.LogNorm(1 / 4, 4, clip=True)
        palette = colormaps["RdBu_r"].with_extremes(bad="white")
        image = axes.imshow(shown, norm=scale, cmap=palette, aspect="auto")
        axes.set_xticks(range(len(columns)), columns, size=8.5)
        axes.set_yticks(range(len(rows)), rows)
        axes.set_xlabel(x_label)
        axes.grid(visible=False)
        bar = figure.colorbar(
            image, label=label, ticks=[0.25, 0.5, 1, 2, 4], format="{x:g}×", aspect=35
        )
        bar.minorticks_off()
