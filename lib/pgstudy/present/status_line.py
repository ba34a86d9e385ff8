"""A line at the foot of JupyterLab's window, with the progress, an error or the answer.

After Run All the view is at the notebook's end, far from the cells that show those.
"""

from functools import cache
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from pgstudy import progress

# On a busy machine, the rest of a Run All may reach the kernel only after a cell has failed.
ABORT_FOR_S = 0.5


class StatusLine(anywidget.AnyWidget):
    """It belongs to no cell, as JupyterLab doesn't draw cells that are out of view."""

    _esm = """export default { initialize({ model }) {
      model.on("change:text", () => {
        document.getElementById("pgstudy-status")?.remove();
        const line = document.createElement("div");
        Object.assign(line, { id: "pgstudy-status", role: "status", title: "Click to close" });
        line.textContent = model.get("text");
        line.style.cssText = `position:fixed;right:1em;bottom:2.5em;max-width:46em;z-index:9999;
          max-height:9em;overflow:auto;white-space:pre-wrap;cursor:pointer;padding:.5em .9em;
          font:13px/1.4 var(--jp-ui-font-family);color:var(--jp-ui-font-color1);
          background:var(--jp-layout-color1);box-shadow:var(--jp-elevation-z4);
          border-left:4px solid ${model.get("is_error") ? "#d55e00" : "#0072b2"}`;
        line.onclick = () => line.remove();
        document.body.append(line);
      });
    } }"""
    text = traitlets.Unicode().tag(sync=True)
    is_error = traitlets.Bool().tag(sync=True)

    def tell(self, text: str, *, is_error: bool = False) -> None:
        with self.hold_sync():
            self.is_error, self.text = is_error, text

    def tell_any_error(self, result: Any) -> None:
        if error := result.error_before_exec or result.error_in_exec:
            self.tell(f"Stopped: {error}", is_error=True)


@cache
def start() -> None:
    """Once in a kernel."""
    line, shell = StatusLine(), get_ipython()
    assert shell
    progress.listeners.append(line.tell)
    shell.events.register("post_run_cell", line.tell_any_error)
    if hasattr(shell, "kernel"):
        shell.kernel.stop_on_error_timeout = ABORT_FOR_S
