"""What came of timing a question: each query on each arm, against its baseline."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import permutations
from typing import Any

import pandas as pd

from pgstudy.analysis.causes import Side, instructions_in_words
from pgstudy.analysis.comparisons import (
    UNDECIDED,
    Comparison,
    worst_first,
)
from pgstudy.analysis.results import Results
from pgstudy.analysis.values import Value, side_by_side
from pgstudy.postgres import lexer
from pgstudy.postgres.source import origins
from pgstudy.present.formats import sentence
from pgstudy.words import DIFFERENT_ROWS, SAME_ROWS, counted, listed
from pgstudy.workloads.question import earlier_answers
from pgstudy.workloads.question.checks import Checks, Place, by_place
from pgstudy.workloads.question.question import (
    COMMITTED,
    FRESH,
    PGBENCH,
    READ,
    REPLAYED,
    ROLLED_BACK,
)
from pgstudy.workloads.question.workloads import WRITING

# A difference under this can come from the layout of two binaries' code.
LAYOUT_SHARE = 0.1
BUSY_SHARE = 0.85
COUNTED_BELOW_S = 1
MOST_NAMED = 4
_METHODS = {
    READ: "They take turns of a few milliseconds, in random order.",
    COMMITTED: "Writes are timed with their commit.",
    REPLAYED: "They replay the logged transactions in order, taking turns.",
    PGBENCH: "pgbench runs on each in short turns.",
    FRESH: "What can't take turns runs once on each.",
}


def _of_query(value: Value, query: str) -> Value:
    """By arm alone, from an experiment whose steps are queries, with or without that axis too."""
    chosen = value.may_lack(step=[query], query=[query]).where(step=query)
    return chosen.where(query=query) if "query" in chosen.axes else chosen


class Outcome:
    """`again` are experiments that measured some comparisons anew. Those are judged on them."""

    def __init__(
        self,
        checks: Checks,
        experiments: Sequence[Results],
        margin: float,
        again: Sequence[Results] = (),
    ) -> None:
        self.checks, self.question, self.margin = checks, checks.question, margin
        self._experiments, self._again = experiments, again
        self._metrics: dict[tuple[str, str], Value] = {}

    def source(self, query: str, arm: str = "") -> Results:
        """The experiment that timed a query, or the one on which an arm is judged."""
        later = (r for r in self._again if len(r.samples(step=query, arm=arm)))
        first = (r for r in self._experiments if len(r.samples(step=query)))
        return next(later, None) or next(first, self._experiments[-1])

    def _metric(self, results: Results, name: str, query: str) -> Value:
        if (results.name, name) not in self._metrics:
            self._metrics[results.name, name] = results.metric(name, optional=True)
        return _of_query(self._metrics[results.name, name], query)

    def metric(self, name: str, experiments: Sequence[Results] = ()) -> Value:
        """By query and arm, as first measured, or as measured in these other experiments."""
        if experiments:
            return Outcome(self.checks, experiments, self.margin).metric(name)
        queries = self.question.queries
        return side_by_side("query", {q: self._metric(self.source(q), name, q) for q in queries})

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The worst first, with verdicts that are corrected for their number."""
        baselines, times = self.question.baselines, {}
        for query in self.question.queries:
            for arm, baseline in baselines.items():
                time = self._metric(self.source(query, arm), "seconds", query)
                times[query, arm] = time.where(arm=baseline), time.where(arm=arm)
        numbered = dict(enumerate(times))
        ratios = {n: times[key][1] / times[key][0] for n, key in numbered.items()}
        corrected = dict(side_by_side("pair", ratios).corrected().each("pair")) if ratios else {}
        return worst_first(
            [
                Comparison(
                    *(query, arm, baselines[arm], corrected.get(n, ratios[n]), self.margin),
                    rows=self.rows(query, arm),
                    recall=self.checks.compared.get((arm, query), {}).get("recall"),
                    error=self.checks.error(query, arm, baselines[arm]),
                    times=times[query, arm],
                    runs_on_the_arm=not self.checks.error(query, arm),
                    doubt=self._doubt(query, arm, baselines[arm]),
                )
                for n, (query, arm) in numbered.items()
            ]
        )

    def _doubt(self, query: str, *arms: str) -> str:
        if not (lacking := self.checks.lacking_jit(query, *arms)):
            return ""
        return (
            f"{lacking[0]} would compile it with JIT, which no build of that release here has. "
            "Install your distribution's package of it, which is then used"
        )

    @cached_property
    def _digests(self) -> dict[Place, list[Any]]:
        """Of the rows in each block."""
        found: dict[Place, list[Any]] = {}
        for results in (self.checks.results, *self._experiments):
            for name in ("digest", "answer"):  # the second is format 2's
                for place, fact in by_place(results, name):
                    found.setdefault(place, []).append(fact[name])
            for row in results.samples("outcome").dropna(subset="outcome").itertuples():  # format 1
                found.setdefault((row.arm, row.step), []).append([{"tag": row.outcome}])
        return found

    def rows(self, query: str, arm: str) -> str:
        """Whether the arm gave the rows that it should, or why that was not compared."""
        reference = self.question.arms[arm].reference
        theirs, ours = (self._digests.get((name, query), []) for name in (reference, arm))
        if not (fact := self.checks.compared.get((arm, query))):
            is_earlier = all(isinstance(each, list) for each in (*theirs, *ours))
            return earlier_answers.verdict(*((theirs, ours) if is_earlier else ([], [])))
        if fact.get("recall") is not None:
            return f"recall {fact['recall']:.1%}"
        # An arm may also go wrong only now and then.
        is_steady = fact["rows"] == SAME_ROWS and len(theirs) >= 3 and len(set(theirs)) == 1
        return DIFFERENT_ROWS if is_steady and len(set(ours)) > 1 else str(fact["rows"])

    def with_the_same_rows(self, value: Value, *, at_each_point: bool = False) -> Value:
        """Of a value by query and arm, the part that may be called best or faster.

        With `at_each_point`, the rows need not be those of a sweep's first point.
        """

        def is_fair(part: Value) -> bool:
            query, arm = part.chosen["query"], part.chosen["arm"]
            own = [arm] if arm in self.question.baselines else []
            for name in own if at_each_point else (arm, self.question.arms[arm].reference):
                if self.rows(query, name) == DIFFERENT_ROWS or "recall" in self.rows(query, name):
                    return False
            return True

        return value.only(is_fair)

    @property
    def points_left_out(self) -> list[str]:
        """Where a baseline gives other rows than at the sweep's first point."""
        points = [arm for arm in self.question.arms.values() if arm.baseline == arm.name]
        return [
            f"{query}: the rows change along the sweep, as at {other[0].name}. Arms are compared "
            "at each such point, but none of those is called best."
            for query in self.question.queries
            if (other := [a for a in points if self.rows(query, a.name) == DIFFERENT_ROWS])
        ]

    def picks(self, comparisons: Collection[Comparison]) -> list[dict[str, str]]:
        """Both sides of each, for `study.confirm`."""
        return [{"arm": arm, "query": c.query} for c in comparisons for arm in (c.baseline, c.arm)]

    @property
    def undecided(self) -> list[Comparison]:
        return [each for each in self.comparisons if each.gate == UNDECIDED]

    @property
    def next_step(self) -> str:
        """The command that looks for a fix, if anything is slower and one could be tried."""
        can_try = not (self.question.origins or any(a.server for a in self.question.arms.values()))
        is_slower = any(each.verdict == "slower" for each in self.comparisons)
        if not (is_slower and can_try):
            return ""
        # A password or a key is not stored, so only the parameter file has it.
        with_file = " -f with this run's parameter file" if self.question.has_secrets else ""
        return f"To look for a fix and measure it, run: pgstudy run fix{with_file}"

    @property
    def differing(self) -> list[Comparison]:
        return [each for each in self.comparisons if each.ratio.differs and not each.fault]

    def side(self, examining: Results, query: str, arm: str, judged: str = "") -> Side:
        """An arm's evidence, from the experiment on which the arm `judged` was judged."""
        found = examining.facts("found", arm=arm, query=query).value
        source = self.source(query, judged)
        counts = examining.facts("instructions", arm=arm, query=query).value
        facts: dict[str, Any] = next(iter(found), {}) | {"instructions": next(iter(counts), {})}
        return Side.of(arm, source, facts, arm=arm, step=query)

    def sides(self, examining: Results, pair: Comparison) -> list[Side]:
        arms = pair.baseline, pair.arm
        touched = origins.touched_between(*map(self.question.origins.get, arms))
        return [
            replace(self.side(examining, pair.query, arm, pair.arm), touched=touched)
            for arm in arms
        ]

    def row_that_differs_most(self, query: str) -> int:
        """Of a query's rows of values, the one whose time differs most between any two arms."""
        samples = self.source(query).samples("seconds_by_row", step=query)
        samples = samples.dropna(subset="seconds_by_row")
        by_row = pd.DataFrame(list(samples["seconds_by_row"]), index=samples["arm"])
        medians = by_row.groupby(level=0).median()
        spread = (medians.max() - medians.min()).dropna()
        return int(spread.idxmax()) if len(spread) else 0

    @property
    def countable(self) -> list[Comparison]:
        """Those between builds from source whose queries are quick enough to count."""
        return [
            each
            for each in self.comparisons
            if {each.arm, each.baseline} <= self.question.origins.keys()
            and not each.fault
            and each.times[0].mean < COUNTED_BELOW_S
        ]

    def by_instructions(self, sides: Mapping[Place, Sequence[Side]]) -> list[str]:
        """Where the time is not shown to differ, and the count of instructions does."""
        return [
            f"{each.query}: its time is not shown to differ. {said}"
            for each in self.comparisons
            if each.key in sides and not each.ratio.differs
            if (said := instructions_in_words(*sides[each.key]))
        ]

    @property
    def by_patch(self) -> list[str]:
        """For a series, what each patch changed against the step before it."""
        built, time, said = self.question.origins, self.metric("seconds"), []
        steps = {
            patch: time.where(arm=later) / time.where(arm=earlier)
            for earlier, later in permutations(built, 2)
            if (patch := origins.added_patch(built[earlier], built[later]))
        }
        if len(steps) > 1:
            for patch, ratios in side_by_side("patch", steps).corrected().each("patch"):
                changed = ratios.only(lambda ratio: ratio.differs)
                said.append(
                    sentence("With {}, against the step before: {:change}.", patch, changed)
                    or f"With {patch}, no query is shown to differ from the step before."
                )
        return said

    def as_brief_rows(self, sides: Mapping[Place, Sequence[Side]]) -> list[dict[str, Any]]:
        """For a mail: the times, their ratio, and that of the instructions where it is known."""
        rows, several = [], len(self.question.baselines) > 1
        for each in self.comparisons:
            # The notes on a value are in the sentences, and would break the table.
            before, after = (t.cell.text(interval=False).partition(" (")[0] for t in each.times)
            ratio = re.sub(r";.*", ")", each.ratio.cell.text(interval=True))
            row = {"query": each.label(several), "before": before, "after": after}
            row["ratio"] = each.fault or ratio
            counts = [side.instructions.get("total", 0) for side in sides.get(each.key, ())]
            if counts and all(counts):
                row["instr."] = f"{counts[1] / counts[0]:.3f}×"
            rows.append(row)
        return rows

    @property
    def method(self) -> str:
        """What was done in this run, in a few sentences."""
        ways = {self.question.way(query) for query in self.question.queries}
        blocks = max(each.ratio.blocks for each in self.comparisons)
        said = [f"Each of up to {counted(blocks, 'block')} starts new servers."]
        if any(origin["layout"] == "drawn" for origin in self.question.origins.values()):
            said.append("They are linked in a new random order each time, against layout effects.")
        formats = [origin.get("data_format") for origin in self.question.origins.values()]
        shared = self.question.shared
        if shared.steps and not shared.own_loads and len(set(formats)) < len(formats):
            said.append("They start from one load of the set-up, which the first build made.")
        said += [words for way, words in _METHODS.items() if way in ways]
        if self.question.cache == "cold":
            said.append("Their files are evicted from the page cache first.")
        return " ".join([*dict.fromkeys(said), "Brackets hold 95% intervals across blocks."])

    def recalls(self, query: str) -> dict[str, float]:
        """By arm, with the first baseline at 1. Empty unless the query asks for `recall`."""
        pairs = [c for c in self.comparisons if c.query == query and c.recall is not None]
        first = {next(iter(self.question.arms)): 1.0} if pairs else {}
        return first | {each.arm: each.recall or 0 for each in pairs}

    def as_rows(self) -> list[dict[str, Any]]:
        """For the table of results."""
        return [
            {"Query": c.query, "Arm": c.arm, "Baseline": c.times[0], "This arm": c.times[1]}
            | {"Ratio": c.ratio, "Verdict": c.verdict, "Rows": c.rows}
            | {"Plan": self.checks.plan_verdict(c.query, c.baseline, c.arm)}
            | {"Method": self.question.way(c.query) + self.question.queries[c.query].unit}
            for c in self.comparisons
        ]

    def whole_workload(self, without: Collection[str] = ()) -> list[str]:
        """For each arm, the change in all queries together, each weighted by its `calls`."""
        time, said = self.metric("seconds"), []
        calls = {name: query.calls for name, query in self.question.queries.items() if query.calls}
        for arm, baseline in self.question.baselines.items() if calls else ():
            own = [c for c in self.comparisons if c.arm == arm]
            unfit = {*without, *(c.query for c in own if c.fault or c.doubt or not c.ratio)}
            whole = time.weighted_total("query", {q: n for q, n in calls.items() if q not in unfit})
            change = whole.where(arm=arm) / whole.where(arm=baseline)
            left_out = [
                query
                for query in [*self.question.queries, *self.checks.set_aside]
                if query in unfit or query not in calls
            ]
            more = [f"{len(left_out) - MOST_NAMED} more"] if left_out[MOST_NAMED:] else []
            but = f" That leaves out {listed(left_out[:MOST_NAMED] + more)}." if left_out else ""
            total = sentence(
                "Weighted by calls, the whole workload on {} is {:change}.", arm, change
            )
            said.append((total or f"There is no total for the workload on {arm}.") + but)
        return said

    def _on_idle_scripts(self) -> Iterator[str]:
        for name, script in self.question.queries.items():
            if script.clients and WRITING & {*lexer.words(" ".join(script.texts.values()))}:
                writes = self._metric(self.source(name), "writing_transactions", name)
                if idle := writes.only(lambda count: count.mean == 0):
                    yield f"{name} writes no row on {listed(idle.labels('arm'))}."

    @property
    def caveats(self) -> list[str]:
        """What a reader of the opening must know to take it rightly."""
        arms, said = self.question.arms, []
        small = [
            c for c in self.differing if c.ratio.within(LAYOUT_SHARE).verdict != "not reproduced"
        ]
        drawn = {
            arm for arm, origin in self.question.origins.items() if origin["layout"] == "drawn"
        }
        if any(
            arms[c.arm].version != arms[c.baseline].version and not {c.arm, c.baseline} <= drawn
            for c in small
        ):
            said.append(
                "A difference of a few percent is one between these two binaries. The layout of "
                "their code alone can cause that much."
            )
        if undone := [q for q in self.question.queries if self.question.way(q) == ROLLED_BACK]:
            said.append(
                f"Each execution of {listed(undone)} was rolled back, and so met the rows as the "
                "set-up left them. No commit is in that time."
            )
        if any(each.rows == DIFFERENT_ROWS for each in self.comparisons):
            said.append("If a query's rows are meant to differ, give it `compare_rows: false`.")
        said += self._on_idle_scripts()
        busy = self.metric("client_busy_fraction").only(lambda share: share.low > BUSY_SHARE)
        said.append(
            sentence(
                "pgbench, and not the server, may be the limit: its threads were busy {}.", busy
            )
        )
        stops = dict.fromkeys(filter(None, (results.stopped for results in self._experiments)))
        said += [f"Measuring stopped when {reason}." for reason in stops]
        if again := sorted({step for results in self._again for step in results.samples()["step"]}):
            said.append(
                f"The gate could not decide {listed(again)} at first, and judged new blocks."
            )
        return list(filter(None, said))
