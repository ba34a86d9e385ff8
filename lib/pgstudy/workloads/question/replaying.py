"""A question whose queries are an application's transactions, replayed in the log's order."""

import json
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pgstudy.errors import InputError, StatementFailed
from pgstudy.measure.trial import Trial
from pgstudy.postgres import lexer
from pgstudy.server import examining
from pgstudy.server.postgres import Postgres
from pgstudy.server.sample import Sample
from pgstudy.server.session import MOST_ROWS_TOLD_APART, Session, SessionWork
from pgstudy.server.work import Stream, TimedOut, Work
from pgstudy.workloads.question import replay_file, sampling
from pgstudy.workloads.question.question import REPLAYED, Question
from pgstudy.workloads.question.replay_file import Logged, Sent
from pgstudy.workloads.question.replay_player import Client, Player

WHOLE = "the whole replay"
MOST_IN_A_SLICE = 20


class ReplayWork(SessionWork, Stream):
    """`seconds` has each query's times. A transaction that fails has none."""

    def __init__(self, player: Player, transactions: Sequence[Logged]) -> None:
        super().__init__(player.pg, player.pg.new_sample(WHOLE))
        self._player, self._all, self._coming = player, transactions, iter(transactions)
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.timed_out: set[str] = set()

    def keep_to(self, cpus: set[int]) -> None:
        self._player.keep_to(cpus)

    def slices(self) -> list[int]:
        counts, spent_ms = [0], 0.0
        for logged in self._all:
            if spent_ms >= 1000 * self.slice_s or counts[-1] == MOST_IN_A_SLICE:
                counts, spent_ms = [*counts, 0], 0
            counts[-1] += 1
            spent_ms += logged.logged_ms
        return counts

    def run(self, count: int) -> list[float]:
        return [self._play(next(self._coming)) for _ in range(count)]

    def _play(self, logged: Logged) -> float:
        try:
            seconds = self._player.play(logged).seconds
        except StatementFailed:  # trying it out has already said why
            return 0
        except TimedOut as stopped:
            self.timed_out.add(logged.query)
            seconds = stopped.seconds
        self.seconds[logged.query].append(seconds)
        return seconds


class Planner:
    """For `Player.play`: it takes the plan of each of a transaction's statements, once."""

    def __init__(self, pg: Session, *, executed: bool) -> None:
        self._options, self._executed = examining.options_for(pg, executed), executed
        self._plans: dict[int, dict[str, Any]] = {}

    def __call__(self, client: Client, sent: Sent) -> bool:
        first_word = lexer.first_word(sent.sql)
        if not sent.statement or sent.statement in self._plans or first_word == "CALL":
            return False
        [plan] = json.loads(client.explain(sent, self._options)[-1].get_value(0, 0) or b"")
        self._plans[sent.statement] = (
            examining.marked_if_generic(plan) if sent.name or sent.prepare else plan
        )
        return self._executed and first_word != "DECLARE"

    @property
    def plan(self) -> dict[str, Any] | None:
        """Several statements' plans are those of one node, so that they compare as one."""
        parts = list(self._plans.values())
        if len(parts) < 2:
            return next(iter(parts), None)
        tops = [part["Plan"] for part in parts]
        counters = [
            name for name in tops[0] if name.endswith(" Blocks") or name == "Actual Total Time"
        ]
        root = {name: sum(top.get(name, 0) for top in tops) for name in counters}
        root |= {"Node Type": "Transaction", "Plan Rows": 1, "Plans": tops}
        root |= {"Total Cost": max(top["Total Cost"] for top in tops)}
        root |= {"Actual Loops": 1, "Actual Rows": 1} if self._executed else {}
        planning = {"Planning Time": sum(part.get("Planning Time", 0) for part in parts)}
        return (
            {name: value for part in parts for name, value in part.items()}
            | planning
            | {"Plan": root}
        )


@dataclass(frozen=True)
class ReplayedQuestion(Question):
    """All of the file is replayed, as one transaction may need another. `queries` are judged."""

    def require_sound(self) -> None:
        if self.cache == "cold" or not self.in_turns or any(a.server for a in self.arms.values()):
            raise InputError(
                "A replay writes, and runs warm and in rounds on throwaway servers. For `cache: "
                "cold`, `rounds: false` or an existing server, take the line `replay` out."
            )

    def way(self, query: str) -> str:
        return REPLAYED

    @property
    def together(self) -> list[str]:
        return list(self.queries)

    def transactions(self, trial: Trial, arm: str) -> list[Logged]:
        chosen, found = self.arms[arm], replay_file.read(trial, self.shared.replay)

        def rewritten(logged: Logged) -> Logged:
            steps = [
                sent.model_copy(update={"sql": chosen.rewritten(logged.query, sent.sql)})
                if sent.statement
                else sent
                for sent in logged.steps
            ]
            return logged.model_copy(update={"steps": steps})

        return list(map(rewritten, found)) if chosen.rewrite else found

    @contextmanager
    def player(self, pg: Session) -> Iterator[Player]:
        assert isinstance(pg, Postgres)
        with closing(Player(pg, self.timeout)) as player:
            yield player

    def take_turns(
        self, trial: Trial, pg: Session, arm: str, *queries: str
    ) -> Generator[Work, Sample, None]:
        transactions = self.transactions(trial, arm)
        # Arms with their own loads have their own samples, so each block draws new ones.
        if len({each.version for each in self.arms.values()}) > 1:
            words = {
                w
                for q in self.queries.values()
                for w in lexer.words(q.text_on(self.arms[arm]).replace('"', ""))
            }
            sampling.draw(pg, sampling.sampled_tables(pg, [], words))
        with self.player(pg) as player:
            self._warm_up(player, transactions)
            work = ReplayWork(player, transactions)
            whole = yield work
        for query in queries if whole.status == "ok" else ():
            if times := work.seconds[query]:
                by_row = dict(enumerate(times[:MOST_ROWS_TOLD_APART]))
                sample = trial.add(
                    query, fmean(times), executions=len(times), seconds_by_row=by_row
                )
                sample.status = "timeout" if query in work.timed_out else "ok"

    def _warm_up(self, player: Player, transactions: Sequence[Logged]) -> None:
        """Fill each session's caches with one transaction of each query, which writes nothing."""
        for logged in {(each.query, each.role): each for each in reversed(transactions)}.values():
            client = player.client(logged.role)
            with suppress(StatementFailed, TimedOut):
                client.get_ready(logged)
                with client.session.rolled_back("READ ONLY"):
                    for sent in logged.steps:
                        if (word := lexer.first_word(sent.sql)) in ("SELECT", "SET"):
                            client.send(sent.model_copy(update={"name": ""}))
                        elif sent.statement and word != "CALL":
                            client.explain(sent, "COSTS")

    def plan(
        self,
        trial: Trial,
        pg: Session,
        arm: str,
        query: str,
        row: int = 0,
        *,
        executed: bool = False,
    ) -> Any:
        """Replay up to the query's execution of that number, and take its plans there."""
        planner = Planner(pg, executed=executed)
        with self.player(pg) as player:
            for logged in self.transactions(trial, arm):
                is_it = logged.query == query and row == 0
                with suppress(StatementFailed, TimedOut):
                    player.play(logged, planner if is_it else None)
                    row -= logged.query == query
                if is_it and planner.plan:
                    break
        return self.public(planner.plan, query, arm)

    def examine(
        self, trial: Trial, pg: Session, arm: str, query: str, row: int = 0
    ) -> dict[str, Any]:
        return {"plans": list(filter(None, [self.plan(trial, pg, arm, query, row, executed=True)]))}

    def count_instructions(self, trial: Trial, arm: str, query: str) -> None:
        """A transaction can't be run apart from the others."""
