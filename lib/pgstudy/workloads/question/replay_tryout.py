"""Replay an application once on an arm before it is timed: what fails, and what finds no rows?"""

from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np

from pgstudy.errors import StatementFailed
from pgstudy.postgres import lexer
from pgstudy.server import answers, writes
from pgstudy.server.answers import Answer
from pgstudy.server.postgres import Postgres
from pgstudy.server.session import Session
from pgstudy.server.work import TimedOut
from pgstudy.workloads.question.question import REPLAYED
from pgstudy.workloads.question.replay_file import Logged
from pgstudy.workloads.question.replay_player import Played, Player
from pgstudy.workloads.question.replaying import Planner, ReplayedQuestion
from pgstudy.workloads.question.tryout import Tryout
from pgstudy.workloads.question.workloads import WRITING

# Two passes show what varies by itself, and a third what follows the clock.
MOST_PASSES = 3
NOT_IN_THE_FILE = "no transaction of that name in the replay file"
NO_ROLES = "The log names no user, so all ran as a superuser, past the tables' row security."
_POLICIES = "SELECT 1 FROM pg_policy"


class ReplayTryout(Tryout):
    _question: ReplayedQuestion
    _passes = 0

    def _plan_all(self, pg: Session) -> None:
        """The plans of each query's last execution, by when a prepared one has settled."""
        transactions = self._question.transactions(self._trial, self._arm.name)
        last = {logged.query: logged for logged in transactions}
        with self._question.player(pg) as player:
            for logged in transactions:
                planner = Planner(pg, executed=False) if logged is last[logged.query] else None
                with suppress(StatementFailed, TimedOut):
                    player.play(logged, planner)
                if planner and (name := logged.query) in self.queries:
                    self._keep_plan(name, self._question.public(planner.plan, name, self._arm.name))
        if not any(logged.role for logged in transactions) and pg.execute(_POLICIES):
            self.facts.append(("finding", NO_ROLES))
        for name in self.queries.keys() - last.keys():
            self.queries[name].error = NOT_IN_THE_FILE

    def run(self, names: list[str]) -> None:
        is_first_of_a_baseline = not self._passes and self._arm.reference == self._arm.name
        for _ in range(min(1 + is_first_of_a_baseline, MOST_PASSES - self._passes)):
            self._passes += 1
            with self._start() as pg, self._question.player(pg) as player:
                assert isinstance(pg, Postgres)
                self._pass(pg, player)

    def _pass(self, pg: Postgres, player: Player) -> None:
        changes = writes.Changes(pg)
        transactions = self._question.transactions(self._trial, self._arm.name)
        answered: dict[str, Answer] = defaultdict(list)
        ran: dict[str, list[Logged]] = defaultdict(list)
        matched: set[tuple[str, int]] = set()
        ends: list[int] = []
        for place, logged in enumerate(transactions):
            tried = self.queries.get(name := logged.query)
            try:
                played = player.play(logged)
            except StatementFailed as error:
                if tried:
                    tried.failures[place] = error.public
            except TimedOut as stopped:
                if tried:
                    tried.fault = f"it timed out after {stopped.seconds:g} s"
            else:
                ran[name].append(logged)
                matched |= _with_rows(logged, played)
                answered[name] += answers.of(r for results in played.results for r in results)
            ends.append(writes.next_transaction(pg))
        player.close()
        changes.count()
        written = self._by_writer(changes, [each.query for each in transactions], ends)
        for name, tried in self.queries.items():
            own = [logged for logged in transactions if logged.query == name]
            tried.answers.append(answered[name] + written[name])
            tried.ways = [REPLAYED]
            if tried.failures and not ran[name]:
                tried.error = Counter(tried.failures.values()).most_common(1)[0][0]
            elif ran[name]:
                tried.more |= _shares(own, ran[name], matched)
                tried.more["failure"] = next(iter(tried.failures.values()), "")

    def _by_writer(
        self, changes: writes.Changes, queries: list[str], ends: list[int]
    ) -> dict[str, Answer]:
        """A row goes to the query that last wrote it. `ends` has the next id after each of those.

        The writes that name a table share their rows, as one may update what another inserted.
        """
        words = {
            name: set(lexer.words(query.text_on(self._arm).replace('"', "")))
            for name, query in self._question.queries.items()
        }
        writers = [name for name in words if WRITING & words[name]]
        callers = [name for name in words if "FROM" not in words[name]]

        def naming(table: answers.Table) -> list[str]:
            word = table.name.rpartition(".")[2].strip('"').upper()
            return [name for name in writers if word in words[name]]

        found: dict[str, Answer] = defaultdict(list)
        for table, ids in changes.new_rows():
            last = np.array(queries)[np.searchsorted(ends[:-1], ids, side="right")]
            sharing = naming(table)
            for name in {*sharing, *last.tolist()}:
                found[name].append(table.only(np.isin(last, sharing if name in sharing else name)))
        # Nothing tells who deleted a row.
        for table in changes.old_rows():
            for name in naming(table) or {*writers, *callers} or words:
                found[name].append(table)
        return found


def _with_rows(logged: Logged, played: Played) -> set[tuple[str, int]]:
    """Its statements that matched any rows. What a FETCH gets counts for the last DECLARE."""
    found, cursor = set(), 0
    for sent, results in zip(logged.steps, played.results, strict=True):
        word = lexer.first_word(sent.sql)
        if word == "DECLARE":
            cursor = sent.statement
        elif answers.matched_rows(results):
            found.add((logged.query, cursor if word == "FETCH" else sent.statement))
    return found


def _shares(
    own: list[Logged], ran: list[Logged], matched: set[tuple[str, int]]
) -> dict[str, float]:
    """Of a query's logged time: in executions that failed, and in statements that never matched."""
    # A log without durations counts each step alike.
    has_times = any(logged.logged_ms for logged in own)

    def weight(transactions: list[Logged], only_empty: bool = False) -> float:
        return sum(
            sent.logged_ms if has_times else 1
            for logged in transactions
            for sent in logged.steps
            if not only_empty or (sent.statement and (logged.query, sent.statement) not in matched)
        )

    statements = {
        (logged.query, sent.statement) for logged in ran for sent in logged.steps if sent.statement
    }
    empty = weight(ran, only_empty=True) if statements & matched else weight(ran)
    return {
        "failed_share": 1 - weight(ran) / weight(own),
        "empty_share": empty / weight(own),
        "logged_s": sum(logged.logged_ms for logged in ran) / len(ran) / 1000,
        "steps": sum(len(logged.steps) for logged in ran) / len(ran),
    }
