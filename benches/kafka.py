#!/usr/bin/env python3
"""Times file to Kafka and Kafka to file: flumen, Flume and Kafka's own perf tools, on one broker.

All three write with acks=all and no compression, and Flume and the tools get large batches.
"""

import re
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import support

PARTITIONS = 3
PRODUCER = {"acks": "all", "batch.size": "262144", "linger.ms": "5"}
CHANNEL = """
a.sources = r
a.channels = c
a.sinks = k
a.sources.r.channels = c
a.sinks.k.channel = c
a.channels.c.type = memory
a.channels.c.capacity = 100000
a.channels.c.transactionCapacity = 10000
"""


@dataclass(frozen=True)
class Broker:
    java: Sequence[str]
    port: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def tool(self, name: str, arguments: str) -> str:
        command = [*self.java, f"org.apache.kafka.tools.{name}", *arguments.split()]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def count(self, topic: str) -> int:
        """The records in a topic, by a ListOffsets request of version 1."""
        # Asking more often would take a noticeable share of the broker's time.
        time.sleep(0.02)
        request = struct.pack(">hhihiih", 2, 1, 0, -1, -1, 1, len(topic)) + topic.encode()
        request += struct.pack(">i", PARTITIONS)
        request += b"".join(struct.pack(">iq", number, -1) for number in range(PARTITIONS))
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(struct.pack(">i", len(request)) + request)
            stream = connection.makefile("rb")
            answer = stream.read(int.from_bytes(stream.read(4)))
        rows = struct.iter_unpack(">ihqq", answer[-22 * PARTITIONS :])
        return sum(max(int(offset), 0) for *_, offset in rows)


@contextmanager
def broker_in(folder: Path) -> Iterator[Broker]:
    subprocess.run([support.ROOT / "tests/run", "--fetch", "kafka"], check=True)
    class_path = (support.ROOT / "target/servers/kafka.classpath").read_text().strip()
    java = ["java", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", class_path]
    broker, controller = Broker(java, support.free_port()), f"127.0.0.1:{support.free_port()}"
    (folder / "server.properties").write_text(
        (support.ROOT / "tests/servers/kafka/server.properties").read_text()
        + f"listeners=PLAINTEXT://{broker.address},CONTROLLER://{controller}\n"
        + f"controller.quorum.voters=1@{controller}\n"
        + f"auto.create.topics.enable=true\nnum.partitions={PARTITIONS}\n"
    )
    with (folder / "broker.log").open("wb") as log:
        arguments = "kafka.tools.StorageTool format -c server.properties -t Zmx1bWVuLXRlc3RzLTAwMA"
        subprocess.run([*java, *arguments.split()], cwd=folder, stdout=log, check=True)
        command = [*java, "kafka.Kafka", "server.properties"]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        server = support.Agent(process, folder / "broker.log")
        support.wait_until(lambda: support.is_listening(broker.port), [server])
        yield broker
    finally:
        process.kill()
        process.wait()


def file_to_kafka(
    program: support.Program, broker: Broker, log: Path, events: int
) -> support.Result:
    config = f"""{CHANNEL}
a.sources.r.type = TAILDIR
a.sources.r.positionFile = ./position.json
a.sources.r.filegroups = logs
a.sources.r.filegroups.logs = {log}
a.sources.r.batchSize = 10000
a.sinks.k.type = org.apache.flume.sink.kafka.KafkaSink
a.sinks.k.kafka.bootstrap.servers = {broker.address}
a.sinks.k.kafka.topic = {program.name}
a.sinks.k.flumeBatchSize = 10000
"""
    config += "".join(f"a.sinks.k.kafka.producer.{key} = {PRODUCER[key]}\n" for key in PRODUCER)
    with support.running(program, log.parent.parent / f"{program.name}-in", config) as agent:
        return support.measure(events, lambda: broker.count(program.name) / events, [agent])


def kafka_to_file(
    program: support.Program, broker: Broker, log: Path, events: int
) -> support.Result:
    out = log.parent.parent / f"{program.name}-out" / "out"
    out.mkdir(parents=True)
    config = f"""{CHANNEL}
a.sources.r.type = org.apache.flume.source.kafka.KafkaSource
a.sources.r.kafka.bootstrap.servers = {broker.address}
a.sources.r.kafka.topics = flumen
a.sources.r.kafka.consumer.group.id = {program.name}
a.sources.r.kafka.consumer.auto.offset.reset = earliest
a.sources.r.kafka.consumer.max.poll.records = 10000
a.sources.r.batchSize = 10000
a.sources.r.batchDurationMillis = 50
a.sinks.k.type = file_roll
a.sinks.k.sink.directory = {out}
a.sinks.k.sink.rollInterval = 0
a.sinks.k.sink.batchSize = 10000
"""
    size = log.stat().st_size

    def progress() -> float:
        return sum(file.stat().st_size for file in out.glob("[!.]*")) / size

    with support.running(program, out.parent, config) as agent:
        return support.measure(events, progress, [agent])


def report(title: str, ours: support.Result, theirs: support.Result, tool_rate: float) -> None:
    support.report(title, ours, theirs)
    print(
        f"  on {ours.cpu_seconds_per_million / theirs.cpu_seconds_per_million:.0%} of the CPU, "
        f"at {ours.events_per_second / tool_rate:.0%} of the perf tool's {tool_rate:,.0f} events/s"
    )


def main() -> None:
    options = support.arguments(__doc__, events=5_000_000).parse_args()
    events: int = options.events
    flume = support.flume(
        "org.apache.flume.flume-ng-sinks:flume-ng-kafka-sink:1.11.0",
        "org.apache.flume.flume-ng-sources:flume-kafka-source:1.11.0",
    )
    programs = [support.flumen(options.flumen), flume]
    with tempfile.TemporaryDirectory() as scratch, broker_in(Path(scratch)) as broker:
        log = Path(scratch) / "in" / "app.log"
        support.write_log(log, events)
        # The tool goes first, and so warms the broker up for both agents.
        settings = " ".join(f"{key}={value}" for key, value in PRODUCER.items())
        output = broker.tool(
            "ProducerPerformance",
            f"--bootstrap-server {broker.address} --topic tool --num-records {events} "
            f"--warmup-records {int(events * support.WARM_UP)} --throughput -1 "
            f"--record-size {log.stat().st_size // events - 1} --command-property {settings}",
        )
        ours, theirs = (file_to_kafka(program, broker, log, events) for program in programs)
        report(
            "file to Kafka", ours, theirs, float(re.findall(r"([\d.]+) records/sec", output)[-1])
        )

        output = broker.tool(
            "ConsumerPerformance",
            f"--bootstrap-server {broker.address} --topic flumen --num-records {events}",
        )
        ours, theirs = (kafka_to_file(program, broker, log, events) for program in programs)
        report("Kafka to file", ours, theirs, float(output.split(",")[-1]))


if __name__ == "__main__":
    main()
