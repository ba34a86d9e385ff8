"""Execute a real notebook in this process, with made-up trials in place of servers."""

import random
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import nbformat
from support import REPOSITORY

from pgstudy.errors import ServerCrashed
from pgstudy.host import machine_lock
from pgstudy.measure import run_start
from pgstudy.open_run import OpenRun
from pgstudy.postgres import releases
from pgstudy.present import blocks, show, to_text
from pgstudy.study import Study


def with_fault(plant, experiment, fault, is_victim):
    def work(trial, **arm):
        hit = fault if is_victim(experiment, arm) and experiment != "planning" else ""
        if hit == "skip":
            trial.skip("it can't run here")
        plant(trial, experiment.removesuffix(" survey"), SimpleNamespace(**arm))
        for sample in trial.samples:
            sample.seconds *= random.Random(f"{arm}{sample.step}{trial.block}").uniform(
                0.995, 1.005
            )
            sample.status = "timeout" if hit == "timeout" else "ok"
            sample.seconds *= not (hit == "zero" and trial.block == 2)
        if hit == "crash" and trial.block == 2:
            trial.samples.clear()
            raise ServerCrashed("the server crashed")

    return work


def render(monkeypatch, path, plant, parameters, fault="", is_victim=lambda experiment, arm: False):
    """`plant(trial, experiment, arm)` adds a trial's samples. Returns what the notebook said."""
    shown, run_experiment = [], OpenRun.run_experiment

    def planted(open_run, design, *arguments, **options):
        function = with_fault(plant, design.name, fault, is_victim)
        return run_experiment(
            open_run, replace(design, function=function, rounds_s=0), *arguments, **options
        )

    monkeypatch.setattr(OpenRun, "run_experiment", planted)
    monkeypatch.setattr(Study, "require_disk", lambda *arguments, **options: None)
    monkeypatch.setattr(Study, "probe_device", lambda study: None)
    monkeypatch.setattr(releases, "resolve", lambda wanted: f"{wanted}.0")
    monkeypatch.setattr(run_start, "install", lambda *arguments, **options: None)
    monkeypatch.setattr(machine_lock, "held", lambda purpose: nullcontext())
    monkeypatch.setattr(show, "emit", shown.append)
    monkeypatch.setattr(show, "figure", lambda drawn, alt: None)
    namespace = {"In": []}
    for cell in nbformat.read(REPOSITORY / path, as_version=4).cells:
        tags = cell.metadata.get("tags", ())
        if cell.cell_type == "code" and "explore" not in tags:
            namespace["In"].append(cell.source)
            exec(cell.source, namespace)
            namespace |= parameters if "parameters" in tags else {}
    texts = [to_text.fragment(b, 10_000) for b in shown if not isinstance(b, blocks.Code)]
    return SimpleNamespace(
        lead=next(block.text for block in shown if isinstance(block, blocks.Lead)),
        text="\n".join(texts),
        claims=namespace["study"]._claims,
    )
