"""What trying a question's queries on every arm showed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from pgstudy.analysis import plans
from pgstudy.analysis.results import Results
from pgstudy.host import network
from pgstudy.postgres import containment, lexer
from pgstudy.postgres.source import origins
from pgstudy.words import counted, listed
from pgstudy.workloads.question import own_setup, sampling
from pgstudy.workloads.question.question import FRESH, PGBENCH, READ, ROLLED_BACK, WAYS, Question
from pgstudy.workloads.question.tryout import JIT_LACKING
from pgstudy.workloads.question.workloads import WRITING

Place = tuple[str, str]


class Setting(NamedTuple):
    value: str
    default: str
    # "user" if a transaction may set it.
    context: str


def by_place(results: Results, name: str) -> Iterator[tuple[Place, dict[str, Any]]]:
    """The facts of that name, each with its arm and query."""
    rows = results.facts(name)
    return (((arm, fact["query"]), fact) for arm, fact in zip(rows["arm"], rows.value, strict=True))


class Checks:
    """`tried` has the trials of `try_out`. `question` is then ready to be timed."""

    def __init__(self, question: Question, tried: Results) -> None:
        self.results = tried
        self.asked = question
        self._tried = dict(by_place(tried, "tried"))
        self._plans = {place: fact["plan"] for place, fact in by_place(tried, "plan")}
        self.compared = dict(by_place(tried, "compared"))
        # A logged application's other queries are worth timing without these.
        self.set_aside = {
            query: error
            for query, error in self._failing_everywhere.items()
            if question.queries[query].logged_ms is not None
        }
        self.question = replace(
            question,
            queries={n: query for n, query in question.queries.items() if n not in self.set_aside},
            ways={query: self._way(query) for query in question.queries},
            draws=self._draws(),
            has_deferred_triggers=any(tried.facts("deferred").value),
        )

    def _by_arm(self, name: str) -> list[tuple[str, Any]]:
        rows = self.results.facts(name)
        return list(zip(rows["arm"], rows.value, strict=True))

    def _of(self, query: str) -> list[dict[str, Any]]:
        return [fact for (_, name), fact in self._tried.items() if name == query]

    def _way(self, query: str) -> str:
        if self.asked.queries[query].clients:
            return PGBENCH if self._of(query) else FRESH
        # A run of format 2 says only whether a query reads, and one of format 1 nothing.
        ways = [
            fact.get("ways") or [READ if fact["reads"] else FRESH, FRESH]
            for fact in self._of(query)
            if not fact["error"]
        ]
        way = next(way for way in WAYS if all(way in each for each in ways or [[FRESH]]))
        # Where a commit costs the arms differently, it is a part of the question.
        commits = {str(fact["commit"]) for fact in self._of(query) if "commit" in fact}
        return FRESH if way == ROLLED_BACK and len(commits) > 1 else way

    def _has_plans(self, query: str) -> bool:
        """A script or a TRUNCATE shows none, so new samples are drawn for it in any case."""
        return all(fact.get("plans") for fact in self._of(query))

    def _draws(self) -> dict[Place, str]:
        arms = self.asked.arms
        found: dict[Place, str] = {}
        drawn: dict[Place, dict[str, list[str]]] = {}
        for (arm, query), fact in self.compared.items():
            for name, names in fact.get("plans", {}).items():
                # With one baseline for each point of a sweep, all its arms get the same remedy.
                known = drawn.setdefault((query, arms[arm].reference), {})
                known[name] = max(names, known.get(name, []), key=len)
        for (query, reference), by_arm in drawn.items():
            # A script's plans can't be seen.
            if remedy := sampling.remedy(by_arm) if all(by_arm.values()) else sampling.ANEW:
                group = [name for name, arm in arms.items() if reference in (name, arm.reference)]
                found |= {
                    (query, name): remedy for name in (group if remedy == sampling.ANEW else by_arm)
                }
        return found

    @property
    def _failing_everywhere(self) -> dict[str, str]:
        return {
            query: listed(dict.fromkeys(fact["error"] for fact in facts))
            for query in self.asked.queries
            if len(facts := self._of(query)) >= min(2, len(self.asked.arms))
            and all(fact["error"] for fact in facts)
        }

    def fact(self, query: str, arm: str, name: str, otherwise: Any = None) -> Any:
        """One thing that trying the query on the arm showed."""
        return self._tried.get((arm, query), {}).get(name, otherwise)

    def settings(self, arm: str) -> dict[str, Setting]:
        """Those of the arm's server that bear on speed."""
        found = dict(self._by_arm("settings")).get(arm, {})
        return {name: Setting(*fields) for name, fields in found.items()}

    def lacking_jit(self, query: str, *arms: str) -> list[str]:
        """Those that would compile the query and can't, unless all the arms are alike in that."""
        states = {arm: self.fact(query, arm, "jit") for arm in arms}
        lacking = [arm for arm in arms if states[arm] == JIT_LACKING]
        return lacking if len(lacking) < len(arms) else []

    @property
    def hopeless(self) -> str:
        """A message that lists every query which no arm can run."""
        failing = self._failing_everywhere
        if failing.keys() == self.set_aside.keys() and self.question.queries:
            return ""
        lines = [f"- {query}: {error}" for query, error in failing.items()]
        heading = "These queries fail on every arm. Correct them or leave them out:"
        return "\n".join([heading, *lines]) if lines else ""

    def runs(self, query: str, arm: str) -> bool:
        return (arm, query) in self._tried and not self._tried[arm, query]["error"]

    def error(self, query: str, *arms: str) -> str:
        """Why it failed on the first of these arms where it did."""
        for arm in arms:
            fact = self._tried.get((arm, query), {})
            if fact.get("error"):
                return f"it fails on {arm} with {fact['error']}"
            if fact.get("fault"):
                return f"on {arm}, {fact['fault']}"
        return ""

    def plan_verdict(self, query: str, baseline: str, arm: str) -> str:
        if (remedy := self.question.draws.get((query, arm))) and self._has_plans(query):
            return "hangs on the sample" if remedy == sampling.ANEW else "same plan, once drawn"
        return plans.verdict(self._plans.get((baseline, query)), self._plans.get((arm, query)))

    def plans(self, query: str, *arms: str) -> dict[str, Any]:
        """By arm. None where the plan was drawn anew before it was timed."""
        is_drawn = any((query, arm) in self.question.draws for arm in arms)
        return {arm: None if is_drawn else self._plans.get((arm, query)) for arm in arms}

    @property
    def notes(self) -> list[str]:
        """What a set-up or an arm's settings had to go without."""
        arms: dict[str, dict[str, None]] = {}
        for arm, note in self._by_arm("note"):
            arms.setdefault(note, {})[self.asked.arms[arm].family] = None
        return [f"{note} (On {listed(names)}.)" for note, names in arms.items()]

    @property
    def warnings(self) -> list[str]:
        """What makes an arm other than it was asked for, or than a reader would assume."""
        found = [
            note
            for note in self.notes
            if note.startswith((containment.LEFT_OUT, network.NOT_POSSIBLE))
        ]
        if any(arm.server for arm in self.asked.arms.values()):
            found.append(
                "An arm is an existing server: the machines, their load and the networks differ."
            )
        found += dict.fromkeys(filter(None, (q.warning for q in self.asked.queries.values())))
        return found + list(self._on_idle_writes())

    def _on_idle_writes(self) -> Iterator[str]:
        for name, query in self.question.queries.items():
            if query.logged_ms is not None:  # a rehearsal has its coverage
                continue
            statements = (sql for text in query.texts.values() for sql in lexer.statements(text))
            verbs = set(map(lexer.first_word, statements))
            if verbs - {"SET", "ANALYZE"} == {"VACUUM"} and self.asked.shared.vacuum:
                yield (
                    f"{name} found no dead rows, as the tables are vacuumed after the set-up. To "
                    "leave it those, give `vacuum: false`."
                )
            idle = {
                arm.family: None
                for arm in self.asked.arms.values()
                if self.fact(name, arm.name, "empty_share")
            }
            if idle and verbs & WRITING:
                yield f"{name} writes no row on {listed(idle)}, so it only searches."

    @property
    def findings(self) -> list[str]:
        """The cost of the arms' own set-ups, their extensions' versions, and unsteady plans."""
        first_with = {str(cost): (arm, cost) for arm, cost in reversed(self._by_arm("cost"))}
        found = [own_setup.sentence(*pair) for pair in reversed(first_with.values())][:6]
        versions: dict[str, dict[str, str]] = {}
        for arm, installed in self._by_arm("extensions"):
            for name, version in installed.items():
                versions.setdefault(name, {})[self.asked.arms[arm].family] = version
        differing = [
            f"{name} is {listed(f'{version} on {arm}' for arm, version in by_arm.items())}"
            for name, by_arm in versions.items()
            if len(set(by_arm.values())) > 1
        ]
        if differing:
            found.append(f"The arms' extensions differ: {'; '.join(differing)}.")
        found += dict.fromkeys(finding for _, finding in self._by_arm("finding"))
        return found + self._on_unsteady_plans()

    @property
    def changed_defaults(self) -> list[str]:
        """For each arm, the settings that it leaves at another default than its baseline's."""
        found = []
        for arm, baseline in self.asked.baselines.items():
            old, new = self.settings(baseline), self.settings(arm)
            given = {*self.asked.arms[arm].settings, *self.asked.shared.configuration}
            changed = [
                f"{name} from {old[name].value} to {new[name].value}"
                for name in sorted(old.keys() & new.keys() - given)
                if old[name].default != new[name].default and old[name].value != new[name].value
            ]
            if changed:
                ends = " to ".join(self.asked.arms[name].family for name in (baseline, arm))
                found.append(f"Defaults that change from {ends}: {listed(changed)}.")
        return list(dict.fromkeys(found))

    def _on_unsteady_plans(self) -> list[str]:
        unsteady = {
            query for (_, query), f in self._tried.items() if len({*f.get("plans", ())}) > 1
        }
        remedies: dict[str, set[str]] = {}
        for (query, _), remedy in self.question.draws.items():
            if query in self.asked.queries and self._has_plans(query):
                remedies.setdefault(query, set()).add(remedy)
        handling: dict[str, list[str]] = {}
        for query in (name for name in self.asked.queries if name in {*unsteady, *remedies}):
            if sampling.ANEW in remedies.get(query, ()):
                how = "Each block drew a new sample, so the interval allows for that"
            elif query in remedies:
                how = "Samples were drawn until the arms had the same plan"
            else:
                how = "The times are those of the plans that the set-up happened to give"
            handling.setdefault(how, []).append(query)
        return [
            f"The plan hangs on ANALYZE's sample for {counted(len(queries), 'query', 'queries')} "
            f"({listed(queries)}), and so may change at any ANALYZE. {how}. A higher statistics "
            "target would steady it."
            for how, queries in handling.items()
        ]

    def arms_as_rows(self, builds: Mapping[str, Any]) -> list[dict[str, str]]:
        """For a table: each arm's release, settings, variables and extensions."""
        installed, rows = dict(self._by_arm("extensions")), {}
        for name, arm in self.asked.arms.items():
            chosen = {**arm.settings, **{f":{key}": value for key, value in arm.variables.items()}}
            settings = [f"{k} = {v}" for k, v in chosen.items() if k.lstrip(":") not in arm.swept]
            extensions = [f"{key} {version}" for key, version in installed.get(name, {}).items()]
            extensions += [each for each in arm.extensions if each.startswith("folder ")]
            rows[arm.family] = {
                "Arm": arm.family,
                "Release": builds[arm.version or arm.server]["release"],
                "Source": origins.named(origin) if (origin := self.asked.origins.get(name)) else "",
                "Settings": arm.server or "; ".join(settings),
                "Extensions": "; ".join(extensions),
            }
        used = {column for row in rows.values() for column, text in row.items() if text}
        return [{column: row[column] for column in row if column in used} for row in rows.values()]
