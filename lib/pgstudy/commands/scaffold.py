"""`pgstudy init`, `new` and `lab`: a workbench to edit, and a study to start from."""

import os
import re
import shutil
import sys
from importlib.resources import files
from pathlib import Path
from typing import NoReturn

from pgstudy import workbench
from pgstudy.errors import InputError

IGNORED = "/data/*\n!/data/published/\n.ipynb_checkpoints/\n"
PRESETS = {"smoke": "rows: 20000\nblocks: 3\n", "quick": "rows: 1000000\nblocks: 8\n"}


def init(folder: Path) -> tuple[int, int]:
    """Copy the bundled workbench. Returns how many files were written, and how many kept."""
    patterns = ("notebooks/*.ipynb", "params/*/*.*", "data/published/*.*")
    sources = [path for pattern in patterns for path in workbench.BUNDLED.glob(pattern)]
    written = 0
    for source in sources:
        target = folder / source.relative_to(workbench.BUNDLED)
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            written += 1
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(IGNORED, encoding="utf-8")
    return written, len(sources) - written


def new(name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name):
        raise InputError(
            f"{name!r} can't name a study. Use up to 64 letters, digits, _ and -, and start "
            "with a letter."
        )
    root = workbench.root()
    if name in workbench.known_notebooks() or (root / "params" / name).exists():
        raise InputError(f"There is a study called {name} already. Choose another name.")
    notebook = root / "notebooks" / f"{name}.ipynb"
    notebook.parent.mkdir(exist_ok=True)
    template = files(__package__).joinpath("new_study.ipynb").read_text(encoding="utf-8")
    notebook.write_text(template.replace("new_study", name), encoding="utf-8")
    (root / "params" / name).mkdir(parents=True)
    for preset, values in PRESETS.items():
        (root / "params" / name / f"{preset}.yaml").write_text(values, encoding="utf-8")
    return notebook


def lab(options: list[str]) -> NoReturn:
    root = workbench.root()
    if not (root / "notebooks").is_dir():
        raise InputError(
            "There is no workbench here. Make one with `pgstudy init DIR`, and go there."
        )
    # A kernel starts in its notebook's folder, where a relative path would mean another place.
    os.environ["PGSTUDY_DATA"] = str(workbench.data_folder())
    os.environ["PGSTUDY_CACHE"] = str(workbench.cache_folder())
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={root}"]
    command.append("--LabApp.default_url=/lab/tree/notebooks")
    if os.geteuid() == 0:
        command.append("--allow-root")
    os.execv(sys.executable, [*command, *options])
