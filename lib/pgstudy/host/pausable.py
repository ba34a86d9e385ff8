"""A program or a backend that runs in turns, and stands still between them."""

import os
import select
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from pgstudy.host import programs

_MOST_OUTPUT = 1 << 16


class Pausable:
    """It runs from the start, and is killed when `resources` are closed."""

    def __init__(self, command: programs.Command, resources: ExitStack, **options: Any) -> None:
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._child = resources.enter_context(programs.guarded(command, end_with="KILL", **options))
        self._printed = b""
        self.ended = False
        self.cpu_s = 0.0

    def signal(self, number: signal.Signals) -> None:
        # Not Popen's own method, which would reap it before its CPU time is read.
        os.kill(self._child.pid, number)

    def let_run(self, seconds: float | None) -> None:
        """Return after that long, or when it ends. It is not paused then."""
        assert self._child.stdout
        until = time.monotonic() + (seconds or 0)
        self.signal(signal.SIGCONT)
        while not self.ended:
            left = None if seconds is None else max(0, until - time.monotonic())
            if left == 0 or not select.select([self._child.stdout], [], [], left)[0]:
                break
            chunk = os.read(self._child.stdout.fileno(), _MOST_OUTPUT)
            self._printed, self.ended = (self._printed + chunk)[-_MOST_OUTPUT:], not chunk

    def pause(self) -> None:
        self.signal(signal.SIGSTOP)

    def outcome(self) -> tuple[int, str]:
        """Once it has ended: its status, and the last of what it printed."""
        with suppress(psutil.Error):
            self.cpu_s = sum(psutil.Process(self._child.pid).cpu_times()[:2])
        return self._child.wait(), self._printed.decode(errors="replace")


class Backend:
    """A process of a server of ours, just before a statement. Only Linux lets it be paused."""

    def __init__(self, pid: int, postmaster: int) -> None:
        self._pid = pid
        self._listing = Path(f"/proc/{postmaster}/task/{postmaster}/children")
        self._before: set[bytes] = set()
        with suppress(OSError):
            self._before = set(self._listing.read_bytes().split())

    def pause(self) -> bool:
        """Not while it sleeps, reads or has workers: those would go on, and go untimed."""
        with suppress(OSError):
            alone = set(self._listing.read_bytes().split()) <= self._before
            state = Path(f"/proc/{self._pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
            if alone and state == b"R":
                os.kill(self._pid, signal.SIGSTOP)
                return True
        return False

    def resume(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGCONT)
