"""Run an experiment's blocks on the workers of a Dask cluster, each block on one machine."""

import logging
from collections.abc import Generator
from itertools import chain
from typing import Any

from pgstudy.errors import InputError, RunError
from pgstudy.measure.experiment import Experiment
from pgstudy.measure.run_start import this_machine
from pgstudy.measure.stopping import StoppingRule
from pgstudy.measure.workspace import machine_to_ourselves
from pgstudy.progress import say
from pgstudy.store.journal import Change

CONNECT_TIMEOUT_S = 10


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "A scheduler needs Dask. Install the extra: pip install '.[dask]' in the clone."
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_S)
    except (OSError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, and give "
            "the address that it prints."
        ) from None


def _run_block(experiment: Experiment, block: int) -> list[Change]:
    """On a worker. The machine's turn keeps two workers of one machine apart."""
    with machine_to_ourselves(experiment.purpose, experiment.locations) as workspace:
        return [this_machine(experiment.run_id), *chain(*experiment.run_block(workspace, block))]


def run_blocks(
    experiment: Experiment, stopping: StoppingRule, address: str
) -> Generator[list[Change], None, None]:
    """Yield each whole block as it ends. Dask runs a lost worker's block again elsewhere."""
    blocks = range(1, experiment.design.most_blocks + 1)
    waiting = [block for block in blocks if not stopping.has_block(block)]
    with connect(address) as client:
        from distributed import KilledWorker, wait

        if not client.nthreads():
            say(f"Waiting for a worker to join the scheduler at {address}.")
        running: set[Any] = set()
        while True:
            # One block per worker, so that stopping early wastes little.
            while waiting and len(running) < max(1, len(client.nthreads())):
                if stopping.reason_to_stop():
                    waiting.clear()
                else:
                    running.add(client.submit(_run_block, experiment, waiting.pop(0), pure=False))
            if not running:
                return
            ended, running = wait(running, return_when="FIRST_COMPLETED")
            for future in ended:
                try:
                    yield future.result()
                except KilledWorker:
                    raise RunError("One block lost worker after worker. See their logs.") from None
