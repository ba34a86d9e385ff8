# Each is a question for `fix`, written anew after the public report under `after`.

An inlined CTE is computed again for each use:
  after: mysociety/mapit, pull request 393
  arms: {old: {version: "11"}, new: {version: "18"}}
  setup: CREATE TABLE areas AS SELECT g AS id, repeat(md5(g::text), 40) AS outline FROM generate_series(1, 150) g
  queries:
    q: >-
      WITH target AS (SELECT id, md5(repeat(outline, 4)) AS shape FROM areas)
      SELECT count(*) FROM target, areas other WHERE strpos(shape, other.id::text) > 0

An inlined CTE is scanned once for each row:
  after: growthbook/growthbook, issue 2253
  arms: {old: {version: "11"}, new: {version: "14"}}
  setup: |
    CREATE TABLE views AS SELECT g % 300 AS visitor, g % 2 AS variant, g % 2 AS cohort FROM generate_series(1, 3000) g;
    CREATE TABLE visitors AS SELECT g AS id FROM generate_series(1, 300) g;
  queries:
    q: >-
      WITH exposed AS (SELECT visitor FROM views WHERE md5(variant::text) LIKE '%f%' AND visitor % 50 = 1 AND cohort + 0 = 1)
      SELECT count(*) FROM visitors LEFT JOIN exposed ON visitor <= id WHERE id % 1 = 0 AND id + 0 = id

Incremental Sort walks the wrong index:
  after: pganalyze, 5mins of Postgres, episode 120
  arms: {old: {version: "12"}, new: {version: "18"}}
  setup: |
    CREATE TABLE posts AS SELECT g AS id, CASE WHEN g < 500 THEN 1 ELSE 2 + g % 300 END AS author,
      g / 10 AS day FROM generate_series(1, 150000) g;
    CREATE INDEX ON posts (day); CREATE INDEX ON posts (author);
  queries: {q: "SELECT * FROM posts WHERE author = 1 ORDER BY day DESC, id DESC LIMIT 3"}

JIT and workers for an array lookup that is overestimated:
  after: osm2pgsql-dev/osm2pgsql, issue 1045
  arms: {old: {version: "9.6"}, new: {version: "15"}}
  setup: |
    CREATE TABLE ways AS SELECT g AS id, ARRAY[g, g + 1, g + 2] AS nodes FROM generate_series(1, 300000) g;
    CREATE INDEX ON ways USING gin (nodes);
    CREATE TABLE members AS SELECT g AS way FROM generate_series(1, 20000) g;
  queries:
    q: >-
      SELECT id, CASE WHEN id < 0 THEN (SELECT count(*) FROM members WHERE way = id) END
      FROM ways WHERE nodes && ARRAY[70, 900]

A driver begins to prepare, and meets a generic plan:
  after: jackc/pgx, issue 1158
  arms: {old: {version: "18", settings: {plan_cache_mode: force_custom_plan}}, new: {version: "18"}}
  setup: |
    CREATE TABLE tasks AS SELECT g AS id, CASE WHEN g > 79995 THEN 'new' ELSE 'done' END AS state FROM generate_series(1, 80000) g;
    CREATE INDEX ON tasks (state);
  queries:
    q: {sql: "SELECT id FROM tasks WHERE state = $1 LIMIT 1", prepared: true, values: [done, done, done, done, done, new]}

NOT IN no longer fits in work_mem:
  after: pgsql-bugs, bug 18851
  arms: {old: {version: "14", settings: {work_mem: 32MB}}, new: {version: "17"}}
  setup: |
    CREATE TABLE sold AS SELECT g AS item FROM generate_series(1, 300000) g;
    CREATE TABLE stock AS SELECT 299960 + 4 * g AS item FROM generate_series(1, 14) g;
  queries: {q: SELECT * FROM stock WHERE item NOT IN (SELECT item FROM sold)}

A hash aggregate spills from 13 on:
  after: "Christophe Pettus, All your GUCs in a row: enable_hashagg"
  arms: {old: {version: "12"}, new: {version: "13"}}
  setup: CREATE TABLE clicks AS SELECT hashint4(g % 60000) AS visitor, repeat('x', 60) AS page FROM generate_series(1, 300000) g
  queries: {q: "SELECT count(*) FROM (SELECT max(page) FROM clicks GROUP BY visitor + 0, length(page) HAVING max(page) > '') s"}

A nested loop over Materialize in place of a GIN index:
  after: osm2pgsql-dev/osm2pgsql, issue 2056
  arms: {old: {version: "15", settings: {random_page_cost: 1}}, new: {version: "15", settings: {random_page_cost: 200}}}
  setup: |
    CREATE TABLE ways AS SELECT g AS id, ARRAY[g, g + 1] AS nodes FROM generate_series(1, 30000) g;
    CREATE INDEX ON ways USING gin (nodes);
    CREATE TABLE changed AS SELECT ARRAY[g * 70] AS nodes FROM generate_series(1, 30) g;
  queries: {q: "SELECT count(*) FROM ways w, changed c WHERE w.nodes && c.nodes"}

A nested loop on an underestimate, as extended statistics are lost:
  after: hasura/graphql-engine, issue 10196; and pg_upgrade's manual, on statistics
  arms:
    old: {version: "17", setup: "CREATE STATISTICS kept ON city, region, country FROM places"}
    new: {version: "18"}
  setup: |
    CREATE TABLE places AS SELECT g AS id, g % 60 AS city, g % 60 AS region, g % 60 AS country FROM generate_series(1, 30000) g;
    CREATE INDEX ON places (city);
    CREATE TABLE visits AS SELECT g AS id, g * 7 % 30000 AS place, g % 40 AS a, g % 40 AS b, g % 40 AS c FROM generate_series(1, 4000) g;
  queries:
    q: >-
      SELECT count(*) FROM places p LEFT JOIN visits v ON place = p.id AND a = 1 AND b = 1 AND c = 1
      WHERE city = 7 AND region = 7 AND country = 7

# These five were chosen after the notebook was written, and were not used to improve it.

Gather Merge is chosen for a top-N sort:
  after: pgsql-hackers, Possible regression with gather merge
  arms: {old: {version: "9.6"}, new: {version: "10"}}
  setup: CREATE TABLE scores AS SELECT g AS id, hashint4(g) % 10000 AS points, hashint4(-g) AS tie FROM generate_series(1, 400000) g
  queries: {q: "SELECT * FROM scores ORDER BY points, tie LIMIT 10"}

An ordered aggregate sorts the whole table first:
  after: "the manual, on enable_presorted_aggregate (no report)"
  arms: {old: {version: "15"}, new: {version: "17"}}
  setup: CREATE TABLE tags AS SELECT g % 2000 AS post, md5(g::text) AS tag FROM generate_series(1, 150000) g
  queries: {q: "SELECT max(length(tags)) FROM (SELECT string_agg(tag, ',' ORDER BY tag) AS tags FROM tags GROUP BY post) s"}

A hash index is unusable after pg_upgrade:
  after: the release notes of 10, on migration
  arms:
    old: {version: "9.6", setup: "CREATE INDEX ON sessions USING hash (token)"}
    new: {version: "10"}
  setup: CREATE TABLE sessions AS SELECT g AS id, md5(g::text) AS token FROM generate_series(1, 100000) g
  queries: {q: SELECT id FROM sessions WHERE token = md5('7')}

Workers are started for a query that ends at once:
  after: jobinau/pg_gather, issue 10
  arms: {old: {version: "9.6"}, new: {version: "11"}}
  setup: CREATE TABLE objects AS SELECT g AS id, 'Kind' || g % 3 AS kind, md5(g::text) AS name FROM generate_series(1, 300000) g
  queries: {q: "SELECT count(*) FROM (SELECT FROM objects WHERE lower(kind) = 'kind1' AND length(name) = 32 LIMIT 50) s"}

A CTE's subquery runs for each joined row:
  after: odoo/odoo, pull request 98844
  arms: {old: {version: "10"}, new: {version: "12"}}
  setup: |
    CREATE TABLE rates AS SELECT g % 5 AS currency, g / 5 * 30 AS day, g AS rate FROM generate_series(0, 59) g;
    CREATE TABLE lines AS SELECT g % 5 AS currency, g % 360 AS day, g AS amount FROM generate_series(1, 1500) g;
  queries:
    q: >-
      WITH valid AS (SELECT currency, rate, day AS since,
        (SELECT min(day) FROM rates later WHERE later.currency = r.currency AND later.day > r.day) AS until FROM rates r)
      SELECT sum(amount * rate) FROM lines l LEFT JOIN valid v
      ON v.currency = l.currency AND since <= day AND (until IS NULL OR until > day)
