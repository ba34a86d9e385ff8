"""A short probe of the device under a folder. It reads past the page cache, and needs no root."""

import mmap
import os
import random
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pgstudy.host import garbage, page_cache

FILE_BYTES, PAGE_BYTES, RUN_BYTES = 128 << 20, 8192, 1 << 20
DEPTH = 16
PHASE_S = 0.3


def _reads_a_second(descriptor: int, size: int, offsets: Sequence[int]) -> float:
    buffer, count = mmap.mmap(-1, size), 0  # aligned, as a direct read needs
    started = time.perf_counter()
    for offset in offsets:
        os.preadv(descriptor, [buffer], offset)
        count += 1
        if time.perf_counter() - started > PHASE_S:
            break
    return count / (time.perf_counter() - started)


def probe(folder: Path) -> dict[str, float]:
    """Empty where direct reads are not to be had, as on tmpfs and off Linux."""
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        for _ in range(FILE_BYTES // RUN_BYTES):
            file.write(os.urandom(RUN_BYTES))  # which no device can compress
        file.flush()
        os.fsync(file.fileno())
        try:
            with page_cache.opened(file.name, os.O_DIRECT) as descriptor:
                return _measured(descriptor)
        except (OSError, AttributeError):
            return {}


@garbage.not_collected()
def _measured(descriptor: int) -> dict[str, float]:
    pages = random.Random(0).sample(range(0, FILE_BYTES, PAGE_BYTES), FILE_BYTES // PAGE_BYTES)
    alone = _reads_a_second(descriptor, PAGE_BYTES, pages[:: DEPTH + 1])
    shares = [pages[start :: DEPTH + 1] for start in range(1, DEPTH + 1)]
    with ThreadPoolExecutor(DEPTH) as threads:
        deep = sum(threads.map(lambda own: _reads_a_second(descriptor, PAGE_BYTES, own), shares))
    runs = _reads_a_second(descriptor, RUN_BYTES, range(0, FILE_BYTES, RUN_BYTES))
    return {"latency_s": 1 / alone, "queue_gain": deep / alone, "bytes_a_second": runs * RUN_BYTES}
