"""One experiment's stored samples and facts, as tables."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgstudy.analysis.ratios import LOWER_BOUND, Ratio, mean_of, ratio
from pgstudy.store.database import Store

# Always there as columns, so that a figure's code runs on a system that can't count them.
USUAL_METRICS = ("user_s", "system_s", "read_bytes", "write_bytes", "wal_bytes")


def _parsed(texts: pd.Series) -> list[Any]:
    return list(json.loads(f"[{','.join(texts)}]"))


def _matches(frame: pd.DataFrame, wanted: Mapping[str, Any]) -> Any:
    chosen = np.ones(len(frame), dtype=bool)
    for column, value in wanted.items():
        chosen &= (
            frame[column].isin(value if isinstance(value, list | tuple) else [value]).to_numpy()
        )
    return chosen


class Results:
    """What `study.measure` leaves in place of the measuring function.

    It reads the store on first use, so that measuring goes on while another program holds it.
    """

    def __init__(self, store: Store, run_id: str, name: str, axes: Sequence[str]) -> None:
        self.name = name
        self._store = store
        self._run_id = run_id
        self._axes = list(axes)

    def _read(self, table: str, order: str) -> pd.DataFrame:
        """The table's rows, with a column for each axis, in the order of the grid."""
        with self._store.reading() as database:
            rows = database.execute(
                f"""SELECT t.* EXCLUDE (run_id, experiment) FROM {table} t
                    LEFT JOIN (SELECT unnest(list) AS arm, generate_subscripts(list, 1) AS place
                               FROM (SELECT from_json(arms, '["VARCHAR"]') AS list FROM experiments
                                     WHERE run_id = $1 AND experiment = $2)) grid
                      ON grid.arm = t.arm::VARCHAR
                    WHERE run_id = $1 AND experiment = $2 ORDER BY place, {order}""",
                [self._run_id, self.name],
            ).df()
        axes = pd.DataFrame(_parsed(rows["arm"]), columns=self._axes, index=rows.index)
        rows = rows.rename(columns={"version": "release"})
        return axes.drop(columns=rows.columns, errors="ignore").join(rows)

    @cached_property
    def _samples(self) -> pd.DataFrame:
        rows = self._read("samples", "block, ordinal").drop(columns="ordinal")
        metrics = pd.DataFrame(_parsed(rows.pop("metrics")), index=rows.index)
        metrics = metrics.reindex(columns=list(dict.fromkeys([*USUAL_METRICS, *metrics])))
        return rows.join(metrics.drop(columns=rows.columns, errors="ignore"))

    @cached_property
    def _facts(self) -> pd.DataFrame:
        return self._read("facts", "block, ordinal")

    @cached_property
    def _trials(self) -> pd.DataFrame:
        return self._read("trials", "block")

    @cached_property
    def _plan(self) -> dict[str, Any]:
        """The number of `arms` and `blocks` that were asked for, and why it `stopped` early."""
        return self._store.select(
            "SELECT json_array_length(arms) AS arms, blocks, stopped, workload FROM experiments"
            " WHERE run_id = ? AND experiment = ?",
            [self._run_id, self.name],
        )[0]

    def samples(self, *metrics: str, **where: Any) -> pd.DataFrame:
        """One row per timed step, with a column for each axis and metric.

        Each keyword keeps the rows with that value, or with one of a list of values. The named
        `metrics` are columns even when no sample has them.
        """
        rows = self._samples[_matches(self._samples, where)]
        return rows.reindex(columns=list(dict.fromkeys([*rows, *metrics])))

    def facts(self, name: str, /, *fields: str, **where: Any) -> pd.DataFrame:
        """The facts of that name: the axes, `block`, and `value` or else the named fields."""
        rows = self._facts[_matches(self._facts, {"name": name, **where})]
        values = _parsed(rows["value"])
        rows = rows[[*self._axes, "block"]].reset_index(drop=True)
        if fields:
            return rows.join(pd.DataFrame(values, columns=list(fields)))
        return rows.assign(value=pd.Series(values, dtype=object))

    def per_block(self, metric: str = "seconds", **where: Any) -> pd.Series:
        """One arm's value in each block: of one `step`, or summed over several.

        A block that lacks a step or has an invalid one has no value. Timeouts count at their
        lower bound, which any ratio of the series takes into account.
        """
        frame = self._samples
        chosen = _matches(frame, where)
        if metric not in frame or not chosen.any():
            return pd.Series(dtype=float)
        rows = frame.loc[chosen, ["arm", "block", "step", "status", metric]]
        if rows["arm"].nunique() > 1:
            raise ValueError(
                f"{where} matches several arms. Give a value for each of {self._axes}."
            )
        valid = (rows["status"] != "error").to_numpy()
        values = np.where(valid, rows[metric].to_numpy(dtype=float), np.nan)
        blocks, place, steps = np.unique(rows["block"], return_inverse=True, return_counts=True)
        sums = np.bincount(place, weights=values)
        wanted = where.get("step")
        whole = steps >= max(steps.max(), len(wanted) if isinstance(wanted, list | tuple) else 1)
        found = pd.Series(sums, index=blocks)[whole].dropna()
        found.attrs[LOWER_BOUND] = bool((rows["status"] == "timeout").any())
        return found

    def ratio(
        self,
        numerator: Mapping[str, Any],
        denominator: Mapping[str, Any],
        metric: str = "seconds",
        **both: Any,
    ) -> Ratio:
        """One arm or step over another, paired by block. Keywords apply to both sides."""
        return ratio(
            self.per_block(metric, **{**both, **numerator}),
            self.per_block(metric, **{**both, **denominator}),
        )

    def mean(self, metric: str = "seconds", **where: Any) -> float:
        """The geometric mean over blocks (the plain mean if any is zero), or else NaN."""
        return mean_of(self.per_block(metric, **where)).estimate


def of_run(store: Store, run_id: str) -> list[Results]:
    experiments = store.select(
        "SELECT experiment, arms FROM experiments WHERE run_id = ? ORDER BY ordinal", [run_id]
    )
    return [
        Results(store, run_id, row["experiment"], list(json.loads(json.loads(row["arms"])[0])))
        for row in experiments
    ]
