# About two minutes: approximate search gives up rows for time.
title: What does pgvector's HNSW index gain, and how many neighbours does it miss?
arms:
  exact: {version: "18", extensions: [pgvector]}
  hnsw:
    version: "18"
    extensions: [pgvector]
    setup: CREATE INDEX ON items USING hnsw (embedding vector_l2_ops) WITH (m = :m)
    variables: {m: 6}
sweep:
  hnsw.ef_search: [10, 40, 160]
setup: |
  CREATE TABLE items AS
  SELECT id, ARRAY(SELECT random() FROM generate_series(id, id + 31))::vector(32) AS embedding
  FROM generate_series(1, 20000) id;
queries:
  ten nearest:
    sql: |
      SELECT id FROM items
      ORDER BY embedding <-> (SELECT ARRAY(SELECT abs(sin($1::int * g)) FROM generate_series(1, 32) g)::vector)
      LIMIT 10
    values: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]
    recall: true
budget_minutes: 1.2
