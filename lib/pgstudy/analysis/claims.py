"""Claims, and their four verdicts."""

import math
from dataclasses import dataclass
from typing import Literal

from pgstudy.analysis.ratios import EXPLORATORY_BELOW, NO_INTERVAL_BELOW, Ratio

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "not tested"]


@dataclass(frozen=True)
class Region:
    """The values of a ratio for which a claim holds."""

    low: float = 0.0
    high: float = math.inf

    @classmethod
    def within(cls, margin: float) -> "Region":
        """Symmetric in logarithms: 0.15 is 1/1.15 to 1.15."""
        return cls(1 / (1 + margin), 1 + margin)

    def __str__(self) -> str:
        if self.high == math.inf:
            return "above 1" if self.low == 1 else f"at least {self.low:.3g}×"
        if self.low == 0:
            return "below 1" if self.high == 1 else f"at most {self.high:.3g}×"
        return f"from {self.low:.3g}× to {self.high:.3g}×"


@dataclass(frozen=True)
class Claim:
    """A judged claim. Make one with `Claim.about` or `Claim.exact`."""

    text: str
    published: str
    region: str
    verdict: Verdict
    reason: str
    ratio: Ratio

    @classmethod
    def about(
        cls,
        text: str,
        ratio: Ratio,
        region: Region,
        *,
        of: str,
        published: str = "",
        needs: str = "both of its arms",
        note: str = "",
    ) -> "Claim":
        """`of` says what is divided by what, and `needs` what it takes to have that ratio."""
        verdict: Verdict
        if not ratio:
            return cls(text, published, f"{of}: {region}", "not tested", f"Needs {needs}.", ratio)
        if not ratio.has_interval:
            few = ratio.blocks < NO_INTERVAL_BELOW
            verdict = "inconclusive"
            why = f"an interval takes {NO_INTERVAL_BELOW} blocks" if few else "a block had a zero"
        elif region.low <= ratio.low and ratio.high <= region.high:
            verdict, why = "reproduced", "inside the region"
        elif ratio.high < region.low:
            verdict, why = "not reproduced", "below the region"
        elif ratio.low > region.high:
            verdict, why = "not reproduced", "above the region"
        else:
            verdict, why = "inconclusive", "partly inside the region"
        if ratio.has_interval and ratio.blocks < EXPLORATORY_BELOW:
            why += f"; exploratory, with {ratio.blocks} blocks"
        reason = f"{ratio}: {why}. {note}".strip()
        return cls(text, published, f"{of}: {region}", verdict, reason, ratio)

    @classmethod
    def exact(
        cls,
        text: str,
        holds: bool | None,
        *,
        seen: str,
        published: str = "",
        needs: str = "",
        decided: bool = True,
    ) -> "Claim":
        """A fact, with what was `seen`. `holds` is None when the run lacks what it `needs`.

        A fact that counts noisy comparisons may not be `decided`, and is then inconclusive.
        """
        if holds is None:
            return cls(text, published, "exact", "not tested", f"Needs {needs}.", Ratio())
        verdict: Verdict = "reproduced" if holds else "not reproduced"
        return cls(text, published, "exact", verdict if decided else "inconclusive", seen, Ratio())
