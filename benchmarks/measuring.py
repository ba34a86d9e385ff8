"""What measuring costs: the timer, the watcher, and a whole sweep."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from common import Row, timed

from pgstudy import Fixture, Postgres, Study, Trial
from pgstudy.host import programs, turns
from pgstudy.postgres import releases
from pgstudy.postgres.cluster import Cluster
from pgstudy.workloads import pgbench

SWEEP_SCALE = 50  # as in the quick preset of the ANALYZE study
SWEEP_TRIALS = 100
LOAD = f"CREATE TABLE pgbench_accounts AS {pgbench.accounts_query(SWEEP_SCALE)}"


def timer(folder: Path) -> Iterator[Row]:
    (folder / "select.sql").write_text("SELECT 1;")

    @Study("bench", versions=["18"], blocks=15).measure(client=["pgstudy", "pgbench", "single"])
    def select(trial: Trial, client: str) -> None:
        with trial.postgres("18") as pg:
            if client == "pgbench":
                output = pg.run("pgbench", "-n", "-t", "10000", "-f", folder / "select.sql")
                trial.add("select", 1 / float(re.findall(r"tps = ([\d.]+)", output)[-1]))
            else:
                pg.warm_up("SELECT 1")
                pg.timed("select", "SELECT 1", repeat=10_000 if client == "pgstudy" else 1)

    for client, what in [("pgstudy", "in a loop, as pgbench runs it"), ("single", "executed once")]:
        found = select.ratio({"client": client}, {"client": "pgbench"})
        times = [f"{select.mean(client=name) * 1e6:.0f} µs" for name in (client, "pgbench")]
        yield Row(
            f"Timed `SELECT 1` {what}, against pgbench's latency",
            "at most 1.25×" * (client == "pgstudy"),
            f"{found}: {' against '.join(times)}",
            found.estimate <= 1.25 if client == "pgstudy" else None,
        )


def watcher(folder: Path) -> Iterator[Row]:
    @Study("bench", versions=["18"], blocks=30).measure(watched=[False, True])
    def work(trial: Trial, watched: bool) -> None:
        with trial.postgres("18") as pg:
            pg.timed(
                "sum", "SELECT sum(g) FROM (SELECT generate_series(1, 25000000) g) s", watch=watched
            )

    found = work.ratio({"watched": True}, {"watched": False})
    interval = f"{found.estimate - 1:+.1%} ({found.low - 1:+.1%} to {found.high - 1:+.1%})"
    what = f"Slowdown of a {work.mean(watched=False):.1f} s statement under the watcher"
    yield Row(what, "under 2%", interval, found.estimate < 1.02)


def _load(pg: Postgres) -> None:
    pg.execute(LOAD)
    pg.execute("VACUUM pgbench_accounts")


def _own_sweep() -> tuple[float, float]:
    """Seconds in all, and in the statements, starts and stops."""
    spent = []

    def clocked(method):
        def call(*arguments, **options):
            started = time.perf_counter()
            try:
                return method(*arguments, **options)
            finally:
                spent.append(time.perf_counter() - started)

        return call

    started = time.perf_counter()
    with patch.multiple(
        Cluster, **{name: clocked(getattr(Cluster, name)) for name in ("start", "connect", "stop")}
    ):

        @Study("bench", versions=["14"], blocks=SWEEP_TRIALS).measure()
        def analyze(trial: Trial) -> None:
            fixture, settings = Fixture(_load, read_only=True), {"default_statistics_target": 50}
            with trial.postgres("14", fixture=fixture, settings=settings, cache="cold") as pg:
                pg.timed("analyze", "ANALYZE pgbench_accounts")

    return time.perf_counter() - started, sum(spent) + analyze.samples().seconds.sum()


def sweep(folder: Path) -> Iterator[Row]:
    (folder / "shell").mkdir()
    programs.hand_to_server_user(folder / "shell")
    script = Path(__file__).with_name("sweep.sh").read_text()
    arguments = [releases.bin_folder(releases.resolve("14")), folder / "shell", SWEEP_TRIALS, LOAD]
    with turns.turn("the benchmarks"):
        shell = timed("sh", "-c", script, "sweep", *arguments, **programs.as_server_user())
    first, _ = _own_sweep()
    what = f"{SWEEP_TRIALS} cold ANALYZE trials"
    yield Row(
        f"{what}, the first time, against a shell script",
        "no slower",
        f"{first / shell:.2f}×: {first:.0f} s against {shell:.0f} s",
        first <= shell,
    )
    total, needed = _own_sweep()
    added = total / needed - 1
    yield Row(
        f"{what}, fixtures cached: added to the statements, starts and stops",
        "at most 15%",
        f"{added:.0%}: {(total - needed) / SWEEP_TRIALS * 1000:.0f} ms on "
        f"{needed / SWEEP_TRIALS * 1000:.0f} ms a trial",
        added <= 0.15,
    )
