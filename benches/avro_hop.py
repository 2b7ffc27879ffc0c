#!/usr/bin/env python3
"""Times a log file's way through two agents joined by Avro RPC, with flumen and with Flume.

Both run the same configs: TAILDIR, a channel and an avro sink; then an avro source, a channel and
file_roll. The output must equal the input.
"""

import filecmp
import os
import tempfile
from pathlib import Path

import support

CHANNEL = """
a.sources = r
a.channels = c
a.sinks = k
a.sources.r.channels = c
a.sinks.k.channel = c
a.channels.c.type = {channel}
a.channels.c.capacity = 100000
a.channels.c.transactionCapacity = {batch}
"""
FOLDERS = """
a.channels.c.checkpointDir = checkpoint
a.channels.c.dataDirs = data
"""
SENDER = """
a.sources.r.type = TAILDIR
a.sources.r.positionFile = ./position.json
a.sources.r.filegroups = f
a.sources.r.filegroups.f = {log}
a.sources.r.batchSize = {batch}
a.sinks.k.type = avro
a.sinks.k.hostname = 127.0.0.1
a.sinks.k.port = {port}
a.sinks.k.batch-size = {batch}
a.sinks.k.compression-type = {compression}
"""
COLLECTOR = """
a.sources.r.type = avro
a.sources.r.bind = 127.0.0.1
a.sources.r.port = {port}
a.sources.r.compression-type = {compression}
a.sinks.k.type = file_roll
a.sinks.k.sink.directory = {out}
a.sinks.k.sink.rollInterval = 0
a.sinks.k.sink.batchSize = {batch}
"""


def run(program: support.Program, log: Path, events: int, values: dict[str, str]) -> support.Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder, port, size = Path(scratch), support.free_port(), log.stat().st_size
        out = folder / "out"
        out.mkdir()
        common = CHANNEL + (FOLDERS if values["channel"] == "file" else "")

        def config(own: str) -> str:
            return (common + own).format(log=log, port=port, out=out, **values)

        def outputs() -> list[Path]:
            return list(out.glob("[!.]*"))

        def progress() -> float:
            return sum(path.stat().st_size for path in outputs()) / size

        os.sync()
        with support.running(program, folder / "collector", config(COLLECTOR)) as collector:
            support.wait_until(lambda: support.is_listening(port), [collector])
            with support.running(program, folder / "sender", config(SENDER)) as sender:
                result = support.measure(events, progress, [sender, collector])
        if [filecmp.cmp(log, path, shallow=False) for path in outputs()] != [True]:
            raise SystemExit(f"what {program.name} wrote differs from the input")
        return result


def main() -> None:
    parser = support.arguments(__doc__, events=4_000_000)
    parser.add_argument("--channel", choices=["memory", "file"], default="memory")
    parser.add_argument("--batch", type=int, default=1000, help="every batch size; Flume's is 100")
    parser.add_argument("--compression", choices=["none", "deflate"], default="none")
    options = parser.parse_args()
    # Flume waits three seconds for a last batch that is not full.
    events = options.events // options.batch * options.batch
    values = {key: str(getattr(options, key)) for key in ["channel", "batch", "compression"]}
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "app.log"
        support.write_log(log, events)
        ours = run(support.flumen(options.flumen), log, events, values)
        theirs = run(support.flume(), log, events, values)
    settings = ", ".join(f"{key} {value}" for key, value in values.items())
    support.report(f"An Avro hop of {events:,} events ({settings})", ours, theirs)


if __name__ == "__main__":
    main()
