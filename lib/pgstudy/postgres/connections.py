"""Connecting to a cluster of ours, and timing a statement with as little in the way as can be."""

import math
import os
import select
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.pq.abc import PGresult

Connection = psycopg.Connection[tuple[Any, ...]]
# The calls that send one execution's messages. Each waits for the answer to the one before.
Execution = Sequence[Callable[[], None]]

CANCEL_WITHIN_S = 1.5
_LONGEST_POLL_S = 3600
_FAILED = pq.ExecStatus.FATAL_ERROR
_environment_lock = threading.Lock()
_COPYING = (pq.ExecStatus.COPY_IN, pq.ExecStatus.COPY_OUT, pq.ExecStatus.COPY_BOTH)


def connect(conninfo: str = "", **options: Any) -> Connection:
    # psycopg would otherwise start preparing a statement after its fifth execution.
    return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None, **options)


@contextmanager
def without_libpq_environment() -> Iterator[None]:
    """libpq has no switch to ignore PGHOSTADDR, PGOPTIONS, PGSERVICE and the rest."""
    with _environment_lock:
        hidden = {name: os.environ.pop(name) for name in list(os.environ) if name[:2] == "PG"}
        try:
            yield
        finally:
            os.environ.update(hidden)


@dataclass
class Timing:
    """The seconds of each execution that ended, and the results of the last one."""

    seconds: list[float] = field(default_factory=list)
    results: list[PGresult] = field(default_factory=list)
    timed_out: bool = False
    # The backend ignored the cancel, so the connection is of no more use.
    hung: bool = False


def time_executions(
    connection: Connection,
    executions: Iterable[Execution],
    *,
    timeout: float | None,
    deadline: float = math.inf,
) -> Timing:
    """Time each execution from sending it to its last row, until one passes the timeout.

    It drives libpq as pgbench does, but waits in Python so that Ctrl-C works.
    """
    wire, timing = connection.pgconn, Timing()
    socket = select.poll()
    socket.register(wire.socket, select.POLLIN)
    clock, allowed = time.perf_counter, timeout or math.inf
    try:
        for execution in executions:
            results = timing.results = []
            started = clock()
            until = min(started + allowed, deadline)
            for send in execution:
                send()
                while wire.flush():
                    select.select([], [wire.socket], [])
                while True:
                    while wire.is_busy():
                        left = until - clock()
                        if left > 0 and socket.poll(min(left, _LONGEST_POLL_S) * 1000):
                            wire.consume_input()
                        elif left <= 0:
                            timing.timed_out, timing.hung = True, not _cancel(connection)
                            return timing
                    if (result := wire.get_result()) is None:
                        break
                    if result.status in _COPYING:
                        raise errors.NotSupportedError("COPY to or from the client needs `pg.copy`")
                    results.append(result)
                if results and results[-1].status == _FAILED:
                    raise errors.error_from_result(results[-1], encoding=connection.info.encoding)
            timing.seconds.append(clock() - started)
    except KeyboardInterrupt:
        with suppress(psycopg.Error):
            connection.cancel_safe(timeout=CANCEL_WITHIN_S)
        raise
    return timing


def _cancel(connection: Connection) -> bool:
    """Cancel the running statement, and say whether it ended in time."""
    wire, until = connection.pgconn, time.monotonic() + CANCEL_WITHIN_S
    with suppress(psycopg.Error):
        connection.cancel_safe(timeout=CANCEL_WITHIN_S)
    while (left := until - time.monotonic()) > 0:
        if not wire.is_busy():
            if wire.get_result() is None:
                return True
        elif select.select([wire.socket], [], [], left)[0]:
            wire.consume_input()
    return False
