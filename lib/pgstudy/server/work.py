"""Work that can be measured in rounds: it runs again and again, a slice at a time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pgstudy.server.sample import Sample


class TimedOut(Exception):
    """An execution was stopped after these seconds."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Work:
    """One arm's side of a step. `sample` is filled in by the rounds."""

    # Short enough for all arms to meet the same noise, and long enough for the CPU's caches.
    slice_s = 0.002
    # Whether a failed statement is kept as a sample, and doesn't end the study.
    may_fail = False
    writes = False
    # Whether this process does the work itself, perhaps in threads or other programs.
    needs_all_cpus = False
    # However long an execution takes.
    least_rounds = 1
    # How many runs the sample's time stands for, if the work fixes that. Otherwise it is one's.
    runs: int | None = None

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    def run(self, count: int) -> list[float]:
        """Run `count` times. Returns the seconds of each run."""
        raise NotImplementedError

    @contextmanager
    def measured(self) -> Iterator[None]:
        """Surrounds the rounds, after the warm-up."""
        yield

    def keep_to(self, cpus: set[int]) -> None:
        """Let the process that does the work run only on these CPUs, if it is one of ours."""

    def last_cpus(self) -> set[int]:
        """The one on which that process last ran, if that is known."""
        return set()

    def cpu_by_process(self) -> dict[int, float]:
        """Tells whether the arm's server works while it is another's turn."""
        return {}

    def recover(self) -> None:
        """After a failure, make the arm ready for its next step."""


class Stream(Work):
    """Work that is a sequence of runs, of which each can be done only once."""

    def slices(self) -> list[int]:
        """How many runs each turn has. They add up to the whole."""
        raise NotImplementedError


class Paced(Work):
    """Work that goes on by itself, and is given time in place of a count of runs."""

    # How long it is measured on each arm in a block. That is endless if its `runs` are fixed.
    seconds = warm_up_s = 0.0

    def least_slice_s(self) -> float:
        """How short a turn may be. It is endless if the work can't be paused."""
        raise NotImplementedError

    def take_turn(self, seconds: float, *, counts: bool) -> list[float]:
        """Run for that long, or until it can be paused. Returns how long, or nothing once ended."""
        raise NotImplementedError

    def run_through(self) -> list[float]:
        """Run from its start as one slice, in place of turns."""
        raise NotImplementedError

    def settle(self) -> None:
        """End it, and fill in its sample and the runs of each slice."""

    def close(self) -> None:
        """End it in any case."""


class Call(Work):
    """A function of this process."""

    needs_all_cpus = True

    def __init__(self, sample: Sample, function: Callable[[], object]) -> None:
        super().__init__(sample)
        self._function = function

    def run(self, count: int) -> list[float]:
        seconds = []
        for _ in range(count):
            started = time.perf_counter()
            self._function()
            seconds.append(time.perf_counter() - started)
        return seconds
