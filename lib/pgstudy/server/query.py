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

    @property
    def statements(self) -> list[str]:
        return lexer.statements(self.sql)

    def with_row(self, number: int) -> "Query":
        """With only that row of values, counted round and round."""
        return (
            replace(self, values=[self.values[number % len(self.values)]]) if self.values else self
        )

    def executions(self, connection: Connection) -> list[Execution]:
        """One for each row of values. Statements are prepared here, outside any timing."""
        wire, encoding = connection.pgconn, connection.info.encoding
        if self.inline and self.values:
            texts = (
                lexer.with_constants(self.sql, [v or "NULL" for v in row]) for row in self.values
            )
            return [replace(self, sql=text, values=()).executions(connection)[0] for text in texts]
        extended = bool(self.values) or self.prepared
        statements = self.statements if self.one_by_one or extended else [self.sql]
        messages = [text.encode(encoding) for text in statements]
        if not extended:
            return [[partial(wire.send_query, text) for text in messages]]
        if self.prepared:
            messages = [_prepare(connection, text) for text in messages]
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


def _prepare(connection: Connection, text: bytes) -> bytes:
    name = next(_names)
    if (result := connection.pgconn.prepare(name, text)).status != pq.ExecStatus.COMMAND_OK:
        raise errors.error_from_result(result, encoding=connection.info.encoding)
    return name


def text_of(statement: Statement | Query) -> str:
    return statement.sql if isinstance(statement, Query) else str(statement)
