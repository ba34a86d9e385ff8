"""Does `compare` find a real difference, and keep quiet about none?"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import yaml
from common import PGSTUDY, Row

QUERY = "SELECT max(g % 7) FROM (SELECT generate_series(1, current_setting('my.rows')::int) g) s"
ROWS = 2_000_000
IDENTICAL_RUNS = 20


def _finding(folder: Path, extra_work: float, blocks: int, seed: int) -> str:
    rows = {"a": ROWS, "b": round(ROWS * (1 + extra_work))}
    arms = {name: {"version": "18", "settings": {"my.rows": n}} for name, n in rows.items()}
    parameters = {"arms": arms, "queries": {"q": QUERY}, "blocks": blocks, "seed": seed}
    (folder / "p.yaml").write_text(yaml.safe_dump(parameters))
    command = [PGSTUDY, "run", "compare", "-f", folder / "p.yaml"]
    said = " ".join(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    )
    return said.partition("- q: ")[2].partition(" its time")[0]


def compare(folder: Path) -> Iterator[Row]:
    planted = _finding(folder, 0.2, blocks=20, seed=1)
    yield Row("`compare` on 20% more work, in 20 blocks", "found", planted, "slower" in planted)
    said = [_finding(folder, 0, blocks=6, seed=seed) for seed in range(IDENTICAL_RUNS)]
    alarms = sum("slower" in text or "faster" in text for text in said)
    what = (
        f"Of {IDENTICAL_RUNS} runs with identical arms and 6 blocks, those that show a difference"
    )
    yield Row(what, "at most 3", str(alarms), alarms <= 3)
