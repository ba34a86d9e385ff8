"""A program that runs in turns, and stands still between them."""

import os
import select
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from typing import Any

import psutil

from pgstudy.host import programs

_MOST_OUTPUT = 1 << 16


class PausableProgram:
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
