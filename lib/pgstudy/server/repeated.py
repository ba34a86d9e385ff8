"""A session's work in rounds: a statement that it runs again and again."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from itertools import cycle, islice
from typing import TYPE_CHECKING

from pgstudy.postgres import connections
from pgstudy.postgres.connections import Execution, Timing
from pgstudy.server.query import Query, Statement, text_of
from pgstudy.server.sample import Sample
from pgstudy.server.work import TimedOut, Work

if TYPE_CHECKING:
    from pgstudy.server.session import Session

_POLL_S = 0.002


class SessionWork(Work):
    """Work on a session's server, with that server's evidence."""

    def __init__(self, session: "Session", sample: Sample) -> None:
        super().__init__(sample)
        self._session = session

    def measured(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return self._session._evidence(self.sample)

    def cpu_by_process(self) -> dict[int, float]:
        return self._session._cpu_by_process()

    def recover(self) -> None:
        self._session.reconnect()


class Repeated(SessionWork):
    def __init__(
        self,
        session: "Session",
        sample: Sample,
        statement: Statement | Query,
        timeout: float | None,
    ) -> None:
        super().__init__(session, sample)
        self._statement, self._timeout = statement, timeout
        self._coming: Iterator[Execution] | None = None

    def keep_to(self, cpus: set[int]) -> None:
        self._session._keep_to(cpus)

    def run(self, count: int) -> list[float]:
        with self._session._explaining(self.sample.step, text_of(self._statement)):
            timing = self._session._time(islice(self._executions(), count), self._timeout)
        self._keep(timing)
        return timing.seconds

    def in_background(self) -> Iterator[list[float]]:
        session, clock = self._session, time.perf_counter
        with session._explaining(self.sample.step, text_of(self._statement)):
            started = clock()
            deadline = started + (self._timeout or math.inf)
            rest = connections.begin(session._connection, next(self._executions()))
            while not connections.answers_within(session._connection, _POLL_S):
                if clock() >= deadline:
                    timing = session._time([rest], None, deadline)
                    break
                yield []
            else:  # its answer may have waited for another arm's, which is not its fault
                timing = session._time([rest], self._timeout)
        self._keep(timing)
        yield [clock() - started]

    def in_turns(self, turn_s: float) -> Generator[float]:
        session, clock = self._session, time.perf_counter
        left_s = self._timeout or math.inf
        with session._explaining(self.sample.step, text_of(self._statement)):
            execution, backend = next(self._executions()), session._backend()
            started = clock()
            rest = connections.begin(session._connection, execution)
            # Once it answers it is paused no more, since a full socket would stop it as well.
            while not connections.answers_within(session._connection, turn_s):
                if clock() - started >= left_s:
                    break
                if backend and backend.pause():
                    try:
                        taken = clock() - started
                        left_s -= taken
                        self.sample.metrics["pauses"] = self.sample.metrics.get("pauses", 0) + 1
                        yield taken
                        started = clock()
                    finally:
                        backend.resume()
            timing = session._time([rest], None, started + left_s)
            taken = clock() - started
        self._keep(timing)
        yield taken

    def _executions(self) -> Iterator[Execution]:
        # Arms run equal counts, so each gets the same values in the same order.
        self._coming = self._coming or cycle(self._session._executions(self._statement))
        self.sample._results = []  # or two huge results would be held at once
        return self._coming

    def _keep(self, timing: Timing) -> None:
        if timing.timed_out:
            raise TimedOut(self._timeout or 0)
        self._session._keep_results(self.sample, timing)
        self._session.notices.clear()
