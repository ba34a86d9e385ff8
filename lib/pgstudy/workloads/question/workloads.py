"""A user's queries and pgbench scripts, ready to be timed and examined on any arm."""

import json
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from pgstudy.errors import InputError, StatementFailed
from pgstudy.measure.trial import Trial
from pgstudy.postgres import lexer
from pgstudy.server import examining
from pgstudy.server.postgres import Postgres
from pgstudy.server.query import Query
from pgstudy.server.work import TimedOut
from pgstudy.words import counted
from pgstudy.workloads.pgbench_script import BUILT_IN, Script
from pgstudy.workloads.pgbench_work import SECONDS, ScriptWork
from pgstudy.workloads.question.arms import Arm

# For each client of a user's own script that gives no length.
DEFAULT_TRANSACTIONS = 1000

WRITING = {"INSERT", "UPDATE", "DELETE", "MERGE"}
_QUOTED_VARIABLE = re.compile(r"""(?<![:\w']):(['"])\w+\1""")
_OF_PGBENCH = ("scale", "client_id", "random_seed", "default_seed")


@dataclass(frozen=True)
class SqlWorkload:
    """`form` is the query's entry in the parameters. Its `values` may be a private label."""

    name: str
    form: Mapping[str, Any]
    # What a script has, and SQL lacks.
    tables_scale = clients = 0
    least_seconds = 0.5
    warning = unit = ""

    @property
    def texts(self) -> dict[str, str]:
        """By their captions."""
        values = self.form.get("values") or ""
        rows = values.partition(",")[0] if isinstance(values, str) else counted(len(values), "row")
        details = [rows and f"with {rows} of values", self.form.get("prepared") and "prepared"]
        caption, sql = ", ".join(filter(None, [self.name, *details])), self.form["sql"]
        if isinstance(sql, str):
            return {caption: sql}
        return {f"{caption}, on {arm}": text for arm, text in sql.items()}

    @property
    def logged_ms(self) -> float | None:
        return self.form.get("logged_ms")

    @property
    def calls(self) -> float:
        return float(self.form.get("calls", 0))

    @property
    def lacks_values(self) -> bool:
        is_logged = self.logged_ms is not None and not self.form.get("values")
        return is_logged and bool(lexer.parameter_count(str(self.form["sql"])))

    def text_on(self, arm: Arm) -> str:
        sql = self.form["sql"]
        if not isinstance(sql, str) and arm.family not in sql:
            raise InputError(f"The query {self.name} has no text for the arm {arm.family}.")
        return arm.rewritten(self.name, sql if isinstance(sql, str) else sql[arm.family])

    def query(self, trial: Trial, arm: Arm) -> Query:
        text, values = self.text_on(arm), self.form.get("values", ())
        return Query(
            lexer.with_variables(text, trial.revealed(arm.variables)),
            values=json.loads(trial.location(values)) if isinstance(values, str) else values,
            shown=text,
            **{name: self.form.get(name, False) for name in ("prepared", "inline", "one_by_one")},
        )


@dataclass(frozen=True)
class ScriptWorkload:
    """`family` is its name without the number of clients. `client` has the pgbench that runs."""

    name: str
    family: str
    script: Script
    client: str | None
    timeout: float
    # What logged SQL has, and a script lacks.
    logged_ms = None
    calls = 0

    @property
    def clients(self) -> int:
        return self.script.clients

    @property
    def tables_scale(self) -> int:
        """The scale of the tables that pgbench must make for it, or 0."""
        return (self.script.scale or 1) if self.script.needs_tables else 0

    @property
    def unit(self) -> str:
        """What its time is of."""
        return f", for {counted(self.script.transactions or 1, 'transaction')} in each client"

    @property
    def least_seconds(self) -> float:
        return 0 if self.script.transactions else self.script.seconds or SECONDS

    @property
    def texts(self) -> dict[str, str]:
        lines = []
        for script, weight in self.script.scripts.items():
            if len(self.script.scripts) > 1:
                lines.append(f"-- weight {weight}")
            lines.append(f"-- pgbench's {script}" if script in BUILT_IN else script)
        return {f"{self.family}, by pgbench": "\n".join(lines)}

    def text_on(self, arm: Arm) -> str:
        return "\n".join(self.script.scripts)

    @property
    def warning(self) -> str:
        script, text = self.script, "\n".join(self.script.scripts)
        given = script.scale or script.needs_tables or "scale" in script.variables
        if given or ":scale" not in text or re.search(r"\\set +scale\b", text):
            return ""
        return f"{self.family} uses :scale, which is 1 unless you give the script a `scale`."

    def filled(self, variables: Mapping[str, str]) -> dict[str, int]:
        """The scripts with :'name' and :"name" filled in, as pgbench knows only :name."""
        return {
            _QUOTED_VARIABLE.sub(
                lambda found: lexer.with_variables(found[0], variables), text
            ): weight
            for text, weight in self.script.scripts.items()
        }

    def variables_needed(self) -> set[str]:
        """Those that an arm must set. What \\gset sets can't be told from the text."""
        text = "\n".join(self.script.scripts)
        if re.search(r"\\[ga]set\b", text):
            return set()
        own = {*re.findall(r"\\set\w*\s+(\w+)", text), *self.script.variables, *_OF_PGBENCH}
        return lexer.variables_in(text) - own

    def work(self, trial: Trial, pg: Postgres, arm: Arm, **changed: Any) -> ScriptWork:
        variables = trial.revealed({**self.script.variables, **arm.variables})
        script = replace(
            self.script, scripts=self.filled(variables), variables=variables, **changed
        )
        work = ScriptWork(trial, pg, self.name, script, client=self.client, timeout=self.timeout)
        work.may_fail = True
        return work

    def examine(self, trial: Trial, pg: Postgres, arm: Arm) -> dict[str, Any]:
        found: dict[str, Any] = {"plans": []}
        brief = {"seconds": examining.PROFILE_S, "transactions": None, "warm_up": None}
        work = self.work(trial, pg, arm, **brief)
        with suppress(TimedOut, StatementFailed), closing(work), examining.observed(pg, found):
            work.run_through()
        return found


Workload = SqlWorkload | ScriptWorkload


def of_queries(
    queries: Mapping[str, Any], client: str | None, timeout: float
) -> dict[str, Workload]:
    """From a `Queries` parameter. A script counts once for each of its clients and protocols."""
    found: list[Workload] = []
    for name, form in queries.items():
        if isinstance(form, str) or "sql" in form:
            found.append(SqlWorkload(name, {"sql": form} if isinstance(form, str) else form))
        else:
            found += _scripts(name, dict(form), client, timeout)
    return {workload.name: workload for workload in found}


def _scripts(name: str, form: dict[str, Any], client: str | None, timeout: float) -> list[Workload]:
    def as_list(value: Any) -> list[Any]:
        return list(dict.fromkeys(value)) if isinstance(value, list) else [value]

    given = form.pop("pgbench")
    counts, protocols = as_list(form.pop("clients", 1)), as_list(form.pop("protocol", "simple"))
    script = Script(given if isinstance(given, dict) else {given: 1}, **form)
    if not (script.transactions or script.seconds or script.warm_up or script.needs_tables):
        script = replace(script, transactions=DEFAULT_TRANSACTIONS)
    found: list[Workload] = []
    for protocol, count in product(protocols, counts):
        family = f"{name}, {protocol}" if len(protocols) > 1 else name
        label = f"{family}, {counted(count, 'client')}" if len(counts) > 1 else family
        own = replace(script, clients=count, protocol=protocol)
        found.append(ScriptWorkload(label, family, own, client, timeout))
    return found
