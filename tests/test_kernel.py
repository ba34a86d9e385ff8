"""Editing the parameters and choosing Run All, in a real kernel that is set up as JupyterLab's."""

import os
from contextlib import contextmanager

import nbformat
from jupyter_client.manager import start_new_kernel
from support import PATIENCE_S, cli, query

from pgstudy.store import runs
from pgstudy.store.database import Store

MEASURE = """
@study.measure(side=["a"])
def work(trial, side):
    if trial.block == 3 and not os.path.exists("went on"):
        open("went on", "w").close()
        raise KeyboardInterrupt
    trial.add("step", 1)

study.finish()
"""


@contextmanager
def opened(name, folder, *cells):
    """Gives a Run All that takes lines to retype. Any `cells` replace those after the first."""
    cli("init", folder)
    path = folder / f"notebooks/{name}.ipynb"
    sources = [c.source for c in nbformat.read(path, as_version=4).cells if c.cell_type == "code"]
    if cells:
        last = next(n for n, source in enumerate(sources) if "from_notebook" in source)
        sources = [*sources[:last], sources[last].splitlines()[0], "import os", *cells]
    manager, client = start_new_kernel(
        cwd=path.parent, env=os.environ | {"JPY_SESSION_NAME": str(path)}
    )

    def run_all(*lines):
        said = []

        def keep(message):
            content = message["content"]
            said.extend([content.get("text", ""), content.get("evalue", "")])
            said.extend(content.get("data", {}).values())

        for source in sources:
            if "\nseed: int" in source:
                for line in lines:
                    name = line.split()[0].rstrip(":")
                    source = "\n".join(
                        line if old.startswith(f"{name}:") else old for old in source.split("\n")
                    )
            reply = client.execute_interactive(source, output_hook=keep, timeout=PATIENCE_S)
            if reply["content"]["status"] != "ok":
                break
        return "".join(map(str, said))

    try:
        yield run_all
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def stored():
    return [(run["state"], run["trials"]) for run in runs.listing(Store())]


def test_edits_that_are_typed_plainly_count_and_an_interrupted_new_run_goes_on(tmp_path):
    with opened("analyze_prefetch", tmp_path, MEASURE) as run_all:
        assert "PostgreSQL 99 is not on offer" in run_all('versions = ["99"]')
        edits = ['versions = ["18"]', "blocks = 6", 'run = "new"']
        assert "Interrupted" in run_all(*edits)
        assert stored() == [("unfinished", 2)]
        assert "resumed now" in run_all(*edits)
        assert stored() == [("finished", 6)]
        assert "measured now" in run_all(*edits)
        said = run_all('run = "latest"', "scale: PgbenchScale = 7")
        assert "keeps its own parameters, so" in said
        assert "scale" in said.partition("keeps its own")[2].partition("will be ignored")[0]


def test_plain_arms_work_and_a_broken_query_is_refused_each_time(tmp_path, data):
    edits = ['arms = {"a": {"version": "18"}, "b": {"version": 18}}', 'queries = {"q": "SELEC 1"}']
    with opened("compare", tmp_path) as run_all:
        for _ in range(2):
            assert "These queries fail on every arm" in run_all(*edits)
    assert stored() == []
    assert query(data, "FROM timings") == []
