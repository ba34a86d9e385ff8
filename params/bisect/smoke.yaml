# From 12 on, a CTE that is used once is inlined, and its call is then made for every row.
title: Which release made the CTE slower?
good: "11"
bad: "14"
setup: CREATE TABLE t AS SELECT g FROM generate_series(1, 300) g
queries:
  cte: >-
    WITH sums AS (SELECT g, (SELECT sum(g) FROM t inner_t WHERE inner_t.g <= t.g) AS s FROM t)
    SELECT sum(s + s + s + s + s + s) FROM sums
blocks: 3
margin: 0.5
