"""pgbench's accounts table, loaded the same way on every release, and pgbench's own output."""

import re
from typing import Any

from pgstudy.errors import InputError
from pgstudy.measure.trial import Trial
from pgstudy.server.postgres import Postgres
from pgstudy.server.sample import Sample
from pgstudy.server.work import Work
from pgstudy.workloads.pgbench_script import Script
from pgstudy.workloads.pgbench_work import ScriptWork

__all__ = [
    "ACCOUNTS_COLUMNS",
    "accounts_mb",
    "accounts_pages",
    "accounts_query",
    "in_rounds",
    "initialise",
    "make_tables",
    "run_script",
    "statistics_target",
]

ROWS_PER_SCALE = 100_000
ROWS_PER_PAGE = 61
ACCOUNTS_COLUMNS = "aid int NOT NULL, bid int, abalance int, filler char(84)"


def accounts_pages(scale: int) -> int:
    return -(-scale * ROWS_PER_SCALE // ROWS_PER_PAGE)


def accounts_mb(scale: int) -> float:
    return accounts_pages(scale) * 8192 / 1e6


def statistics_target(scale: int, share: float) -> int:
    """The target at which ANALYZE, with 300 pages for each point, samples this share of them."""
    return min(10_000, max(1, round(share * accounts_pages(scale) / 300)))


def accounts_query(scale: int) -> str:
    """A SELECT of the rows that `pgbench -i` makes at this scale."""
    # In the select list, generate_series streams; in FROM it would first spill to a file.
    return (
        f"SELECT aid, (aid - 1) / {ROWS_PER_SCALE} + 1 AS bid, 0 AS abalance, ''::char(84) "
        "AS filler "
        f"FROM (SELECT generate_series(1, {int(scale) * ROWS_PER_SCALE}) AS aid) AS series"
    )


def initialise(pg: Postgres, scale: int, *, client: str | None = None) -> dict[str, float]:
    """Run the real `pgbench -i`, and return the seconds that it reports for each phase."""
    output = pg.run("pgbench", "--initialize", "--quiet", f"--scale={scale}", client=client)
    if not (done := re.search(r"done in ([\d.]+) s \((.*)\)", output)):
        raise InputError("pgbench reports its phases from release 13 on. Use a newer client.")
    phases = re.findall(r"(?:^|, )(?:client-side )?(.+?) ([\d.]+) s", done[2])
    return {"total": float(done[1])} | {phase: float(seconds) for phase, seconds in phases}


def run_script(
    trial: Trial, pg: Postgres, step: str, script: str, *, clients: int, transactions: int
) -> Sample:
    """Run a pgbench script as one step, with its throughput and latency percentiles.

    Each client runs a fixed number of transactions, so the step's time compares as any other.
    """
    given = Script({script: 1}, clients=clients, transactions=transactions)
    return ScriptWork(trial, pg, step, given).in_one_go()


def in_rounds(
    trial: Trial, pg: Postgres, step: str, script: str, *, clients: int = 1, **options: Any
) -> Work:
    """A script, or a built-in's name, to `yield` in `study.rounds`. The options are `Script`'s."""
    return ScriptWork(trial, pg, step, Script({script: 1}, clients=clients, **options))


def make_tables(pg: Postgres, scale: int, *, client: str | None = None) -> None:
    """Those of the built-in scripts, unless the scale is 0 or the database has them already."""
    if scale and not pg.value("SELECT to_regclass('pgbench_accounts')::text"):
        pg.run("pgbench", "--initialize", "--quiet", f"--scale={scale}", client=client)
