"""Have a real server log autovacuum in every format that it has: VERSION FOLDER.

It listens on /dev/log, so run it only where /dev is a private copy.
"""

import shutil
import socket
import sys
import threading
from pathlib import Path

from support import wait_for

from pgstudy import Study, major, portable_settings

version, folder = sys.argv[1], Path(sys.argv[2])
folder.mkdir()
syslog = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
syslog.bind("/dev/log")
Path("/dev/log").chmod(0o666)
received = []
threading.Thread(
    target=received.extend, args=[iter(lambda: syslog.recv(65536), b"")], daemon=True
).start()


@Study("logs", versions=[version], blocks=1).measure()
def write_logs(trial):
    settings = {
        "log_destination": "stderr,csvlog,syslog" + ",jsonlog" * (major(version) >= 15),
        "logging_collector": True,
        "log_filename": "server.log",
        "autovacuum": True,
        "autovacuum_naptime": 1,
        "track_io_timing": True,
        "track_cost_delay_timing": True,
    }
    with trial.postgres(version, settings=portable_settings(settings, major(version))[0]) as pg:
        table = '"Odd, ""name"""'
        pg.execute(f"CREATE TABLE {table} AS SELECT generate_series(1, 50000) AS n")
        pg.execute(f"DELETE FROM {table} WHERE n % 2 = 0")
        wait_for(
            lambda: (
                pg.value(
                    "SELECT bool_and(autovacuum_count * autoanalyze_count > 0) FROM "
                    "pg_stat_user_tables"
                )
                and not pg.execute("SELECT 1 FROM pg_stat_activity WHERE query LIKE 'autovacuum:%'")
            )
        )
        logs = pg.data_directory / pg.value("SHOW log_directory")
        pg.cluster.stop()
        wait_for(lambda: all(b"is shut down" in file.read_bytes() for file in logs.iterdir()))
        wait_for(lambda: any(b"is shut down" in message for message in received))
        shutil.copytree(logs, folder, dirs_exist_ok=True)
        (folder / "server.syslog").write_bytes(b"\n".join(received) + b"\n")
        trial.skip("the server was stopped to close its logs")
