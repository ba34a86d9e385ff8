"""What timing a statement costs, with and without the watcher."""

import random
import re
from collections.abc import Iterator
from pathlib import Path

from common import Row

from pgstudy import Study, Trial

# Telling 2% from nothing takes many pairs, unless the machine is very quiet.
WATCHER_PAIRS = 150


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
        found = select.seconds.against(client="pgbench").where(client=client).alone()
        times = [
            f"{select.seconds.where(client=name).mean * 1e6:.0f} µs" for name in (client, "pgbench")
        ]
        yield Row(
            f"Timed `SELECT 1` {what}, against pgbench's latency",
            "at most 1.25×" if client == "pgstudy" else "",
            f"{found}: {' against '.join(times)}",
            found.high <= 1.25 if client == "pgstudy" else None,
            decided=client != "pgstudy" or not found.low < 1.25 < found.high,
        )


def watcher(folder: Path) -> Iterator[Row]:
    query = "SELECT sum(g) FROM (SELECT generate_series(1, 20000000) g) s"

    # Both sides in one trial, so that they lie as close in time as they can.
    @Study("bench", versions=["18"], blocks=WATCHER_PAIRS).measure()
    def work(trial: Trial) -> None:
        with trial.postgres("18") as pg:
            pg.warm_up(query.replace("20000000", "1000"))
            for step in random.Random(trial.block).sample(["plain", "watched"], 2):
                pg.timed(step, query, watch=step == "watched")

    found = work.seconds.against(step="plain").alone()
    interval = f"{found.mean - 1:+.1%} ({found.low - 1:+.1%} to {found.high - 1:+.1%})"
    what = (
        f"Slowdown of a {work.seconds.where(step='plain').mean:.1f} s statement under the watcher"
    )
    yield Row(
        what, "under 2%", interval, found.high < 1.02, decided=not found.low < 1.02 < found.high
    )
