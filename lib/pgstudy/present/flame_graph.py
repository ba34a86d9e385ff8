"""The slower side's profile as a flame graph, coloured by how much longer each frame took."""

import math
from collections import Counter
from typing import Any

from matplotlib import colormaps, colors

from pgstudy.analysis import units
from pgstudy.analysis.causes import Side
from pgstudy.present.blocks import Flame

MOST_DEPTH = 60
# The outline has the calls with this share of the samples, and at most so many.
OUTLINE_SHARE, OUTLINE_LINES = 0.08, 25
_ROOTS = ("ParallelQueryMain", "PortalRun", "PostgresMain")
Path = tuple[str, ...]


def _samples_by_path(side: Side) -> Counter[Path]:
    """The samples under each path of calls, from where the statement's own work begins."""
    found: Counter[Path] = Counter()
    for stack, count in side.stacks.items():
        names = stack.split(";")
        start = next((names.index(root) for root in _ROOTS if root in names), 0)
        for depth in range(min(len(names) - start, MOST_DEPTH) + 1):
            found[tuple(names[start : start + depth])] += count
    return found


def _is_worth_a_line(path: Path, samples: Counter[Path]) -> bool:
    """A frame that only passes its time on to one callee says nothing new."""
    if samples[path] < OUTLINE_SHARE * samples[()]:
        return False
    return all(n < 0.95 * samples[path] for other, n in samples.items() if other[:-1] == path)


def of(subject: str, slow: Side, fast: Side) -> Flame | None:
    ours, theirs = _samples_by_path(slow), _samples_by_path(fast)
    if not theirs or max(map(len, ours), default=0) < 3:
        return None
    frames: dict[Path, dict[str, Any]] = {}
    outline: list[tuple[Path, str]] = []
    for path in sorted(ours):
        name = slow.function_name(path[-1]) if path else "all"
        now, then = ours[path] * slow.seconds_a_sample, theirs[path] * fast.seconds_a_sample
        # Five samples more on both sides keep a thin frame from looking sure.
        padding = 5 * fast.seconds_a_sample
        shade = 0.5 + max(-0.4, min(0.4, math.log2((now + padding) / (then + padding)) / 4))
        times = f"{units.duration(now)}, against {units.duration(then) if then else 'not seen'}"
        frames[path] = {"name": name, "value": ours[path], "children": []}
        frames[path]["label"] = f"{name}: {times} on {fast.name}"
        frames[path]["colour"] = colors.to_hex(colormaps["coolwarm"](shade))
        if path:
            frames[path[:-1]]["children"].append(frames[path])
        if path and _is_worth_a_line(path, ours):
            depth = sum(path[: len(shown)] == shown for shown, _ in outline)
            outline.append((path, f"{' ' * depth}{name}: {times}"))
    lines = "\n".join(line for _, line in outline[:OUTLINE_LINES])
    return Flame(frames[()], lines, f"{subject}: CPU time on {slow.name}, against {fast.name}")
