"""Compare two runs, or two machines of one run. Their samples share no blocks to pair by."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from scipy import special

from pgstudy.analysis.units import times
from pgstudy.intervals import ALPHA, NO_INTERVAL_BELOW
from pgstudy.store import runs
from pgstudy.store.database import Store

# A run's id and a machine's label.
Side = tuple[str, str]


def ratios(store: Store, first: Side, second: Side) -> list[dict[str, Any]]:
    """Second over first, for each arm and step that both have, with Welch's interval."""
    rows = store.select(
        """WITH blocks AS (
               SELECT run_id, host, experiment, arm::VARCHAR AS arm, step, block,
                      avg(seconds) AS time, bool_or(status = 'timeout') AS is_bound
               FROM samples
               WHERE status <> 'error' AND seconds > 0 AND run_id IN ($1, $3) GROUP BY ALL),
           logs AS (
               SELECT run_id, host, experiment, arm, step, count(*) AS n,
                      avg(ln(time)) AS mean, var_samp(ln(time)) / count(*) AS error,
                      bool_or(is_bound) AS timed_out
               FROM blocks GROUP BY ALL)
           SELECT experiment, arm, step, a, b FROM logs a JOIN logs b USING (experiment, arm, step)
           WHERE a.run_id = $1 AND a.host = $2 AND b.run_id = $3 AND b.host = $4
           ORDER BY 1, 2, 3""",
        [*first, *second],
    )
    return [
        {name: row[name] for name in ("experiment", "arm", "step")}
        | {"first, s": math.exp(row["a"]["mean"]), "second, s": math.exp(row["b"]["mean"])}
        | {"second / first": _unpaired(row["a"], row["b"])}
        for row in rows
    ]


def _unpaired(a: Mapping[str, Any], b: Mapping[str, Any]) -> str:
    difference = b["mean"] - a["mean"]
    ratio = f"{times(math.exp(difference))}×"
    if a["timed_out"] and b["timed_out"]:
        return "unknown (timed out)"
    if a["timed_out"] or b["timed_out"]:
        return f"at {'most' if a['timed_out'] else 'least'} {ratio} (timed out)"
    if min(a["n"], b["n"]) < NO_INTERVAL_BELOW or not (variance := a["error"] + b["error"]):
        return f"{ratio} (no interval)"
    freedom = variance**2 / sum(side["error"] ** 2 / (side["n"] - 1) for side in (a, b))
    reach = special.stdtrit(freedom, 1 - ALPHA / 2) * math.sqrt(variance)
    low, high = (times(math.exp(difference + shift)) for shift in (-reach, reach))
    return f"{ratio} ({low} to {high})"


def differences(store: Store, first: Side, second: Side) -> list[dict[str, str]]:
    """Everything recorded about the two set-ups that is not the same."""
    a, b = (dict(_flat("", _setup(store, *side))) for side in (first, second))
    return [
        {"what": name, "first": a.get(name, ""), "second": b.get(name, "")}
        for name in a | b
        if a.get(name) != b.get(name)
    ]


def _setup(store: Store, run_id: str, host: str) -> dict[str, Any]:
    run = runs.find(store, run_id)
    settings: dict[str, set[str]] = {}
    query = "SELECT DISTINCT settings FROM trials WHERE run_id = ? AND host = ?"
    for row in store.select(query, [run_id, host]):
        for name, value in json.loads(row["settings"]).items():
            settings.setdefault(name, set()).add(value)
    return {
        "study": run.study,
        "machine": run.machines.get(host, {}),
        "build": run.builds,
        "parameter": run.public_parameters,
        "setting": {name: " / ".join(sorted(values)) for name, values in settings.items()},
        "library": run.libraries,
    }


def _flat(prefix: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flat(f"{prefix} {name}".strip(), inner)
    else:
        yield prefix, str(value)
