"""Evict, fill and inspect the page cache for chosen files. None of it needs root."""

import ctypes
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# A cluster is cold when less than this share of its pages is in memory.
COLD_BELOW = 0.01

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


@contextmanager
def _opened(path: str | Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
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
    for path in files:
        with _opened(path) as descriptor:
            os.fsync(descriptor)


def evict(files: Iterable[str | Path]) -> float:
    """Drop the files from the page cache, and return the share that is still resident."""
    if not hasattr(os, "posix_fadvise"):
        return 1.0
    resident = total = 0
    for path in files:
        with _opened(path) as descriptor:
            if not (size := os.fstat(descriptor).st_size):
                continue
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            if left := _resident_pages(descriptor, size):
                # Dirty pages stay until they are written. Syncing clean files would cost
                # a device flush each.
                os.fsync(descriptor)
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                left = _resident_pages(descriptor, size)
            resident += left
            total += -(-size // mmap.PAGESIZE)
    return resident / total if total else 0.0


def fill(files: Iterable[str | Path]) -> None:
    """Read whichever of the files are not wholly in the page cache."""
    for path in files:
        with _opened(path) as descriptor:
            size = os.fstat(descriptor).st_size
            if size and _resident_pages(descriptor, size) * mmap.PAGESIZE < size:
                while os.read(descriptor, 1 << 20):
                    pass


def can_evict(folder: Path) -> bool:
    """Whether files in this folder can be made cold, found by trying."""
    with tempfile.NamedTemporaryFile(dir=folder) as probe:
        probe.write(os.urandom(1 << 18))
        probe.flush()
        return evict([probe.name]) < COLD_BELOW
