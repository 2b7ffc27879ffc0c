#!/usr/bin/env python3
"""Times a log file's way into HDFS, with flumen, with Flume and with `hdfs dfs -put`.

Both agents run the same config against the same NameNode and DataNode: TAILDIR, a memory channel
and the hdfs sink. What Hadoop reads back must equal the input. Only flumen waits for the disk.
Flume is given a fifth of the events, so that the run stays short.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import support

CLIENT = [f"org.apache.hadoop:hadoop-client-{part}:3.3.4" for part in ["api", "runtime"]]
CONFIG = """
a.sources = r
a.channels = c
a.sinks = k
a.sources.r.channels = c
a.sources.r.type = TAILDIR
a.sources.r.positionFile = ./position.json
a.sources.r.filegroups = f
a.sources.r.filegroups.f = {log}
a.sources.r.batchSize = {batch}
a.channels.c.type = memory
a.channels.c.capacity = 100000
a.channels.c.transactionCapacity = {batch}
a.sinks.k.channel = c
a.sinks.k.type = hdfs
a.sinks.k.hdfs.path = hdfs://127.0.0.1:{port}/{name}
a.sinks.k.hdfs.fileType = DataStream
a.sinks.k.hdfs.batchSize = {batch}
a.sinks.k.hdfs.rollInterval = 0
a.sinks.k.hdfs.rollCount = 0
a.sinks.k.hdfs.rollSize = 134217728
"""


class Cluster:
    """The test suite's HDFS."""

    def __init__(self, folder: Path) -> None:
        subprocess.run([support.ROOT / "tests/run", "--fetch", "hadoop"], check=True)
        jars = (support.ROOT / "target/servers/hadoop.classpath").read_text().strip()
        self.folder, self.control, self.port = folder, support.free_port(), support.free_port()
        source = str(support.ROOT / "tests/servers/hadoop/Cluster.java")
        command = [
            "java",
            "-Xmx1g",
            "-cp",
            jars,
            source,
            "plain",
            f"{self.control}",
            f"{self.port}",
        ]
        with (folder / "hadoop.log").open("wb") as log:
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self.server = support.Agent(process, folder / "hadoop.log")

    def ask(self, command: str) -> bytes:
        with socket.create_connection(("127.0.0.1", self.control)) as connection:
            connection.sendall(f"{command}\n".encode())
            answer = connection.makefile("rb").read()
        if not answer.endswith(b"done"):
            raise SystemExit(answer[-3000:].decode(errors="replace"))
        return answer.removesuffix(b"done")

    def bytes_received(self) -> int:
        """Read off the DataNode's disk, since Flume does not tell the NameNode before a close."""
        time.sleep(0.01)
        try:
            return sum(block.stat().st_size for block in self.folder.glob("data0/**/blk_*[0-9]"))
        except FileNotFoundError:
            return self.bytes_received()


def run(
    program: support.Program, cluster: Cluster, log: Path, events: int, batch: int
) -> support.Result:
    config = CONFIG.format(log=log, batch=batch, port=cluster.port, name=program.name)
    os.sync()
    before, size = cluster.bytes_received(), log.stat().st_size
    with support.running(program, cluster.folder / program.name, config) as agent:
        result = support.measure(
            events, lambda: (cluster.bytes_received() - before) / size, [agent]
        )
        agent.process.terminate()
        agent.process.wait()
    if cluster.ask(f"read /{program.name}") != log.read_bytes():
        raise SystemExit(f"what {program.name} wrote differs from the input")
    return result


def put(cluster: Cluster, log: Path, events: int) -> float:
    """Events per second of `hdfs dfs -put`, in a JVM that is already running."""
    os.sync()
    start = time.monotonic()
    cluster.ask(f"put {log}")
    return events / (time.monotonic() - start)


def main() -> None:
    parser = support.arguments(__doc__, events=4_000_000)
    parser.add_argument("--batch", type=int, default=10_000, help="Flume's default is 100")
    options = parser.parse_args()
    # Flume waits three seconds for a last batch that is not full.
    events, fewer = (options.events // share // options.batch * options.batch for share in [1, 5])
    flume, folder = support.flume(*CLIENT), Path(tempfile.mkdtemp())
    cluster, log, short_log = Cluster(folder), folder / "app.log", folder / "short.log"
    try:
        support.write_log(log, events)
        support.write_log(short_log, fewer)
        support.wait_until(lambda: support.is_listening(cluster.control), [cluster.server])
        # The first run warms the daemons.
        put(cluster, log, events)
        ours = run(support.flumen(options.flumen), cluster, log, events, options.batch)
        theirs = run(flume, cluster, short_log, fewer, options.batch)
        limit = put(cluster, log, events)
    finally:
        cluster.server.process.kill()
        cluster.server.process.wait()
        shutil.rmtree(folder)
    support.report(f"File to HDFS, {events:,} events (batch {options.batch})", ours, theirs)
    print(
        f"  at {ours.cpu_seconds_per_million / theirs.cpu_seconds_per_million:.0%} of Flume's CPU"
    )
    print(f"  and {ours.events_per_second / limit:.0%} of `hdfs dfs -put`, {limit:,.0f} events/s")


if __name__ == "__main__":
    main()
