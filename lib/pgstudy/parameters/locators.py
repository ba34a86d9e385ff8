"""What becomes of the versions, servers and files that parameters name."""

import glob
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pgstudy.errors import InputError
from pgstudy.host import compressed
from pgstudy.parameters import setup
from pgstudy.postgres import extensions, releases, setup_files
from pgstudy.postgres.builds import Build
from pgstudy.postgres.source import compiling, repository
from pgstudy.postgres.source.recipe import Recipe
from pgstudy.postgres.versions import RELEASE
from pgstudy.privacy import PRIVATE, PRIVATE_LABEL, SECRET, holds_password, is_public, is_secret
from pgstudy.words import counted

SHARED_TEXT_BYTES = 1 << 20


class Checker:
    """Checks that each can be found, and makes paths absolute. It starts nothing."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._folders = [Path.cwd(), *folders]

    def path(self, name: str) -> Path:
        candidates = [folder / Path(name).expanduser() for folder in reversed(self._folders)]
        return next((path for path in candidates if _matches(path)), candidates[-1])

    def version(self, wanted: str) -> str:
        if RELEASE.fullmatch(wanted):
            releases.resolve(wanted)
            return wanted
        if wanted.startswith("{"):
            with compiling.prepared(recipe := self.recipe(wanted)):  # so that its patches apply
                return recipe.model_dump_json()
        return str(Build.at(str(self.path(wanted))).bin)

    def checkout(self, source: str) -> str:
        if repository.is_url(source):
            if holds_password(source) or re.match(r"https?://[^/]*@", source):
                raise InputError("A source's URL holds a password or a token. Let git supply it.")
            return source
        if not (folder := self.path(source)).is_dir():
            raise InputError(f"There is no source folder at {folder}. Check the path.")
        return str(folder.resolve())

    def patches(self, names: Sequence[str]) -> list[str]:
        """A name may be a glob, such as v2-*.patch."""
        found = []
        for path in map(self.path, names):
            if not (files := [str(path)] if path.is_file() else sorted(glob.glob(str(path)))):  # noqa: PTH207
                raise InputError(f"There is no patch at {path}. Check the path.")
            found += [file for file in files if "0000-cover-letter" not in Path(file).name]
        return found

    def recipe(self, text: str) -> Recipe:
        recipe = Recipe.model_validate_json(text)
        recipe.source = Checker.checkout(self, recipe.source)
        recipe.patches = self.patches(recipe.patches)
        return recipe

    def server(self, server: str) -> str:
        from pgstudy.postgres import user_servers

        return user_servers.as_conninfo(server)

    def read_only_server(self, server: str) -> str:
        return Checker.server(self, server)

    def setup_file(self, name: str) -> Any:
        if not (path := self.path(name)).exists():
            raise InputError(f"There is no set-up file at {path}. Check the path.")
        setup_files.kind_of(path)
        return str(path)

    def setup_sql(self, sql: str) -> Any:
        return sql

    def private_file(self, name: str) -> str:
        if not (path := self.path(name)).is_file():
            raise InputError(f"There is no file at {path}. Check the path.")
        return str(path)

    def values(self, rows: list[Any]) -> Any:
        return rows

    def log(self, source: str) -> str:
        from pgstudy.serverlog import files

        located = str(self.path(source))
        files.expand([located])
        return located

    def value(self, name: str, value: str, *, is_setting: bool) -> str:
        """Of a setting or a variable."""
        if PRIVATE_LABEL.fullmatch(value):
            raise InputError(f"The value of {name} was kept private. Give your own.")
        return value

    def extension(self, wanted: str) -> str:
        folder = self.path(wanted)
        if any((folder / name).is_file() for name in ("Makefile", "GNUmakefile", "makefile")):
            return str(folder.resolve())
        if not (
            found := re.fullmatch(r"([A-Za-z][\w-]*)(?:\s*(?:==?|@|\s)\s*(\d[\w.]*))?", wanted)
        ):
            raise InputError(
                f"There is no Makefile in {folder}. An extension is a name, such as pgvector or "
                "pgvector=0.8.1, or a folder that builds with PGXS."
            )
        return "=".join(filter(None, found.groups())).lower()


class Labeller(Checker):
    """Gives each a label with no path or host name in it, and keeps where it is."""

    def __init__(self, folders: Sequence[Path] = (), *, share_data: bool = False) -> None:
        super().__init__(folders)
        self._share_data = share_data
        self.read_only: set[str] = set()
        self.private: dict[str, str] = {}
        self.versions: dict[str, str] = {}
        self.servers: dict[str, str] = {}
        self.files: dict[str, str] = {}

    def version(self, wanted: str) -> str:
        if RELEASE.fullmatch(wanted):
            self.versions[wanted] = releases.resolve(wanted)
            return wanted
        is_recipe = wanted.startswith("{")
        build = (
            compiling.built(self.recipe(wanted)) if is_recipe else Build.at(str(self.path(wanted)))
        )
        self.versions.setdefault(build.label, str(build.bin))
        return build.label

    def checkout(self, source: str) -> str:
        return _numbered(self.private, "source", super().checkout(source))

    def server(self, server: str) -> str:
        return _numbered(self.servers, "server", super().server(server))

    def read_only_server(self, server: str) -> str:
        self.read_only.add(label := self.server(server))
        return label

    def setup_file(self, name: str) -> Any:
        path = Path(super().setup_file(name))
        described = setup_files.describe(path)
        self.private[setup.label_of(described)] = str(path)
        small = described["bytes"] <= SHARED_TEXT_BYTES and setup_files.kind_of(path) != "archive"
        if self._share_data and small:
            with compressed.as_bytes(path) as file:
                described["text"] = file.read(SHARED_TEXT_BYTES).decode("utf-8-sig", "replace")
        return described

    def setup_sql(self, sql: str) -> Any:
        """Typed SQL that reads files runs in the question's folder, and changes with them."""
        if not (digest := setup_files.digest_of_reads(sql, self._folders[-1])):
            return sql
        described = {"sql": sql, "digest": digest}
        self.private[setup.label_of(described)] = str(self._folders[-1])
        return described

    def private_file(self, name: str) -> str:
        path = Path(super().private_file(name))
        label = f"{path.name}, kept private, digest {setup_files.digest_of([path])}"
        self.private[label] = str(path)
        return label

    def values(self, rows: list[Any]) -> Any:
        if self._share_data:
            return rows
        return _numbered(
            self.private, f"{counted(len(rows), 'row')}, kept private as", json.dumps(rows)
        )

    def log(self, source: str) -> str:
        return _numbered(self.files, "log", super().log(source))

    def value(self, name: str, value: str, *, is_setting: bool) -> str:
        super().value(name, value, is_setting=is_setting)
        kind = SECRET if is_secret(name, value) else PRIVATE
        is_shared = self._share_data and kind == PRIVATE and "/" not in value
        if is_shared or is_public(name, value, is_setting=is_setting):
            return value
        same = (label for label, known in self.private.items() if known == value)
        label = next((label for label in same if label.startswith(kind)), None)
        return label or _numbered(self.private, kind, value)

    def extension(self, wanted: str) -> str:
        if not (found := super().extension(wanted)).startswith("/"):
            return found
        label = f"folder {Path(found).name}, digest {extensions.digest_of(Path(found))}"
        self.private[label] = found
        return label


def _matches(path: Path) -> bool:
    return path.exists() or any(glob.iglob(str(path), recursive=True))  # noqa: PTH207


def _numbered(known: dict[str, str], kind: str, location: str) -> str:
    label = f"{kind} {len(known) + 1}"
    known[label] = location
    return label
