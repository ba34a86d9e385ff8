"""What the kernel has counted for a process, and for the whole machine."""

import ctypes
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

Counters = dict[str, float]
_SETRESUID = sys.platform == "linux" and {"x86_64": 117, "aarch64": 147}.get(platform.machine())


def of_process(process: psutil.Process, *, with_exited_children: bool = False) -> Counters:
    """CPU, device traffic and run-queue wait. What the system can't tell is left out.

    Linux always adds the traffic of exited children to their parent's.
    """
    found: Counters = {}
    with suppress(psutil.Error):
        cpu = process.cpu_times()
        found["user_s"] = cpu.user + cpu.children_user * with_exited_children
        found["system_s"] = cpu.system + cpu.children_system * with_exited_children
    with suppress(psutil.Error, AttributeError):
        traffic = _traffic(process)
        found["read_bytes"] = traffic.read_bytes
        found["write_bytes"] = traffic.write_bytes
    with suppress(OSError):
        waited_ns = Path(f"/proc/{process.pid}/schedstat").read_text().split()[1]
        found["runqueue_s"] = int(waited_ns) / 1e9
    return found


def _traffic(process: psutil.Process) -> Any:
    try:
        return process.io_counters()
    except psutil.AccessDenied:
        if os.geteuid() or not _SETRESUID:
            raise
    # In a default container, root may not look at another user's process, and that user may.
    # These calls change the rights of this one thread, where the C library's would change all.
    libc, user, group = ctypes.CDLL(None), process.uids().real, process.gids().real
    own_group = libc.setfsgid(group)
    libc.syscall(_SETRESUID, -1, user, -1)
    try:
        return process.io_counters()
    finally:
        libc.syscall(_SETRESUID, -1, 0, -1)
        libc.setfsgid(own_group)


def children_of(process: psutil.Process) -> list[psutil.Process]:
    # psutil finds them by reading every process of the machine, which takes milliseconds.
    listing = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    try:
        return [psutil.Process(int(pid)) for pid in listing.read_text().split()]
    except (OSError, psutil.NoSuchProcess):
        return process.children()


def cpu_by_process(parent: int) -> dict[int, float]:
    """The scheduler's exact CPU seconds of a process and its children. Empty if not on Linux."""
    found = {}
    with suppress(OSError):
        children = Path(f"/proc/{parent}/task/{parent}/children").read_bytes().split()
        for pid in [parent, *map(int, children)]:
            with suppress(OSError):
                on_cpu_ns = Path(f"/proc/{pid}/schedstat").read_bytes().split()[0]
                found[pid] = int(on_cpu_ns) / 1e9
    return found


def of_machine() -> Counters:
    cpu = psutil.cpu_times()
    return {"user_s": cpu.user + cpu.nice, "steal_s": getattr(cpu, "steal", 0.0)}


def growth(before: Counters, after: Counters) -> Counters:
    return {name: round(value - before.get(name, 0), 6) for name, value in after.items()}
