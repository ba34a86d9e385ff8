"""A question's arms and queries, and timing one query on one arm in the way that suits it."""

import textwrap
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from pgstudy.analysis.plans import Plan
from pgstudy.errors import InputError, suggest
from pgstudy.measure.trial import ANSWER_KEY_LABEL, Trial
from pgstudy.parameters import setup as set_ups
from pgstudy.postgres import lexer
from pgstudy.postgres.source.origins import Origin, named
from pgstudy.postgres.versions import major
from pgstudy.privacy import has_secret_label, without_constants
from pgstudy.server import answers, counting, examining
from pgstudy.server.postgres import Cache, Postgres
from pgstudy.server.sample import Sample
from pgstudy.server.session import Session
from pgstudy.server.work import Work
from pgstudy.study import Study
from pgstudy.words import listed
from pgstudy.workloads.question import arms, sampling, workloads
from pgstudy.workloads.question.arms import Arm, SharedSetup
from pgstudy.workloads.question.workloads import ScriptWorkload, SqlWorkload, Workload

# The ways to time a query, as a report names them. It gets the first that suits every arm.
READ, COMMITTED, ROLLED_BACK = "rounds", "rounds, with the commit", "rounds, without the commit"
PGBENCH, FRESH = "rounds of pgbench", "fresh server"
REPLAYED = "replay, with the commit"
WAYS = (READ, COMMITTED, ROLLED_BACK, PGBENCH, REPLAYED, FRESH)
MOST_DRAWS = 100
SAID_FROM_S = 60
MOST_DESCRIBED = 3
MOST_LINES_IN_A_MAIL = 10
READ_ONLY = "SET default_transaction_read_only = on"


@dataclass(frozen=True)
class Question:
    """The fields with a default are known once the queries were tried: see `Checks.question`."""

    arms: Mapping[str, Arm]
    queries: Mapping[str, Workload]
    shared: SharedSetup
    cache: Cache
    timeout: float
    in_turns: bool
    share_data: bool
    # By arm, what a build from source was made of.
    origins: Mapping[str, Origin]
    ways: Mapping[str, str] = field(default_factory=dict)
    # By query and arm: the plan to draw samples for, or `sampling.ANEW`.
    draws: Mapping[tuple[str, str], str] = field(default_factory=dict)
    has_deferred_triggers: bool = False

    @classmethod
    def of(
        cls, study: Study, *, least_arms: int = 2, own_loads: bool = False, **instead: Any
    ) -> "Question":
        """From the study's parameters, which are named as in `compare`, or these `instead`.

        With `own_loads`, builds from source don't share a load of the set-up.
        """
        given = {"sweep": {}, "settings": {}, "replay": "", **study.parameters, **instead}
        crossed = arms.crossed(given["arms"], given["sweep"])
        versions = sorted({arm.version for arm in crossed.values() if arm.version}, key=major)
        client = versions[-1] if versions else None  # its pgbench drives every arm
        queries = workloads.of_queries(given["queries"], client, given["timeout_s"])
        if len(crossed) < least_arms and len(queries) == len(given["queries"]):
            raise InputError("Parameter arms: it needs at least 2, or a `sweep` of several values.")
        steps = set_ups.steps_of(given["setup"])
        scale = next(filter(None, (each.tables_scale for each in queries.values())), 0)
        from pgstudy.workloads.question.replaying import ReplayedQuestion  # which builds on this

        question = (ReplayedQuestion if given["replay"] else Question)(
            crossed,
            queries,
            SharedSetup(
                steps,
                given["database"],
                given["vacuum"],
                client,
                scale,
                given["settings"],
                given["replay"],
                own_loads,
            ),
            given["cache"],
            given["timeout_s"],
            in_turns=given["rounds"] and given["cache"] == "warm",
            share_data=given["share_data"],
            origins={
                name: origin
                for name, arm in crossed.items()
                if (origin := study.builds[arm.version or arm.server].get("origin"))
            },
        )
        if study.measuring:
            question.require_sound()
            question.announce(study, versions)
        return question

    def require_sound(self) -> None:
        families = {arm.family for arm in self.arms.values()}
        for query in self.queries.values():
            if isinstance(query, SqlWorkload) and query.lacks_values:
                raise InputError(f"The query {query.name} has its values in the `replay` alone.")
            sql = query.form["sql"] if isinstance(query, SqlWorkload) else ""
            for name in () if isinstance(sql, str) else sql.keys() - families:
                raise InputError(
                    f"The query {query.name} has a text for {name!r}, which is no arm. "
                    f"{suggest(name, families)}"
                )
        for arm in self.arms.values():
            if arm.server and self.cache == "cold":
                raise InputError("An existing server's cache can't be emptied. Leave `cache` out.")
            own = [lexer.statements(s) if isinstance(s, str) else [""] for s in arm.setup]
            if {lexer.first_word(sql) for step in own for sql in step} == {"SET"}:
                raise InputError(
                    f"The set-up of {arm.family} only has SET, which ends with the set-up. Give "
                    "the value under the arm's `settings`."
                )
            texts = [q.text_on(arm) for q in self.queries.values() if isinstance(q, SqlWorkload)]
            typed = [step for step in (*self.shared.steps, *arm.setup) if isinstance(step, str)]
            # With psql's own commands, a set-up may set variables for itself.
            texts += [] if arm.server or "\\" in "".join(typed) else typed
            scripts = [q for q in self.queries.values() if isinstance(q, ScriptWorkload)]
            needed = [*map(lexer.variables_in, texts), *(q.variables_needed() for q in scripts)]
            if unset := set().union(*needed) - arm.variables.keys():
                raise InputError(
                    f"The arm {arm.family} does not set the variable {listed(sorted(unset))}. Give "
                    "it under the arm's `variables`, or under those of the `sweep`."
                )

    def announce(self, study: Study, versions: list[str]) -> None:
        """Say how much disk and time it takes, and refuse what won't fit."""
        scale = max(query.tables_scale for query in self.queries.values())
        copies = len(versions) + sum(2 if arm.setup else 1 for arm in self.arms.values())
        if versions:
            study.require_disk(
                [], [], extra_mb=(replace(self.shared, scale=scale).size_mb + 60) * copies
            )
        for warning in dict.fromkeys(filter(None, (q.warning for q in self.queries.values()))):
            study.announce(f"Warning: {warning}")
        block_s = len(self.arms) * sum(query.least_seconds for query in self.queries.values())
        if (least_s := (study.parameters["blocks"] or 3) * block_s) > SAID_FROM_S:
            study.expect(least_s)

    def varied(
        self, arm: str, changes: Mapping[str, Any], *, beside: Sequence[str] = (), only: str = ""
    ) -> "Question":
        """That arm as the baseline of its variations, with others `beside`, on `only` one query.

        A change has `settings`, a `setup` of SQL and a `rewrite`, each of which may be empty.
        """
        if self.arms[arm].server:
            raise InputError(f"{arm} is an existing server, where nothing is tried. Give a dump.")
        first = replace(self.arms[arm], baseline=arm, reference=arm, swept=())
        found = {arm: first}
        found |= {n: replace(self.arms[n], baseline=arm, reference=arm) for n in beside if n != arm}
        for name, change in changes.items():
            settings, steps = {**first.settings, **change.settings}, set_ups.steps_of(change.setup)
            # A setting of the change doesn't make the set-up run again.
            found[name] = replace(
                first,
                name=name,
                settings=settings,
                setup=[*first.setup, *steps],
                swept=list(change.settings),
                rewrite=change.rewrite,
            )
        queries = {only: self.queries[only]} if only else self.queries
        return replace(self, arms=found, queries=queries, draws={})

    @property
    def baselines(self) -> dict[str, str]:
        return {name: arm.baseline for name, arm in self.arms.items() if arm.baseline != name}

    @property
    def has_secrets(self) -> bool:
        return has_secret_label([self.arms, self.shared, self.queries])

    @property
    def swept(self) -> Sequence[str]:
        return next(iter(self.arms.values())).swept

    @property
    def texts(self) -> dict[str, str]:
        """The set-ups and the queries as a report shows them, by caption."""
        found = {"Set-up": set_ups.shown(self.shared.steps)}
        found |= {f"Set-up of {arm.family}": set_ups.shown(arm.setup) for arm in self.arms.values()}
        return found | {c: text for q in self.queries.values() for c, text in q.texts.items()}

    def described(self, builds: Mapping[str, Any]) -> str:
        """What the first few arms are, for a reader who knows only their names."""
        families = {arm.family: arm for arm in self.arms.values()}

        def in_words(arm: Arm) -> str:
            release = builds[arm.version or arm.server]["release"].partition("-")[0]
            source = [named(self.origins[arm.name])] if arm.name in self.origins else []
            chosen = {**arm.settings, **arm.variables}
            own = [f"{n} = {value}" for n, value in chosen.items() if n not in arm.swept]
            own = own if len(own) <= MOST_DESCRIBED else [f"{len(own)} values of its own"]
            typed = " ".join(set_ups.shown(arm.setup).split())
            setup = [textwrap.shorten(typed, 70, placeholder=" ...")] if typed else []
            what = f"PostgreSQL {release}{' on an existing server' if arm.server else ''}"
            return f"{what}, with {listed(parts)}" if (parts := source + own + setup) else what

        first, *others = list(families.values())[: MOST_DESCRIBED + 1]
        said = [f"The baseline “{first.family}” is {in_words(first)}."] if others else []
        said += [f"“{arm.family}” is {in_words(arm)}." for arm in others]
        return " ".join(said) or f"The server is {in_words(first)}."

    @property
    def in_brief(self) -> str:
        """For a mail: the SQL, if it is short."""
        sql = [f"-- {caption}\n{text.strip()}" for caption, text in self.texts.items() if text]
        is_short = "\n".join(sql).count("\n") < MOST_LINES_IN_A_MAIL
        return "\n".join(sql) if is_short else "-- The SQL is in the attachments."

    def way(self, query: str) -> str:
        return self.ways.get(query, FRESH) if self.in_turns else FRESH

    @property
    def together(self) -> list[str]:
        """The queries that only read, and so can share each arm's server."""
        redrawn = {query for query, _ in self.draws}
        return [name for name in self.queries if self.way(name) == READ and name not in redrawn]

    @property
    def afresh(self) -> list[str]:
        return [name for name in self.queries if self.way(name) == FRESH]

    @property
    def apart(self) -> list[str]:
        """Those that run in rounds on servers of their own."""
        others = {*self.together, *self.afresh}
        return [name for name in self.queries if name not in others]

    @contextmanager
    def server(self, trial: Trial, arm: str, query: str = "") -> Iterator[Session]:
        """A server of the arm for that query, or for those that run `together`."""
        chosen, drawn = self.arms[arm], self.draws.get((query, arm))
        if chosen.server:
            with trial.read_only(
                chosen.server, timeout=self.timeout, allow=chosen.allow
            ) as session:
                yield session
            return
        scale = (query and self.queries[query].tables_scale) or self.shared.scale
        if (clients := max(each.clients for each in self.queries.values()) + 10) > 100:
            chosen = replace(chosen, settings={"max_connections": str(clients), **chosen.settings})
        # Until the queries were tried, any may write, and nothing is timed.
        only_reads = {self.ways.get(name) for name in ([query] if query else self.together)} == {
            READ
        }
        cache: Cache = self.cache if self.ways and not drawn else "warm"
        shared = replace(self.shared, scale=scale)
        with arms.started(
            trial, chosen, shared, cache, read_only=only_reads and shared.vacuum
        ) as pg:
            if drawn:
                self._draw(trial, pg, chosen, self.queries[query], drawn)
                if self.cache == "cold":
                    pg.restart(cache="cold")
            yield pg

    def _draw(self, trial: Trial, pg: Postgres, arm: Arm, query: Workload, wanted: str) -> None:
        for number in range(MOST_DRAWS):
            found = []
            if isinstance(query, SqlWorkload):
                found = sampling.plans_of(pg, query.query(trial, arm), self.timeout)
            if sampling.name_of(found) == wanted or (wanted == sampling.ANEW and number):
                return
            sampling.draw(pg, sampling.sampled_tables(pg, found, lexer.words(query.text_on(arm))))
        trial.skip(f"in {MOST_DRAWS} samples of ANALYZE, {query.name} never got the others' plan")

    def take_turns(
        self, trial: Trial, pg: Session, arm: str, *queries: str
    ) -> Generator[Work, Sample, None]:
        """To `yield from` in `study.rounds`."""
        for query in queries:
            yield from self._take_turns(trial, pg, arm, query)

    def _take_turns(
        self, trial: Trial, pg: Session, arm: str, query: str
    ) -> Generator[Work, Sample, None]:
        workload, way = self.queries[query], self.ways[query]
        if isinstance(workload, ScriptWorkload):
            assert isinstance(pg, Postgres)
            yield workload.work(trial, pg, self.arms[arm])
            return
        pg.reconnect()  # so that no other query's SET applies
        if way == READ and isinstance(pg, Postgres):
            pg.execute(READ_ONLY)
        sql = workload.query(trial, self.arms[arm])
        if way == ROLLED_BACK and self.has_deferred_triggers:
            sql = replace(sql, sql=f"{sql.sql}\n;SET CONSTRAINTS ALL IMMEDIATE")
        # A function that is allowed on an existing server may write, and so use up its own work.
        may_write = way == READ and any(each.server and each.allow for each in self.arms.values())
        roll_back = way == ROLLED_BACK or may_write
        options = {"timeout": self.timeout, "may_fail": True, "roll_back": roll_back}
        sample = yield pg.in_rounds(query, sql, **options)  # type: ignore[arg-type]
        # With several rows of values, the last execution is another in each block.
        if way == READ and len(sql.values) < 2:
            self._keep_digest(trial, sample)

    def time_once(self, trial: Trial, pg: Session, arm: str, query: str) -> None:
        workload = self.queries[query]
        if isinstance(workload, ScriptWorkload):
            assert isinstance(pg, Postgres)
            workload.work(trial, pg, self.arms[arm]).in_one_go()
            return
        sql = workload.query(trial, self.arms[arm])
        if self.cache == "warm":
            pg.warm_up(sql.with_row(0), timeout=self.timeout)
        self._keep_digest(trial, pg.timed(query, sql, timeout=self.timeout, may_fail=True))

    def _keep_digest(self, trial: Trial, sample: Sample) -> None:
        if sample.status == "ok":
            key = trial.location(ANSWER_KEY_LABEL).encode()
            digest = answers.digest(answers.of(sample.results), key)
            trial.record("digest", {"query": sample.step, "digest": digest})

    def public(self, plan: Plan | None, query: str, arm: str) -> Any:
        """A plan without the constants that the query's own text doesn't hold."""
        if not plan or self.share_data:
            return plan
        return without_constants(plan, self.queries[query].text_on(self.arms[arm]))

    def plan(self, trial: Trial, pg: Session, arm: str, query: str, row: int = 0) -> Any:
        """The plan for that row of the query's values, without running it. None for a script."""
        if not isinstance(workload := self.queries[query], SqlWorkload):
            return None
        sql = workload.query(trial, self.arms[arm])
        return examining.plan_of(
            pg, sql, timeout=self.timeout, private=not self.share_data, row=row
        )

    def examine(
        self, trial: Trial, pg: Session, arm: str, query: str, row: int = 0
    ) -> dict[str, Any]:
        """Executed plans, waits and a profile, on a server as it was when the query was timed.

        The plans are those for that `row` of its values.
        """
        workload = self.queries[query]
        if isinstance(workload, ScriptWorkload):
            assert isinstance(pg, Postgres)
            return workload.examine(trial, pg, self.arms[arm])
        return examining.examine(
            pg,
            workload.query(trial, self.arms[arm]),
            row=row,
            writes=self.ways[query] != READ,
            cold=self.cache == "cold",
            timeout=self.timeout,
            private=not self.share_data,
        )

    def count_instructions(self, trial: Trial, arm: str, query: str) -> None:
        """Record those of one execution, if the query is SQL and anything here can count them."""
        workload = self.queries[query]
        with self.server(trial, arm, query) as pg:
            if isinstance(workload, SqlWorkload) and isinstance(pg, Postgres):
                sql, writes = workload.query(trial, self.arms[arm]), self.ways[query] != READ
                trial.record("instructions", counting.instructions_of(pg, sql, writes=writes))
