# About two minutes: an index's whole bill, in reads gained, writes lost and space.
title: Is an index on orders (customer) worth it?
arms:
  before: {version: "18"}
  after: {version: "18", setup: "CREATE INDEX ON orders (customer)"}
setup: |
  CREATE TABLE orders (id serial PRIMARY KEY, customer int, placed date DEFAULT '2026-01-01');
  INSERT INTO orders (customer) SELECT g * 7919 % 5000 FROM generate_series(1, 100000) g;
queries:
  a customer's orders: SELECT * FROM orders WHERE customer = 7
  a basket of new orders:
    sql: INSERT INTO orders (customer) SELECT $1::int + g FROM generate_series(1, 50) g
    values: [[7], [4000]]
budget_minutes: 1.5
