"""A description of this machine that holds no host name, user name or path."""

import hashlib
import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from pgstudy.errors import InputError
from pgstudy.host import page_cache

LIBRARIES = ("pgstudy", "psycopg", "duckdb", "pandas", "scipy", "papermill", "tpchgen-cli")
# The rest is for the notebook, and for the sorts and hashes of whichever arm is at work.
MEMORY_SHARE = 0.8


def _read(path: str | Path) -> str | None:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return None


@cache
def label() -> str:
    identity = f"{_read('/etc/machine-id')} {platform.node()}"
    return "machine-" + hashlib.sha256(identity.encode()).hexdigest()[:6]


def describe(measured_folder: Path) -> dict[str, Any]:
    cpu_info = _read("/proc/cpuinfo") or ""
    return {
        "cpu": _cpu_model(cpu_info),
        "cores": len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count(),
        # Only x86 tells.
        "virtual": " hypervisor" in cpu_info if "\nflags" in cpu_info else None,
        "governor": _read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "kernel": f"{platform.system()} {platform.release()}",
        "clock_source": _read("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
        "file_system": _file_system(measured_folder),
        **_device(measured_folder),
        "can_evict": page_cache.can_evict(measured_folder),
    }


def _cpu_model(cpu_info: str) -> str:
    """On Arm the kernel gives only part numbers, which lscpu knows the names of."""
    if "model name" not in cpu_info:
        with suppress(OSError):
            english = os.environ | {"LC_ALL": "C"}
            cpu_info = subprocess.run(["lscpu"], capture_output=True, text=True, env=english).stdout
    models = dict.fromkeys(re.findall(r"(?im)^ *model name\s*: +(\w.*)", cpu_info))
    return " and ".join(models) or platform.machine()


def free_memory_mb() -> float:
    """What servers may take together: PGSTUDY_MEMORY_MB, or most of what is available."""
    if chosen := os.environ.get("PGSTUDY_MEMORY_MB"):
        if not chosen.isdecimal():
            raise InputError("PGSTUDY_MEMORY_MB must be a whole number of megabytes.")
        return int(chosen)
    return MEMORY_SHARE * min(psutil.virtual_memory().available / 1e6, total_memory_mb())


def total_memory_mb() -> float:
    container = _read("/sys/fs/cgroup/memory.max") or ""
    limits = [psutil.virtual_memory().total, *([int(container)] if container.isdigit() else [])]
    return min(limits) / 1e6


def libraries() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}}


def _file_system(folder: Path) -> str | None:
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    return max(reversed(mounts), key=lambda m: len(m.mountpoint)).fstype if mounts else None


def _device(folder: Path) -> dict[str, Any]:
    number = folder.stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    if (device / "partition").exists():
        device = device.parent
    readahead = _read(device / "queue/read_ahead_kb")
    scheduler = re.search(r"\[(.*)\]", _read(device / "queue/scheduler") or "")
    return {
        "device": (_read(device / "device/model") or device.name) if device.exists() else None,
        "io_scheduler": scheduler[1] if scheduler else None,
        "readahead_kb": int(readahead) if readahead else None,
    }
