"""Connecting to a cluster of ours, and timing a statement with as little in the way as can be."""

import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.pq.abc import PGresult

Connection = psycopg.Connection[tuple[Any, ...]]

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


def time_statement(
    connection: Connection, statement: bytes, *, timeout: float | None, repeat: int
) -> tuple[float, PGresult | None]:
    """Mean seconds from sending to the last row, and the result, which a timeout leaves None.

    It uses libpq's simple protocol as pgbench does, but waits in Python so that Ctrl-C works.
    """
    wire = connection.pgconn
    socket = select.poll()
    socket.register(wire.socket, select.POLLIN)
    clock = time.perf_counter
    wait_ms = timeout * 1000 if timeout else None
    result = rows = None
    timed_out = False
    started = clock()
    try:
        for _ in range(repeat):
            wire.send_query(statement)
            while wire.flush():
                select.select([], [wire.socket], [])
            while True:
                while wire.is_busy():
                    if timeout and not timed_out:
                        wait_ms = (started + timeout * repeat - clock()) * 1000
                    if (wait_ms is None or wait_ms > 0) and socket.poll(wait_ms):
                        wire.consume_input()
                    else:
                        timed_out, wait_ms = True, None
                        connection.cancel_safe()
                if (following := wire.get_result()) is None:
                    break
                result = following
                if result.status == pq.ExecStatus.TUPLES_OK:
                    rows = result
                elif result.status in _COPYING:
                    raise errors.NotSupportedError("COPY to or from the client needs `pg.copy`")
            if timed_out or (result and result.status == pq.ExecStatus.FATAL_ERROR):
                break
        seconds = (clock() - started) / repeat
    except KeyboardInterrupt:
        with suppress(psycopg.Error):
            connection.cancel_safe()
        raise
    if timed_out and timeout:
        return timeout, None
    if result and result.status == pq.ExecStatus.FATAL_ERROR:
        raise errors.error_from_result(result, encoding=connection.info.encoding)
    return seconds, rows or result
