# About a minute: two texts of one query. Their rows are compared too.
title: Is NOT EXISTS faster than NOT IN?
arms:
  NOT IN: {version: "18"}
  NOT EXISTS: {version: "18"}
setup: |
  CREATE TABLE customers AS SELECT g AS id FROM generate_series(1, 200) g;
  CREATE TABLE orders AS SELECT g % 150 + 1 AS customer FROM generate_series(1, 100000) g;
  CREATE INDEX ON orders (customer);
queries:
  customers with no order:
    sql:
      NOT IN: SELECT id FROM customers WHERE id NOT IN (SELECT customer FROM orders)
      NOT EXISTS: SELECT id FROM customers WHERE NOT EXISTS (SELECT FROM orders WHERE customer = id)
budget_minutes: 0.7
