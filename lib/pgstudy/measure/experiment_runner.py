"""Carry an experiment through: measure what is missing, and store each trial as it ends."""

import json
from collections.abc import Mapping
from contextlib import closing
from functools import partial

from filelock import FileLock, Timeout

from pgstudy import arms, intervals, progress, workbench
from pgstudy.errors import RunError
from pgstudy.fingerprint import fingerprint, unreadable_in
from pgstudy.measure import on_dask, on_this_machine, reuse, run_start
from pgstudy.measure.experiment import Design, Experiment
from pgstudy.measure.stopping import Limits, StoppingRule
from pgstudy.store import runs
from pgstudy.store.database import Store
from pgstudy.store.journal import Change
from pgstudy.store.runs import Run


def workload_of(design: Design) -> str:
    parts = [design.function, [arms.key(arm) for arm in design.arms], design.blocks]
    return fingerprint(*parts, *filter(None, [design.compared, design.rounds_s]))


class ExperimentRunner:
    def __init__(self, store: Store, run: Run, *, resumed: bool, scheduler: str) -> None:
        # Each experiment's part of the budget, in the order in which they run.
        self.shares: Mapping[str, float] = {}
        self._store = store
        self._run = run
        self._resumed = resumed
        self._scheduler = scheduler
        self._begun: list[str] = []
        self._cut_short: set[str] = set()
        self._spent_s: dict[str, float] = {}

    def _store_run(self) -> None:
        """Not before the first experiment, so that refused input leaves no run behind."""
        self._store.write(run_start.first_changes(self._run, here=not self._scheduler))
        if not (self._begun or self._resumed):
            run_start.keep_notebook(self._run)

    def adopt(self, source: Run, experiments: list[str]) -> None:
        """Take these over from an earlier run, as they have not changed."""
        self._store_run()
        self._store.write(reuse.copies(self._store, source, self._run.run_id, experiments))
        self._begun = experiments

    def finish(self) -> None:
        if self._cut_short:
            raise RunError(
                f"{min(self._cut_short)} was cut short. Run its cell again to go on with it."
            )
        self._store_run()
        self._run.finished_at = runs.now()
        self._store.write([self._run.as_change()])

    def run_experiment(self, design: Design) -> None:
        # Whoever resumes a run that is still going must not measure its trials a second time.
        lock = FileLock(workbench.report_folder(self._run.run_id) / ".measuring")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress.say(
                "Waiting: this run is still going elsewhere. `render_only` shows it as it stands."
            )
            lock.acquire()
        try:
            self._cut_short.add(design.name)
            self._run_to_the_end(design)
            self._cut_short.remove(design.name)
        finally:
            lock.release()

    def _limits(self, design: Design) -> Limits:
        """An experiment gets its share of the time that the earlier ones have left."""
        precision = self._run.parameters["precision"]
        budget_s = self._run.parameters["budget_minutes"] * 60
        if not (budget_s and self.shares.get(design.name)):
            return Limits(design.blocks, precision, budget_s)
        names = list(self.shares)
        place = names.index(design.name)
        left_s = budget_s - sum(s for name, s in self._spent_s.items() if name != design.name)
        part = self.shares[design.name] / sum(self.shares[name] for name in names[place:])
        return Limits(design.blocks, precision, max(left_s * part, 1), intervals.NO_INTERVAL_BELOW)

    def _run_to_the_end(self, design: Design) -> None:
        run, name = self._run, design.name
        stopping = StoppingRule(
            [list(map(arms.key, same)) for same in design.sets], self._limits(design)
        )
        workload = workload_of(design)
        # A new run needs nothing from the store, so it measures even while that is held.
        if self._resumed or name in self._begun:
            self._recall(design, workload, stopping)
        self._store_run()
        if name not in self._begun:
            self._begun.append(name)
        described = partial(
            Change.of_row,
            "experiments",
            {"run_id": run.run_id, "experiment": name},
            ordinal=self._begun.index(name),
            arms=list(map(arms.key, design.arms)),
            blocks=design.blocks,
            workload=workload,
        )
        self._store.write([described()])
        planned = len(design.arms) * design.most_blocks
        if len(stopping.done) < planned and not stopping.reason_to_stop():
            # Beside those with a share, an experiment without one is meant to be short.
            timed = not self.shares or name in self.shares
            progress.say(_cost(design, self._limits(design).budget_s * timed))
            self._measure(
                Experiment(run.run_id, design, run.parameters["seed"], run.locations), stopping
            )
        self._spent_s[name] = stopping.spent_s
        early = len(stopping.done) < planned
        self._store.write([described(stopped=stopping.reason_to_stop() if early else None)])

    def _recall(self, design: Design, workload: str, stopping: StoppingRule) -> None:
        def stored(table: str) -> list[dict[str, object]]:
            query = f"SELECT * FROM {table} WHERE run_id = ? AND experiment = ?"
            return self._store.select(query, [self._run.run_id, design.name])

        trials = stored("trials")
        if trials and stored("experiments")[0]["workload"] != workload:
            why = (
                f"can't be shown to be the same: it uses {unreadable}, whose content can't be read"
                if (unreadable := unreadable_in(design.function))
                else "has changed: its code, its arms, a value that it uses, or the release of "
                "Python"
            )
            raise run_start.refuse_resume(self._run, f"the workload of {design.name!r} {why}")
        stopping.add(trials, stored("samples"))

    def _measure(self, experiment: Experiment, stopping: StoppingRule) -> None:
        if self._scheduler:
            batches = on_dask.run_blocks(experiment, stopping, self._scheduler)
        else:
            batches = on_this_machine.run_blocks(experiment, stopping)
        name, total = experiment.design.name, stopping.expected_trials()
        try:
            with progress.bar(name, total, len(stopping.done)) as bar, closing(batches):
                for changes in batches:
                    self._store.write(changes, more_soon=True)
                    for change in changes:
                        stopping.add(change.rows.get("trials", ()), change.rows.get("samples", ()))
                        _announce_failures(change)
                    bar.total = (
                        len(stopping.done)
                        if stopping.reason_to_stop()
                        else stopping.expected_trials()
                    )
                    bar.update(len(stopping.done) - bar.n)
                    progress.tell_listeners(str(bar))
        except KeyboardInterrupt:
            raise RunError(
                "Interrupted. Every finished trial is kept. To resume, set the parameter `run` "
                f"to {self._run.run_id!r} (or 'latest') and run the notebook again. In "
                "JupyterLab, Run All is enough."
            ) from None


def _cost(design: Design, budget_s: float) -> str:
    count, blocks = len(design.arms), design.blocks
    size = f", {count * blocks:,} trial{'s' if count * blocks > 1 else ''}" if blocks else ""
    if budget_s:
        size += f"{' at most' if blocks else ''}, for up to about {budget_s / 60:.2g} min"
    elif not blocks:
        size += ", for up to a minute a comparison and ten in all, or three blocks"
    return f"Measuring {design.name}: {count:,} arm{'s' if count > 1 else ''}{size}"


def _announce_failures(change: Change) -> None:
    reasons = [row["reason"] for row in change.rows.get("trials", ()) if row["status"] == "error"]
    invalid = [
        f"{row['step']}: {json.loads(row['metrics'])['error']}"
        for row in change.rows.get("samples", ())
        if row["status"] == "error"
    ]
    for reason in reasons or invalid:
        progress.say(f"FAILED ({arms.describe(change.key['arm'])}): {reason}")
