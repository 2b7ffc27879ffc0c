#!/usr/bin/env python3
"""What logging costs a Rust program, and how fast the HTTP handlers take applications' logs.

It needs `cargo build --release --workspace`. Each handler feeds `level_range`, a memory channel
and the null sink, and is set beside Flume's own JSON handler with no interceptor.
"""

import http.client
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import support

BATCH = 1000
SENDERS = 4
KEY = "a-benchmark-key"
CONFIG = """
a.sources = r
a.channels = c
a.sinks = k
a.sources.r.type = http
a.sources.r.bind = 127.0.0.1
a.sources.r.channels = c
a.channels.c.type = memory
a.channels.c.capacity = 100000
a.channels.c.transactionCapacity = 1000
a.channels.c.keep-alive = 60
a.sinks.k.type = null
a.sinks.k.batchSize = 1000
a.sinks.k.channel = c
"""
FILTER = ["interceptors = i", "interceptors.i.type = level_range", "interceptors.i.levelMin = INFO"]


def run(program: support.Program, settings: list[str], body: str, events: int) -> support.Result:
    """Posts `body`, which holds one batch, until `events` are confirmed."""
    port, requests = support.free_port(), max(events // BATCH // SENDERS, 1)
    config = CONFIG + "".join(f"a.sources.r.{line}\n" for line in [f"port = {port}", *settings])
    encoded = body.encode()

    def send(count: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for _ in range(count):
            connection.request("POST", "/api/v2/events", encoded, {"X-Api-Key": KEY})
            answer = connection.getresponse()
            if (reason := answer.read()) or answer.status not in (200, 202):
                raise SystemExit(f"{program.name} answered {answer.status}: {reason!r}")

    with (
        tempfile.TemporaryDirectory() as folder,
        support.running(program, Path(folder), config) as agent,
        ThreadPoolExecutor(SENDERS) as senders,
    ):
        support.wait_until(lambda: support.is_listening(port), [agent])
        list(senders.map(send, [int(requests * support.WARM_UP)] * SENDERS))
        start, cpu = time.monotonic(), agent.cpu_seconds()
        list(senders.map(send, [requests] * SENDERS))
        seconds, sent = time.monotonic() - start, requests * SENDERS * BATCH
        cpu = agent.cpu_seconds() - cpu
        return support.Result(sent / seconds, cpu / sent * 1e6, agent.peak_megabytes())


def main() -> None:
    options = support.arguments(__doc__, events=4_000_000).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cost = options.flumen.resolve().with_name("log-cost")
        subprocess.run([cost, str(min(options.events, 300_000))], cwd=folder, check=True)
        support.write_log(Path(folder, "log"), BATCH)
        lines = Path(folder, "log").read_text().splitlines()

    records = [{"level": "INFO", "date": "2027-01-02T10:00:00Z", "message": one} for one in lines]
    cases = {
        "lines": (["handler = lines"], "\n".join(lines)),
        "NDJSON": (["handler = ndjson"], "\n".join(map(json.dumps, records))),
        "a split batch": (
            ["handler = ndjson", "handler.split = logs"],
            json.dumps({"systemName": "shop", "logs": lines}),
        ),
        "a form": (
            ["handler = form", "handler.format = lines"],
            urlencode({"message": "\n".join(lines)}),
        ),
        "Exceptionless": (
            ["handler = exceptionless", f"handler.apiKeys = {KEY}"],
            json.dumps(records),
        ),
    }
    flumes_json = json.dumps([{"headers": {"systemName": "shop"}, "body": one} for one in lines])
    theirs = run(support.flume(), [], flumes_json, options.events)
    for title, (settings, body) in cases.items():
        ours = run(support.flumen(options.flumen), settings + FILTER, body, options.events)
        support.report(title, ours, theirs)


if __name__ == "__main__":
    main()
