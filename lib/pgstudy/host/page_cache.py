"""Evict, fill and inspect the page cache for chosen files. None of it needs root."""

import ctypes
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from pgstudy.host import counters

# A cluster is cold when less than this share of its pages is in memory.
COLD_BELOW = 0.01
# The kernel takes milliseconds to drop a file this large, which other threads can wait for.
_SLOW_TO_EVICT_BYTES = 4 << 20

# Past this many, one flush of the whole file system is quicker than one for each.
_MANY_FILES = 8

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


@contextmanager
def opened(path: str | Path, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _resident_pages(descriptor: int, size: int) -> int:
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    flags = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
    try:
        if _libc.mincore(address, size, flags):
            raise OSError(ctypes.get_errno(), "mincore failed")
    finally:
        _libc.munmap(address, size)
    return len(flags) - flags.raw.count(0)


def flush(files: Iterable[str | Path]) -> None:
    paths = list(files)
    if len(paths) > _MANY_FILES and hasattr(_libc, "syncfs"):
        with opened(paths[0]) as descriptor:
            _libc.syncfs(descriptor)
        return
    for path in paths:
        with opened(path) as descriptor:
            os.fsync(descriptor)


def _evict_one(path: str | Path, size: int) -> int:
    """Returns the pages that stay."""
    # A server removes some files as it starts.
    with suppress(FileNotFoundError), opened(path) as descriptor:
        # Most of a cluster's small files have not been read since they were last evicted.
        if size < _SLOW_TO_EVICT_BYTES and not _resident_pages(descriptor, size):
            return 0
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        if not _resident_pages(descriptor, size):
            return 0
        # Dirty pages stay until they are written. Syncing clean files would cost a flush each.
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        return _resident_pages(descriptor, size)
    return 0


def evict(sizes: Mapping[str, int]) -> float:
    """Drop files, given with their sizes, from the page cache. Returns the share that stays."""
    if not hasattr(os, "posix_fadvise"):
        return 1.0
    large = {path: size for path, size in sizes.items() if size >= _SLOW_TO_EVICT_BYTES}
    with ThreadPoolExecutor(2) as threads:
        meanwhile = threads.map(_evict_one, large, large.values())
        resident = sum(_evict_one(p, size) for p, size in sizes.items() if size and p not in large)
        resident += sum(meanwhile)
    return resident / max(1, sum(-(-size // mmap.PAGESIZE) for size in sizes.values()))


def fill(sizes: Mapping[str, int]) -> None:
    """Read whichever of the files are not wholly in the page cache."""
    for path, size in sizes.items():
        if size:
            with opened(path) as descriptor:
                if _resident_pages(descriptor, size) * mmap.PAGESIZE < size:
                    while os.read(descriptor, 1 << 20):
                        pass


def with_sizes(files: Iterable[Path]) -> dict[str, int]:
    return {str(path): path.stat().st_size for path in files}


@cache
def can_evict(folder: Path) -> bool:
    """Whether files in this folder can be made cold, found by trying.

    ZFS has a cache of its own, which mincore doesn't see. So where the system counts a process's
    reads, reading the file again must reach the device.
    """
    with tempfile.NamedTemporaryFile(dir=folder) as probe:
        size = probe.write(os.urandom(1 << 18))
        probe.flush()
        if evict({probe.name: size}) >= COLD_BELOW:
            return False
        before = counters.of_process(psutil.Process())
        os.pread(probe.fileno(), size, 0)
        read = counters.growth(before, counters.of_process(psutil.Process()))
        return read.get("read_bytes", size) >= size / 2
