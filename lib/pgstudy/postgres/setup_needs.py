"""What a set-up asks of an arm: the extensions that it creates, and the variables that it names."""

import re
from pathlib import Path
from typing import NamedTuple

from pgstudy.postgres import dump_loading, lexer, setup_files
from pgstudy.postgres.builds import Build

_CREATES = re.compile(r'(?im)^CREATE EXTENSION (?:IF NOT EXISTS )?"?([\w-]+)')
_LISTED = re.compile(r"(?m)^\d+; \d+ \d+ EXTENSION - (\S+)")
_VARIABLE = re.compile(r"""(?<!:):(?:['"]|\{\?)?([^\W\d]\w*)""")
_CLOCK_OR_CHANCE = re.compile(
    r"(?i)\b(?:now\b|(?:current_|local)time|current_date|\w+_timestamp\s*\(|\w*random|uuid(?:_gen|v))"
)


class Needs(NamedTuple):
    """`variables` may hold more names than psql will fill in, as those inside strings."""

    extensions: set[str]
    variables: set[str]
    # Whether two loads may fill their tables with other values.
    varies: bool = False


def of_sql(sql: str) -> Needs:
    extensions = set()
    if re.search("(?i)extension", sql):
        statements = map(lexer.without_comments, lexer.statements(re.sub(r"(?m)^\\.*", ";", sql)))
        extensions = {found[1].lower() for found in map(_CREATES.match, statements) if found}
    return Needs(extensions, set(_VARIABLE.findall(sql)), bool(_CLOCK_OR_CHANCE.search(sql)))


def of_file(path: Path, build: Build) -> Needs:
    found, kind = Needs(set(), set()), setup_files.kind_of(path)
    if kind == "archive":
        return Needs(set(_LISTED.findall(dump_loading.contents_of(path, build))), set())
    has_several = kind == "plain dump" and b"cluster dump" in setup_files.head_of(path)
    for text in setup_files.sql_of(path):
        if kind == "script":
            extensions, variables, varies = of_sql(text)
            found = Needs(found.extensions, found.variables | variables, found.varies or varies)
        else:
            extensions = set(_CREATES.findall(text) if "\nCREATE EXTENSION " in text else ())
        found.extensions.update(extensions)
        if kind == "plain dump" and not has_several and "\nCOPY " in text:
            break  # a database's extensions come before its rows
    return found
