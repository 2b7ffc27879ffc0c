#!/usr/bin/env python3
"""Times TAILDIR and the file channel at rest, with one line, and with a large backlog."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import support

SOURCE = """
a.sources = r
a.sources.r.type = taildir
a.sources.r.filegroups = f
a.sources.r.filegroups.f = in/.*
a.sources.r.channels = c
"""
SINK = """
a.sinks = k
a.sinks.k.type = file_roll
a.sinks.k.channel = c
a.sinks.k.sink.directory = out
a.sinks.k.sink.rollInterval = 0
"""
IDLE_SECONDS = 20


def channel(kind: str) -> str:
    return f"a.channels = c\na.channels.c.type = {kind}\na.channels.c.capacity = 1000000000\n"


def size(folder: Path) -> int:
    try:
        return sum(path.stat().st_size for path in folder.glob("[!.]*"))
    except FileNotFoundError:
        return 0


def at_rest(program: support.Program, folder: Path, files: int) -> None:
    (folder / "in").mkdir(parents=True)
    for number in range(files):
        (folder / f"in/{number}.log").write_text("line\n")
    with support.running(program, folder, SOURCE + channel("memory") + SINK) as agent:
        support.wait_until(lambda: size(folder / "out") == 5 * files, [agent])
        time.sleep(5)
        before = agent.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        share = (agent.cpu_seconds() - before) / IDLE_SECONDS
        delays = []
        for number in range(1, 101):
            start = time.monotonic()
            with (folder / f"in/{number % files}.log").open("a") as log:
                log.write("line\n")
            while size(folder / "out") < 5 * (files + number):
                time.sleep(0.0002)
            delays.append((time.monotonic() - start) * 1000)
            time.sleep(0.05)
        print(
            f"{files} idle files: {share:.2%} of a core, {agent.peak_megabytes():.0f} MB; a new line"
            f" is out in {statistics.median(delays):.1f} ms, at worst {max(delays):.1f} ms"
        )


def backlog(program: support.Program, folder: Path, events: int) -> None:
    part, parts = folder / "part.log", max(1, events // 1_000_000)
    support.write_log(part, events // parts)
    total = part.stat().st_size * parts
    (folder / "in").mkdir()
    for number in range(parts):
        shutil.copy(part, folder / f"in/{number}.log")
    (folder / "fill.conf").write_text(SOURCE + channel("file"))
    fill = [*program.command, "-f", "fill.conf", "--once"]
    subprocess.run(fill, cwd=folder, capture_output=True, check=False)
    shutil.rmtree(folder / "in")
    plain = support.copy_seconds(part, parts, folder / "copy")
    os.sync()
    start = time.monotonic()
    with support.running(program, folder, channel("file") + SINK) as agent:
        support.wait_until(lambda: size(folder / "out") > 0, [agent])
        opened = time.monotonic() - start
        support.wait_until(lambda: size(folder / "out") == total, [agent])
        seconds = time.monotonic() - start
        print(
            f"a backlog of {total / 1e9:.1f} GB: first events out after {opened * 1000:.0f} ms,"
            f" {events / seconds:,.0f} events/s in {agent.peak_megabytes():.0f} MB,"
            f" {plain / seconds:.2f}x the speed of a copy and sync"
        )


def main() -> None:
    options = support.arguments(__doc__, events=40_000_000).parse_args()
    program = support.flumen(options.flumen)
    with tempfile.TemporaryDirectory() as scratch:
        for files in (1, 10_000):
            at_rest(program, Path(scratch, str(files)), files)
        backlog(program, Path(scratch, "backlog"), options.events)


if __name__ == "__main__":
    main()
