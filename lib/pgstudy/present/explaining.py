"""Two arms' evidence side by side: counters, plans by node, waits, functions and a flame graph."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from matplotlib import colormaps, colors
from matplotlib.cm import ScalarMappable

from pgstudy.analysis import causes, plan_work, plans, units
from pgstudy.analysis.causes import Side
from pgstudy.present import charts, show

MOST_NODES, MOST_FUNCTIONS, MOST_WAITS = 6, 8, 5
# A kind of time that is a smaller share of an execution explains nothing, and is mostly noise.
LEAST_SHARE = 0.03
# No WAL record is shorter, so less than this for each execution is the server's own housekeeping.
LEAST_BYTES = 24
# In a flame graph: the narrowest frame that is drawn, and the most frames above each other.
LEAST_WIDTH, MOST_DEPTH = 0.01, 24
_ROOTS = ("ParallelQueryMain", "PortalRun", "PostgresMain")
_FROM_PLANS = {
    "Pages found in shared buffers": partial(plan_work.pages, kind="Shared Hit"),
    "Pages read into them": partial(plan_work.pages, kind="Shared Read"),
    "Temporary files": partial(plan_work.pages, kind="Temp Written"),
}


def side_by_side(subject: str, first: Side, second: Side, *, brief: bool) -> None:
    """`subject` names the query. A `brief` one has the plans, and the functions if those agree."""
    sides = first, second
    pair = f"{subject}, from {first.name} to {second.name}"
    if not brief:
        show.table(list(_evidence(first, second)), f"{pair}: the evidence of one execution")
    if first.plans and second.plans:
        difference = plans.difference(first.plans[0], second.plans[0])
        show.code(difference, language="diff", caption=f"{pair}: the plan")
        pairs = plan_work.aligned(first.plans, second.plans)[:MOST_NODES]
        show.table(
            [
                {"Node": next(filter(None, nodes)).name}
                | {side.name: _node(node) for side, node in zip(sides, nodes, strict=True)}
                for nodes in pairs
            ],
            "Each node's own time under EXPLAIN ANALYZE, the largest differences first",
        )
        if brief and not difference:
            _functions(first, second)
    if brief:
        return
    events = [event for event, _ in (first.waits + second.waits).most_common(MOST_WAITS)]
    if first.waits and second.waits and events != ["CPU"]:
        shares = [
            {"State": event} | {s.name: f"{s.waits[event] / s.waits.total():.0%}" for s in sides}
            for event in events
        ]
        show.table(shares, "What the working backends were seen doing")
    _functions(first, second)
    _flame_graph(subject, *sorted(sides, key=lambda side: -side.seconds))
    if obstacle := first.examined.get("no_profile"):
        show.text(f"There is no profile. {obstacle}")


def _functions(first: Side, second: Side) -> None:
    fast, slow = sorted((first, second), key=lambda side: side.seconds)
    show.table(
        [
            {"Function": slow.function_name(name), fast.name: _seen(a), slow.name: _seen(b)}
            for name, a, b in causes.function_changes(fast, slow)[:MOST_FUNCTIONS]
        ],
        f"The functions whose own time grew most on {slow.name}, from {fast.stacks.total():,} and "
        f"{slow.stacks.total():,} samples of perf",
    )


def files(subject: str, side: Side) -> dict[str, str]:
    """The whole plan, for a plan viewer, and the folded stacks, for any flame graph tool."""
    stem = f"{subject} on {side.name}"
    found = {f"{stem}.plan.json": json.dumps(side.plans[:1], indent=1)} if side.plans else {}
    lines = "".join(f"{stack} {count}\n" for stack, count in sorted(side.stacks.items()))
    return found | ({f"{stem}.folded": lines} if lines else {})


def _seen(seconds: float) -> str:
    return units.duration(seconds) if seconds else "not seen"


def _node(node: plan_work.Node | None) -> str:
    return "; ".join(filter(None, [units.duration(node.own_s), node.work])) if node else "absent"


def _evidence(first: Side, second: Side) -> Iterator[dict[str, Any]]:
    least_s = LEAST_SHARE * min(first.seconds, second.seconds)
    least = {units.SECONDS: least_s, units.BYTES: LEAST_BYTES}
    for name, theirs in first.measured.items():
        ours = second.measured[name]
        if theirs and ours and (theirs.mean or ours.mean):
            if max(theirs.mean, ours.mean) < least[ours.unit]:
                continue
            ratio = ours / theirs
            whole = ratio and ratio.blocks == ours.blocks
            yield {"Evidence": name, first.name: theirs, second.name: ours} | {
                "Ratio": ratio if whole else ""
            }
    if first.instructions and second.instructions:
        a, b = first.instructions["total"], second.instructions["total"]
        name = f"Instructions, by {first.instructions['by']}"
        yield {
            "Evidence": name,
            first.name: round(a),
            second.name: round(b),
            "Ratio": f"{b / a:.3f}×",
        }
    for name, measure in _FROM_PLANS.items() if first.plans and second.plans else ():
        a, b = (median(map(measure, side.plans)) for side in (first, second))
        if a or b:
            yield {"Evidence": name, first.name: units.size(a), second.name: units.size(b)}


def _frames(side: Side) -> Counter[tuple[str, ...]]:
    """The samples under each path of calls, from where the statement's own work begins."""
    found: Counter[tuple[str, ...]] = Counter()
    for stack, count in side.stacks.items():
        names = stack.split(";")
        start = next((names.index(root) for root in _ROOTS if root in names), 0)
        for depth in range(1, min(len(names) - start, MOST_DEPTH) + 1):
            found[tuple(names[start : start + depth])] += count
    return found


def _flame_graph(subject: str, slow: Side, fast: Side) -> None:
    ours, theirs, total = _frames(slow), _frames(fast), slow.stacks.total()
    shown = sorted(path for path, count in ours.items() if count >= LEAST_WIDTH * total)
    if not theirs or (depth := max(map(len, shown), default=0)) < 3:
        return
    scale = ScalarMappable(colors.Normalize(-2, 2, clip=True), colormaps["coolwarm"])
    with charts.custom(
        title=f"{subject}: where the CPU time went on {slow.name}, red where {fast.name} took less",
        alt=f"A flame graph of {subject} on {slow.name}. Callers are below, and width is time.",
        height=1.5 + 0.16 * depth,
    ) as figure:
        axes = figure.subplots()
        free: dict[tuple[str, ...], float] = {(): 0}
        for path in shown:
            left, width = free[path[:-1]], 100 * ours[path] / total
            free[path], free[path[:-1]] = left, left + width
            # Five samples more on both sides keep a thin frame from looking sure.
            change = (ours[path] * slow.seconds_a_sample + 5 * fast.seconds_a_sample) / (
                (theirs[path] + 5) * fast.seconds_a_sample
            )
            colour = scale.to_rgba(math.log2(change), alpha=0.8)  # type: ignore[arg-type]
            axes.barh(len(path), width, 0.95, left, color=colour, lw=0.4)
            if (letters := int(width * 1.35) - 1) >= 4:
                axes.text(left + 0.3, len(path), path[-1][:letters], size=6.5, va="center")
        axes.set(xlim=(0, 100), ylim=(0.4, depth + 0.6), yticks=[], xlabel="% of the samples")
        axes.grid(visible=False)
        bar = figure.colorbar(scale, ax=axes, aspect=30, alpha=0.8, label=f"over {fast.name}")
        bar.set_ticks([-2, -1, 0, 1, 2], labels=["¼×", "½×", "1×", "2×", "4×"])
