"""A dump that was taken after the logging already holds the rows that the log inserts."""

import re
from contextlib import suppress

from psycopg import sql

from pgstudy.errors import StatementFailed
from pgstudy.server.postgres import Postgres

UNIQUE_VIOLATION = "23505"
_SERIAL = """SELECT quote_ident(attname), sequence
    FROM (SELECT %s::text AS name) t, pg_attribute,
        pg_get_serial_sequence(name, attname) AS sequence
    WHERE attrelid = name::regclass AND attnum > 0 AND NOT attisdropped AND sequence IS NOT NULL
    LIMIT 1"""


class Collisions:
    """Those of one transaction. Each row that is in its way is deleted, with no cascade.

    The table's sequence then gives that row's key again, so that other rows still find it.
    """

    def __init__(self, pg: Postgres) -> None:
        self._pg = pg
        # By sequence: where it stood, and the first key that was freed.
        self._rewound: dict[str, tuple[int, int]] = {}

    def make_way(self, failure: StatementFailed) -> bool:
        """False if that was no collision, or the row can't be found."""
        pg, fields = self._pg, failure.fields
        key = re.fullmatch(r"(?s)Key \((.*?)\)=\((.*)\) already exists\.", fields.get("detail", ""))
        if failure.sqlstate != UNIQUE_VIOLATION or not (key and fields.get("table")):
            return False
        table = sql.Identifier(fields["schema"], fields["table"]).as_string(pg.connection)
        columns, values = key[1], key[2].split(", ") if ", " in key[1] else [key[2]]
        wanted = ", ".join(sql.Literal(value).as_string(pg.connection) for value in values)
        with suppress(StatementFailed):
            [(serial, sequence)] = pg.execute(_SERIAL, [table]) or [("NULL", None)]
            pg.execute("SET session_replication_role = replica")
            gone = pg.execute(
                f"DELETE FROM {table} WHERE ({columns}) = ({wanted}) RETURNING {serial}"
            )
            if gone and sequence and serial not in columns.split(", "):
                stood = pg.value(f"SELECT last_value FROM {sequence}")
                self._rewound.setdefault(sequence, (stood, gone[0][0]))
            for name, (_, first) in self._rewound.items():
                pg.execute("SELECT setval(%s, %s, false)", [name, first])
            return bool(gone)
        return False

    def close(self) -> None:
        for name, (stood, _) in self._rewound.items():
            self._pg.execute("SELECT setval(%s, %s)", [name, stood])
