"""`pgstudy question`: from what a server logged to a parameter file."""

import bz2
import json
import lzma

import pytest
from support import refusal

from pgstudy.commands import question
from pgstudy.parameters import files
from pgstudy.postgres import lexer

pytestmark = pytest.mark.quick
FIRST, SECOND = "LOG:  duration: 1.5 ms  statement: DELETE FROM loans", "WHERE id = 9"
SYSLOG = "Mar  2 10:00:02 db postgres[{}]: [8-{}] "
FRAMES = {
    "stderr": [FIRST, f"\t{SECOND}"],
    "syslog, interleaved": [
        SYSLOG.format(41, 1) + FIRST,
        SYSLOG.format(77, 1) + "LOG:  checkpoint starting: time",
        "Mar  2 10:00:02 db cron[5]: a line of another program",
        SYSLOG.format(41, 2) + f"#011{SECOND}",
    ],
    "syslog, a long line": [SYSLOG.format(41, 1) + FIRST, SYSLOG.format(41, 2) + f" {SECOND}"],
    "journal": [SYSLOG.format(41, 1) + FIRST, SYSLOG.format(41, 2) + " " * 8 + SECOND],
    "container": [
        f"2025-03-02T04:10:11.1Z stderr P {FIRST[:-3]}",
        "2025-03-02T04:10:11.1Z stderr F ans",
        f"2025-03-02T04:10:11.2Z stderr F \t{SECOND}",
    ],
    "docker": [
        json.dumps({"log": f"{line}\n", "stream": "stderr"}) for line in (FIRST, f"\t{SECOND}")
    ],
    "operator": [
        json.dumps({"record": {"error_severity": "LOG", "message": f"{FIRST[6:]}\n{SECOND}"}})
    ],
    "csvlog": [
        f'2025-03-02 04:10:11 UTC,"a","d",7,,67c3d9a3.7,1,,,3/1,0,LOG,00000,"{FIRST[6:]}',
        f'{SECOND}",,,,,',
    ],
}


def queries_of(content, folder):
    (folder / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    question.write([str(folder / "log")], folder / "q.yaml", [], ["15", "18"], 30)
    return list(files.read(folder / "q.yaml")["queries"].values())


@pytest.mark.parametrize("pack", [bytes, bz2.compress, lzma.compress])
@pytest.mark.parametrize("frame", FRAMES)
def test_a_statement_is_whole_in_every_frame(frame, pack, tmp_path):
    [entry] = queries_of(pack("\n".join([*FRAMES[frame], ""]).encode()), tmp_path)
    assert (entry["sql"], entry["values"]) == ("DELETE FROM loans WHERE id = $1", [["9"]])


def test_a_statement_that_lost_a_part_is_left_out(tmp_path):
    (tmp_path / "log").write_text(
        f"{SYSLOG.format(4, 1)}{FIRST}\n{SYSLOG.format(4, 3)}#011RETURNING id\n"
    )
    said = refusal("question", tmp_path / "log", "--versions", "15,18", "--out", tmp_path / "q")
    assert "There is no query" in said


def test_every_constant_becomes_a_private_value_but_a_columns_number(tmp_path):
    sql = "SELECT a, 7 FROM t WHERE mail = $1 AND card <> 4000123456789017 GROUP BY 1, 2 "
    sql += "ORDER BY 2 DESC"
    log = f"LOG:  execute <unnamed>: {sql}\nDETAIL:  parameters: $1 = 'x'\n"
    [entry] = queries_of(log, tmp_path)
    assert entry["sql"] == sql.replace("4000123456789017", "$3").replace("7", "$2")
    assert entry["values"] == [["'x'", "7", "4000123456789017"]]


def test_a_negative_constant_stays_a_number():
    assert lexer.with_constants("SELECT 5-$1, $1::text", ["-3"]) == "SELECT 5-(-3), (-3)::text"


def test_what_it_writes_fits_in_a_parameter_file(tmp_path):
    inserts = (f"LOG:  statement: INSERT INTO t VALUES ('{n}{'x' * 90_000}')\n" for n in range(20))
    huge = f"LOG:  statement: SELECT '{'x' * 2_000_000}'\n"
    [entry] = queries_of("".join([*inserts, huge]), tmp_path)
    assert (entry["calls"], len(entry["values"])) == (20, 10)
