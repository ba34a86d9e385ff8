# Seconds: shows that the study runs. Too small and too short to trust.
arms:
  default: {version: "18"}
  no index scans: {version: "18", settings: {enable_indexscan: off}}
setup: |
  CREATE TABLE t AS SELECT g AS id, 0 AS hits FROM generate_series(1, 20000) g;
  CREATE INDEX ON t (id);
queries:
  lookup: SELECT * FROM t WHERE id = 77
  update: UPDATE t SET hits = hits + 1 WHERE hits = 0
  traffic:
    pgbench: |
      \set id random(1, 20000)
      SELECT hits FROM t WHERE id = :id;
    clients: 2
    transactions: 100
blocks: 3
