"""Try every query on an arm before any is timed: does it run, write, and give the same rows?"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from psycopg.pq import TransactionStatus

from pgstudy.analysis.plans import Plan
from pgstudy.errors import ServerCrashed, StatementFailed
from pgstudy.host import network
from pgstudy.measure.trial import Trial
from pgstudy.postgres import containment, lexer
from pgstudy.progress import say
from pgstudy.server import answers, writes
from pgstudy.server.answers import Answer
from pgstudy.server.postgres import Postgres
from pgstudy.server.query import Query
from pgstudy.server.session import EXPLAINABLE, READING, Session
from pgstudy.server.work import TimedOut
from pgstudy.workloads.question import own_setup, sampling
from pgstudy.workloads.question.question import (
    COMMITTED,
    PGBENCH,
    READ,
    READ_ONLY,
    ROLLED_BACK,
    Question,
)
from pgstudy.workloads.question.workloads import ScriptWorkload, SqlWorkload

# A read's answers are compared for this many rows of values, and for as many more as fit that time.
LEAST_CHECKED_ROWS, CHECK_FOR_S = 100, 5
# A write of more rows at once leaves another table than it found, committed or not.
MOST_REPEATED_ROWS = 1000
# A write is repeated for longer than its rounds will last, to see whether its work runs out.
REPEAT_FOR_S, MOST_REPEATS = 0.6, 5000
# New samples of ANALYZE: as many as fit in that time, and all of them where arms' plans differ.
DRAWS, DRAWS_S = 12, 1
_CONTROL = {"SET", "RESET", "BEGIN", "START", "COMMIT", "END", "DO", "CALL"}
_JIT_IN_VAIN = """SELECT FROM pg_settings
    WHERE name = 'jit' AND setting = 'on' AND source <> 'default' AND NOT pg_jit_available()"""
_EXTENSIONS = "SELECT extname, extversion FROM pg_extension WHERE extname <> 'plpgsql' ORDER BY 1"
_JIT = """SELECT current_setting('jit')::bool, current_setting('jit_above_cost')::float8,
    current_setting('jit')::bool AND pg_jit_available()"""
# The value, the default and the context of those that bear on speed. None is text, or private.
_SETTINGS = """SELECT name, current_setting(name), boot_val, context FROM pg_settings
    WHERE vartype <> 'string' AND category ~ '^(Query Tuning|Resource Usage|Write-Ahead Log / S)'
    AND name !~ 'vacuum|bgwriter|stack|_type$|method$'"""
_OF_COMMITS = """SELECT name, setting FROM pg_settings
    WHERE name IN ('fsync', 'synchronous_commit', 'commit_delay', 'wal_sync_method') ORDER BY 1"""
JIT_USED, JIT_LACKING = "used", "lacking"
NO_JIT = "jit is set to on, but the server says that its build has no JIT, so nothing was compiled"


@dataclass
class Tried:
    """One query on one arm. `plans` are by name: as the arm was loaded, and then on new samples."""

    ways: list[str] = field(default_factory=list)
    error: str = ""
    fault: str = ""
    answers: list[Answer] = field(default_factory=list)
    # Of a write that was committed twice. An upsert does other work the second time.
    later_answers: list[Answer] = field(default_factory=list)
    # Which rows of values those are of, if not of all.
    partly: str = ""
    # The tables that it wrote, each with its columns.
    written: dict[str, list[str]] = field(default_factory=dict)
    tables: list[str] = field(default_factory=list)
    sample: str = ""
    plans: list[str] = field(default_factory=list)
    # Why single executions of a replay failed, by their place in it.
    failures: dict[int, str] = field(default_factory=dict)
    # Further facts to record.
    more: dict[str, Any] = field(default_factory=dict)


class Tryout:
    """One arm's tries. They hold its answers, and so stay in memory."""

    def __init__(self, trial: Trial, question: Question, arm: str) -> None:
        self.queries = {name: Tried() for name in question.queries}
        self.facts: list[tuple[str, object]] = []
        self._question, self._arm, self._trial = question, question.arms[arm], trial
        self._start = partial(question.server, trial, arm)
        with self._start() as pg:
            self._look_around(pg)
            self._plan_all(pg)
        self.run([name for name, tried in self.queries.items() if not (tried.error or tried.fault)])

    def _sql(self, name: str) -> Query | None:
        workload = self._question.queries[name]
        return workload.query(self._trial, self._arm) if isinstance(workload, SqlWorkload) else None

    def _plans(self, pg: Session, name: str) -> list[Plan]:
        query = self._sql(name)
        return sampling.plans_of(pg, query, self._question.timeout) if query else []

    def _look_around(self, pg: Session) -> None:
        notes = []
        if isinstance(pg, Postgres):
            notes = pg.load_notes + ([containment.note_on(pg.left_out)] if pg.left_out else [])
            if pg.major >= 11 and pg.execute(_JIT_IN_VAIN):
                notes.append(NO_JIT)
            if not (pg.cluster.has_network or network.isolation()):
                notes.append(network.NOT_POSSIBLE)
            self.facts += [("finding", finding) for finding in pg.findings]
            if cost := pg.recall(own_setup.COST):
                self.facts.append(("cost", cost))
            self.facts.append(
                ("deferred", bool(pg.execute("SELECT 1 FROM pg_trigger WHERE tginitdeferred")))
            )
        self.facts += [("note", note) for note in notes]
        if pg.major >= 9.1:
            self.facts.append(("extensions", dict(pg.execute(_EXTENSIONS))))
        self.facts.append(("settings", {name: rest for name, *rest in pg.execute(_SETTINGS)}))
        self._jit = pg.execute(_JIT)[0] if pg.major >= 11 else (False, -1, False)

    def _keep_plan(self, name: str, plan: Plan | None) -> None:
        self.facts.append(("plan", {"query": name, "plan": plan}))
        is_on, above_cost, is_available = self._jit
        if plan and is_on and 0 <= above_cost < plan["Plan"]["Total Cost"]:
            self.queries[name].more["jit"] = JIT_USED if is_available else JIT_LACKING

    def _plan_all(self, pg: Session) -> None:
        question = self._question
        for name, tried in self.queries.items():
            with self._noting(name):
                self._keep_plan(name, question.plan(self._trial, pg, self._arm.name, name))
                if isinstance(pg, Postgres) and question.shared.vacuum:
                    found = self._plans(pg, name)
                    words = lexer.words(question.queries[name].text_on(self._arm))
                    tried.tables = sampling.sampled_tables(pg, found, words)
                    tried.sample = sampling.sample_of(pg, tried.tables)
                    tried.plans = [sampling.name_of(found)] if found else []
        self._draw(pg, list(self.queries), DRAWS_S)

    def _draw(self, pg: Session, names: list[str], seconds: float) -> None:
        wanting = {
            n: t for n in names if (t := self.queries[n]).tables and 0 < len(t.plans) <= DRAWS
        }
        until = time.monotonic() + seconds
        while any(len(t.plans) <= DRAWS for t in wanting.values()) and time.monotonic() < until:
            sampling.draw(pg, {table for tried in wanting.values() for table in tried.tables})
            for name, tried in wanting.items():
                tried.plans.append(sampling.name_of(self._plans(pg, name)))

    def draw_all(self, names: list[str]) -> None:
        if names:
            with self._start() as pg:
                self._draw(pg, names, float("inf"))

    @contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        tried = self.queries[name]
        try:
            yield
        except StatementFailed as error:
            say(f"On {self._arm.name}: {error}")  # the server's own words are never stored
            tried.error = error.public
        except TimedOut as stopped:
            tried.fault = f"it timed out after {stopped.seconds:g} s"
        except ServerCrashed as crash:
            tried.fault = str(crash)

    def run(self, names: list[str]) -> None:
        """Queries share a server for as long as each leaves it as it was."""
        others = []
        with ExitStack() as running:
            pg = None
            for name in names:
                query = self._sql(name)
                if not (self._arm.server or (query and _begins_with(query, READING | _CONTROL))):
                    others.append(name)
                    continue
                pg, reads = pg or running.enter_context(self._start()), False
                with self._noting(name):
                    if not (reads := self._only_reads(pg, name, query)):
                        others.append(name)
                if not reads:
                    running.close()
                    pg = None
        for name in others:
            with self._noting(name):
                self._try_apart(name, self.queries[name])

    def _answer(self, pg: Session, query: Query, rows: int, seconds: float = math.inf) -> Answer:
        """Run it with each of the first rows of values."""
        answer: Answer = []
        self._matched_nothing, until = True, time.monotonic() + seconds
        for number in range(rows):
            sample = pg.attempt(query.with_row(number), timeout=self._question.timeout)
            if sample.status == "timeout":
                raise TimedOut(self._question.timeout)
            self._matched_nothing &= not answers.matched_rows(sample.results)
            answer += answers.of(sample.results)
            self._rows_run = number + 1
            if self._rows_run >= LEAST_CHECKED_ROWS and time.monotonic() > until:
                break
        return answer

    def _read(self, pg: Session, name: str, query: Query) -> Answer:
        """The first to run it decides how many rows of values all arms are compared on."""
        counts: dict[str, int] = self._trial.once("checked rows", dict)
        if name in counts:
            return self._answer(pg, query, counts[name])
        answer = self._answer(pg, query, len(query.values) or 1, CHECK_FOR_S)
        counts[name] = self._rows_run
        return answer

    def _only_reads(self, pg: Session, name: str, query: Query | None) -> bool:
        """Whether the server wrote nothing for it, and it can be run again in one session."""
        if not query:
            why = "pgbench is not run against an existing server"
            raise StatementFailed(why, public=why)
        pg.reconnect()
        if not isinstance(pg, Postgres):
            found = [self._read(pg, name, query), self._read(pg, name, query)]
        else:
            before = writes.next_transaction(pg)
            found = [self._read(pg, name, query)]
            pg.connection.rollback()
            if writes.next_transaction(pg) != before:
                return False
            try:
                pg.execute(READ_ONLY)
                found.append(self._read(pg, name, query))
            except StatementFailed:
                return False
        tried = self.queries[name]
        tried.answers += found
        if self._rows_run < len(query.values):
            tried.partly = (
                f"for the first {self._rows_run:,} of {len(query.values):,} rows of values"
            )
        tried.more["empty_share"] = float(self._matched_nothing)
        tried.ways = [READ, COMMITTED, *([ROLLED_BACK] if _begins_with(query, EXPLAINABLE) else [])]
        return True

    def _try_apart(self, name: str, tried: Tried) -> None:
        workload, query = self._question.queries[name], self._sql(name)
        start: Callable[[], AbstractContextManager[Any]] = partial(self._start, name)
        if isinstance(workload, ScriptWorkload):
            tried.ways = [PGBENCH]
            with start() as pg:
                # One client meets no other, so whatever fails is the script's own fault.
                workload.work(self._trial, pg, self._arm, clients=1).try_once()
            return
        assert query
        executions = len(query.values) or 1
        with start() as pg:
            changes = writes.Changes(pg)
            answer = self._answer(pg, query, executions)
            is_left_open = pg.connection.info.transaction_status != TransactionStatus.IDLE
            pg.connection.commit()
            count = changes.count()
            tried.more["empty_share"] = float(self._matched_nothing and not count)
            if kept := _keeping_its_rows(query):
                answer.append(answers.Table("rolled back", 0, []))
                with suppress(StatementFailed):  # it may meet the rows that it now keeps
                    self._answer(pg, kept, executions)
                changes.count()
            tried.answers.append(answer + changes.rows())
            tried.written = {} if kept else changes.columns_by_table()
            tried.more["commit"] = [*pg.execute(_OF_COMMITS), changes.are_all_unlogged]
        may_repeat = (
            self._question.in_turns
            and _begins_with(query, EXPLAINABLE | READING | _CONTROL)
            and count <= MOST_REPEATED_ROWS * executions
            and not (changes.changed_the_schema or is_left_open)
        )
        if may_repeat and len(tried.answers) == 1:  # a later try is only for its rows
            updates = bool(changes.updated_tables)
            tried.ways = self._ways_to_repeat(name, query, count, updates=updates)
        if COMMITTED in tried.ways and not kept:
            with start() as pg:
                changes = writes.Changes(pg)
                answer = self._answer(pg, query, 2 * executions)
                changes.count()
                tried.later_answers.append(answer + changes.rows())

    def _ways_to_repeat(self, name: str, query: Query, count: int, *, updates: bool) -> list[str]:
        rolled_back = [ROLLED_BACK] if _begins_with(query, EXPLAINABLE) else []
        with self._start(name) as pg:
            assert isinstance(pg, Postgres)
            has_work = not updates or self._keeps_changing(pg, query)
            if has_work and self._repeats(pg, query, count, roll_back=False):
                return [COMMITTED, *rolled_back]
        if rolled_back:
            with self._start(name) as pg:
                assert isinstance(pg, Postgres)
                if self._repeats(pg, query, count, roll_back=True):
                    return rolled_back
        return []

    def net_change(self, name: str, sides: list[Tried], passes: int) -> Answer:
        """What a write returns, and what it does to the contents of the tables, in whatever way.

        It reads them whole, less the columns that one side adds. Empty if this arm lacks any other.
        """
        query, written = self._sql(name), [side.written for side in sides]
        shared = {
            table: min((each[table] for each in written if table in each), key=len)
            for table in set().union(*written)
        }
        with self._start(name) as pg, suppress(StatementFailed, TimedOut):
            if not (query and isinstance(pg, Postgres)):
                return []
            before = writes.checksums(pg, shared)
            answer = self._answer(pg, query, passes * (len(query.values) or 1))
            pg.connection.commit()
            changes = [
                f"({b}) - ({a})" for a, b in zip(before, writes.checksums(pg, shared), strict=True)
            ]
            return answer + answers.of(pg.attempt(f"SELECT {', '.join(changes)}").results)
        return []

    def _keeps_changing(self, pg: Postgres, query: Query) -> bool:
        """Whether an UPDATE changes the same columns again. If not, it spares their indexes."""
        changed, earlier = [], pg.session_as("")
        with closing(earlier.connection), suppress(StatementFailed, TimedOut):
            for _ in range(2):
                changes = writes.Changes(pg)
                with earlier.rolled_back("ISOLATION LEVEL REPEATABLE READ"):
                    earlier.execute("SELECT 1")
                    self._answer(pg, query, 1)
                    changes.count()
                    changed.append(changes.columns(earlier))
                if others := query.values[1:]:
                    self._answer(pg, replace(query, values=others), len(others))
        return len(changed) == 2 and changed[0] <= changed[1]

    def _repeats(self, pg: Postgres, query: Query, count: int, *, roll_back: bool) -> bool:
        """Whether each pass through its values writes as many rows as the first did."""
        changes, executions = writes.Changes(pg), len(query.values) or 1
        pg.execute("SET synchronous_commit = off")
        work = pg.in_rounds("", query, timeout=self._question.timeout, roll_back=roll_back)
        passes, until = 0, time.monotonic() + (0 if roll_back else REPEAT_FOR_S)
        try:
            while passes < 2 or (time.monotonic() < until and passes * executions < MOST_REPEATS):
                work.run(executions)
                passes += 1
        except (StatementFailed, TimedOut):
            return False
        return changes.count() == passes * count


def _keeping_its_rows(query: Query) -> Query | None:
    """With a COMMIT for its last ROLLBACK, so that what it wrote can be compared."""
    *others, last = query.statements
    if lexer.words(last) not in (["ROLLBACK"], ["ABORT"]):
        return None
    return replace(query, sql="\n;".join([*others, "COMMIT"]))


def _begins_with(query: Query, words: set[str]) -> bool:
    return {*map(lexer.first_word, query.statements)} <= words | {"EXPLAIN"}
