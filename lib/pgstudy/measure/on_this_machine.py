"""Run an experiment's blocks on this machine."""

from collections.abc import Generator

from pgstudy.measure.experiment import Experiment
from pgstudy.measure.stopping import StoppingRule
from pgstudy.measure.workspace import machine_to_ourselves
from pgstudy.store.journal import Change


def run_blocks(
    experiment: Experiment, stopping: StoppingRule
) -> Generator[list[Change], None, None]:
    """Yield each trial as it ends. The caller stores it, and adds it to the stopping."""
    with machine_to_ourselves(experiment.purpose, experiment.locations) as workspace:
        for block in range(1, experiment.design.most_blocks + 1):
            if stopping.reason_to_stop():
                return
            yield from experiment.run_block(workspace, block, stopping.done)
