"""One step in rounds: warm every arm up, size the slices, and let the arms take turns."""

import itertools
import math
import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from pgstudy.errors import ServerCrashed, StatementFailed
from pgstudy.server import evidence
from pgstudy.server.sample import Slice
from pgstudy.server.work import Paced, TimedOut, Work

# Of the time that an arm is measured for. It is one execution at least.
WARM_UP_SHARE = 0.1
# Past this many, the difference between two starts of a server is all the noise that is left.
MOST_EXECUTIONS = 4000
# Turns within an execution. Each finds the CPU's caches taken by the other arms, and with turns
# of 25 ms that made joins a tenth slower.
MOST_TURNS, LEAST_TURN_S = 30, 0.1
# Reading the processes' counters takes time, so idle servers are looked at only this often.
LOOK_EVERY_S = 0.05
# An idle server works if it takes this share of a CPU, and more than a backend needs to end.
IDLE_SHARE, IDLE_LEAST_S = 0.1, 0.02
# A warm arm reads less than this from the device, over all its rounds.
WARM_BELOW_BYTES = 1 << 20
IDLE_AT_WORK = "another arm's server"
NOT_WARM = "reads from the device"
# Evidence that grows with each execution, and is stored for one.
_COUNTERS = ("user_s", "system_s", "read_bytes", "write_bytes", "runqueue_s", "wal_bytes")

# One round: the seconds of each work's runs, in the order in which they began. It is told
# whether to look at the idle servers.
Round = Callable[[bool], dict[Work, list[float]]]


class Step:
    """`on_crash` is told of each work whose server crashed."""

    def __init__(
        self, works: Sequence[Work], order: random.Random, on_crash: Callable[[Work], None]
    ) -> None:
        self._works = list(works)
        self._going = list(works)
        self._order = order
        self._on_crash = on_crash
        self._watched_s = dict.fromkeys(works, 0.0)
        self._idle_cpu_s = dict.fromkeys(works, 0.0)
        self._warm_s: dict[Work, float] = {}
        self._scopes = {work: ExitStack() for work in works}

    def measure(self, seconds: float) -> None:
        """Fill in each work's sample, from about this many seconds of the slowest arm."""
        begun = self._first_runs()
        with self._on_one_cpu(), ExitStack() as stack:
            if paced := [work for work in self._works if isinstance(work, Paced)]:
                for work in paced:
                    stack.callback(work.close)
                self._pace(paced)
            else:
                self._count(seconds, begun)
            for each in list(self._going):
                self._attempt(each, self._scopes[each].close)
        self._weigh_evidence()

    def _first_runs(self) -> dict[Work, float]:
        """No sample has their seconds, so arms that may pause run them at once, one on each CPU."""
        waiting, free = [work for work in self._going if work.may_pause], _cpus()
        running: dict[Work, tuple[int, Iterator[list[float]]]] = {}
        seconds = {}
        while running or (waiting and free):
            while waiting and free:
                work, cpu = waiting.pop(self._order.randrange(len(waiting))), free.pop()
                work.keep_to({cpu})
                running[work] = cpu, work.in_background()
            for work, (_, execution) in list(running.items()):
                seconds[work] = sum(self._run(work, partial(next, execution)))
                if seconds[work] or work not in self._going:
                    free.add(running.pop(work)[0])
        return seconds

    @contextmanager
    def _on_one_cpu(self) -> Iterator[None]:
        """A backend stays on the CPU where it last ran, and CPUs can differ in speed twofold.

        So all arms get the same one, which is drawn anew for each step and block.
        """
        allowed = _cpus()
        chosen = set(self._order.sample(sorted(allowed), bool(allowed)))
        for work in self._going if allowed else ():
            work.keep_to(chosen)
        yield
        for work in self._going if allowed else ():
            work.keep_to(allowed)

    def _begin_evidence(self) -> None:
        for work in self._going:
            self._scopes[work].enter_context(work.measured())

    def _count(self, seconds: float, begun: dict[Work, float]) -> None:
        """Each slice is the same number of executions."""
        count = self._warm_up(seconds * WARM_UP_SHARE, self._works[0].slice_s, begun)
        self._begin_evidence()
        slowest = max(self._warm_s.values(), default=0)
        long = count == 1 and slowest >= 2 * LEAST_TURN_S
        if long and all(work.may_pause for work in self._works):
            turn_s = max(LEAST_TURN_S, slowest / MOST_TURNS)
            self._rounds(partial(self._interleaved, turn_s), seconds)
        else:
            whole = self._one_by_one(lambda work: work.run(count))
            self._rounds(whole, seconds, max(1, MOST_EXECUTIONS // count))
        for work in self._going:
            work.sample.seconds = _mean(work.sample._slices)

    def _warm_up(self, seconds: float, slice_s: float, begun: dict[Work, float]) -> int:
        """Returns the executions in a slice: the same for all arms, and sized by the slowest."""
        count, spent = 1, 0.0
        while True:
            self._warm_s = {
                work: begun.pop(work, 0) or sum(self._run(work, partial(work.run, count)))
                for work in self._shuffled()
            }
            slowest = max(self._warm_s.values(), default=0)
            if not slowest:
                return count
            spent += slowest
            fitting = max(1, round(count * slice_s / slowest))
            if spent >= seconds and fitting <= 4 * count:
                return fitting
            count = min(fitting, 20 * count)

    def _pace(self, works: Sequence[Paced]) -> None:
        """Each slice is the same length of time."""
        first = works[0]
        least: list[float] = []
        for work in self._shuffled():
            self._attempt(work, partial(lambda each: least.append(each.least_slice_s()), work))
        slice_s = max(least, default=math.inf)
        if slice_s >= first.seconds / 2:
            self._begin_evidence()
            self._rounds(self._one_by_one(lambda work: work.run_through()), math.inf, 1)
        else:
            for _ in range(math.ceil(first.warm_up_s / slice_s)):
                for work in self._shuffled():
                    self._run(work, partial(work.take_turn, slice_s, counts=False))
            self._begin_evidence()
            sliced = self._one_by_one(lambda work: work.take_turn(slice_s, counts=True))
            self._rounds(sliced, first.seconds)
        for work in self._shuffled():
            self._attempt(work, work.settle)

    def _rounds(self, one_round: Round, seconds: float, most: float = math.inf) -> None:
        spent = look_at = 0.0
        least = max(work.least_rounds for work in self._works)
        for number in itertools.count(1):
            looking = spent >= look_at
            look_at = spent + LOOK_EVERY_S if looking else look_at
            longest = 0.0
            for place, (work, taken) in enumerate(one_round(looking).items(), start=1):
                if taken:
                    work.sample._slices.append(Slice(number, place, 1, taken))
                longest = max(longest, sum(taken))
            spent += longest
            if (spent >= seconds and number >= least) or number >= most or not longest:
                return

    def _one_by_one(self, turn: Callable[[Any], list[float]]) -> Round:
        return lambda looking: {
            work: self._turn(work, partial(turn, work), looking) for work in self._shuffled()
        }

    def _interleaved(self, turn_s: float, looking: bool) -> dict[Work, list[float]]:
        """One execution on each arm. The one furthest behind goes next, so all end together."""
        spent = dict.fromkeys(self._shuffled(), 0.0)
        with ExitStack() as stack:
            coming = {work: stack.enter_context(closing(work.in_turns(turn_s))) for work in spent}
            while coming:
                work = min(coming, key=lambda each: (spent[each] + turn_s / 2) / self._warm_s[each])
                if taken := self._turn(work, partial(_next, coming[work]), looking):
                    spent[work] += sum(taken)
                else:
                    del coming[work]
        self._warm_s |= spent  # a better guess than the warm-up's
        return {work: [seconds] for work, seconds in spent.items() if work in self._going}

    def _turn(self, work: Work, turn: Callable[[], list[float]], looking: bool) -> list[float]:
        idle = [other for other in self._going if looking and other is not work]
        before = [other.cpu_by_process() for other in idle]
        taken = self._run(work, turn)
        for other, then in zip(idle, before, strict=True):
            now = other.cpu_by_process()
            self._idle_cpu_s[other] += sum(s - then.get(pid, 0) for pid, s in now.items())
            self._watched_s[other] += sum(taken)
        return taken

    def _shuffled(self) -> list[Any]:
        return self._order.sample(self._going, len(self._going))

    def _run(self, work: Work, turn: Callable[[], list[float]]) -> list[float]:
        taken: list[float] = []
        self._attempt(work, lambda: taken.extend(turn()))
        return taken

    def _attempt(self, work: Work, action: Callable[[], object]) -> None:
        """An arm that fails leaves the step, and the others go on."""
        sample = work.sample
        try:
            action()
            return
        except TimedOut as stopped:
            # The executions that it was spared might have been quick, so count those that ran.
            last = [Slice(0, 0, 1, [stopped.seconds])]
            sample.seconds = (
                stopped.seconds if isinstance(work, Paced) else _mean(sample._slices + last)
            )
            sample.status, sample._results = "timeout", []
        except StatementFailed as error:
            if not work.may_fail:
                raise
            sample.invalidate(error.public)
        except ServerCrashed as crash:
            sample.invalidate(str(crash))
            self._on_crash(work)
        self._going.remove(work)
        try:
            work.recover()  # now, or a server's recovery would run beside the others' slices
        except ServerCrashed:
            self._on_crash(work)

    def _weigh_evidence(self) -> None:
        samples = [work.sample for work in self._works]
        elapsed = sum(sum(part.seconds) for sample in samples for part in sample._slices)
        ours_s = sum(sample.metrics.get("user_s", 0) for sample in samples)
        busy = [work for work in self._works if self._worked_while_idle(work)]
        for work in self._going:
            metrics, slices = work.sample.metrics, work.sample._slices
            runs = sum(part.repeats * len(part.seconds) for part in slices)
            metrics |= {"rounds": len(slices), "executions": runs}
            if "disturbed" not in metrics:
                continue
            # To one server's evidence, the other arms are other programs.
            beside = ours_s - metrics.get("user_s", 0)
            metrics["other_user_s"] = round(max(0, metrics["other_user_s"] - beside), 6)
            metrics["disturbed"] = [
                *(cause for cause in metrics["disturbed"] if cause not in evidence.OUTSIDE),
                *evidence.from_outside(metrics, elapsed),
                *([IDLE_AT_WORK] if set(busy) - {work} else []),
                *([NOT_WARM] if metrics.get("read_bytes", 0) >= WARM_BELOW_BYTES else []),
            ]
            for name in metrics.keys() & {*_COUNTERS, "pages_dirtied"}:
                metrics[name] *= (getattr(work, "runs", None) or 1) / runs

    def _worked_while_idle(self, work: Work) -> bool:
        in_background = {"checkpoint", "autovacuum"} & set(work.sample.metrics.get("disturbed", ()))
        limit = max(IDLE_SHARE * self._watched_s[work], IDLE_LEAST_S)
        return bool(in_background) or self._idle_cpu_s[work] > limit


def _cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def _next(turns: Iterator[float]) -> list[float]:
    return list(itertools.islice(turns, 1))


def _mean(slices: Sequence[Slice]) -> float:
    """The whole time over all runs. A median or a trimmed mean would hide an arm that stalls."""
    runs = sum(part.repeats * len(part.seconds) for part in slices)
    return sum(sum(part.seconds) for part in slices) / runs
