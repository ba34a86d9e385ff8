"""SQL as an application or a file has it, and the messages that send it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import count

from psycopg import errors, pq
from psycopg.sql import Composable

from pgstudy.postgres import lexer
from pgstudy.postgres.connections import Connection, Execution

Statement = str | Composable
_names = (f"pgstudy_{number}".encode() for number in count())


@dataclass(frozen=True)
class Query:
    """More than a string can say of some SQL.

    Each execution takes the next row of `values` for $1, $2 and so on, as text or None. With
    `inline` they are SQL constants, written into the statement. `one_by_one` sends each statement
    alone, as `psql -f` does.
    """

    sql: str
    _: KW_ONLY
    values: Sequence[Sequence[str | None]] = ()
    prepared: bool = False
    inline: bool = False
    one_by_one: bool = False
    # The text that reports show, if private variables were filled into `sql`.
    shown: str = ""

    @property
    def statements(self) -> list[str]:
        return lexer.statements(self.sql)

    @property
    def texts(self) -> list[str]:
        """What is sent: with `inline`, a text for each row of values."""
        if not (self.inline and self.values):
            return [self.sql]
        return [lexer.with_constants(self.sql, [v or "NULL" for v in row]) for row in self.values]

    def as_plain_sql(self) -> str:
        """With the first row of values written into it."""
        if self.inline or not self.values:
            return self.texts[0]
        return lexer.with_values(self.sql, self.values[0])

    def with_row(self, number: int) -> "Query":
        """With only that row of values, counted round and round."""
        return (
            replace(self, values=[self.values[number % len(self.values)]]) if self.values else self
        )

    def executions(self, connection: Connection, *, named: bool = True) -> list[Execution]:
        """One for each row of values. Statements are prepared here, outside any timing."""
        wire, encoding = connection.pgconn, connection.info.encoding
        if self.inline and self.values:
            plain = (replace(self, sql=text, values=()) for text in self.texts)
            return [query.executions(connection)[0] for query in plain]
        extended = bool(self.values) or self.prepared
        statements = self.statements if self.one_by_one or extended else [self.sql]
        messages = [text.encode(encoding) for text in statements]
        if not extended:
            return [[partial(wire.send_query, text) for text in messages]]
        if self.prepared:
            messages = [
                _prepare(connection, next(_names) if named else b"", text) for text in messages
            ]
        send = wire.send_query_prepared if self.prepared else wire.send_query_params
        rows = [
            [None if value is None else value.encode(encoding) for value in row]
            for row in self.values or [[]]
        ]
        taken = list(map(lexer.parameter_count, statements))
        return [
            [partial(send, message, row[:n]) for message, n in zip(messages, taken, strict=True)]
            for row in rows
        ]


def _prepare(connection: Connection, name: bytes, text: bytes) -> bytes:
    if (result := connection.pgconn.prepare(name, text)).status != pq.ExecStatus.COMMAND_OK:
        raise errors.error_from_result(result, encoding=connection.info.encoding)
    return name


def text_of(statement: Statement | Query) -> str:
    if isinstance(statement, Query):
        return statement.shown or statement.sql
    return statement if isinstance(statement, str) else statement.as_string()
