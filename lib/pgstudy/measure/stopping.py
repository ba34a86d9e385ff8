"""When an experiment may stop: on precision or on time, never on significance."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgstudy import intervals

# What holds when a run gives no `blocks`, and no precision or budget either.
DEFAULT_PRECISION = 0.01
DEFAULT_S_PER_COMPARISON, DEFAULT_MOST_S = 60, 600
# Stopping at the first narrow interval favours runs that look quieter than they are. From this
# many blocks on, that costs under 2 points of the 95% that an interval covers.
LEAST_FOR_OPEN_PRECISION = 12


@dataclass(frozen=True)
class Limits:
    """`blocks` 0 leaves their number open. Time never stops it before `least_blocks`."""

    blocks: int
    precision: float = 0
    budget_s: float = 0
    least_blocks: int = 1


class StoppingRule:
    """What an experiment has measured so far. Each of `sets` begins with its baseline."""

    def __init__(self, sets: Sequence[Sequence[str]], limits: Limits) -> None:
        self.done: set[tuple[int, str]] = set()
        self.spent_s = 0.0
        self._sets = sets
        self._arms = sum(map(len, sets))
        self._limits = limits
        self._precision = limits.precision or (0 if limits.blocks else DEFAULT_PRECISION)
        # By step, arm, and block with its group. A step that a trial repeats counts in sum.
        self._times: dict[str, dict[str, dict[Any, float]]] = defaultdict(lambda: defaultdict(dict))

    def add(
        self, trials: Iterable[Mapping[str, Any]], samples: Iterable[Mapping[str, Any]]
    ) -> None:
        for trial in trials:
            self.done.add((trial["block"], trial["arm"]))
            self.spent_s += trial["seconds"]
        for sample in samples:
            if self._precision and sample["status"] == "ok" and sample["seconds"]:
                place = sample["block"], json.loads(sample["metrics"]).get("group")
                times = self._times[sample["step"]][sample["arm"]]
                times[place] = times.get(place, 0) + sample["seconds"]

    def has_block(self, block: int) -> bool:
        return all((block, arm) in self.done for arms in self._sets for arm in arms)

    @property
    def budget_s(self) -> float:
        if self._limits.budget_s or self._limits.blocks:
            return self._limits.budget_s
        return min(DEFAULT_MOST_S, DEFAULT_S_PER_COMPARISON * max(1, len(list(self._pairs()))))

    @property
    def _least_blocks(self) -> int:
        if self._limits.blocks:
            return self._limits.least_blocks
        # A default budget stretches to blocks that can be trusted, but not past its own limit.
        block_s = self.spent_s * self._arms / max(1, len(self.done))
        most_s = self._limits.budget_s or DEFAULT_MOST_S
        fitting = math.floor(most_s / block_s) if block_s else intervals.EXPLORATORY_BELOW
        return max(intervals.NO_INTERVAL_BELOW, min(intervals.EXPLORATORY_BELOW, fitting))

    def expected_trials(self) -> int:
        """How many trials there will be at the pace so far, unless precision comes first."""
        most = self._limits.blocks or math.inf
        if not (self.budget_s and self.spent_s):
            return self._arms * (self._limits.blocks or self._least_blocks)
        so_far = len(self.done) / self._arms
        affordable = math.floor(so_far * self.budget_s / self.spent_s)
        return self._arms * int(min(most, max(affordable, math.ceil(so_far), self._least_blocks)))

    def reason_to_stop(self) -> str | None:
        blocks, partial = divmod(len(self.done), self._arms)
        if partial or not blocks:
            return None
        least = intervals.EXPLORATORY_BELOW if self._limits.blocks else LEAST_FOR_OPEN_PRECISION
        if self._precision and blocks >= least and self._widest() <= self._precision:
            return f"every interval was within ±{self._precision * 100:g}%"
        over = 0 < self.budget_s < self.spent_s * (blocks + 1) / blocks
        if over and blocks >= self._least_blocks:
            aim = (
                f", short of a precision of ±{self._precision * 100:g}%" if self._precision else ""
            )
            return f"another block would have passed its budget of {self.budget_s:,.0f} s{aim}"
        return None

    def _pairs(self) -> Iterator[list[float]]:
        """The logarithms of each arm's ratios to the first of its set that has the same step."""
        for by_arm in self._times.values():
            for arms in self._sets:
                first, *others = [by_arm[arm] for arm in arms if arm in by_arm] or [{}]
                for other in others:
                    yield [math.log(s / first[at]) for at, s in other.items() if at in first]
                if first and len(arms) == 1:
                    yield list(map(math.log, first.values()))

    def _widest(self) -> float:
        reaches = [
            intervals.mean_of(np.array(logs)).reach
            if len(logs) >= intervals.NO_INTERVAL_BELOW
            else math.inf
            for logs in self._pairs()
        ]
        return math.expm1(max(reaches, default=math.inf))
