"""A build: one set of PostgreSQL programs, from conda-forge or from the user's bin folder."""

import hashlib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgstudy.errors import InputError, RunError
from pgstudy.host import programs
from pgstudy.postgres import releases
from pgstudy.postgres.versions import RELEASE, major


@dataclass(frozen=True)
class Build:
    bin: Path
    release: str
    # A release's number; for a bin folder, also a digest of the server, so that a
    # recompiled build is another build.
    label: str

    @classmethod
    def at(cls, location: str) -> "Build":
        """The build at an exact release's number or at a bin folder's path."""
        if RELEASE.fullmatch(location):
            return cls(releases.bin_folder(location), location, location)
        folder = Path(location)
        if not (folder / "postgres").is_file() or not (folder / "initdb").is_file():
            raise InputError(
                f"There is no `postgres` with its `initdb` in {folder}. Give a release, such as "
                "14 or 14.5, or the bin folder of an installed build."
            )
        programs.require_reachable(folder / "postgres", "Install the build where it can.")
        try:
            banner = programs.run([folder / "postgres", "--version"], **programs.as_server_user())
            release = re.findall(r"\(PostgreSQL\) (\d[\w.]*)", banner)[0]
        except (OSError, RunError, IndexError) as error:
            raise InputError(f"The `postgres` in {folder} gives no version: {error}") from None
        digest = hashlib.sha256((folder / "postgres").read_bytes()).hexdigest()[:6]
        return cls(folder, release, f"{release}-{digest}")

    @property
    def major(self) -> float:
        return major(self.release)

    def run(self, program: str, *arguments: str | Path, folder: Path | None = None) -> str:
        if not (self.bin / program).is_file():
            raise InputError(f"The build {self.label} has no {program}. Install it in {self.bin}.")
        options = programs.as_server_user() | ({"cwd": folder} if folder else {})
        return programs.run([self.bin / program, *arguments], **options)

    def describe(self) -> dict[str, Any]:
        """How it was built, without the paths. None where pg_config can't tell."""
        described: dict[str, Any] = {
            "release": self.label,
            "source": "conda-forge" if self.label == self.release else "own build",
        }
        try:
            configure = shlex.split(self.run("pg_config", "--configure"))
            flags = self.run("pg_config", "--cflags").split()
        except (InputError, RunError, ValueError):
            return described | {"options": None, "assertions": None, "optimisation": None}
        options = [word for word in configure if word.startswith("--") and "/" not in word]
        levels = [flag for flag in flags if re.fullmatch(r"-O\w*", flag)]
        return described | {
            "options": options,
            "assertions": "--enable-cassert" in options,
            # A Meson build reports neither its options nor its optimisation level.
            "optimisation": levels[-1] if levels else "-O0" if configure else None,
        }
