"""PostgreSQL releases from conda-forge: which are on offer, and installing one once."""

import shutil
import sys
import time
from pathlib import Path

from filelock import FileLock

from pgstudy.errors import InputError, ProgramFailed, RunError
from pgstudy.host import cache, programs
from pgstudy.postgres.versions import RELEASE, major, release_key
from pgstudy.progress import say

OFFER_KEEPS_S = 24 * 3600
# Written last, so a release whose install was cut short is never used.
COMPLETE = ".complete"
RELEASE_MB = 300


def installed() -> list[str]:
    names = (mark.parent.name for mark in cache.part("releases").glob(f"*/{COMPLETE}"))
    return sorted(names, key=release_key)


def _conda_forge(purpose: str, *arguments: str | Path) -> str:
    command = [sys.executable, "-m", "pgstudy.postgres.conda_forge", str(cache.part("downloads"))]
    try:
        return programs.run([*command, *arguments], umask=0o022)
    except ProgramFailed as error:
        raise RunError(
            f"Can't {purpose} from conda-forge ({str(error).splitlines()[-1].strip()}). Check the "
            "network, name the bin folder of a build, or use a cached release: "
            f"{', '.join(installed()) or 'there is none yet'}."
        ) from None


def on_offer(wanted: str) -> list[str]:
    listing = cache.part("downloads") / "offer.txt"
    if not listing.exists() or time.time() - listing.stat().st_mtime > OFFER_KEEPS_S:
        partial = listing.with_suffix(f".{time.time_ns()}")
        partial.write_text(_conda_forge(f"get {wanted}"))
        partial.replace(listing)
    return sorted(filter(RELEASE.fullmatch, listing.read_text().split()), key=release_key)


def _matching(wanted: str, releases: list[str]) -> list[str]:
    return [name for name in releases if wanted in (name, f"{major(name):g}")]


def resolve(wanted: str) -> str:
    """The exact release for "14" (the newest minor on offer, or offline, in the cache)."""
    cached = _matching(wanted, installed())
    if wanted in cached:
        return wanted
    try:
        offer = on_offer(f"PostgreSQL {wanted}, which is not cached,")
    except RunError:
        if not cached:
            raise
        offer = cached
    if found := _matching(wanted, offer):
        return found[-1]
    minors = _matching(f"{major(wanted):g}", offer)
    majors = dict.fromkeys(f"{major(name):g}" for name in offer)
    raise InputError(
        f"PostgreSQL {wanted} is not on offer from conda-forge. Choose from "
        f"{', '.join(minors or majors)}, or give the path of your own build's bin folder."
    )


def bin_folder(release: str) -> Path:
    """Where an exact release's programs are, after installing it if need be."""
    prefix = cache.part("releases") / release
    with FileLock(f"{prefix}.lock"):
        if not (prefix / COMPLETE).exists():
            cache.require_room(RELEASE_MB, f"PostgreSQL {release}")
            say(f"Installing PostgreSQL {release}")
            # Conda writes the prefix into the binaries, so it can't be built aside and moved.
            shutil.rmtree(prefix, ignore_errors=True)
            _conda_forge(f"install PostgreSQL {release}", release, prefix)
            (prefix / COMPLETE).touch()
    return prefix / "bin"
