"""Unwrap jsonlog, and the JSON of cloud exports and Kubernetes, into the lines of a stderr log."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from pgstudy.autovacuum.assembler import severity_in
from pgstudy.autovacuum.entries import OPENING, time_in
from pgstudy.autovacuum.events import event_in
from pgstudy.errors import InputError

MAX_VALUE_CHARS = 256 << 20
ORDER_SAMPLE = 2000
# Names of fields, in lower case. They are those of jsonlog, Google Cloud, CloudWatch, Azure,
# Supabase, Docker, journald, Elasticsearch and Loki.
TEXT_KEYS = ("message", "textpayload", "log", "@message", "event_message", "msg", "line")
_TIME_KEYS = ("log_time", "timestamp", "time", "ts", "@timestamp", "timegenerated")
_WRAPPERS = (
    *("record", "jsonpayload", "properties", "_source"),
    *("events", "logevents", "entries", "records", "result", "results", "tables"),
)
# A message that came without its severity, and may quote an entry.
_STATEMENT = re.compile(r"(statement|duration): |execute \S+: ")
_RECORD = re.compile(r'\{\s*"')
_decoder = json.JSONDecoder(strict=False)


class _Message(NamedTuple):
    time: str
    text: str


def is_json(head: list[str]) -> bool:
    """Whether a log that begins with these lines is JSON. Its first line may be cut."""
    if re.match(r'\s*(\[\s*)?\{\s*"', "".join(line[:200] for line in head[:20])):
        return True
    whole = [line for line in head if line.strip() and not line.startswith("\t")]
    records = sum(bool(re.match(r'[^{":]*(:\d\d[^{":]*)*\{".*\}\s*$', line)) for line in whole)
    return records > 0 and records * 2 >= len(whole)


def lines(source: Iterator[str], head: list[str]) -> Iterator[str]:
    one_per_line = any(re.search(r'\{".*\}\s*$', line) and line[0] not in " [" for line in head)
    values = _line_values(source) if one_per_line else _document_values(source)
    return of_records(values)


def of_records(values: Iterable[Any]) -> Iterator[str]:
    messages = (message for value in values for message in _messages(value, ""))
    first = list(islice(messages, ORDER_SAMPLE))
    steps = [(a.time > b.time) - (a.time < b.time) for a, b in pairwise(first) if a.time and b.time]
    # With equal times throughout, an export that opens on a later line of a message is backwards.
    backwards = (
        sum(steps) > 0
        if any(steps)
        else bool(first) and first[0].text[:1] == "\t" != first[-1].text[:1]
    )
    ordered = _rejoined(chain(first, messages)) if backwards else chain(first, messages)
    for time, text in ordered:
        opening, *rest = text.splitlines() or [""]
        if re.match(OPENING, opening) or _STATEMENT.match(opening) or event_in(opening):
            opening = f"LOG:  {opening}"
        if opening[:1] != "\t" and (severity := severity_in(opening)):
            opening = opening if time_in(opening[: severity.end()]) else f"{time} {opening}"
        yield f"{opening}\n"
        yield from (f"{line}\n" if line[:1] == "\t" else f"\t{line}\n" for line in rest)


def _line_values(source: Iterable[str]) -> Iterator[Any]:
    for line in source:
        if start := _RECORD.search(line):
            try:
                yield _decoder.raw_decode(line, start.start())[0]
                continue
            except (ValueError, RecursionError):
                pass
        yield from _remains(line)


def _remains(damaged: str) -> Iterator[Any]:
    """If a damaged record was an entry, one that the assembler will count as cut off."""
    if re.search(r'(:\s*"|LOG:  )automatic (aggressive )?(vacuum|analyze)', damaged):
        yield {"message": 'LOG:  automatic vacuum of table "cut off'}
    elif "system usage: " in damaged:
        yield {"message": "LOG:  cut off\nsystem usage: "}


def _document_values(source: Iterator[str]) -> Iterator[Any]:
    """The objects of an array, or of indented JSON, without holding all of them."""
    buffer, ended = "", False
    while not ended:
        chunk = "".join(islice(source, 1000 + buffer.count("\n")))
        buffer, ended, position = buffer + chunk, not chunk, 0
        if len(buffer) > MAX_VALUE_CHARS:
            raise InputError("a JSON value is over the limit of 256 MB")
        while start := _RECORD.search(buffer, position):
            try:
                value, position = _decoder.raw_decode(buffer, start.start())
                yield value
            except json.JSONDecodeError as error:
                if not ended and error.pos >= len(buffer.rstrip()):
                    break  # the rest of it is yet to be read
                following = _RECORD.search(buffer, start.end())
                position = following.start() if following else len(buffer)
                yield from _remains(buffer[start.start() : position])
        buffer = buffer[position:]


def _messages(value: Any, time: str) -> Iterator[_Message]:
    if isinstance(value, list) and value and isinstance(value[0], dict) and "field" in value[0]:
        value = {str(pair.get("field")): pair.get("value") for pair in value}  # CloudWatch's row
    if isinstance(value, list):
        for item in value:
            yield from _messages(item, time)
    if not isinstance(value, dict):
        return
    value = {name.lower(): field for name, field in value.items()}
    if isinstance(whole := value.get("logfiledata"), str):  # a piece of a file, from RDS
        yield from (_Message("", line) for line in whole.splitlines())
    if isinstance(value.get("columns"), list) and isinstance(value.get("rows"), list):  # Azure's
        names = [str(isinstance(c, dict) and c.get("name")) for c in value["columns"]]
        rows = (row for row in value["rows"] if isinstance(row, list))
        yield from _messages([dict(zip(names, row, strict=False)) for row in rows], time)
    time = next((str(value[key]) for key in _TIME_KEYS if value.get(key)), time)
    if wrapped := [value[key] for key in _WRAPPERS if isinstance(value.get(key), dict | list)]:
        yield from _messages(wrapped, time)
        return
    text = next((value[key] for key in TEXT_KEYS if isinstance(value.get(key), str)), "")
    if severity := value.get("error_severity"):
        context = value.get("context") if severity == "ERROR" else None
        yield _Message(time, f"{severity}:  {text}" + (f"\nCONTEXT:  {context}" if context else ""))
    elif _RECORD.match(text):  # a container's log of a server that logs JSON
        yield from _messages(list(_line_values([text])), time)
    elif text:
        yield _Message(time, text)


def _rejoined(backwards: Iterable[_Message]) -> Iterator[_Message]:
    """In a log that is newest first, put each message's own lines back in order."""
    later_lines: list[_Message] = []
    for message in backwards:
        later_lines.append(message)
        if not message.text.startswith("\t"):
            yield from reversed(later_lines)
            later_lines.clear()
    if later_lines:
        yield _Message("", "LOG:  cut off")
        yield from reversed(later_lines)
