"""An experiment: a measuring function, run for every arm in randomised blocks."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pgstudy import arms
from pgstudy.arms import Combination
from pgstudy.errors import InputError
from pgstudy.measure import trials_together
from pgstudy.measure.step_lengths import StepLengths
from pgstudy.measure.trial import Trial, outcome_of, rows_of
from pgstudy.measure.workspace import Workspace
from pgstudy.store.journal import Change


@dataclass(frozen=True)
class Design:
    """What a notebook asks for. With `blocks` 0, it goes on until precision or time stops it.

    `rounds_s` is how long each step is measured on each arm in a block, or 0 for no rounds. If it
    is `fitted`, each step gets a length of its own around that.
    """

    name: str
    function: Callable[..., Any]
    arms: list[Combination]
    blocks: int
    compared: Sequence[str] = ()
    rounds_s: float = 0
    fitted: bool = False

    def __post_init__(self) -> None:
        if (trials := len(self.arms) * self.blocks) > arms.MAX_TRIALS:
            raise InputError(
                f"{self.name} would have {trials:,} trials, and the limit is "
                f"{arms.MAX_TRIALS:,}. Give fewer blocks or arms."
            )

    @property
    def sets(self) -> list[list[Combination]]:
        return arms.in_sets(self.arms, self.compared)

    @property
    def most_blocks(self) -> int:
        return self.blocks or min(arms.MAX_BLOCKS, arms.MAX_TRIALS // len(self.arms))


@dataclass(frozen=True)
class Experiment:
    """All that a machine needs to run a block, so it can be sent to another one."""

    run_id: str
    design: Design
    seed: int
    locations: Mapping[str, str]

    @property
    def purpose(self) -> str:
        return f"the experiment {self.design.name} of run {self.run_id}"

    def run_block(
        self, workspace: Workspace, block: int, done: Container[tuple[int, str]] = ()
    ) -> Iterator[list[Change]]:
        """Run the block's trials that are not done. Those of the same rounds end together."""
        design, sets = self.design, self.design.sets
        for number in arms.in_block_order(list(range(len(sets))), self.seed, design.name, block):
            name = f"{design.name} {number}" if len(sets) > 1 else design.name
            if not design.rounds_s:
                for arm in arms.in_block_order(sets[number], self.seed, name, block):
                    if (block, arms.key(arm)) not in done:
                        yield self._alone(workspace, arm, block)
            elif (block, arms.key(sets[number][0])) not in done:
                yield self._together(workspace, sets[number], name, block)

    def _together(
        self, workspace: Workspace, together: list[Combination], name: str, block: int
    ) -> list[Change]:
        design, started = self.design, workspace.clock()
        lengths = workspace.once(("lengths", name), lambda: StepLengths(design.rounds_s))
        seed = f"{self.seed} {name} {block}"
        trials = trials_together.run(workspace, design.function, together, block, lengths, seed)
        seconds = workspace.clock() - started
        # With a fixed number of blocks, shorter ones would only widen the intervals. And arms that
        # ran in groups have no rounds in common.
        if design.fitted and not design.blocks and len(trials) == len(together):
            samples = {trial.arm: trial.samples for trial in trials}
            lengths.learn([(key, samples[key]) for key in map(arms.key, together)], seconds)
        return self._changes(trials, seconds)

    def _alone(self, workspace: Workspace, arm: Combination, block: int) -> list[Change]:
        trial, started = Trial(workspace, block, arms.key(arm)), workspace.clock()
        with outcome_of(trial):
            self.design.function(trial, **arm)
        return self._changes([trial], workspace.clock() - started)

    def _changes(self, trials: list[Trial], seconds: float) -> list[Change]:
        changes = []
        for arm in dict.fromkeys(trial.arm for trial in trials):
            key = {"run_id": self.run_id, "experiment": self.design.name}
            own = [trial for trial in trials if trial.arm == arm]
            place = key | {"block": own[0].block, "arm": arm}
            changes.append(Change(place, rows_of(own, seconds / len(trials), place)))
        return changes
