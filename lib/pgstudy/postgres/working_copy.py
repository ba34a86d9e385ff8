"""The copy of a fixture that trials run on. Only what a trial changed is copied again."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from pgstudy.host import cache, page_cache, programs
from pgstudy.postgres.cluster import Cluster
from pgstudy.postgres.fixtures import CachedFixture, Manifest, manifest_of

# Larger than any catalog, so only a study's own tables and indexes are shared.
SHARE_FROM_BYTES = 8 << 20


class WorkingCopy:
    def __init__(
        self, source: CachedFixture, folder: Path, follow_recipe: Callable[[Cluster], None]
    ) -> None:
        self.source = source
        self.folder = folder
        self.data = folder / "data"
        self._follow_recipe = follow_recipe
        self._manifest: Manifest = {}
        self._left: Manifest = {}
        self._directories: set[Path] = set()
        self._shared: set[str] = set()

    def reset(self) -> None:
        """Make the copy equal to the fixture, file by file, and flush what that wrote."""
        found, self._left = self._left, {}
        if not found or any(found.get(name) != self._manifest[name] for name in self._shared):
            self._begin()
            found = {}
        self._reset_directories()
        stale = [name for name, state in self._manifest.items() if found.get(name) != state]
        for name in stale:
            target = self.data / name
            target.unlink(missing_ok=True)
            if name in self._shared:
                os.link(self.source.data / name, target)
            else:
                shutil.copy2(self.source.data / name, target)
                programs.hand_to_server_user(target)
        page_cache.flush(self.data / name for name in stale)

    def drop_additions(self) -> None:
        """Free what a trial added, at once, so that idle copies don't fill the disk."""
        self._left = manifest_of(self.data)
        for name in self._left.keys() - self._manifest.keys():
            (self.data / name).unlink()

    def _begin(self) -> None:
        shutil.rmtree(self.data, ignore_errors=True)
        self._manifest = self.source.manifest() or self.source.make(self._follow_recipe)
        self._directories = _directories(self.source.data)
        size_mb = sum(size for size, _ in self._manifest.values()) / 1e6
        share = self.source.fixture.read_only or size_mb > cache.free_mb()
        self._shared = {
            name
            for name, (size, _) in self._manifest.items()
            if share and size >= SHARE_FROM_BYTES and name.startswith("base/")
        }

    def _reset_directories(self) -> None:
        present = _directories(self.data)
        for extra in sorted(present - self._directories, reverse=True):
            (self.data / extra).rmdir()
        for missing in sorted(self._directories - present):
            (self.data / missing).mkdir(mode=0o700)
            programs.hand_to_server_user(self.data / missing)


def _directories(data: Path) -> set[Path]:
    return {Path(folder).relative_to(data) for folder, _, _ in os.walk(data)}
