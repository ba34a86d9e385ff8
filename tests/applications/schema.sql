CREATE ROLE owner;
CREATE ROLE app LOGIN PASSWORD 'marked-password';
CREATE SCHEMA shop AUTHORIZATION owner;
SET ROLE owner;
SET search_path = shop;
CREATE TABLE customer (id serial PRIMARY KEY, tenant int, email text UNIQUE);
CREATE TABLE purchase (
    id serial PRIMARY KEY, tenant int, customer_id int REFERENCES customer, amount int
);
INSERT INTO customer (tenant, email)
    SELECT g % 50, 'marked-' || g || '@example.org' FROM generate_series(1, 2000) g;
INSERT INTO purchase (tenant, customer_id, amount)
    SELECT g % 50, 1 + g % 2000, g % 97 FROM generate_series(1, 25000) g;
CREATE INDEX ON purchase (tenant);
CREATE INDEX ON purchase (customer_id);
ALTER TABLE purchase ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON purchase TO app USING (tenant = current_setting('app.tenant')::int);
GRANT USAGE ON SCHEMA shop TO app;
GRANT ALL ON ALL TABLES IN SCHEMA shop TO app;
GRANT ALL ON ALL SEQUENCES IN SCHEMA shop TO app;
RESET ROLE;
VACUUM ANALYZE;
