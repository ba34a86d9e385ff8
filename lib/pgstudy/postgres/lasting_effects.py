"""Whether a query can reach something that a rollback doesn't undo.

A rollback leaves advisory locks, dropped slots, files and other servers as a function left them.
PostgreSQL marks each such function volatile. So names are followed through views, policies and
functions written in SQL, and any other volatile function must be known to be harmless.
"""

import re
from collections.abc import Collection

from pgstudy.postgres.connections import Connection

# These are volatile only as their answer varies, or as they act until the transaction ends.
_HARMLESS = re.compile(
    r"random|random_normal|array_shuffle|array_sample|clock_timestamp|timeofday|pg_sleep\w*"
    r"|gen_random_\w+|uuidv[47]|uuid_generate_v\w+|gen_salt|lo_get|currval|lastval|current_query"
    r"|pg_\w+_size|pg_partition_\w+|pg_is_in_recovery|pg_(current|last)_(wal|xlog|xact)_\w+"
    r"|pg_blocking_pids|pg_lock_status|pg_stat_get_\w+|pg_stat_statements|pg_buffercache_pages"
    r"|pg_sequence_last_value|pg_(try_)?advisory_xact_lock\w*|pg_jit_available"
)
_CALL = re.compile(r'(\w+)"?(?:\s|/\*.*?\*/|--[^\n]*)*\(', re.DOTALL)
# Commands that a read-only transaction lets a function run, and that outlast it.
_COMMAND = re.compile(
    r"""(?:[;'"$]|\b(?:begin|then|else|loop)\b)\s*"""
    r"(prepare|deallocate|discard|copy|load|analy[sz]e|checkpoint|cluster|reindex)\b(?!\s*[,)'=:])"
)
_FUNCTIONS = """SELECT lower(proname), provolatile = 'v',
        CASE WHEN lanname IN ('sql', 'plpgsql') THEN pg_get_functiondef(p.oid) END
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE lower(proname) = ANY(%s) AND 'internal'::regtype <> ALL(proargtypes::oid[])"""
_VIEWS = "SELECT pg_get_viewdef(oid) FROM pg_class WHERE relkind = 'v' AND lower(relname) = ANY(%s)"
_POLICIES = "SELECT qual FROM pg_policies WHERE lower(tablename) = ANY(%s) AND qual IS NOT NULL"


def reachable_from(connection: Connection, sql: str, allow: Collection[str]) -> list[str]:
    """The names of what may have a lasting effect, less those in `allow`."""
    found: set[str] = set()
    called, mentioned = {name.lower() for name in allow}, set[str]()
    text = sql
    while text := text.lower():
        calls = set(_CALL.findall(text)) - called
        words = set(re.findall(r"\w+", text)) - mentioned
        called, mentioned = called | calls, mentioned | words
        bodies = [body for (body,) in connection.execute(_VIEWS, [list(words)])]
        if connection.info.server_version >= 90500:
            bodies += [body for (body,) in connection.execute(_POLICIES, [list(words)])]
        for name, is_volatile, body in connection.execute(_FUNCTIONS, [list(calls)]):
            if body and _COMMAND.search(re.sub(r"--.*", "", body.lower())):
                found.add(name)
            elif body:
                bodies.append(body)
            elif is_volatile and not _HARMLESS.fullmatch(name):
                found.add(name)
        text = "\n".join(filter(None, bodies))
    return sorted(found)
