"""Fixtures: data directories that are built once per build and recipe, and then cached."""

import json
import shutil
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from pgstudy.fingerprint import fingerprint
from pgstudy.host import cache, page_cache
from pgstudy.postgres import wal
from pgstudy.postgres.builds import Build
from pgstudy.postgres.cluster import Cluster
from pgstudy.postgres.settings import Settings, portable_settings
from pgstudy.progress import one_off

EMPTY_CLUSTER_MB = 60
# Nothing is timed while a fixture loads, and it is flushed before it is kept.
LOADING: Settings = {"fsync": False, "wal_level": "minimal", "max_wal_senders": 0}
# A file's path in the data directory, with its size and time of last change.
Manifest = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Fixture:
    """The state that a trial starts from.

    `recipe` is called with a `Postgres` on a new cluster that has `settings`. `size_mb` is about
    what it leaves on disk. `checksums=None` takes the release's default. `read_only` promises
    that trials leave the large files as they are, so that those need not be copied; a trial that
    breaks the promise costs a rebuild, and spoils no other trial.

    With a `base`, the recipe starts from that fixture's state, on a server as durable as a trial's.
    Only with `network` can its servers reach other hosts. Builds from source with one data format
    share the first one's load, unless each is to make its `own_load`.
    """

    recipe: Callable[[Any], object] | None = None
    _: KW_ONLY
    size_mb: float = 0
    settings: Settings = field(default_factory=dict)
    checksums: bool | None = False
    read_only: bool = False
    base: "Fixture | None" = None
    network: bool = False
    own_load: bool = False


# Runs a fixture's recipe on a cluster that is up.
Recipes = Callable[[Fixture, Cluster], None]


def survey(data: Path) -> tuple[Manifest, set[str]]:
    """A data directory's files, and its directories."""
    files, directories, prefix = {}, set(), len(str(data)) + 1
    for entry in cache.entries_under(data):
        if entry.is_dir(follow_symlinks=False):
            directories.add(entry.path[prefix:])
        else:
            status = entry.stat(follow_symlinks=False)
            files[entry.path[prefix:]] = status.st_size, status.st_mtime_ns
    return files, directories


class CachedFixture:
    """A fixture's place in the cache. Use it only while holding the machine's turn."""

    def __init__(self, fixture: Fixture, build: Build, loader: Build | None = None) -> None:
        """`loader` is another build that makes the data for this one, up to any own additions."""
        self.fixture = fixture
        self.base = CachedFixture(fixture.base, build, loader) if fixture.base else None
        self.build = build = build if self.base else loader or build
        parts = [fixture.recipe, fixture.settings, fixture.checksums]
        digest = fingerprint(*parts, self.base.folder.name) if self.base else fingerprint(*parts)
        self.folder: Path = cache.part("fixtures") / f"{build.label}-{digest}"
        self.data = self.folder / "data"

    def manifest(self) -> Manifest | None:
        """None unless the fixture is there, and is just as it was built."""
        try:
            stored = json.loads((self.folder / "manifest.json").read_text())
            manifest = {name: tuple(state) for name, state in stored.items()}
            return manifest if manifest == survey(self.data)[0] else None
        except (FileNotFoundError, ValueError):
            return None

    def make(self, follow_recipe: Recipes) -> Manifest:
        # Copying an empty cluster is quicker than initdb.
        empty = CachedFixture(Fixture(checksums=self.fixture.checksums), self.build)
        start = self.base or (empty if self.fixture.recipe else None)
        if start and not start.manifest():
            start.make(follow_recipe)
        shutil.rmtree(self.folder, ignore_errors=True)
        cache.require_room(self.fixture.size_mb + EMPTY_CLUSTER_MB, "The test data")
        what = "a fixture" if self.fixture.recipe else "an empty cluster"
        making = one_off(f"Preparing {what} on PostgreSQL {self.build.label}, to be cached")
        with making, cache.scratch() as scratch:
            loading = {} if self.base else portable_settings(LOADING, self.build.major)[0]
            # Production's limits for a query, from its settings or its dump, are not for a load.
            limits = ["statement_timeout", *["transaction_timeout"] * (self.build.major >= 17)]
            patient = dict.fromkeys(limits, "0")
            cluster = Cluster(
                self.build,
                scratch,
                {**loading, **self.fixture.settings, **patient},
                has_network=self.fixture.network,
            )
            cluster.session_settings |= patient
            if start:
                cluster.init_as_copy(start.data)
            else:
                cluster.init(checksums=self.fixture.checksums)
            if self.fixture.recipe:
                cluster.start()
                try:
                    follow_recipe(self.fixture, cluster)
                    cluster.stop()
                finally:
                    cluster.stop(clean=False)
                if end := wal.end_of(self.build, cluster.data):
                    wal.drop_spare(end)
            page_cache.flush(cluster.files())
            manifest, _ = survey(cluster.data)
            (scratch / "manifest.json").write_text(json.dumps(manifest))
            scratch.rename(self.folder)
        return manifest
