"""What the store, the controls and the command line cost."""

import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from common import PGSTUDY, Row, timed

from pgstudy import Study, Trial
from pgstudy.analysis import results
from pgstudy.present.explorer import Explorer
from pgstudy.store.database import Store
from pgstudy.store.journal import Change


def _filled(samples: int) -> tuple[Store, str]:
    """A store with one run of that many samples: a real block, copied with random figures."""
    study = Study("bench", versions=["18"], blocks=1)

    @study.measure(side=range(20))
    def select(trial: Trial, side: int) -> None:
        with trial.postgres("18") as pg:
            for step in range(5):
                pg.timed(f"step {step}", "SELECT 1")

    filled = Store()
    with filled.writing() as database:
        copies = f"range(2, {samples // 100 + 1}) AS copies(n)"
        database.execute(
            f"INSERT INTO trials SELECT t.* REPLACE (n AS block) FROM trials t, {copies}"
        )
        database.execute(
            "INSERT INTO samples SELECT s.* REPLACE (n AS block, 1 + random() AS seconds, "
            "json_merge_patch(metrics, json_object('user_s', random())) AS metrics) "
            f"FROM samples s, {copies}"
        )
    return filled, study.run_id


def store(folder: Path) -> Iterator[Row]:
    full, _ = _filled(1_000_000)
    [sample] = full.select("SELECT * FROM samples LIMIT 1")
    [trial] = full.select(
        "SELECT * REPLACE (started_at::VARCHAR AS started_at) FROM trials LIMIT 1"
    )
    spent: dict[Store, list[float]] = {full: [], Store(folder / "empty"): []}
    for block in range(60):
        key = {"run_id": "new", "experiment": "select", "block": block, "arm": json.dumps({})}
        for target, times in spent.items():
            started = time.perf_counter()
            target.write([Change(key, {"trials": [trial | key], "samples": [sample | key]})])
            times.append(time.perf_counter() - started)
    large, empty = (statistics.mean(times[1:]) * 1000 for times in spent.values())
    what = "Storing a trial among 1 million samples, against an empty store"
    yield Row(
        what,
        "at most 2×",
        f"{large / empty:.2f}×: {large:.0f} ms against {empty:.0f} ms",
        large <= 2 * empty,
    )


def controls(folder: Path) -> Iterator[Row]:
    explorer = Explorer(results.of_run(*_filled(100_000)))
    moves = [
        (explorer.arms, tuple(range(20))),
        *((c, 1) for c in (explorer.step, explorer.metric, explorer.baseline, explorer.scale)),
    ]
    times = []
    for control, index in moves:
        started = time.perf_counter()
        control.index = index
        times.append(time.perf_counter() - started)
    yield Row(
        "The slowest control, at 100,000 samples",
        "under 0.5 s",
        f"{max(times):.2f} s",
        max(times) < 0.5,
    )


def commands(folder: Path) -> Iterator[Row]:
    smoke = [PGSTUDY, "run", "analyze_prefetch", "--preset", "smoke"]
    timed(*smoke)
    for what, limit, command, status in [
        ("Rendering a stored ANALYZE run again", 15, [*smoke, "-p", "run", "latest"], 0),
        ("`pgstudy --help`", 1, [PGSTUDY, "--help"], 0),
        ("A refusal of bad input", 2, [*smoke, "-p", "versions", "13,99"], 2),
    ]:
        seconds = statistics.median(timed(*command, status=status) for _ in range(3))
        yield Row(what, f"under {limit} s", f"{seconds:.2f} s", seconds < limit)
