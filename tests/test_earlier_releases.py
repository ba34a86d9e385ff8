"""The first release's notebooks still run, and what they stored renders with today's.

Never replace a file in tests/data: add one for each new format.
"""

import re
import shutil
import zipfile

import duckdb
import pytest
from support import REPOSITORY, STUDIES, cli, query, report_of

from pgstudy import Study
from pgstudy.store import runs, schema
from pgstudy.store.database import Store

DATA = REPOSITORY / "tests/data"
MARK = "marked-7f3a"
# A sentence of each stored run's opening, by today's notebook.
STORED = {
    "calibrate": "resolving 2% takes about",
    "compare": "Of 3 queries on no index scans, against default",
    "copy_freeze": "With FREEZE, pgbench's vacuum phase at scale 1",
    "single_client": "the speed of the whole-table steps is",
    "tpch_archaeology": "9.5",
    "autovacuum_gap": "On 18, a cold autoanalyze took",
    "analyze_prefetch": "a cold ANALYZE on 14 runs",
    "logs": "This log looks healthy",
    "a dump": "q: against a, b is",
}


@pytest.mark.parametrize("study", STUDIES)
def test_a_notebook_of_the_first_release_runs_unchanged(study, tmp_path, data):
    shutil.unpack_archive(DATA / "format-1-notebooks.zip", tmp_path)
    notebook = tmp_path / f"notebooks/{study}.ipynb"
    done = cli("run", notebook, "--preset", "smoke", "-p", "blocks", "1", cwd=tmp_path)
    assert report_of(done).with_name("measured.ipynb").read_bytes() == notebook.read_bytes()
    assert re.search(r"(?m)^- \w", done.stdout) or study == "calibrate"
    assert query(data, "SELECT DISTINCT status FROM timings") == [("ok",)]


@pytest.mark.parametrize("name", STORED)
def test_a_run_of_format_1_renders_and_publishes_with_no_server_and_no_leak(
    name, tmp_path, data, room
):
    shutil.unpack_archive(DATA / "format-1-runs.zip", data)
    before = query(data, "FROM timings ORDER BY ALL")
    run_id = runs.listing(Store())[list(STORED).index(name)]["run_id"]
    done = cli(
        "publish", run_id, "--to", "text", "--out", tmp_path / "mail", env={"PGSTUDY_CACHE": room}
    )
    [export] = tmp_path.glob("mail/*/*.zip")
    post = " ".join(export.with_name("post.txt").read_text().split())
    assert STORED[name] in post.partition("The question")[0]
    assert not re.search(r"\b(nan|None)\b(?! was|[:,])", post)
    assert query(data, "FROM timings ORDER BY ALL") == before
    assert {path.name for path in room.glob("*/*")} <= {"CACHEDIR.TAG"}
    zipfile.ZipFile(export).extractall(tmp_path / "unpacked")
    shared = [
        str(duckdb.read_parquet(str(p)).fetchall()) for p in tmp_path.glob("unpacked/*.parquet")
    ]
    files = [*export.parent.iterdir(), *data.glob("reports/*/*.*")]
    assert MARK in str(query(data, "FROM runs"))
    assert MARK not in done.stderr + "".join(
        shared + [file.read_text(errors="replace") for file in files]
    )


@pytest.mark.quick
def test_a_store_and_a_journal_of_format_1_migrate_at_the_first_write(data):
    shutil.unpack_archive(DATA / "format-1-store.zip", data)
    before, stored = (
        query(data, "FROM timings ORDER BY ALL"),
        (data / "results.duckdb").read_bytes(),
    )
    assert Store().select("FROM executions") == []
    assert (data / "results.duckdb").read_bytes() == stored
    shutil.unpack_archive(DATA / "format-1-journal.zip", data)
    assert [run["samples"] for run in runs.listing(Store())] == [18, 4]
    assert query(data, "FROM format") == [(schema.FORMAT,)]
    assert query(data, "FROM timings WHERE study = 'analyze_prefetch' ORDER BY ALL") == before
    Study("new").finish()


@pytest.mark.parametrize("kind", ["store", "export"])
def test_format_2_opens_whole(kind, data):
    if kind == "store":
        shutil.unpack_archive(DATA / "format-2-store.zip", data)
    else:
        cli("import", DATA / "format-2-export.zip")
    counted = "SELECT count(*), count(DISTINCT (arm, block)) FROM executions"
    [(said,)] = query(
        data, "SELECT sum((metrics->>'executions')::int) FROM timings WHERE step = 'query'"
    )
    assert query(data, counted) == [(said, 6)]
    assert query(data, "SELECT count(*) FROM timings") == [(33,)]
