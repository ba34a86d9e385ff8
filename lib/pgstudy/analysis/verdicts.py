"""The verdict on one ratio, and its size in words.

A claim's verdict is made in claims.py, and a query's, with its gate, in comparisons.py.
"""

from pgstudy.analysis import units
from pgstudy.analysis.cell import Cell
from pgstudy.analysis.units import Unit

DEFAULT_MARGIN = 0.05
# From here on a change is said as a factor. Anything less would be rounded to "100%".
FACTOR_FROM = 1.995


def verdict(ratio: Cell, sides: Unit, margin: float) -> str:
    """`sides` is the unit of the two values that were divided."""
    found = ratio.judged
    if not found.significant:
        return "equivalent" if found.is_within(margin) else "inconclusive"
    direction = sides.more if found.estimate > 1 else sides.less
    return f"{direction}, within margin" if found.is_within(margin) else direction


def change(ratio: Cell, sides: Unit, margin: float | None) -> str:
    """The ratio in words, to follow "is"."""
    found, in_figures = ratio.judged, ratio.text(interval=True)
    inside = margin is not None and found.is_within(margin)
    if inside and not found.significant:
        reach = max(found.high, 1 / found.low) - 1
        return f"the same to within {units.percent(reach)}, at {in_figures}"
    if not found.significant:
        return f"not shown to differ, {'' if found.is_bound else 'at '}{in_figures}"
    direction = sides.more if found.estimate > 1 else sides.less
    if not ratio.geometric:  # a ratio that may be negative is no factor
        return f"{direction}, at {in_figures}"
    notes = ratio.notes(
        lambda rest: f"{_size(rest, rest, sides)} {sides.more if rest > 1 else sides.less}"
    )
    size = _size(found.estimate, found.estimate, sides)
    if found.is_bound:
        size = f"at least {size}"
    else:
        ends = [found.low, found.high] if found.estimate > 1 else [found.high, found.low]
        least, most = (_size(end, found.estimate, sides) for end in ends)
        if least != most:
            notes.insert(0, f"{least} to {most}")
    said = f"{size} {direction} ({'; '.join(notes)})" if notes else f"{size} {direction}"
    return f"{said}, which is within your {units.percent(margin or 0)}" if inside else said


def _size(ratio: float, estimate: float, sides: Unit) -> str:
    """How far a ratio is from 1, in the form that suits the estimate."""
    if max(estimate, 1 / estimate) >= FACTOR_FROM:
        return f"{units.times(ratio if estimate > 1 else 1 / ratio)}×"
    if estimate > 1:
        return units.percent(ratio - 1)
    # Three quarters of the time is 33% faster, as speed is work over time. It is 25% smaller.
    return units.percent(1 / ratio - 1 if sides is units.SECONDS else 1 - ratio)
