"""Talks to conda-forge. It runs as a program, since a kernel already has an event loop."""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, Subdir, VirtualPackage, install, solve

CHANNELS = ["conda-forge"]
OFFER_TIMEOUT_S = 60


async def main(downloads: Path, release: str = "", prefix: str = "") -> None:
    """Install a release, or with none given, print those on offer."""
    gateway = Gateway(cache_dir=downloads / "repodata")
    if not release:
        query = gateway.query(CHANNELS, [Subdir.current()], ["postgresql"], recursive=False)
        found = await asyncio.wait_for(query, OFFER_TIMEOUT_S)
        print(*{str(record.version) for records in found for record in records})
        return
    records = await solve(
        CHANNELS,
        [f"postgresql =={release}"],
        gateway=gateway,
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(main(Path(sys.argv[1]), *sys.argv[2:]))
    except Exception as error:
        sys.exit(str(error) or type(error).__name__)
