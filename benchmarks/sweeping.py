"""What a whole sweep costs, against a shell script, and where pgstudy's own time goes."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from common import Row, timed

from pgstudy import Fixture, Postgres, Study, Trial
from pgstudy.host import machine_lock, page_cache, programs
from pgstudy.postgres import releases
from pgstudy.postgres.cluster import Cluster
from pgstudy.postgres.working_copy import WorkingCopy
from pgstudy.server.evidence import Evidence
from pgstudy.store.database import Store
from pgstudy.workloads import pgbench

SCALE = 50  # as in the quick preset of the ANALYZE study
TRIALS = 100
LOAD = f"CREATE TABLE pgbench_accounts AS {pgbench.accounts_query(SCALE)}"
NEEDED = "statements, starts and stops"
CLOCKED = {
    NEEDED: [(Cluster, "start"), (Cluster, "connect"), (Cluster, "stop")],
    "evicting": [(page_cache, "evict")],
    "restoring files": [(WorkingCopy, "reset"), (WorkingCopy, "drop_additions")],
    "evidence": [(Evidence, "_snapshot"), (Postgres, "_server_counters")],
    "storing": [(Store, "write")],
}


def _load(pg: Postgres) -> None:
    pg.execute(LOAD)
    pg.execute("VACUUM pgbench_accounts")


def _own_sweep() -> tuple[float, Counter]:
    """Seconds in all, and by what they were spent on."""
    spent = Counter()

    def clocked(function, purpose):
        def call(*arguments, **options):
            started = time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                spent[purpose] += time.perf_counter() - started

        return call

    with ExitStack() as patches:
        for purpose, functions in CLOCKED.items():
            for owner, name in functions:
                patches.enter_context(
                    patch.object(owner, name, clocked(getattr(owner, name), purpose))
                )
        started = time.perf_counter()

        @Study("bench", versions=["14"], blocks=TRIALS).measure()
        def analyze(trial: Trial) -> None:
            fixture, settings = Fixture(_load, read_only=True), {"default_statistics_target": 50}
            with trial.postgres("14", fixture=fixture, settings=settings, cache="cold") as pg:
                pg.timed("analyze", "ANALYZE pgbench_accounts")

        total = time.perf_counter() - started
    spent[NEEDED] += analyze.samples().seconds.sum()
    return total, spent


def sweep(folder: Path) -> Iterator[Row]:
    (folder / "shell").mkdir()
    programs.hand_to_server_user(folder / "shell")
    script = Path(__file__).with_name("sweep.sh").read_text()
    arguments = [releases.bin_folder(releases.resolve("14")), folder / "shell", TRIALS, LOAD]
    with machine_lock.held("the benchmarks"):
        shell = timed("sh", "-c", script, "sweep", *arguments, **programs.as_server_user())
    first, _ = _own_sweep()
    what = f"{TRIALS} cold ANALYZE trials"
    yield Row(
        f"{what}, the first time, against a shell script",
        "no slower",
        f"{first / shell:.2f}×: {first:.0f} s against {shell:.0f} s",
        first <= shell,
    )
    total, spent = _own_sweep()
    spent["the rest"] = total - spent.total()
    each_ms = {purpose: seconds / TRIALS * 1000 for purpose, seconds in spent.most_common()}
    needed, added = each_ms.pop(NEEDED), sum(each_ms.values())
    yield Row(
        f"{what}, fixtures cached: added to the {NEEDED}",
        "at most 10%",
        f"{added / needed:.1%}: {added:.0f} ms on {needed:.0f} ms a trial",
        added / needed <= 0.1,
    )
    parts = ", ".join(f"{purpose} {ms:.0f} ms" for purpose, ms in each_ms.items())
    yield Row("Where that goes", "", parts, None)
