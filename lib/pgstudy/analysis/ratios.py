"""Paired ratios with intervals: the geometric mean, and Student's t on the logarithms."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
from scipy import special

ALPHA = 0.05
NO_INTERVAL_BELOW = 3
EXPLORATORY_BELOW = 6
DEFAULT_MARGIN = 0.05
# Set in a series' `attrs` when a timeout makes some of its values lower bounds.
LOWER_BOUND = "lower_bound"
UPPER_BOUND = "upper_bound"

Comparison = Literal["faster", "slower", "equivalent", "inconclusive"]
Key = TypeVar("Key", bound=Hashable)


def format_ratio(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


@dataclass(frozen=True)
class Ratio:
    """A ratio with its 95% interval. It is false when no block had both of its sides."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    blocks: int = 0
    p: float = math.nan

    def __bool__(self) -> bool:
        return self.blocks > 0

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    @property
    def is_bound(self) -> bool:
        """Whether a timeout leaves the interval open on one side."""
        return self.low == 0 or self.high == math.inf

    @property
    def significant(self) -> bool:
        """Whether it differs from 1, after any correction by `holm`."""
        return self.p < ALPHA

    def comparison(self, margin: float = DEFAULT_MARGIN) -> Comparison:
        """The numerator's time against the denominator's. The margin is symmetric in logs."""
        if 1 / (1 + margin) <= self.low and self.high <= 1 + margin:
            return "equivalent"
        if self.significant:
            return "slower" if self.estimate > 1 else "faster"
        return "inconclusive"

    def __str__(self) -> str:
        if not self:
            return "not measured"
        estimate = f"{format_ratio(self.estimate)}×"
        if self.low == 0 and self.high == math.inf:
            return "unknown (timed out)"
        if self.high == math.inf:
            return f"at least {estimate} (timed out)"
        if self.low == 0:
            return f"at most {estimate} (timed out)"
        if not self.has_interval:
            return f"{estimate} (no interval)"
        return f"{estimate} ({format_ratio(self.low)} to {format_ratio(self.high)})"


def paired(numerator: pd.Series, denominator: pd.Series | float) -> pd.Series:
    """The ratio in each block. Unlike `/`, it keeps track of which side timed out."""
    ratios = numerator / denominator
    above, below = numerator.attrs, getattr(denominator, "attrs", {})
    ratios.attrs = {
        LOWER_BOUND: bool(above.get(LOWER_BOUND) or below.get(UPPER_BOUND)),
        UPPER_BOUND: bool(above.get(UPPER_BOUND) or below.get(LOWER_BOUND)),
    }
    return ratios


def ratio(numerator: pd.Series, denominator: pd.Series | float = 1.0) -> Ratio:
    """Pair two series by block. Over a number, it is one series' own geometric mean."""
    ratios = paired(numerator, denominator)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(ratios.to_numpy(dtype=float))
    # A zero has no logarithm, and an interval over the other blocks alone would mislead.
    has_zero = np.isinf(logs).any()
    logs = logs[np.isfinite(logs)]
    if not (blocks := len(logs)):
        return Ratio()
    mean = float(logs.mean())
    low = high = p = math.nan
    if blocks >= NO_INTERVAL_BELOW and not has_zero:
        error = float(logs.std(ddof=1)) / math.sqrt(blocks)
        reach = float(special.stdtrit(blocks - 1, 1 - ALPHA / 2)) * error
        low, high = math.exp(mean - reach), math.exp(mean + reach)
        p = float(2 * special.stdtr(blocks - 1, -abs(mean) / error)) if error else float(not mean)
    # A timeout leaves one side of the interval open, and proves nothing in that direction.
    if ratios.attrs[LOWER_BOUND]:
        high, p = math.inf, p if mean > 0 else 1.0
    if ratios.attrs[UPPER_BOUND]:
        low, p = 0.0, p if mean < 0 else 1.0
    return Ratio(math.exp(mean), low, high, blocks, p)


def mean_of(values: pd.Series) -> Ratio:
    """The geometric mean with its interval; or where a value is zero, the plain mean alone."""
    if (values > 0).all():
        return ratio(values)
    return Ratio(float(values.mean()), blocks=len(values))


def holm(family: Mapping[Key, Ratio]) -> dict[Key, Ratio]:
    """Correct a family's p-values by Holm's method. The intervals stay per comparison."""
    tested = sorted((k for k in family if not math.isnan(family[k].p)), key=lambda k: family[k].p)
    corrected = dict(family)
    floor = 0.0
    for rank, key in enumerate(tested):
        floor = max(floor, min(1.0, family[key].p * (len(tested) - rank)))
        corrected[key] = replace(family[key], p=floor)
    return corrected


def resolvable(first: pd.Series, second: pd.Series, blocks: int) -> float:
    """The smallest difference, as a share, that `blocks` blocks this noisy find 4 times in 5."""
    noise = float(np.log(first / second).std())
    reach = special.stdtrit(blocks - 1, 1 - ALPHA / 2) + special.stdtrit(blocks - 1, 0.8)
    return math.expm1(reach * noise / math.sqrt(blocks))
