title: What would make the lookup faster?
arms: {"18": {version: "18"}}
setup: CREATE TABLE orders AS SELECT g AS id, g % 5000 AS customer FROM generate_series(1, 100000) g
queries:
  lookup: SELECT * FROM orders WHERE customer = 7
blocks: 4
