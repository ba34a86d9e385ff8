#!/bin/sh
# The cold ANALYZE sweep as a plain script would take it: BIN FOLDER TRIALS LOAD_SQL
set -eu
PATH="$1:$PATH"
export PGDATA="$2/data" PGHOST="$2" PGDATABASE=postgres
initdb --locale=C >/dev/null
start() { pg_ctl -s -w -l "$PGHOST/log" -o "-k $PGHOST -h '' -c autovacuum=off $1" start; }

start ""
psql -Xq -c "$4" -c "VACUUM pgbench_accounts"
table="$PGDATA/$(psql -XAt -c "SELECT pg_relation_filepath('pgbench_accounts')")"
pg_ctl -s -w stop

for _ in $(seq "$3"); do
    for file in "$table"*; do dd if="$file" iflag=nocache count=0 status=none; done
    start "-c default_statistics_target=50"
    psql -X -c '\timing on' -c "ANALYZE pgbench_accounts"
    pg_ctl -s -w stop
done
