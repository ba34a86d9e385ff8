"""What the benchmarks share."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

PGSTUDY = Path(sys.executable).with_name("pgstudy")


class Row(NamedTuple):
    what: str
    target: str
    measured: str
    met: bool | None
    # False when an interval lies on both sides of the target.
    decided: bool = True


def timed(*command: Any, status: int = 0, **options: Any) -> float:
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode != status:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return time.perf_counter() - started
