#!/usr/bin/env python3
"""Times flumen and Debezium's embedded engine as replicas of one MySQL server.

Each first notes its position and is stopped. The server then logs inserts and updates, and each in
turn catches up and writes every change to a file, in Debezium's JSON without schemas. Debezium has
larger batches and a shorter poll than by default. `tests/run --fetch mysql` gets the server.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import support

MYSQL = support.ROOT / "target/servers/mysql/bin"
ROWS_PER_TRANSACTION = 500
FLUMEN = """
a.sources = r
a.channels = c
a.sinks = k
a.sources.r.type = mysql_binlog
a.sources.r.url = mysql://reader:secret@127.0.0.1:{port}
a.sources.r.tables = shop.orders
a.sources.r.format = debezium
a.sources.r.channels = c
a.channels.c.type = memory
a.sinks.k.type = file_roll
a.sinks.k.channel = c
a.sinks.k.sink.directory = out
a.sinks.k.sink.rollInterval = 0
"""
DEBEZIUM = """
name = bench
connector.class = io.debezium.connector.mysql.MySqlConnector
topic.prefix = bench
database.hostname = 127.0.0.1
database.port = {port}
database.user = reader
database.password = secret
database.server.id = 77
database.ssl.mode = disabled
driver.allowPublicKeyRetrieval = true
table.include.list = shop.orders
snapshot.mode = no_data
include.schema.changes = false
offset.storage = org.apache.kafka.connect.storage.FileOffsetBackingStore
offset.storage.file.filename = offsets
offset.flush.interval.ms = 0
schema.history.internal = io.debezium.storage.file.history.FileSchemaHistory
schema.history.internal.file.filename = history
converter.schemas.enable = false
max.batch.size = 8192
max.queue.size = 32768
poll.interval.ms = 10
"""
SET_UP = """
CREATE USER reader@'127.0.0.1' IDENTIFIED BY 'secret';
GRANT ALL ON *.* TO reader@'127.0.0.1';
CREATE DATABASE shop;
CREATE TABLE shop.orders (id BIGINT PRIMARY KEY, step BIGINT, customer INT, total DECIMAL(12,2),
    state ENUM('new', 'paid'), note VARCHAR(200), placed DATETIME(3));
"""

Sql = Callable[[str], None]


@contextmanager
def mysql(folder: Path, port: int) -> Iterator[Sql]:
    server = [str(MYSQL / "mysqld"), "--no-defaults", f"--datadir={folder}/data"]
    server += ["--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--performance-schema=0"]
    server += ["--user=root"] if os.geteuid() == 0 else []
    subprocess.run([*server, "--initialize-insecure"], check=True, capture_output=True)
    server += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=sock", "--mysqlx=0"]
    client = [str(MYSQL / "mysql"), "--no-defaults", "-uroot", f"--socket={folder}/data/sock"]

    def sql(statements: str) -> None:
        subprocess.run(client, input=statements.encode(), check=True)

    with (folder / "server.log").open("wb") as log:
        process = subprocess.Popen(server, stdout=log, stderr=log)
    try:
        agent = support.Agent(process, folder / "server.log")
        support.wait_until(lambda: f"port: {port}" in agent.log.read_text(), [agent])
        yield sql
    finally:
        process.kill()
        process.wait()


def debezium() -> support.Program:
    recipe, classpath = support.ROOT / "benches/debezium", support.ROOT / "target/debezium.jars"
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath"
    subprocess.run(
        ["mvn", "-B", "-q", goal, f"-Dmdep.outputFile={classpath}"], cwd=recipe, check=True
    )
    java = ["java", "-Xmx1g", "-cp", classpath.read_text().strip()]
    return support.Program("Debezium", [*java, str(recipe / "Follow.java")])


def workload(events: int) -> str:
    """Inserts rows, and updates them. The column `step` numbers the changes from 1."""
    size = ROWS_PER_TRANSACTION
    return "USE shop;" + "".join(
        f"INSERT INTO orders WITH RECURSIVE s (n) AS (SELECT {done + 1} UNION ALL "
        f"SELECT n + 1 FROM s WHERE n < {done + size}) SELECT n, n, n * 7 % 99991, n % 9973 / 7, "
        "'new', CONCAT('leave it at door ', SHA1(n)), NOW(3) FROM s;\n"
        f"UPDATE orders SET state = 'paid', step = step + {size} WHERE id > {done};\n"
        for done in range(0, events, 2 * size)
    )


def step_of(line: bytes) -> int:
    return int((json.loads(line).get("after") or {}).get("step", 0))


def last_step(folder: Path) -> int:
    """The number of the last change that is written whole."""
    steps = [0]
    for path in folder.glob("out/[!.]*"):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 4096))
            steps += map(step_of, file.read(4096).split(b"\n")[1:-1][-1:])
    return max(steps)


def note_position(program: support.Program, folder: Path, config: str, sql: Sql) -> None:
    """Debezium saves a position only with a change, so there is one, with the step 0."""
    with support.running(program, folder, config) as agent:
        signs = ["source r: following", "Connected to binlog"]
        support.wait_until(lambda: any(sign in agent.log.read_text() for sign in signs), [agent])
        sql("INSERT INTO shop.orders (id, step) VALUES (-UNIX_TIMESTAMP(NOW(6)) * 1e6, 0)")
        saved = "offsets" if program.name == "Debezium" else "out/[!.]*"
        support.wait_until(
            lambda: any(b"binlog.0" in path.read_bytes() for path in folder.glob(saved)), [agent]
        )
        agent.process.terminate()
        agent.process.wait()


def catch_up(program: support.Program, folder: Path, config: str, events: int) -> support.Result:
    os.sync()
    with support.running(program, folder, config) as agent:
        result = support.measure(events, lambda: last_step(folder) / events, [agent])
    written = 0
    for path in folder.glob("out/[!.]*"):
        with path.open("rb") as file:
            written += sum(b'"step":' in line and b'"step":0,' not in line for line in file)
        path.unlink()
    if written != events:
        raise SystemExit(f"{program.name} wrote {written:,} of {events:,} changes")
    return result


def main() -> None:
    options = support.arguments(__doc__, events=3_000_000).parse_args()
    events = options.events - options.events % (2 * ROWS_PER_TRANSACTION)
    port = support.free_port()
    with tempfile.TemporaryDirectory() as scratch, mysql(Path(scratch), port) as sql:
        runs = [
            (program, Path(scratch) / program.name, config.format(port=port))
            for program, config in [
                (support.flumen(options.flumen), FLUMEN),
                (debezium(), DEBEZIUM),
            ]
        ]
        sql(SET_UP)
        for run in runs:
            note_position(*run, sql)
        sql(workload(events))
        ours, theirs = (catch_up(*run, events) for run in runs)
    support.report(f"A replica catching up on {events:,} changes", ours, theirs, "Debezium")


if __name__ == "__main__":
    main()
