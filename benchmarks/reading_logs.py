"""Reading logs: speed against pgbadger, and memory."""

import itertools
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean

from common import PGSTUDY, Row, timed

PREFIX = "2025-03-02 {hour:02}:{minute:02}:11 UTC [{n}]: [1-1] "
ENTRY = """user=,db= LOG:  automatic vacuum of table "shop.public.table_{minute}": index scans: 1
\tpages: 0 removed, {n} remain, {n} scanned (100.00% of total)
\ttuples: 900 removed, 310000 remain, 0 are dead but not yet removable
\tremovable cutoff: 3949960346, which was 301 XIDs old when operation ended
\tindex scan needed: 9 pages from table (2.97% of total) had 1000 dead item identifiers removed
\tI/O timings: read: 812.250 ms, write: 3.125 ms
\tavg read rate: 3.100 MB/s, avg write rate: 1.400 MB/s
\tbuffer usage: 800 hits, {n} misses, 2200 dirtied
\tWAL usage: 35 records, 0 full page images, 8042 bytes
\tsystem usage: CPU: user: 0.40 s, system: 0.20 s, elapsed: 2.{minute:02} s
"""
OTHER = (
    "user=app,db=shop LOG:  duration: 1.{minute} ms  statement: SELECT * FROM orders WHERE "
    "id = {n}\n"
)


def _write(path: Path, megabytes: int, entry_share: float) -> Path:
    """`entry_share` is of the bytes."""
    size = in_entries = 0
    with path.open("w") as log:
        for n in itertools.count(1):
            is_entry = in_entries <= entry_share * size
            text = (PREFIX + (ENTRY if is_entry else OTHER)).format(
                n=n % 99_999, hour=n // 6000 % 24, minute=n // 100 % 60
            )
            size += log.write(text)
            in_entries += len(text) * is_entry
            if size >= megabytes * 1e6:
                break
    return path


def logs(folder: Path) -> Iterator[Row]:
    for share, turns in ((1.0, 5), (0.01, 1)):
        what = f"`pgstudy logs` on 100 MB with {share:.0%} entries, against pgbadger"
        if not shutil.which("pgbadger"):
            yield Row(what, "at least 4× as fast", "not measured: install pgbadger", None)
            continue
        log = _write(folder / "server.log", 100, share)
        prefix = "%t [%p]: [%l-1] user=%u,db=%d "
        rival = ["pgbadger", "-q", "-f", "stderr", "-p", prefix, "-o", folder / "out.txt", log]
        # In turns, since the machine's speed drifts by more than the margin at stake.
        pairs = [(timed(PGSTUDY, "logs", log), timed(*rival)) for _ in range(turns)]
        ours, theirs = map(geometric_mean, zip(*pairs, strict=True))
        ratios = [b / a for a, b in pairs]
        spread = f" ({min(ratios):.1f} to {max(ratios):.1f} in {turns} turns)" * (turns > 1)
        yield Row(
            what,
            "at least 4× as fast",
            f"{theirs / ours:.1f}×{spread}: {ours:.1f} s against {theirs:.1f} s",
            theirs >= 4 * ours,
        )
    _, peak_mb = _seconds_and_peak_mb("logs", _write(folder / "server.log", 1000, 0.01))
    yield Row(
        "Its peak memory on 1 GB with 1% entries",
        "under 400 MB",
        f"{peak_mb:.0f} MB",
        peak_mb < 400,
    )


def _seconds_and_peak_mb(*arguments: object) -> tuple[float, float]:
    started = time.perf_counter()
    with subprocess.Popen(
        [PGSTUDY, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as reader:
        # Not getrusage, which would count this process's memory from before the exec.
        status, peak_mb = Path(f"/proc/{reader.pid}/status"), 0.0
        while reader.poll() is None:
            with suppress(OSError, TypeError):
                peak_mb = int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1000
            time.sleep(0.02)
    if reader.returncode:
        raise SystemExit(f"pgstudy {arguments[0]} failed.")
    return time.perf_counter() - started, peak_mb


def _write_statements(path: Path, megabytes: int) -> Path:
    """Forty sessions, each with an ORM's reads and a driver's prepared writes in transactions."""
    columns = ", ".join(
        f'"orders"."{name}"' for name in ("id", "customer", "total", "placed", "note")
    )
    with path.open("w") as log:
        for n in itertools.count():
            start = f"2025-03-02 04:10:11 UTC [{100 + n % 40}]: [1-1] user=app,db=shop "
            update = f"UPDATE stock_{n % 9} SET amount = amount - $1 WHERE item = $2"
            values = f"{start}DETAIL:  parameters: $1 = '{n % 5}', $2 = '{n}'\n"
            ids = ", ".join(str(n + k) for k in range(1 + n % 7))
            for message, detail in [
                (f'statement: SELECT {columns} FROM "orders" WHERE "orders"."id" IN ({ids})', ""),
                (
                    f"statement: SELECT * FROM customers WHERE mail = 'c{n}@example.org' LIMIT 21",
                    "",
                ),
                ("statement: BEGIN", ""),
                (f"bind S_1: {update}", values),
                (f"execute S_1: {update}", values),
                ("statement: COMMIT", ""),
            ]:
                log.write(f"{start}LOG:  duration: 0.{n % 997:03} ms  {message}\n{detail}")
            if n % 1000 == 0 and log.tell() >= megabytes * 1e6:
                break
    return path


def question(folder: Path) -> Iterator[Row]:
    found = {}
    for size in (20, 200):
        log = _write_statements(folder / "server.log", size)
        found[size] = _seconds_and_peak_mb(
            "question", log, "--versions", "15,18", "--out", folder / f"{size}.yaml"
        )
    (small_s, _), (seconds, peak_mb) = found.values()
    prefix = "%t [%p]: [%l-1] user=%u,db=%d "
    theirs = timed("pgbadger", "-q", "-f", "stderr", "-p", prefix, "-o", folder / "out.txt", log)
    measured = f"{theirs / seconds:.1f}×: {seconds:.0f} s against {theirs:.0f} s"
    yield Row(
        "`pgstudy question` on 200 MB, against pgbadger",
        "at least 4× as fast",
        measured,
        theirs >= 4 * seconds,
    )
    yield Row("Its peak memory", "under 400 MB", f"{peak_mb:.0f} MB", peak_mb < 400)
    yield Row(
        "Its time over that for 20 MB",
        "at most 11×",
        f"{seconds / small_s:.1f}×",
        seconds <= 11 * small_s,
    )
