"""Server settings: checking them, and carrying one configuration across releases."""

import re
from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING

from pgstudy.errors import InputError, suggest

if TYPE_CHECKING:  # psycopg is slow to import, and a parameter file is checked without it
    from pgstudy.postgres.connections import Connection

Settings = Mapping[str, str | int | float | bool]

# These keep a cluster private, in its own folder, and its log where pgstudy reads it.
RESERVED = frozenset(
    [
        "listen_addresses",
        "port",
        "unix_socket_directories",
        "unix_socket_directory",
        "data_directory",
        "config_file",
        "hba_file",
        "ident_file",
        "external_pid_file",
        "log_directory",
    ]
)

# The first release that has a setting, and the first that has it no more.
LIFETIMES: dict[str, tuple[float, float]] = {
    "autovacuum": (8.1, inf),
    "log_checkpoints": (8.3, inf),
    "log_temp_files": (8.3, inf),
    "log_autovacuum_min_duration": (8.3, inf),
    "effective_io_concurrency": (8.4, inf),
    "wal_level": (9.0, inf),
    "max_wal_senders": (9.0, inf),
    "track_io_timing": (9.2, inf),
    "checkpoint_segments": (0, 9.5),
    "max_wal_size": (9.5, inf),
    "min_wal_size": (9.5, inf),
    "max_parallel_workers_per_gather": (9.6, inf),
    "max_parallel_workers": (10, inf),
    "max_parallel_maintenance_workers": (11, inf),
    "jit": (11, inf),
    "maintenance_io_concurrency": (13, inf),
    "autovacuum_vacuum_insert_threshold": (13, inf),
    "log_autoanalyze_min_duration": (19, inf),
    "io_method": (18, inf),
    "track_cost_delay_timing": (18, inf),
}

# Before 8.2 a size takes no unit. This is each setting's own unit, in kB.
UNITS_KB = {
    "shared_buffers": 8,
    "wal_buffers": 8,
    "effective_cache_size": 8,
    "work_mem": 1,
    "maintenance_work_mem": 1,
}
_OUTRANKING = ("global", "database", "user", "database user", "session")
_KB = {"kB": 1, "MB": 1024, "GB": 1024**2}


def as_text(value: str | int | float | bool) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


def well_named(settings: Settings) -> dict[str, str]:
    for name in settings:
        if not re.fullmatch(r"[A-Za-z_][\w.]*", name):
            raise InputError(f"{name!r} is not the name of a setting. Check its spelling.")
    return {name.lower(): as_text(value) for name, value in settings.items()}


def checked(settings: Settings) -> dict[str, str]:
    found = well_named(settings)
    if reserved := RESERVED & found.keys():
        raise InputError(
            f"pgstudy sets {min(reserved)} itself, to keep servers private. Leave it out."
        )
    return found


def not_in_effect(connection: "Connection", settings: Mapping[str, str]) -> list[str]:
    """Those of a server's settings for which this session has another value."""
    query = (
        "SELECT lower(name), source FROM pg_settings WHERE lower(name) = ANY(%s) OR name ~ '[.]'"
    )
    sources: dict[str, str] = dict(connection.execute(query, [list(settings)]).fetchall())
    found = [name for name in settings if sources.get(name) in _OUTRANKING]
    # The server takes any name with a dot, and lists it only if a module defines it.
    for name in (name for name in settings if "." in name and name not in sources):
        module = name.partition(".")[0]
        if known := [other for other in sources if other.startswith(f"{module}.")]:
            raise InputError(f"The module {module} has no setting {name}. {suggest(name, known)}")
        [(value,)] = connection.execute("SELECT current_setting(%s)", [name])
        if value != settings[name]:
            found.append(name)
    return found


def portable_settings(settings: Settings, release: float) -> tuple[dict[str, str], list[str]]:
    """The settings as a major release takes them, and a note on each change."""
    taken, notes = {}, []
    for name, value in checked(settings).items():
        first, gone = LIFETIMES.get(name, (0, inf))
        size = re.fullmatch(r"(\d+)\s*(kB|MB|GB)", value)
        if not first <= release < gone:
            notes.append(f"{name} left out")
        elif release < 8.2 and size and name in UNITS_KB:
            taken[name] = str(int(size[1]) * _KB[size[2]] // UNITS_KB[name])
            notes.append(f"{name} = {value} written as {taken[name]}")
        else:
            taken[name] = value
    return taken, notes
