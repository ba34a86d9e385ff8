"""Read logs as a stream. Only what they say of autovacuum is kept."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from pgstudy.autovacuum import csv_exports, events, json_logs, sources
from pgstudy.autovacuum.assembler import Assembler, Whole, is_whole
from pgstudy.autovacuum.entries import Entry
from pgstudy.autovacuum.entry_table import EntryTable
from pgstudy.autovacuum.events import Event
from pgstudy.errors import InputError

MAX_LINE_CHARS = 64 << 20
HEAD_LINES, CHUNK_CHARS = 50, 1 << 16
WHY_NONE = (
    "Entries are logged only for work that takes longer than log_autovacuum_min_duration (0 logs "
    "all), and are read only in English (lc_messages = 'C'), from UTF-8 text or gzip."
)


UNKNOWN_FORM = (
    "has the words of an entry, but none could be read whole. Its entries may be cut short or "
    "quoted in statements, or its form may be unknown. Give the server's own log file."
)
_WORDS = re.compile(r"automatic (aggressive )?(vacuum|analyze)")


@dataclass
class Reading:
    """`warnings` name files, and so perhaps hosts. `totals` says the same, fit to publish."""

    table: EntryTable = field(default_factory=EntryTable)
    warnings: list[str] = field(default_factory=list)
    totals: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    @cached_property
    def entries(self) -> list[Entry]:
        """`table` yields the same, and takes a fifth of the memory."""
        return list(self.table)


def _damaged(count: int) -> str:
    return (
        f"{count:,} {'entry is' if count == 1 else 'entries are'} cut off or unreadable, and "
        "left out."
    )


class _File:
    """A file's lines, as a stderr log would have them."""

    def __init__(self, text: TextIO) -> None:
        self.has_words = False
        self._text = text

    def _checked(self, text: str, last_line: str) -> str:
        if len(last_line) == MAX_LINE_CHARS:
            raise InputError("a line is over the limit of 64 MB")
        if not self.has_words and "automatic " in text:
            self.has_words = bool(_WORDS.search(text))
        # Lines pasted from a mail or a web page often have no-break spaces.
        return text if text.isascii() else text.replace("\xa0", " ")

    def _raw(self) -> Iterator[str]:
        for line in iter(partial(self._text.readline, MAX_LINE_CHARS), ""):
            yield self._checked(line, line)

    def _in_pieces(self) -> Iterator[str]:
        """The lines that continue a message with a tab come as one, which saves most steps."""
        while chunk := self._text.read(CHUNK_CHARS):
            rest = self._text.readline(MAX_LINE_CHARS)
            # Reading as text has left no carriage return.
            joined = self._checked(chunk + rest, rest).replace("\n\t", "\r")
            messages = joined.removesuffix("\n").split("\n")
            last = messages[-1]  # it may go on in the next chunk
            for message in messages:
                first, tab, others = message.partition("\r")
                if tab and message is not last and is_whole(first, others):
                    yield Whole(f"{first}\n\t{others}\n")
                    continue
                yield first + "\n"
                if tab:
                    yield f"\t{others}\n"

    def lines(self) -> Iterator[str]:
        raw = self._raw()
        head = list(islice(raw, HEAD_LINES))
        if json_logs.is_json(head):
            return json_logs.lines(chain(head, raw), head)
        if delimiter := csv_exports.delimiter_of(head):
            return csv_exports.lines(chain(head, raw), delimiter, MAX_LINE_CHARS)
        return chain(head, self._in_pieces())


def parse(text: str) -> list[Entry]:
    """The entries in a piece of stderr log."""
    return list(EntryTable(Assembler().entries(text.splitlines(keepends=True))))


def _read_file(file: str, reading: Reading) -> tuple[int, bool]:
    """Returns how many entries were damaged, and whether it has the words of one."""
    assembler = Assembler()
    with sources.opened(file) as text:
        try:
            source = _File(text)
            lines = events.collecting(source.lines(), reading.events)
            reading.table.rows.extend(assembler.entries(lines))
        except InputError as error:
            raise InputError(f"Can't read {file} as a log: {error}.") from None
    return assembler.damaged, source.has_words


def _found(reading: Reading) -> int:
    return len(reading.table) + sum(event.kind != events.STARTED for event in reading.events)


def read(names: Iterable[str]) -> Reading:
    """Read files, folders and globs. It is an error if none says anything of autovacuum."""
    reading = Reading()
    files, empty, unread, all_damaged = sources.expand(names), [], 0, 0
    for file in files:
        name = "standard input" if file == sources.STDIN else Path(file).name
        before = _found(reading)
        damaged, has_words = _read_file(file, reading)
        if damaged:
            all_damaged += damaged
            reading.warnings.append(f"In {name}, {_damaged(damaged)}")
        if _found(reading) == before and has_words:
            unread += 1
            reading.warnings.append(f"There is no autovacuum entry from {name}: it {UNKNOWN_FORM}")
        elif _found(reading) == before:
            empty.append(name)
    if all_damaged:
        reading.totals.append(_damaged(all_damaged))
    if unread:
        reading.totals.append(f"No entry could be read in {unread} of the {len(files)} files.")
    if empty:
        reading.totals.append(f"There is no entry in {len(empty)} of the {len(files)} files.")
        named = ", ".join(empty[:5]) + (f" and {len(empty) - 5} more" if len(empty) > 5 else "")
        reading.warnings.append(f"There is no autovacuum entry in {named}. {WHY_NONE}")
    if not _found(reading):
        raise InputError(" ".join(reading.warnings))
    return reading
