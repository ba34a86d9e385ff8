"""The steps of `compare` in one call each, for a notebook that asks one question after another."""

from collections.abc import Collection, Generator, Sequence
from copy import copy
from dataclasses import replace

from pgstudy.analysis.comparisons import Comparison
from pgstudy.analysis.results import Results
from pgstudy.arms import compared
from pgstudy.errors import InputError
from pgstudy.measure.trial import Trial
from pgstudy.postgres import jit_builds
from pgstudy.server.sample import Sample
from pgstudy.server.work import Work
from pgstudy.study import ROUNDS_S, Study
from pgstudy.workloads.question.checks import Checks
from pgstudy.workloads.question.outcome import Outcome
from pgstudy.workloads.question.question import Question
from pgstudy.workloads.question.tryout_comparing import try_out


def tried(study: Study, question: Question, name: str, may_fail: Collection[str] = ()) -> Checks:
    """Try every query on every arm. `name` begins the names of the experiments.

    The study goes on if the set-up fails on an arm that `may_fail`.
    """

    @study.measure(arm=question.arms, blocks=1, name=f"{name}: trying")
    def trying(trial: Trial, arm: str) -> None:
        try:
            try_out(trial, question, arm)
        except InputError:
            if arm not in may_fail:
                raise

    checks = Checks(question, trying)
    study.refuse(checks.hopeless)
    return checks


def timed(
    study: Study,
    checks: Checks,
    name: str,
    blocks: int,
    seconds: float = ROUNDS_S,
    *,
    question: Question | None = None,
) -> Outcome:
    """Time every query in the way that suits it, with `seconds` of rounds on each arm.

    Another `question` with the same queries is timed in those ways, without being tried.
    """
    checks = copy(checks)
    checks.question = question = question or checks.question
    arms, together = compared(question.arms), question.together

    @study.rounds(
        arm=arms, where=lambda arm: bool(together), blocks=blocks, seconds=seconds, name=name
    )
    def reading(trial: Trial, arm: str) -> Generator[Work, Sample, None]:
        with question.server(trial, arm) as pg:
            yield from question.take_turns(trial, pg, arm, *together)

    @study.rounds(
        arm=arms, query=question.apart, blocks=blocks, seconds=seconds, name=f"{name}: apart"
    )
    def running(trial: Trial, arm: str, query: str) -> Generator[Work, Sample, None]:
        with question.server(trial, arm, query) as pg:
            yield from question.take_turns(trial, pg, arm, query)

    @study.measure(arm=arms, query=question.afresh, blocks=blocks, name=f"{name}: afresh")
    def timings(trial: Trial, arm: str, query: str) -> None:
        with question.server(trial, arm, query) as pg:
            question.time_once(trial, pg, arm, query)

    return Outcome(checks, [reading, running, timings], study.parameters["margin"])


def examined(study: Study, outcome: Outcome, pairs: Sequence[Comparison], name: str) -> Results:
    """Plans, waits and profiles of both sides, and of builds from source, their instructions."""
    question, wanted = outcome.question, outcome.picks(pairs)
    counted = outcome.picks([pair for pair in pairs if pair in outcome.countable])
    differing = outcome.picks([pair for pair in pairs if pair.ratio.differs])
    rows = {query: outcome.row_that_differs_most(query) for query in question.queries}

    @study.measure(
        arm=question.arms,
        query=question.queries,
        blocks=1,
        where=lambda **a: a in wanted,
        name=name,
    )
    def examining(trial: Trial, arm: str, query: str) -> None:
        if {"arm": arm, "query": query} in differing:
            with question.server(trial, arm, query) as pg:
                trial.record("found", question.examine(trial, pg, arm, query, rows[query]))
        if {"arm": arm, "query": query} in counted:
            question.count_instructions(trial, arm, query)

    return examining


def with_jit(study: Study, checks: Checks, name: str = "with JIT") -> Checks:
    """Where JIT would set arms apart and their release lacks it, try a build that has it."""
    question, better = checks.asked, {}
    lacking = {
        question.arms[arm].version
        for query in question.queries
        for pair in question.baselines.items()
        for arm in checks.lacking_jit(query, *pair)
        if arm not in question.origins  # no other build stands for one from source
    }
    for version in sorted(filter(None, lacking)):
        folder = study.measuring and jit_builds.bin_folder(study.builds[version]["release"])
        if label := study.add_version(f"{version} with JIT", folder or ""):
            better[version] = label
    if not better:
        return checks
    arms = {
        n: replace(arm, version=better.get(arm.version, arm.version))
        for n, arm in question.arms.items()
    }
    return tried(study, replace(question, arms=arms), name)
