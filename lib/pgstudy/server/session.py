"""A connection on which a trial runs and times SQL."""

import json
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, BinaryIO

import psycopg
from psycopg.adapt import Transformer

from pgstudy.errors import ServerCrashed, StatementFailed, StudyError
from pgstudy.host.pausable import Backend
from pgstudy.postgres import connections
from pgstudy.postgres.connections import Connection, Execution, Timing
from pgstudy.postgres.versions import major
from pgstudy.privacy import without_data, without_paths
from pgstudy.server.query import Query, Statement, text_of
from pgstudy.server.repeated import Repeated
from pgstudy.server.sample import Sample
from pgstudy.server.work import Work

# Errors of these classes name objects and limits. The others may quote a row, and unmarked.
_NO_DATA_IN = ("0A", "25", "26", "3F", "40", "42", "53", "54", "55", "57", "58")
COPY_CHUNK_BYTES = 1 << 18


class Session:
    """All that can be done through a connection alone, as on a user's server."""

    def __init__(
        self,
        connection: Connection,
        release: str,
        samples: list[Sample],
        connect: Callable[[], Connection],
    ) -> None:
        self.major = major(release)
        self.notices: list[str] = []
        self._release = release
        self._samples = samples
        self._connect = connect
        self._attach(connection)

    def _attach(self, connection: Connection) -> None:
        self._connection = connection
        connection.add_notice_handler(
            lambda notice: self.notices.append(
                f"{notice.message_primary}\n{notice.message_detail or ''}"
            )
        )

    def reconnect(self) -> None:
        """Go on with a new connection, so that nothing is left of what the session had set."""
        self._connection.close()
        self._attach(self._connect())

    def _end_backend(self) -> None:
        """End the session's backend, which ignored a cancel."""
        with suppress(psycopg.Error), self._connect() as other:
            other.execute("SELECT pg_terminate_backend(%s)", [self._connection.info.backend_pid])

    def _executions(self, statement: Statement | Query) -> list[Execution]:
        if isinstance(statement, Query):
            return statement.executions(self._connection)
        return [[partial(self._connection.pgconn.send_query, self._encoded(statement))]]

    def _time(
        self, executions: Iterable[Execution], timeout: float | None, deadline: float = math.inf
    ) -> Timing:
        """Whatever a timeout stopped, the session can be used afterwards."""
        timing = connections.time_executions(
            self._connection, executions, timeout=timeout, deadline=deadline
        )
        if timing.hung:
            self._end_backend()
            self.reconnect()
        elif timing.timed_out:
            self._connection.rollback()
        return timing

    def _keep_results(self, sample: Sample, timing: Timing) -> None:
        sample._transformer, sample._results = Transformer(self._connection), timing.results

    def _encoded(self, statement: Statement) -> bytes:
        if isinstance(statement, str):
            return statement.encode(self._connection.info.encoding)
        return statement.as_bytes(self._connection)

    def execute(
        self, statement: Statement, parameters: Sequence[Any] | None = None
    ) -> list[tuple[Any, ...]]:
        """Run SQL untimed, and return its rows."""
        text = self._encoded(statement)
        with self._explaining(text.decode(errors="replace").strip()[:60]):
            cursor = self._connection.execute(text, parameters)
            return cursor.fetchall() if cursor.description else []

    def value(self, statement: Statement, parameters: Sequence[Any] | None = None) -> Any:
        """The first column of the first row."""
        return self.execute(statement, parameters)[0][0]

    def allowed(self, statement: Statement) -> bool:
        """Run SQL that the role may have no right to, and say whether it ran."""
        with self._explaining(str(statement)):
            try:
                self._connection.execute(self._encoded(statement))
            except psycopg.errors.InsufficientPrivilege:
                return False
        return True

    def warm_up(self, statement: str | Query, *, timeout: float | None = None) -> None:
        """Run SQL once, untimed, to fill the caches. SQL that would write is not run."""
        self.execute("SET default_transaction_read_only = on")
        self.execute("BEGIN")
        # Any real error shows when the statement is timed.
        with suppress(psycopg.Error):
            self._time(self._executions(statement), timeout)
        self.execute(
            "ROLLBACK; RESET default_transaction_read_only"
            + "; DEALLOCATE ALL" * (self.major >= 8.3)
        )

    def copy(self, statement: Statement, source: Path | Iterable[bytes]) -> None:
        """Stream a file or chunks of bytes into a COPY ... FROM STDIN."""
        if isinstance(source, Path):
            with source.open("rb") as file:
                self.copy(statement, chunks(file))
            return
        cursor = self._connection.cursor()
        with self._explaining("COPY"), cursor, cursor.copy(self._encoded(statement)) as copy:
            for chunk in source:
                copy.write(chunk)

    def explain(self, statement: str, *options: str) -> dict[str, Any]:
        """The plan as EXPLAIN's JSON; before 9.0, its text under the key "Text"."""
        if self.major < 9.0:
            return {"Text": [line for (line,) in self.execute(f"EXPLAIN {statement}")]}
        explain = self._encoded(f"EXPLAIN ({', '.join([*options, 'FORMAT JSON'])}) {statement}")
        with self._explaining("EXPLAIN"):
            # The extended protocol refuses a second statement, which would really be run.
            [(plan,)] = self._connection.execute(explain, binary=True)
        return dict((json.loads(plan) if isinstance(plan, str) else plan)[0])

    def timed(
        self,
        step: str,
        statement: Statement | Query,
        *,
        timeout: float | None = None,
        repeat: int = 1,
        may_fail: bool = False,
    ) -> Sample:
        """Time SQL, or the mean of `repeat` executions. A timeout is kept as a lower bound.

        With `may_fail`, an error of the SQL is kept as a failed sample, and is not raised.
        """
        try:
            with self._explaining(step, text_of(statement)):
                executions = self._executions(statement)
            count = repeat * len(executions)
            with self._step(step, text_of(statement)) as sample:
                deadline = time.perf_counter() + (timeout or math.inf) * count
                timing = self._time(islice(cycle(executions), count), None, deadline)
                if timing.timed_out:
                    sample.seconds, sample.status = timeout, "timeout"
                else:
                    sample.seconds = sum(timing.seconds) / count
                    self._keep_results(sample, timing)
                if count > 1:
                    sample.metrics["executions"] = count
        except StatementFailed as error:
            if not may_fail:
                raise
            self._connection.rollback()
            self._samples.append(sample := self._new_sample(step))
            sample.invalidate(error.public)
        return sample

    def attempt(self, statement: Statement | Query, *, timeout: float | None = None) -> Sample:
        """Run SQL once under a timeout. Its `Sample` is not stored."""
        sample = self._new_sample("untimed")
        with self._explaining(text_of(statement).strip()[:60], text_of(statement)):
            timing = self._time(self._executions(statement)[:1], timeout)
        if timing.timed_out:
            sample.seconds, sample.status = timeout, "timeout"
        else:
            [sample.seconds] = timing.seconds
            self._keep_results(sample, timing)
        return sample

    def in_rounds(
        self,
        step: str,
        statement: Statement | Query,
        *,
        timeout: float | None = None,
        may_fail: bool = False,
        least_rounds: int = 1,
        may_pause: bool = False,
    ) -> Work:
        """SQL to `yield` in `study.rounds`, which gives back its `Sample`.

        With `may_pause`, the arms take turns within each execution of a long statement.
        """
        work = Repeated(self, self._new_sample(step), statement, timeout)
        work.may_fail, work.least_rounds, work.may_pause = may_fail, least_rounds, may_pause
        return work

    def _new_sample(self, step: str) -> Sample:
        return Sample(step, _release=self._release)

    def step(self, name: str) -> AbstractContextManager[Sample]:
        """Time whatever the block does as one step."""
        return self._step(name, "")

    @contextmanager
    def _step(self, name: str, statement: str) -> Iterator[Sample]:
        sample = self._new_sample(name)
        self.notices.clear()
        try:
            with self._explaining(name, statement), self._evidence(sample):
                sample._started_at, started = time.time(), time.perf_counter()
                yield sample
                sample._end(started)
        except ServerCrashed as crash:
            sample.invalidate(str(crash))
            self._samples.append(sample)
            raise
        self._samples.append(sample)

    @contextmanager
    def _evidence(self, sample: Sample) -> Iterator[None]:
        yield

    def _keep_to(self, cpus: set[int]) -> None:
        pass

    def _cpu_by_process(self) -> dict[int, float]:
        return {}

    def _backend(self) -> Backend | None:
        """Only a backend of ours is ever paused."""
        return None

    def _settings(self) -> dict[str, str]:
        """The settings that are not at their default, less those that tell where a server is."""
        rows = self.execute(
            "SELECT name, current_setting(name) FROM pg_settings"
            " WHERE source NOT IN ('default', 'override', 'client', 'environment variable')"
            " AND category ~ '^(Resource|Write|Query|Autovacuum|Vacuum|Statistics|Developer)'"
            " AND name !~ 'command|directory|file$|conninfo' ORDER BY 1"
        )
        return {name: without_paths(value) for name, value in rows}

    @contextmanager
    def _explaining(self, what: str, statement: str = "") -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._explained(error, what, statement) from None

    def _explained(self, error: psycopg.Error, what: str, statement: str) -> StudyError:
        if self._connection.broken:
            return ServerCrashed(f"the connection was lost during {what!r}")
        kind, words = (error.sqlstate or "")[:2], error.diag.message_primary or str(error)
        if kind and kind not in _NO_DATA_IN:
            words = re.sub(r"(?<=.)(?=[A-Z])", " ", type(error).__name__.rstrip("_")).lower()
        public = without_data(words, statement) + f" (SQLSTATE {error.sqlstate})" * bool(kind)
        # Out of resources, cancelled, an I/O error or a bug: the server's failure, not the SQL's.
        if kind in ("53", "57", "58", "XX"):
            return ServerCrashed(f"the server gave up on {what!r}: {public}")
        message = f"{what!r} failed. The server says:\n{error}"
        return StatementFailed(message, public=public, sqlstate=error.sqlstate)


def chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, COPY_CHUNK_BYTES), b"")
