"""When an experiment may stop early: on precision or on time, never on significance."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from pgstudy.analysis.ratios import EXPLORATORY_BELOW, ratio


class Tally:
    """What an experiment has measured so far."""

    def __init__(self, arm_keys: list[str], *, precision: float, budget_s: float) -> None:
        self.done: set[tuple[int, str]] = set()
        self._arm_keys = arm_keys
        self._precision = precision
        self._budget_s = budget_s
        self._spent_s = 0.0
        self._seconds: dict[str, dict[str, dict[int, float]]] = defaultdict(dict)

    def add(
        self, trials: Iterable[Mapping[str, Any]], samples: Iterable[Mapping[str, Any]]
    ) -> None:
        for trial in trials:
            self.done.add((trial["block"], trial["arm"]))
            self._spent_s += trial["seconds"]
        for sample in samples:
            if self._precision and sample["status"] == "ok":
                by_block = self._seconds[sample["step"]].setdefault(sample["arm"], {})
                by_block[sample["block"]] = sample["seconds"]

    def has_block(self, block: int) -> bool:
        return all((block, arm) in self.done for arm in self._arm_keys)

    def expected_trials(self, blocks: int) -> int:
        """How many trials there will be at the pace so far, in at most `blocks` blocks."""
        arms = len(self._arm_keys)
        if self._budget_s and self._spent_s:
            so_far = len(self.done) / arms
            affordable = math.floor(so_far * self._budget_s / self._spent_s)
            blocks = min(blocks, max(affordable, math.ceil(so_far)))
        return arms * blocks

    def reason_to_stop(self) -> str | None:
        blocks, partial = divmod(len(self.done), len(self._arm_keys))
        if partial or not blocks:
            return None
        if self._budget_s and self._spent_s * (blocks + 1) / blocks > self._budget_s:
            return f"another block would have passed the budget of {self._budget_s / 60:g} minutes"
        if self._precision and blocks >= EXPLORATORY_BELOW and self._widest() <= self._precision:
            return f"every interval was within ±{self._precision * 100:g}%"
        return None

    def _widest(self) -> float:
        """The widest half-interval of any arm against the first that has the same step."""
        widths = []
        for by_arm in self._seconds.values():
            first, *others = (pd.Series(by_arm[arm]) for arm in self._arm_keys if arm in by_arm)
            pairs = [(other, first) for other in others] or [(first, first * 0 + 1)]
            for found in (ratio(*pair) for pair in pairs):
                widths.append(found.high / found.estimate - 1 if found.has_interval else math.inf)
        return max(widths, default=math.inf)
