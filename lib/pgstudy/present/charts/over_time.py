"""A pgbench script's throughput and latency as it went on, and the tail of its latencies."""

import pandas as pd
from matplotlib.lines import Line2D

from pgstudy.present import theme
from pgstudy.present.charts.frame import custom, legend

_MARKS = {"checkpoint": "v", "autovacuum": "X"}


def traffic(samples: pd.DataFrame, *, hue: str, title: str) -> None:
    """From `results.samples("timeline", step=...)`. Each block is a thin line."""
    samples = samples.dropna(subset="timeline")
    moments = pd.DataFrame(
        moment | {"line": str(row[hue]), "block": row["block"]}
        for row in samples.to_dict("records")
        for moment in row["timeline"]
    )
    if moments.empty:
        return
    tail = samples.melt([hue, "block"], list(samples.filter(regex=r"^p[\d.]+_ms$")), "percentile")
    tail = tail.assign(line=tail[hue].map(str), percentile=tail["percentile"].str[1:-3])
    colours = {name: colour for name, (colour, _) in theme.styles(tail["line"].unique()).items()}
    look = {"hue": "line", "palette": colours, "legend": False, "units": "block"}
    look |= {"estimator": None, "lw": 0.9, "alpha": 0.6, "marker": ".", "mew": 0}
    handles = {name: Line2D([], [], color=colour) for name, colour in colours.items()}
    alt = f"Throughput and the 99th percentile of latency over time for {title}, and the tail."
    import seaborn as sns  # slow, so not before there is something to draw

    with custom(title=f"{title}: each block's course, and its tail", alt=alt, height=3.3) as figure:
        rate, latency, spread = figure.subplots(1, 3)
        sns.lineplot(moments, x="at", y="tps", ax=rate, **look)
        sns.lineplot(moments, x="at", y="p99_ms", ax=latency, **look)
        sns.lineplot(tail, x="percentile", y="value", ax=spread, **look)
        for event, marker in _MARKS.items():
            if len(hit := moments[[event in events for events in moments["events"]]]):
                [handles[event]] = rate.plot(hit["at"], hit["tps"], f"k{marker}", ms=4)
        elapsed = "seconds of its own turns"
        rate.set(xlabel=elapsed, ylabel="transactions per second", ylim=(0, None))
        latency.set(xlabel=elapsed, ylabel="99th percentile, ms", ylim=(0, None))
        spread.set(xlabel="percentile", ylabel="latency, ms (log scale)", yscale="log")
        theme.log_ticks(spread.yaxis)
        legend(figure, handles)
