"""Each mode of the Redis sink and source, beside pipelined redis-benchmark.

Both use one connection and events of about 130 bytes. redis-benchmark has 1,000 commands in its
pipeline, and neither acknowledges nor holds what it reads. The server is Debian's, with no
persistence.
"""

import subprocess
import tempfile
import time
from pathlib import Path

from support import (
    arguments,
    compare,
    flumen,
    free_port,
    running,
    serving,
    time_command,
    time_flow,
    wait_until,
    write_log,
)

LOG = "type = taildir; filegroups = f; filegroups.f = in/a.log"
# The milliseconds of a line's time make 1,000 counters.
NUMBERED_LOG = (
    f"{LOG}; interceptors = i; interceptors.i.type = regex_extractor; "
    "interceptors.i.regex = ,([0-9]+); interceptors.i.serializers = s; "
    "interceptors.i.serializers.s.name = n"
)
SUBSCRIBER = """
a.sources = r
a.channels = c
a.sinks = k
a.sources.r.type = redis
a.sources.r.url = redis://127.0.0.1:{port}
a.sources.r.mode = pubsub
a.sources.r.key = heard
a.sources.r.channels = c
a.channels.c.type = memory
a.sinks.k.type = null
a.sinks.k.channel = c
"""
BODY = "x" * 130


class Bench:
    def __init__(self, binary: Path, folder: Path, port: int, events: int) -> None:
        self.binary, self.folder, self.port, self.events = binary, folder, port, events

    def ask(self, command: str) -> str:
        client = ["redis-cli", "-p", str(self.port), *command.split()]
        return subprocess.check_output(client, text=True).strip()

    def expect(self, command: str, count: int) -> None:
        if (found := sum(map(int, self.ask(command).split()))) != count:
            raise SystemExit(f"{command} gives {found}, not {count}")

    def load(self, command: str, per_command: int = 1) -> float:
        """The events a second of redis-benchmark."""
        options = f"-p {self.port} -c 1 -r 1000 -P {1000 // per_command}"
        options += f" -n {self.events // per_command} -q {command}"
        return self.events / time_command(["redis-benchmark", *options.split()], self.folder)[0]

    def settings(self, mode: str) -> str:
        return f"type = redis; url = redis://127.0.0.1:{self.port}; mode = {mode}; key = {mode}"

    def run(self, title: str, source: str, sink: str, theirs: float) -> None:
        seconds, share = time_flow(self.binary, self.folder, source, sink)
        compare(title, self.events / seconds, share, "redis-benchmark", theirs)

    def stream(self) -> None:
        self.run("stream sink", LOG, self.settings("stream"), self.load(f"XADD s * body {BODY}"))
        self.expect("XLEN stream", self.events)
        self.ask("XGROUP CREATE s g 0")
        theirs = self.load("XREADGROUP GROUP g c COUNT 1000 STREAMS s >", 1000)
        self.run("stream source", self.settings("stream"), "type = null", theirs)
        self.expect("XPENDING stream flumen", 0)

    def list(self) -> None:
        self.run("list sink", LOG, self.settings("list"), self.load(f"RPUSH l {BODY}"))
        self.expect("LLEN list", self.events)
        self.run("list source", self.settings("list"), "type = null", self.load("LPOP l"))
        self.expect("LLEN list", 0)

    def counter(self) -> None:
        sink = self.settings("counter") + "; field = %{n}"
        self.run("counter sink", NUMBERED_LOG, sink, self.load("HINCRBY h __rand_int__ 1"))
        self.expect("HVALS counter", self.events)

    def pubsub(self) -> None:
        theirs = self.load(f"PUBLISH p {BODY}")
        self.run("pubsub sink", LOG, self.settings("pubsub"), theirs)
        config = SUBSCRIBER.format(port=self.port)
        with running(flumen(self.binary), self.folder / "subscriber", config) as agent:
            wait_until(lambda: "subscribed" in agent.log.read_text(), [agent])
            start = time.monotonic()
            self.load(f"PUBLISH heard {BODY}")
            wait_until(lambda: " omem=0 " in self.ask("CLIENT LIST TYPE pubsub"), [agent])
            seconds = time.monotonic() - start
            if "WARN" in agent.log.read_text():
                raise SystemExit(agent.log.read_text())
            share = agent.cpu_seconds() / seconds
        compare("pubsub source", self.events / seconds, share, "redis-benchmark", theirs)


def main() -> None:
    options, port = arguments(__doc__, 2_000_000).parse_args(), free_port()
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(options.flumen, Path(name), port, options.events)
        write_log(bench.folder / "in/a.log", options.events)
        server = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        with serving(server, bench.folder, port):
            for mode in [bench.stream, bench.list, bench.counter, bench.pubsub]:
                mode()
                bench.ask("FLUSHALL")


if __name__ == "__main__":
    main()
