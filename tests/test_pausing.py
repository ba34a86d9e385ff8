"""Arms that take turns within one execution of a long statement."""

import os
import signal
import subprocess
from datetime import datetime

import psutil
import pytest
from support import PGSTUDY, require, servers_under, wait_for, write_notebook

from pgstudy import Study

# It spins for that long, however fast the machine is. A pause counts as 20 ms of it.
SPIN = """CREATE FUNCTION spin(seconds float8) RETURNS int LANGUAGE plpgsql AS $$
DECLARE last timestamptz = clock_timestamp(); at timestamptz;
BEGIN
  WHILE seconds > 0 LOOP
    at = clock_timestamp();
    seconds = seconds - least(extract(epoch FROM at - last), 0.02);
    last = at;
  END LOOP;
  RETURN 1;
END $$"""
LONG = "SELECT statement_timestamp(), spin(0.5), clock_timestamp()"


def second_time(first, second):
    """The warm-up runs the first, and the timed execution the second."""
    return f"SELECT CASE nextval('runs') WHEN 1 THEN ({first})::text ELSE ({second})::text END"


def in_turns(statements, version="18", *, prepare="SELECT 1", may_pause=True, **options):
    """Each arm's sample, with its rows among the metrics. Its session must work afterwards."""

    @Study("test", versions=[version], blocks=1).rounds(side=list(statements), seconds=0.01)
    def work(trial, side):
        with trial.postgres(version) as pg:
            pg.execute(f"{SPIN}; CREATE SEQUENCE runs; {prepare}")
            sample = yield pg.in_rounds("q", statements[side], may_pause=may_pause, **options)
            sample.metrics["row"] = [str(value) for row in sample.rows for value in row]
            sample.metrics.setdefault("pauses", 0)
            sample.metrics["usable"] = pg.value("SELECT 1")

    samples = work.samples().set_index("side")
    assert list(samples.usable) == [1] * len(statements)
    return [samples.loc[side] for side in statements]


@pytest.mark.parametrize(("version", "may_pause"), [("9.5", True), ("18", True), ("18", False)])
def test_executions_overlap_only_if_they_may_pause(version, may_pause):
    a, b = in_turns({"a": LONG, "b": LONG}, version, may_pause=may_pause)
    overlap = max(a.row[0], b.row[0]) < min(a.row[2], b.row[2])
    assert (overlap, a.pauses > 0, b.pauses > 0) == (may_pause,) * 3
    assert (a.executions, b.executions, a.row[1]) == (1, 1, "1")


def test_a_pause_is_no_part_of_the_time():
    """Only one arm runs at once, so their times fit in the span of both."""
    a, b = in_turns({"a": LONG, "b": LONG})
    stamps = [datetime.fromisoformat(each.row[place]) for each in (a, b) for place in (0, 2)]
    span_s = (max(stamps) - min(stamps)).total_seconds()
    assert a.seconds + b.seconds < 1.5 * span_s  # with the pauses it would be nearly twice
    assert min(a.seconds, b.seconds) >= 0.5 - 0.02 * max(a.pauses, b.pauses)


def test_a_backend_that_sleeps_is_not_paused():
    asleep, busy = in_turns({"asleep": "SELECT pg_sleep(0.45)", "busy": LONG})
    # It is on a CPU for a moment as it wakes.
    assert (asleep.pauses <= 1, busy.pauses >= 2) == (True, True)
    assert asleep.seconds >= 0.45


def test_a_backend_is_not_paused_while_its_workers_run():
    parallel = """ALTER FUNCTION spin PARALLEL SAFE;
        CREATE TABLE t WITH (fillfactor = 10, parallel_workers = 1) AS
          SELECT 0.001 + n * 1e-9 AS s FROM generate_series(1, 900) n;
        SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0"""
    statements = {"parallel": "SELECT sum(spin(s)) FROM t", "serial": LONG}
    helped, alone = in_turns(statements, prepare=parallel)
    # The leader may go on alone for a moment, once its worker has ended.
    assert (helped.row, helped.pauses <= 1, alone.pauses >= 2) == (["900"], True, True)


def test_an_arm_that_fails_or_times_out_between_turns_leaves_the_others_going():
    statements = {
        "fails": second_time("spin(0.3)", "1 / (spin(0.3) - 1)"),
        "endless": second_time("spin(0.3)", "spin(600)"),
        "sound": LONG,
    }
    fails, endless, sound = in_turns(statements, timeout=3, may_fail=True)
    assert [each.status for each in (fails, endless, sound)] == ["error", "timeout", "ok"]
    assert (endless.seconds, endless.pauses > 0, fails.pauses > 0) == (3, True, True)
    assert "division by zero" in fails.error


def test_an_arm_that_fails_or_times_out_in_its_warm_up_leaves_the_others_going():
    statements = {"fails": "SELECT 1 / (spin(0.1) - 1)", "endless": "SELECT spin(600)", "ok": LONG}
    fails, endless, sound = in_turns(statements, timeout=3, may_fail=True)
    assert [each.status for each in (fails, endless, sound)] == ["error", "timeout", "ok"]
    assert (endless.seconds, endless.pauses, sound.executions) == (3, 0, 1)


@pytest.mark.parametrize("may_pause", [True, False])
def test_warm_ups_overlap_only_if_they_may_pause(may_pause):
    require(len(os.sched_getaffinity(0)) > 1, "needs two CPUs")
    logged = """WITH now AS (INSERT INTO log
        SELECT statement_timestamp(), clock_timestamp() FROM pg_sleep(0.5)) TABLE log"""
    table = "CREATE TABLE log (began timestamptz, ended timestamptz)"
    a, b = in_turns({"a": logged, "b": logged}, prepare=table, may_pause=may_pause)
    assert (len(a.row), len(b.row)) == (2, 2)  # one warm-up each
    assert (max(a.row[0], b.row[0]) < min(a.row[1], b.row[1])) == may_pause


def test_a_timeout_does_not_count_the_pauses():
    """Together the arms take longer than the timeout, and none does alone."""
    samples = in_turns(dict.fromkeys("abcdef", LONG), timeout=2)
    assert [each.status for each in samples] == ["ok"] * 6


STOPPED = f"""
@study.rounds(side=["a", "b"], seconds=0.01)
def work(trial, side):
    with trial.postgres(versions[0]) as pg:
        pg.execute({SPIN + "; CREATE SEQUENCE runs"!r})
        yield pg.in_rounds("q", {second_time("spin(0.3)", "spin(600)")!r}, may_pause=True)

study.finish()
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_stopped_leaves_no_paused_backend(how, tmp_path, own_cache):
    cache = own_cache()
    notebook = write_notebook(tmp_path / "stopped.ipynb", 'versions: Versions = ["18"]', STOPPED)

    def one_is_paused():
        return psutil.STATUS_STOPPED in [each.info["status"] for each in servers_under(cache)]

    with subprocess.Popen([*PGSTUDY, "run", notebook], stderr=subprocess.DEVNULL) as command:
        try:
            wait_for(one_is_paused)
            [kernel] = psutil.Process(command.pid).children()
            os.kill(kernel.pid, how)
            wait_for(lambda: not servers_under(cache), seconds=20)
            assert command.wait(60) != 0
        finally:
            command.kill()
