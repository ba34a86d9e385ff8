"""The store's format. docs/store.md describes it."""

FORMAT = 1
# So that the DuckDB of conda-forge, which lags PyPI's, opens the file.
STORAGE_VERSION = "v1.2.0"

_TRIAL_KEY = {"run_id": "VARCHAR", "experiment": "VARCHAR", "block": "INTEGER", "arm": "JSON"}

TABLES: dict[str, dict[str, str]] = {
    "runs": {
        "run_id": "VARCHAR",
        "study": "VARCHAR",
        "started_at": "TIMESTAMP",
        "finished_at": "TIMESTAMP",
        "imported": "BOOLEAN",
        "parameters": "JSON",
        "builds": "JSON",
    },
    # Paths and connection strings. They are never exported or published.
    "locations": {"run_id": "VARCHAR", "label": "VARCHAR", "location": "VARCHAR"},
    "machines": {
        "run_id": "VARCHAR",
        "host": "VARCHAR",
        "description": "JSON",
        "libraries": "JSON",
    },
    "experiments": {
        "run_id": "VARCHAR",
        "experiment": "VARCHAR",
        "ordinal": "INTEGER",
        "arms": "JSON",
        "blocks": "INTEGER",
        "workload": "VARCHAR",
        "stopped": "VARCHAR",
    },
    "trials": _TRIAL_KEY
    | {
        "host": "VARCHAR",
        "started_at": "TIMESTAMP",
        "seconds": "DOUBLE",
        "status": "VARCHAR",
        "reason": "VARCHAR",
        "settings": "JSON",
    },
    "samples": _TRIAL_KEY
    | {
        "ordinal": "INTEGER",
        "host": "VARCHAR",
        "version": "VARCHAR",
        "step": "VARCHAR",
        "seconds": "DOUBLE",
        "status": "VARCHAR",
        "metrics": "JSON",
    },
    "facts": _TRIAL_KEY | {"ordinal": "INTEGER", "name": "VARCHAR", "value": "JSON"},
    "claims": {
        "run_id": "VARCHAR",
        "claim": "VARCHAR",
        "region": "VARCHAR",
        "verdict": "VARCHAR",
        "reason": "VARCHAR",
        "ratio": "DOUBLE",
        "low": "DOUBLE",
        "high": "DOUBLE",
    },
}

CREATE = [
    f"CREATE TABLE format AS SELECT {FORMAT} AS version",
    *(
        f"CREATE TABLE {table} ({', '.join(f'{name} {kind}' for name, kind in columns.items())})"
        for table, columns in TABLES.items()
    ),
    """CREATE VIEW timings AS
       SELECT run_id, study, host, version, arm, block, step, seconds, status, metrics
       FROM samples JOIN runs USING (run_id)""",
]
