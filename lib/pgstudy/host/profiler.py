"""Sample processes' stacks with perf. It needs no root, and changes no setting."""

import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pgstudy.errors import ProgramFailed
from pgstudy.host import programs

# Not a round number, so that it falls in step with no timer.
RATE_HZ = 499
# The builds have no frame pointers, so stacks are unwound from a copy of their top.
_STACKS = ("--call-graph", "dwarf,16384")
# From the most that a system may allow to the least. None needs hardware counters.
_MODES = [
    ("-e", "cpu-clock", *_STACKS),
    ("-e", "cpu-clock:u", *_STACKS),
    ("-e", "cpu-clock:u"),
]
MISSING = "perf is not installed. Install linux-perf, from your distribution or conda-forge."
REFUSED = (
    "The system refuses perf. It takes kernel.perf_event_paranoid of 2 or less, and in a "
    "container the capability CAP_PERFMON."
)


def perf_program() -> str | None:
    return shutil.which("perf") or shutil.which("perf", path=sysconfig.get_path("scripts"))


def _record(file: Path, mode: Sequence[str]) -> list[str | Path]:
    quiet = ["-q", "--no-buildid", "--no-buildid-cache", "--no-bpf-event"]
    return [perf_program() or "perf", "record", *quiet, "-F", str(RATE_HZ), "-o", file, *mode]


@cache
def _mode() -> Sequence[str] | None:
    """Found by trying."""
    with tempfile.TemporaryDirectory() as folder:
        for mode in _MODES:
            try:
                programs.run([*_record(Path(folder, "try"), mode), "--", "true"])
                return mode
            except ProgramFailed:
                continue
    return None


def obstacle() -> str | None:
    """Why there can be no profile, with the remedy."""
    return MISSING if not perf_program() else None if _mode() else REFUSED


@contextmanager
def sampling(pids: Sequence[int]) -> Iterator[Counter[str]]:
    """Follow the processes, and those that they start. The counter is filled afterwards.

    Its keys are folded stacks: the functions from the outermost in, joined by semicolons.
    """
    stacks: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "perf.data")
        # perf records for as long as this shell waits for its input to end.
        waiting = ["-p", ",".join(map(str, pids)), "--", "sh", "-c", "echo; read _; exit 0"]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [*_record(file, _mode() or ()), *waiting]
        with programs.guarded(command, stderr=subprocess.DEVNULL, **pipes) as perf:
            assert perf.stdout
            perf.stdout.readline()
            yield stacks
            perf.communicate()
        if not perf.returncode:
            script = [
                perf_program() or "perf",
                "script",
                "-i",
                str(file),
                "--no-inline",
                "-F",
                "ip,sym",
            ]
            done = subprocess.run(script, capture_output=True, encoding="utf-8", errors="replace")
            stacks.update(_folded(done.stdout))


def _folded(listing: str) -> Iterator[str]:
    for sample in listing.split("\n\n") if "\n\t" in listing else listing.splitlines():
        # The compiler's copies of a function, such as dumptuples.part.0, are that function.
        names = re.findall(r"(?m)^\s*[0-9a-f]+ ([^\s.@;]+)", sample)
        if names:
            yield ";".join(reversed(names))
