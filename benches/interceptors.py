#!/usr/bin/env python3
"""What each interceptor costs on the main job: TAILDIR, a memory channel and file_roll.

Every case runs in turn with the same flow without an interceptor, and with one plain copy of the
input, synced. The best of several runs of each is reported, start-up included.
"""

import json
import os
import random
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from support import Program, arguments, flumen, write_log

CASES: dict[str, dict[str, dict[str, str]]] = {
    "text": {
        "timestamp": {},
        "host": {},
        "static": {},
        "remove_header": {"matching": "fi.*"},
        "header_filter": {"condition": "file and not debug"},
        "uuid": {},
        "regex_filter": {"regex": r"payment=\d+"},
        "regex_extractor": {"regex": r"^\S+ \S+ (?<level>[A-Z]+)"},
        "search_replace": {"searchPattern": r"session=\d+", "replaceString": "session=*"},
        "event_time": {},
        "classify": {"headerName": "topic", "rules.pay.contains": "payment", "default": "other"},
    },
    "json": {
        "json_filter": {},
        "json_headers": {"fields": "level service user.id"},
        "json_body": {"field": "message"},
        "event_time": {"field": "time"},
    },
    "access": {"access_log": {}},
}


def json_line(rng: random.Random) -> str:
    event = {
        "time": f"2027-01-02T10:{rng.randrange(60):02}:{rng.randrange(60):02}.000Z",
        "level": rng.choice(["INFO", "WARN", "ERROR"]),
        "service": rng.choice(["cart", "payment", "search"]),
        "user": {"id": rng.randrange(10**6), "plan": "free"},
        "message": f"order {rng.randrange(10**9)} was placed",
    }
    return json.dumps(event, separators=(",", ":"))


def access_line(rng: random.Random) -> str:
    return (
        f"10.0.{rng.randrange(256)}.{rng.randrange(256)} - - "
        f"[02/Jan/2027:10:00:{rng.randrange(60):02} +0100] "
        f'"GET /items/{rng.randrange(10**6)} HTTP/1.1" 200 {rng.randrange(10**5)} '
        '"https://shop.example/" "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"'
    )


def write_input(kind: str, path: Path, events: int) -> None:
    if kind == "text":
        write_log(path, events)
        return
    rng = random.Random(1)
    lines = [{"json": json_line, "access": access_line}[kind](rng) + "\n" for _ in range(5000)]
    with path.open("w") as file:
        file.writelines(lines[n % len(lines)] for n in range(events))


def copy_and_sync(source: Path, folder: Path) -> None:
    with source.open("rb") as reader, (folder / "copy").open("wb") as writer:
        shutil.copyfileobj(reader, writer, 1 << 20)
        writer.flush()
        os.fdatasync(writer.fileno())


def flow(
    program: Program, interceptor: dict[str, str], events: int
) -> Callable[[Path, Path], None]:
    def run(source: Path, folder: Path) -> None:
        tail = {"type": "taildir", "filegroups.f": str(source), "fileHeader": "true"}
        tail |= {f"interceptors.i.{key}": value for key, value in interceptor.items()}
        agent = {
            "sources.r": tail | {"channels": "c"},
            "channels.c": {"type": "memory"},
            "sinks.k": {"type": "file_roll", "sink.directory": "out", "channel": "c"},
        }
        (folder / "agent.yaml").write_text(json.dumps({"a": agent}))
        command = [*program.command, "--once", "-f", "agent.yaml"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.stderr or f"Read {events:,} " not in done.stdout or "dead" in done.stdout:
            raise SystemExit(f"{interceptor} went wrong:\n{done.stdout}{done.stderr}")

    return run


def timed(job: Callable[[Path, Path], None], source: Path) -> tuple[float, float]:
    """The seconds of wall time and of the agent's CPU that `job` takes in an empty folder."""

    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory(dir=source.parent.parent) as folder:
        os.sync()
        start, cpu_before = time.monotonic(), cpu()
        job(source, Path(folder))
        return time.monotonic() - start, cpu() - cpu_before


def main() -> None:
    parser = arguments(__doc__, events=2_000_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", choices=list(CASES), help="one kind of input")
    options = parser.parse_args()
    program, events = flumen(options.flumen), options.events
    for kind in [options.only] if options.only else CASES:
        jobs = {"copy+sync": copy_and_sync, "none": flow(program, {}, events)}
        for name, settings in CASES[kind].items():
            jobs[name] = flow(program, {"type": name} | settings, events)
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "in", "log")
            source.parent.mkdir()
            write_input(kind, source, events)
            print(f"{kind} lines of {source.stat().st_size / events:.0f} bytes", flush=True)
            runs = [
                {name: timed(job, source) for name, job in jobs.items()}
                for _ in range(options.runs)
            ]
        best = {name: min(run[name] for run in runs) for name in jobs}
        for name, (wall, cpu) in best.items():
            print(
                f"  {name:<16}{events / wall:>12,.0f} events/s{cpu / events * 1e6:>7.2f} CPU s/million"
                f"{wall / best['none'][0] - 1:>+7.0%} time{best['copy+sync'][0] / wall:>6.2f} of copy+sync"
            )


if __name__ == "__main__":
    main()
