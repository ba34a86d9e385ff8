"""A pgbench script as a step: in one go, or in slices that alternate with other arms'.

A new backend is slow for most of a second, as it maps the shared buffers page by page. So one
pgbench runs for the whole block, and is paused between its slices. Its log of transactions then
tells how many fell into each.
"""

import math
import os
import re
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from pgstudy.errors import ProgramFailed, ProgramTimedOut, StatementFailed
from pgstudy.host import programs
from pgstudy.host.pausable import Pausable
from pgstudy.measure.trial import Trial
from pgstudy.privacy import without_data
from pgstudy.server.postgres import Postgres
from pgstudy.server.repeated import SessionWork
from pgstudy.server.sample import Sample
from pgstudy.server.work import Paced, TimedOut
from pgstudy.workloads.script import Script
from pgstudy.workloads.turns import Tally, Turn

SECONDS, WARM_UP_S = 1.0, 1.0
SLICE_S, MOST_SLICES, DEALT_S, WAKING_S = 0.025, 80, 0.002, 0.004
# A statement that is under way at a pause finishes for free. So many in a slice keep that small.
TRANSACTIONS_IN_A_SLICE = 50
# About this many transactions are logged, so that neither memory nor disk grows with them.
LOGGED = 300_000
# Logging a transaction takes pgbench microseconds, which a script past this rate would feel.
QUICK_TPS, LOGGED_OF_QUICK = 2000, 0.1
_EVENTS = {"checkpoint": "checkpoint (starting|complete)", "autovacuum": "LOG: +automatic "}
_CLIENTS = """SELECT pid FROM pg_stat_activity
    WHERE client_port IS NOT NULL AND backend_start > to_timestamp(%s) ORDER BY 1"""
_COUNTED = {
    "done": "actually processed",
    "failed": "number of failed transactions",
    "serialization failures": "number of serialization failures",
    "deadlock failures": "number of deadlock failures",
    "retried": "number of transactions retried",
}


class ScriptWork(SessionWork, Paced):
    """A run is one transaction of each client. `client` is the version whose pgbench runs it."""

    def __init__(
        self,
        trial: Trial,
        pg: Postgres,
        step: str,
        script: Script,
        *,
        client: str | None = None,
        timeout: float | None = None,
    ) -> None:
        super().__init__(pg, pg._new_sample(step))
        self.runs = script.transactions
        self.seconds = math.inf if self.runs else script.seconds or SECONDS
        usual = 0 if self.runs else min(WARM_UP_S, self.seconds / 2)
        self.warm_up_s = usual if script.warm_up is None else script.warm_up
        self._trial, self._pg, self._script, self._timeout = trial, pg, script, timeout
        self._build = pg._build_of(client)
        self._resources = ExitStack()
        self._program: Pausable | None = None
        self._turns: list[Turn] = []
        self._uncounted = 0
        self._pids: list[int] = []
        self._latency_s = 1e-4 * script.clients  # a guess, until it is tried
        self._most_logged = 1.0

    def try_once(self, transactions: int = 1) -> float:
        """Run that many in each client, and return the seconds of one."""
        self._start(transactions)
        try:
            return self._script.clients / self._wait(self._timeout)["tps"]
        finally:
            self.close()
            self._program = None

    def least_slice_s(self) -> float:
        self._latency_s = self.try_once()
        if self._latency_s < 0.02:
            self._latency_s = self.try_once(min(self.runs or 30, 30))
        if self._script.rate:  # after a pause it would hurry to catch up
            return math.inf
        if not self.runs and self._script.clients / self._latency_s > QUICK_TPS:
            self._most_logged = LOGGED_OF_QUICK
        longest = 0 if self.runs else self.seconds / MOST_SLICES
        return max(SLICE_S, longest, TRANSACTIONS_IN_A_SLICE * self._latency_s)

    def _start(self, transactions: int | None) -> None:
        script, release = self._script, self._build.major
        script.require_client(release)
        self.close()
        self._folder = self._resources.enter_context(self._trial.scratch())
        options = [*script.options(self._folder), "-l"]
        options += ["-t", str(transactions)] if transactions else ["-T", "1000000"]
        expected = script.clients * (transactions or self.seconds / self._latency_s)
        logged = min(self._most_logged, LOGGED / expected)
        options += [f"--sampling-rate={logged:.9f}"] * (logged < 1)
        # The same on all arms, and a try draws other numbers than what is measured.
        seed = 100 * self._trial.block + (transactions or 0) % 97
        options += [f"--random-seed={seed}"] * (release >= 11) + ["--failures-detailed"] * (
            release >= 15
        )
        *target, database = self._pg._cluster.client_options()
        command = [str(self._build.program("pgbench")), *target, *options, database]
        self._turns, self._pids, self._log_offset = [], [], self._pg._cluster.log.stat().st_size
        user = programs.as_server_user() | {"cwd": self._folder}
        self._started = time.time()
        self._program = Pausable(command, self._resources, **user)
        if not transactions:
            self._await_clients(self._program)

    def _await_clients(self, program: Pausable) -> None:
        """Many clients take long to connect, and the seconds count from then."""
        deadline = self._started + (self._timeout or math.inf)
        while not program.ended and len(self._backends()) < self._script.clients:
            program.let_run(0.002)
            if time.time() > deadline:
                self._wait(0)
        self._started = time.time()

    def _backends(self) -> list[int]:
        if len(self._pids) < self._script.clients:
            self._pids = [pid for (pid,) in self._pg.execute(_CLIENTS, [self._started])]
        return self._pids

    def _turn(self, seconds: float, *, pause: bool) -> None:
        assert self._program
        self._backends()
        start = time.time() if self._turns else self._started
        if pause:
            with self._dealt_out():
                self._program.let_run(DEALT_S)
            self._program.let_run(seconds - DEALT_S)
            self._program.pause()
        else:
            self._program.let_run(seconds)
        end, log = time.time(), self._pg._cluster.read_log(self._log_offset)
        self._log_offset += len(log.encode())
        events = [name for name, words in _EVENTS.items() if re.search(words, log)]
        # A fixed number of transactions must all count.
        self._turns.append(Turn(start, end, events, WAKING_S * (pause and not self.runs)))
        if self._program.ended and not self.runs:
            self._wait(None)  # only an error ends it early
        if self.runs and self._running_s() > (self._timeout or math.inf):
            self._wait(0)

    def _running_s(self, skip: int = 0) -> float:
        return sum(turn.end - turn.start for turn in self._turns[skip:])

    def take_turn(self, seconds: float, *, counts: bool) -> list[float]:
        if not self._turns:
            self._start(self.runs)
        if self._program and self._program.ended:
            return []
        self._turn(seconds, pause=True)
        self._uncounted += not counts
        return [self._turns[-1].end - self._turns[-1].start]

    @contextmanager
    def _dealt_out(self) -> Iterator[None]:
        """Backends tend to stay on the CPUs where they happen to fall, which differs between arms.

        So all arms' begin each turn dealt out alike. Keeping them there would cost throughput.
        """
        cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        pids = self._pids if cpus else []
        for place, pid in enumerate(pids, start=len(self._turns)):
            with suppress(OSError):
                os.sched_setaffinity(pid, {cpus[place % len(cpus)]})
        yield
        for pid in pids:
            with suppress(OSError):
                os.sched_setaffinity(pid, cpus)

    def run_through(self) -> list[float]:
        self._start(self.runs)
        assert self._program
        if self._script.warm_up:
            self._turn(self._script.warm_up, pause=False)
            self._uncounted = 1
        while (
            not self._program.ended
            and (left := self.seconds - self._running_s(self._uncounted)) > 0
        ):
            self._turn(min(left, max(0.25, self._running_s() / 10)), pause=False)
        if not self.runs:  # the transactions under way are part of it
            self._program.signal(signal.SIGALRM)
            self._program.let_run(self._timeout)
            self._turns[-1] = self._turns[-1]._replace(end=time.time())
        return [self._running_s(self._uncounted)]

    def _wait(self, timeout: float | None) -> dict[str, float]:
        """Let it end, and return the figures of its report."""
        assert self._program
        try:
            with self._pg._errors_of("pgbench"):
                self._program.let_run(timeout)
                if not self._program.ended:
                    self.close()
                    raise ProgramTimedOut
                output = programs.checked("pgbench", *self._program.outcome())
        except ProgramTimedOut:
            raise TimedOut(self._timeout or 0) from None
        except ProgramFailed as error:
            raise self._failure(str(error)) from None
        counts = {
            name: float(found[1]) if (found := re.search(rf"{words}: (\d+)", output)) else 0
            for name, words in _COUNTED.items()
        }
        if counts["failed"] or not counts["done"] or re.search("(?i)client \\d+ .*aborted", output):
            raise self._incomplete(counts, output)
        # The last figure leaves out connecting, on every release.
        return counts | {"tps": float(re.findall(r"(?m)^tps = ([\d.]+)", output)[-1])}

    def _failure(self, output: str) -> StatementFailed:
        cause = re.search(r"ERROR: +(.*)", output) or re.search(r"error: (.*)", output)
        public = without_data(cause[1], " ".join(self._script.scripts)) if cause else "it gave up"
        return StatementFailed(
            f"{self.sample.step!r} failed. {output}", public=f"pgbench: {public}"
        )

    def _incomplete(self, counts: Mapping[str, float], output: str) -> StatementFailed:
        """A failed transaction is quick, so it must never count as throughput."""
        causes = [
            f"{n:,.0f} {name}" for name, n in counts.items() if n and name.endswith("failures")
        ]
        if not causes:
            return self._failure(output)
        why = (
            f"{counts['failed']:,.0f} of {counts['failed'] + counts['done']:,.0f} transactions "
            f"failed ({', '.join(causes)}). Give the script "
            f"{'more ' * bool(self._script.retries)}`retries` to try them again."
        )
        return StatementFailed(why, public=why, sqlstate="40000")

    def settle(self) -> None:
        assert self._program
        if not self._program.ended:
            self._program.signal(signal.SIGALRM)
        counts, script, sample = self._wait(self._timeout), self._script, self.sample
        sliced = len(sample._slices) > 1
        tally = Tally(
            self._folder,
            self._turns,
            counts["done"],
            uncounted=self._uncounted,
            cut_off=sliced and not self.runs,
        )
        done, spent = tally.done, tally.spent_s
        if not done.sum() or not tally.latencies_ms.size:
            raise TimedOut(self._running_s())
        sample.seconds = spent.sum() / done.sum() * script.clients * (self.runs or 1)
        if script.rate:  # the rate fixes the elapsed time, so latency is what can differ
            sample.seconds = tally.latencies_ms.mean() / 1000
        parts = zip(done, spent, strict=True) if sliced else [(done.sum(), spent.sum())]
        sample._slices = [
            part._replace(repeats=max(1, round(count / script.clients)), seconds=[float(seconds)])
            for part, (count, seconds) in zip(sample._slices, parts, strict=False)
        ]
        sample.metrics |= tally.metrics() | {
            "retried": round(counts["retried"]),
            "threads": script.threads,
            "client_busy_fraction": self._program.cpu_s / self._running_s() / script.threads,
        }
        self.close()

    def close(self) -> None:
        self._resources.close()

    def recover(self) -> None:
        self.close()
        super().recover()

    def in_one_go(self) -> Sample:
        """With no other arm in between, and no warm-up unless it is asked for."""
        try:
            with self._resources, self._pg.step(self.sample.step) as self.sample:
                try:
                    self.run_through()
                    self.settle()
                except TimedOut as stopped:
                    self.sample.seconds, self.sample.status = stopped.seconds, "timeout"
                if not self.runs and self.sample.status == "ok":
                    runs = self.sample.metrics["transactions"] / self._script.clients
                    self.sample.metrics["executions"] = round(runs)
        except StatementFailed as error:
            if not (self.may_fail or error.sqlstate):
                raise
            self._pg._samples.append(self.sample)
            self.sample.invalidate(error.public)
        return self.sample
