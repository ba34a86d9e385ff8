"""Try the queries on an arm and on its baseline, and record how the two compare."""

from dataclasses import replace

from pgstudy.errors import InputError, ServerCrashed, TrialSkipped
from pgstudy.measure.trial import Trial
from pgstudy.postgres.dump_loading import SEED
from pgstudy.postgres.versions import major
from pgstudy.server import answers
from pgstudy.words import DIFFERENT_ROWS, SAME_ROWS
from pgstudy.workloads.question.arms import may_hold_other_rows
from pgstudy.workloads.question.question import FRESH, Question
from pgstudy.workloads.question.replay_tryout import ReplayTryout
from pgstudy.workloads.question.tryout import Tried, Tryout
from pgstudy.workloads.question.workloads import SqlWorkload

NOT_ASKED = "not compared: they are meant to differ"
NEW_RANDOM_IN = (12, 15)
OTHER_LOADS = (
    "The set-up takes values from the clock or at random, so the arms hold other data. What "
    "differs between two loads was not compared. Give a dump as the set-up to compare it all."
)


def try_out(trial: Trial, question: Question, arm: str) -> None:
    """Record how each query does on the arm, and whether it gives the rows that it should."""
    reference = question.arms[arm].reference
    kind = ReplayTryout if question.shared.replay else Tryout

    def of(name: str) -> Tryout:
        if any(other.reference == name for other in question.arms.values()):
            return trial.once(("tried", name), lambda: kind(trial, question, name))
        return kind(trial, question, name)

    try:
        theirs = of(reference)
    except InputError as error:
        raise (
            error if arm == reference else InputError(f"its baseline, {reference}: {error}")
        ) from None
    except (TrialSkipped, ServerCrashed):
        theirs = None
    ours = of(arm)
    for name, value in ours.facts:
        trial.record(name, value)
    if theirs and theirs is not ours:
        _compare(trial, question, arm, ours, theirs)
    for name, tried in ours.queries.items():
        outcome = {"ways": [*tried.ways, FRESH], "error": tried.error, "fault": tried.fault}
        trial.record("tried", {"query": name, **outcome, "plans": tried.plans, **tried.more})


def _compare(trial: Trial, question: Question, arm: str, ours: Tryout, theirs: Tryout) -> None:
    pairs = {name: (theirs.queries[name], tried) for name, tried in ours.queries.items()}
    resampled = [
        name for name, (a, b) in pairs.items() if a.tables and b.tables and a.sample != b.sample
    ]
    unlike = [name for name in resampled if pairs[name][0].plans[:1] != pairs[name][1].plans[:1]]
    for side in (theirs, ours):
        side.draw_all(unlike)
    for name, (a, b) in pairs.items():
        workload, fact = question.queries[name], dict[str, object](query=name)
        form = workload.form if isinstance(workload, SqlWorkload) else {}
        if form.get("recall") and a.answers and b.answers:
            fact["recall"] = answers.recall(a.answers[0], b.answers[0])
        if failed := [why for place, why in b.failures.items() if place not in a.failures]:
            b.error = b.error or failed[0]
        rows = answers.NO_ROWS if a.error or b.error else _verdict(a, b)
        if not form.get("compare_rows", True):
            rows = NOT_ASKED
        if rows == DIFFERENT_ROWS and "recall" not in fact:
            rows = _looked_into(trial, question, arm, name, ours, theirs)
        fact["rows"] = f"{rows}, {b.partly}" if b.partly and rows.startswith(SAME_ROWS) else rows
        if name in resampled:
            fact["plans"] = {question.arms[arm].reference: a.plans, arm: b.plans}
        trial.record("compared", fact)


def _are_repeated(a: Tried, b: Tried) -> bool:
    """Whether what is timed is a write that meets its own earlier rows."""
    return bool(a.later_answers and b.later_answers)


def _verdict(a: Tried, b: Tried, *more_of_a: Tried) -> str:
    own = a, *more_of_a
    later = [answer for each in own for answer in each.later_answers]
    if _are_repeated(a, b) and answers.verdict(later, b.later_answers) == DIFFERENT_ROWS:
        return DIFFERENT_ROWS
    return answers.verdict([answer for each in own for answer in each.answers], b.answers)


def _looked_into(
    trial: Trial, question: Question, arm: str, name: str, ours: Tryout, theirs: Tryout
) -> str:
    """The verdict on rows that differed, once the harmless reasons for that are ruled out."""
    a, b = theirs.queries[name], ours.queries[name]
    # What follows the clock, or is drawn at random, must now vary on the baseline too.
    theirs.run([name])
    theirs.run([name])
    if (rows := _verdict(a, b)) != DIFFERENT_ROWS:
        return rows
    if a.written or b.written:
        passes = 2 if _are_repeated(a, b) else 1
        first, second = (side.net_change(name, [a, b], passes) for side in (theirs, ours))
        if answers.verdict([first], [second]) == SAME_ROWS:
            return SAME_ROWS
    reference = question.arms[question.arms[arm].reference]
    if not may_hold_other_rows(trial, question.shared, reference, question.arms[arm]):
        return rows
    # Another seed stands in for another release's generator.
    old, new = sorted(major(each.version) for each in (reference, question.arms[arm]))
    seed = -SEED if any(old < release <= new for release in NEW_RANDOM_IN) else SEED
    anew = replace(question, shared=replace(question.shared, is_second=True, seed=seed))
    again = trial.once(
        ("tried", reference.name, seed), lambda: type(theirs)(trial, anew, reference.name)
    )
    rows = _verdict(a, b, again.queries[name])
    if rows != DIFFERENT_ROWS:
        trial.record("finding", OTHER_LOADS)
    return rows
