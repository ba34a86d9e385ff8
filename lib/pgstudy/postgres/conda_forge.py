"""Talks to conda-forge. It runs as a program, since a kernel already has an event loop."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

from rattler import Gateway, RepoDataRecord, Subdir, VirtualPackage, install, solve
from rattler.exceptions import SolverError

CHANNELS = ["conda-forge"]
OFFER_TIMEOUT_S = 60


async def _packages(gateway: Gateway, release: str, *others: str) -> list[RepoDataRecord]:
    wanted = [f"postgresql =={release}", *others]
    return await solve(CHANNELS, wanted, gateway=gateway, virtual_packages=VirtualPackage.detect())


async def main(downloads: Path, action: str, *arguments: str) -> None:
    """`offer`, `installable RELEASE` or `install RELEASE PREFIX`. The first two print releases.

    Any further arguments are packages to install with the release.
    """
    gateway = Gateway(cache_dir=downloads / "repodata")
    if action == "offer":
        query = gateway.query(CHANNELS, [Subdir.current()], ["postgresql"], recursive=False)
        found = await asyncio.wait_for(query, OFFER_TIMEOUT_S)
        print(*{str(record.version) for records in found for record in records})
    elif action == "installable":
        with suppress(SolverError):
            await _packages(gateway, *arguments)
            print(arguments[0])
    else:
        records = await _packages(gateway, arguments[0], *arguments[2:])
        await install(records, arguments[1], cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    failure = ""
    try:
        asyncio.run(main(Path(sys.argv[1]), *sys.argv[2:]))
    except Exception as error:
        failure = str(error) or type(error).__name__
    print(failure, flush=True)
    # Not by returning: rattler's threads now and then crash an interpreter that is shutting down.
    os._exit(bool(failure))
