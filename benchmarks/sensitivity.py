"""Does `compare` find 3% and keep quiet about nothing? And do the usual tools?"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from common import Row, ask, reach
from scipy import stats

from pgstudy.host import machine_lock, programs
from pgstudy.postgres import releases
from pgstudy.postgres.builds import Build
from pgstudy.postgres.cluster import Cluster
from pgstudy.store.database import Store

QUERY = "SELECT max(g % 7) FROM (SELECT generate_series(1, current_setting('my.rows')::int) g) s"
ROWS, PLANTED = 500_000, 0.03
RUNS, IDENTICAL_RUNS, RIVAL_RUNS = 10, 40, 5


class Outcome(NamedTuple):
    """`reach` is half the interval's width. `direction` is 1 for slower, -1 for faster, or 0."""

    ratio: float
    reach: float
    direction: int
    seconds: float = 0
    run_id: str = ""


def compared(folder: Path, extra_work: float, **parameters: Any) -> Outcome:
    rows = {"a": ROWS, "b": round(ROWS * (1 + extra_work))}
    arms = {name: {"version": "18", "settings": {"my.rows": n}} for name, n in rows.items()}
    question = {"arms": arms, "queries": {"q": QUERY}} | parameters
    answer = ask(folder, **question)
    [row] = answer.rows
    direction = ("slower" in row["verdict"]) - ("faster" in row["verdict"])
    return Outcome(float(row["ratio"]), reach(row), direction, answer.seconds, answer.run_id)


def _seconds_in(run_id: str, experiment: str) -> float:
    query = "SELECT coalesce(sum(seconds), 0) AS s FROM trials WHERE run_id = ? AND experiment = ?"
    return Store().select(query, [run_id, experiment])[0]["s"]


def _summary(outcomes: list[Outcome]) -> str:
    found = sum(outcome.direction > 0 for outcome in outcomes)
    width, seconds = (median(getattr(o, name) for o in outcomes) for name in ("reach", "seconds"))
    return f"{found} of {len(outcomes)}; median ±{width:.1%} in {seconds:.0f} s"


def _alarms(outcomes: list[Outcome]) -> str:
    return f"{sum(bool(outcome.direction) for outcome in outcomes)} of {len(outcomes)}"


def planted(folder: Path) -> Iterator[Row]:
    found = [compared(folder, PLANTED, seed=seed) for seed in range(RUNS)]
    widest, longest = max(o.reach for o in found), max(o.seconds for o in found)
    yield Row(
        "`compare` with its defaults calls 3% more work slower",
        "9 of 10, each within ±2% and 90 s",
        f"{_summary(found)}; at worst ±{widest:.1%} and {longest:.0f} s",
        sum(o.direction > 0 for o in found) >= 9 and widest <= 0.02 and longest < 90,
    )
    spent = [_seconds_in(o.run_id, "examining") for o in found]
    added = max(s / (o.seconds - s) for s, o in zip(spent, found, strict=True))
    yield Row(
        "What explaining added to those runs", "at most 30%", f"at most {added:.0%}", added <= 0.3
    )
    plain = [compared(folder, PLANTED, seed=seed, explain=False) for seed in range(3)]
    on, off = ([o.ratio for o in runs] for runs in (found, plain))
    low, high = stats.ttest_ind(np.log(on), np.log(off)).confidence_interval()
    yield Row(
        "The ratio that they found, over that of 3 runs with `explain: false`",
        "within ±2%",
        f"{np.exp((low + high) / 2):.3f}× ({np.exp(low):.3f} to {np.exp(high):.3f})",
        max(-low, high) < 0.02,
    )
    # With the time that the rounds took, and no precision to stop it sooner.
    minutes = median(_seconds_in(o.run_id, "reading") for o in found) / 60
    fresh = {"rounds": False, "explain": False, "blocks": 10_000, "budget_minutes": minutes}
    old = [compared(folder, PLANTED, seed=seed, **fresh) for seed in range(RIVAL_RUNS)]
    narrower = median(o.reach for o in old) / median(o.reach for o in found)
    yield Row(
        "The same with one execution on each fresh server, measuring as long",
        "rounds 3× narrower",
        f"{_summary(old)}: rounds are {narrower:.1f}× narrower",
        narrower >= 3,
    )


def identical(folder: Path) -> Iterator[Row]:
    found = [compared(folder, 0, blocks=6, seed=n, explain=False) for n in range(IDENTICAL_RUNS)]
    what = "Runs of 6 blocks with identical arms that show a difference"
    yield Row(what, "at most 4 of 40", _alarms(found), sum(bool(o.direction) for o in found) <= 4)


def select_only(folder: Path) -> Iterator[Row]:
    script = {"pgbench": "select-only", "scale": 10, "clients": 4}
    found = compared(folder, 0, queries={"q": script}, explain=False)
    yield Row(
        "pgbench's select-only with 4 clients, identical arms",
        "within ±3% in 90 s",
        f"{found.ratio:.3f}× ±{found.reach:.1%} in {found.seconds:.0f} s",
        found.reach <= 0.03 and found.seconds < 90,
    )


@contextmanager
def _two_servers(folder: Path, extra_work: float) -> Iterator[list[Cluster]]:
    build = Build.at(releases.resolve("18"))
    with machine_lock.held("the benchmarks"), ExitStack() as stack:
        clusters = []
        for name, rows in [("a", ROWS), ("b", round(ROWS * (1 + extra_work)))]:
            (folder / name).mkdir(exist_ok=True)
            clusters.append(cluster := Cluster(build, folder / name, {"my.rows": rows}))
            if not cluster.data.exists():
                cluster.init(checksums=False)
            cluster.start()
            stack.callback(cluster.stop)
        yield clusters


def _welch(a: list[float], b: list[float], seconds: float) -> Outcome:
    """The most that a careful user would make of the two lists."""
    low, high = stats.ttest_ind(np.log(b), np.log(a), equal_var=False).confidence_interval()
    ratio, width = np.exp((low + high) / 2), np.expm1((high - low) / 2)
    return Outcome(ratio, width, int(low > 0) - int(high < 0), seconds)


def _pgbench(folder: Path, clusters: list[Cluster]) -> list[list[float]]:
    """Three runs on one server, and then three on the other."""

    def latency(cluster: Cluster) -> float:
        options = ["-n", "-T", "5", "-f", folder / "q.sql", *cluster.client_options()]
        return 1 / float(re.findall(r"tps = ([\d.]+)", cluster.build.run("pgbench", *options))[-1])

    return [[latency(cluster) for _ in range(3)] for cluster in clusters]


def _hyperfine(folder: Path, clusters: list[Cluster]) -> list[list[float]]:
    commands = [
        " ".join([str(c.build.program("psql")), f"-Xqf {folder}/q.sql", *c.client_options()])
        for c in clusters
    ]
    programs.run(["hyperfine", "--warmup=3", "--export-json", folder / "h.json", *commands])
    return [each["times"] for each in json.loads((folder / "h.json").read_text())["results"]]


def rivals(folder: Path) -> Iterator[Row]:
    (folder / "q.sql").write_text(f"{QUERY};")
    for name, tool, runs in [
        ("`pgbench -T 5`, three times on each server,", _pgbench, RIVAL_RUNS),
        ("`hyperfine --warmup 3` on `psql`", _hyperfine, RUNS),
    ]:
        found: dict[float, list[Outcome]] = {PLANTED: [], 0: []}
        for extra_work in [PLANTED, 0] * runs:
            with _two_servers(folder, extra_work) as clusters:
                started = time.perf_counter()
                times = tool(folder, clusters)
                found[extra_work].append(_welch(*times, time.perf_counter() - started))
        measured = f"{_summary(found[PLANTED])}; false alarms: {_alarms(found[0])}"
        yield Row(f"{name} finds the 3% by Welch's test", "", measured, None)
