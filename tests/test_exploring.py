import os
import shutil
import signal
import socket
import subprocess

import pytest
from support import PATIENCE_S, PGSTUDY, PROGRAMS, cli, execute, query, unused_port, wait_for

from pgstudy import Study
from pgstudy.analysis import results
from pgstudy.present.browser import Browser
from pgstudy.present.explorer import Explorer, SideBySide
from pgstudy.store.database import Store


def made_up_run(factor):
    study = Study("made_up", blocks=4, factor=factor)

    @study.measure(side=["<b>", "plain"])
    def work(trial, side):
        trial.add("step", factor * (1 + trial.block / 100), rows=trial.block)

    study.finish()
    return study.run_id


def test_each_control_redraws_and_none_writes(data):
    explorer = Explorer(results.of_run(Store(), made_up_run(1)))
    stored = (data / "results.duckdb").read_bytes()
    images = [bytes(explorer.image.value)]
    for control, index in [
        (explorer.metric, 1),
        (explorer.scale, 1),
        (explorer.baseline, 1),
        (explorer.arms, (0,)),
    ]:
        control.index = index
        images.append(bytes(explorer.image.value))
    assert len(set(images)) == 5
    explorer.sample.value = 3
    assert "1.03" in explorer.evidence.value
    assert "&lt;b&gt;" in explorer.evidence.value
    assert (data / "results.duckdb").read_bytes() == stored


def test_two_texts_stand_side_by_side():
    panes = SideBySide({"Q1": {"13": "old plan", "14": "other plan", "18": "new plan"}})
    panes.right.value = "14"
    assert [word in panes.panes.value for word in ("old", "other", "new")] == [True, True, False]


def test_the_browser_starts_empty_compares_runs_and_only_reads(data):
    browser = Browser(Store())
    assert "pgstudy run" in browser.listing.value
    made_up_run(1), made_up_run(2)
    browser.refresh.click()
    assert "2.00×" in browser.comparison.value
    assert "parameter factor" in browser.comparison.value
    browser.query.value = "SELECT count(*) * 11 FROM timings"
    browser.ask.click()
    assert "176" in browser.answer.value
    browser.query.value = "DELETE FROM samples"
    browser.ask.click()
    assert "read-only" in browser.answer.value
    assert query(data, "SELECT count(*) FROM timings") == [(16,)]


@pytest.mark.parametrize("width", [1200, 375])
def test_the_report_needs_no_network_and_fits_the_screen(width, smoke, page):
    report, requests = smoke("tpch_archaeology").report, []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(report.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(
        "document.images.length > 4 && [...document.images].every(i => i.naturalWidth)"
    )


def test_in_jupyterlab_a_notebook_runs_and_a_control_changes_the_figure(
    page, tmp_path, monkeypatch
):
    monkeypatch.delenv("PGSTUDY_DATA")
    cli("init", tmp_path)
    cli("new", "mine", cwd=tmp_path)
    notebook = tmp_path / "notebooks/mine.ipynb"
    notebook.write_text(notebook.read_text().replace("1_000_000", "20_000"))
    port = unused_port()
    settings = tmp_path / "settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text('{"windowingMode": "none"}')
    env = {
        name: str(tmp_path / "settings")
        for name in ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    }
    options = [
        f"--port={port}",
        "--ip=127.0.0.1",
        "--no-browser",
        "--IdentityProvider.token=test",
        "--LabApp.news_url=None",
    ]
    options.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    with subprocess.Popen([*PGSTUDY, "lab", *options], cwd=tmp_path, env=os.environ | env) as lab:
        try:
            wait_for(lambda: listens(port))
            page.set_default_timeout(1000 * PATIENCE_S)
            page.goto(f"http://127.0.0.1:{port}/lab/tree/notebooks/mine.ipynb?token=test")
            page.get_by_text("| Idle").wait_for()
            page.get_by_role("menuitem", name="Run", exact=True).click()
            page.get_by_text("Run All Cells", exact=True).click()
            figure = page.locator("img.widget-image")
            before = wait_for(lambda: figure.get_attribute("src"))
            assert page.get_by_text("12/12 trials").count() == 1
            picture = figure.screenshot()
            page.get_by_label("Baseline").select_option(index=1)
            wait_for(lambda: figure.get_attribute("src") != before)
            assert figure.screenshot() != picture
        finally:
            lab.send_signal(signal.SIGTERM)
    assert query(tmp_path / "data", "SELECT study, count(*) FROM timings GROUP BY 1") == [
        ("mine", 12)
    ]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_explore_notebook_runs(smoke, tmp_path, data):
    shutil.copytree(smoke("compare").data, data)
    execute([PROGRAMS / "papermill", "notebooks/explore.ipynb", tmp_path / "out.ipynb"])
    assert smoke("compare").run_id in (tmp_path / "out.ipynb").read_text()


def test_a_timeout_is_a_bound_between_runs_too():
    def run_with(status):
        study = Study("made_up", blocks=4)

        @study.measure(side=["a"])
        def work(trial, side):
            trial.add("step", trial.block).status = status if trial.block == 4 else "ok"

        study.finish()

    run_with("ok"), run_with("timeout")
    assert "at least 1.00× (timed out)" in Browser(Store()).comparison.value
