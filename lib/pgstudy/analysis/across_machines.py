"""One study's claims in runs from several machines, and their mean."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pgstudy.analysis import units, values
from pgstudy.analysis.cell import Point
from pgstudy.analysis.values import Value
from pgstudy.store import runs, transfer
from pgstudy.store.database import Store

__all__ = ["pooled", "read_export"]


def read_export(path: str) -> dict[str, Any]:
    """An exported run's `study`, `parameters`, `machine` and `claims`. The store stays as it is."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        run = runs.find(store, transfer.import_run(store, Path(path))[0])
        claims = store.select("FROM claims LEFT JOIN published_figures USING (run_id, claim)")
    host, machine = next(iter(run.machines.items()), ("", {}))
    about = {"run_id": run.run_id, "study": run.study, "parameters": run.public_parameters}
    return about | {"host": host, "machine": machine, "claims": claims}


def pooled(by_machine: Sequence[Sequence[float]]) -> Value:
    """The typical ratio, from each machine's runs. Machines take the place of blocks.

    Each counts once, however narrow its own interval, as they differ by far more than those.
    """
    means = [math.exp(np.log(ratios).mean()) for ratios in by_machine if ratios]
    return values.of_rows([], [((), n, Point(mean)) for n, mean in enumerate(means)], units.RATIO)
