"""What do turns within an execution gain for a long query, and do they change its time?"""

from collections.abc import Iterator
from pathlib import Path

from common import Row
from sensitivity import PLANTED, QUERY

from pgstudy import Fixture, Postgres, Study, Trial
from pgstudy.workloads import tpch

LONG_ROWS, SCALE_FACTOR = 20_000_000, 0.3
# Joins and hash tables, which lose most when another arm has had the CPU's caches.
JOINS = [9, 13, 18]


def _ways(trial: Trial) -> list[str]:
    return ["whole", "paused"][:: 1 if trial.block % 2 else -1]


def _load(pg: Postgres) -> None:
    pg.execute(";".join(tpch.statements("schema")))
    tpch.Dataset(SCALE_FACTOR).copy_into(pg)
    pg.execute(";".join(tpch.statements("primary_keys") + tpch.statements("indexes")))
    pg.execute("VACUUM ANALYZE")


def pausing(folder: Path) -> Iterator[Row]:
    study = Study("bench", versions=["9.5", "18"], blocks=12)

    @study.rounds(extra=[0, PLANTED], seconds=0.01)
    def planted(trial: Trial, extra: float):
        with trial.postgres("18", settings={"my.rows": round(LONG_ROWS * (1 + extra))}) as pg:
            for way in _ways(trial):
                yield pg.in_rounds(way, QUERY, may_pause=way == "paused")

    found = planted.seconds.against(extra=0)
    whole, paused = (found.where(step=way).alone() for way in ("whole", "paused"))
    yield Row(
        f"3% more work in a query of {planted.seconds.where(extra=0, step='whole')}",
        "found, within ±2%",
        f"{paused} with pauses, and {whole} without",
        paused.low > 1 and paused.high / paused.mean <= 1.02,
    )

    loaded = Fixture(_load, read_only=True)

    @study.rounds(version=["9.5", "18"], seconds=0.01)
    def joins(trial: Trial, version: str):
        settings = {"shared_buffers": "2GB", "work_mem": "32MB"}
        settings |= {"max_parallel_workers_per_gather": 0} if version == "18" else {}
        with trial.postgres(version, fixture=loaded, settings=settings) as pg:
            for number in JOINS:
                for way in _ways(trial):
                    statement = tpch.query(number, SCALE_FACTOR)
                    yield pg.in_rounds(f"{way} {number}", statement, may_pause=way == "paused")

    whole, paused = (
        joins.seconds.where(step=[f"{way} {number}" for number in JOINS]).total()
        for way in ("whole", "paused")
    )
    cost = paused / whole
    measured = "; ".join(f"{ratio} on {version}" for version, ratio in cost.each("version"))
    yield Row("Three of TPC-H's joins with pauses, over their time without", "", measured, None)
    whole, paused = (each.against(version="9.5").alone() for each in (whole, paused))
    measured = f"{paused} with pauses, and {whole} without; one over the other, {paused / whole}"
    yield Row("Their time on 18 over that on 9.5", "", measured, None)
