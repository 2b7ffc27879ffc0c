"""Times each component that needs no server, and each command, beside a plain copy and sync.

The cases are in cases.py. Each runs at its usual size, and with --growth at ten times that too.
Times run from the agent's start, or a listener's first byte, to its exit. The worst come last.
"""

import gzip
import http.server
import json
import os
import re
import resource
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import inputs
import support
from cases import CASES, FILE, LISTENER, Case, Keys


@dataclass(frozen=True, order=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


class SlowReceiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(0.005)
        self.send_response_only(204)
        self.end_headers()


@contextmanager
def receiving(case: Case, binary: Path, folder: Path, port: int) -> Iterator[None]:
    if isinstance(case.receiver, dict):
        null: Keys = {"type": "null", "channel": "c"}
        second = Case("receiver", {"sources.r": LISTENER | case.receiver, "sinks.k": null})
        (folder / "b.yaml").write_text(json.dumps(second.config()))
        command = [str(binary), "agent", "-f", "b.yaml", "--state-dir", "b", f"-Dport={port}"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as receiver:
            try:
                support.wait_until(lambda: support.is_listening(port), [])
                yield
            finally:
                receiver.kill()
    elif case.receiver:
        with http.server.HTTPServer(("127.0.0.1", port), SlowReceiver) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield
            server.shutdown()
    else:
        yield


def finish(agent: support.Agent, start: float) -> Run:
    """Waits for the exit. The system's own figure for memory would count this script's too."""
    peak = 0.0
    while not (ended := os.wait4(agent.process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{agent.process.pid}/status").read_text()
        peak = max([peak, *(int(size) / 1024 for size in re.findall(r"VmHWM:\s+(\d+)", status))])
        time.sleep(0.002)
    agent.process.returncode = os.waitstatus_to_exitcode(ended[1])
    if agent.process.returncode:
        raise SystemExit(f"{agent.process.args!r} failed:\n{agent.log.read_text()[-2000:]}")
    return Run(time.monotonic() - start, ended[2].ru_utime + ended[2].ru_stime, peak)


def launch(command: Sequence[str], folder: Path, stdin: Path = Path(os.devnull)) -> support.Agent:
    with (folder / "log").open("wb") as log, stdin.open("rb") as lines:
        process = subprocess.Popen(command, cwd=folder, stdin=lines, stdout=log, stderr=log)
    return support.Agent(process, folder / "log")


def streams_of(case: Case, source: Path) -> list[bytes]:
    if case.sender in ("file", "gzip"):
        return []
    lines = source.read_text().splitlines()
    shares = [lines[n :: case.connections] for n in range(case.connections)]
    if case.sender == "stream":
        return ["".join(f"{line}\n" for line in share).encode() for share in shares]
    return [inputs.requests(share, case.sender, case.per_request) for share in shares]


def run_case(case: Case, binary: Path, source: Path, streams: list[bytes], events: int) -> Run:
    port = support.free_port()
    with (
        tempfile.TemporaryDirectory(dir=source.parent) as name,
        receiving(case, binary, folder := Path(name), port),
    ):
        (folder / "in").mkdir()
        if case.sender == "gzip":
            (folder / "in/log.gz").write_bytes(gzip.compress(source.read_bytes(), 1))
        else:
            os.link(source, folder / "in/log")
        os.utime(next((folder / "in").iterdir()), (0, 0))
        (folder / "a.yaml").write_text(json.dumps(case.config()))
        command = [*support.flumen(binary).command, "-f", "a.yaml", "--shutdown-timeout=100"]
        command += [f"-Dport={port}", f"-Devents={events}", *([] if streams else ["--once"])]
        os.sync()
        start, agent = time.monotonic(), launch(command, folder)
        if streams:
            support.wait_until(lambda: " is running" in agent.log.read_text(), [agent])
            start = time.monotonic()
            inputs.push(port, streams, half_closes=case.sender == "stream")
            agent.process.terminate()
        run = finish(agent, start)
        summary = agent.log.read_text()[-500:]
        read = events * sum(key.startswith("sources.") for key in case.parts if case.parts[key])
        if f"Read {read or events:,} " not in summary or re.search("dead|dropped|waiting", summary):
            raise SystemExit(f"{case.name} went wrong:\n{summary}")
        return run


def prepared(kind: str, events: int, scratch: Path) -> Path:
    """The input. Only the last is kept, since one may take gigabytes."""
    path = scratch / f"input {kind} {events}"
    if not path.exists():
        for older in scratch.glob("input *"):
            older.unlink()
        with path.open("w") as file:
            file.writelines(f"{line}\n" for line in islice(inputs.KINDS[kind](), events))
    return path


def time_case(case: Case, binary: Path, size: int, runs: int, scratch: Path) -> tuple[Run, float]:
    """The best run, and the seconds that copying and syncing as many bytes takes."""
    events = max(int(size * case.share), case.connections)
    source = prepared(case.lines, events, scratch)
    streams = streams_of(case, source)
    best = min(run_case(case, binary, source, streams, events) for _ in range(runs))
    copies = (support.copy_seconds(source, case.copies, scratch / "copy") for _ in range(runs))
    return best, min(copies)


def time_commands(binary: Path, size: int, scratch: Path) -> None:
    folder = scratch / "commands"
    (folder / "in").mkdir(parents=True)
    shutil.copy(prepared("log", size // 4, scratch), folder / "in/log")
    (folder / "large.yaml").write_text(json.dumps(CASES[-1].config()))
    stored = Case("stored", {"channels.c": FILE | {"capacity": size}, "sinks.k": None})
    (folder / "stored.yaml").write_text(json.dumps(stored.config()))
    (folder / "a.yaml").write_text(json.dumps(CASES[0].config()))
    fill = [*support.flumen(binary).command, "-f", "stored.yaml", "--once"]
    subprocess.run(fill, cwd=folder, capture_output=True, check=False)
    print(f"\ncommands, on {size // 4:,} events or a config of 501 components")
    for command in [
        "version",
        "components",
        "check -f large.yaml",
        "convert -f large.yaml",
        "try -f a.yaml",
        *(
            f"queue {verb} c -f stored.yaml --state-dir state"
            for verb in ("show", "verify", "dump")
        ),
    ]:
        start = time.monotonic()
        run = finish(launch([str(binary), *command.split()], folder, folder / "in/log"), start)
        print(f"{command.split(' -f')[0]:<52}{run.seconds * 1000:>9,.0f} ms")


def main() -> None:
    parser = support.arguments(__doc__, events=2_000_000)
    parser.add_argument("--runs", type=int, default=3, help="the best is reported")
    parser.add_argument("--only", default="", help="a regex for the names of cases")
    parser.add_argument("--growth", action="store_true", help="run ten times the size too")
    options = parser.parse_args()
    binary, size, ranking = options.flumen.resolve(), options.events, []
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print(f"{'':<52}{'events/s':>12}{'cores':>7}{'MB':>6}{'of copy':>9}", end="")
    print(f"{'10x: time':>11}{'MB':>6}" if options.growth else "")
    with tempfile.TemporaryDirectory() as name:
        for case in (case for case in CASES if re.search(options.only, case.name)):
            run, copy = time_case(case, binary, size, options.runs, Path(name))
            ranking.append((copy / run.seconds, case.name))
            line = f"{case.name:<52}{size * case.share / run.seconds:>12,.0f}"
            line += f"{run.cpu_seconds / run.seconds:>7.1f}{run.peak_megabytes:>6.0f}"
            line += f"{copy / run.seconds:>9.0%}"
            if options.growth:
                large, _ = time_case(case, binary, size * 10, 1, Path(name))
                line += f"{large.seconds / run.seconds:>10.1f}x{large.peak_megabytes:>6.0f}"
            print(line, flush=True)
        if re.search(options.only, "commands"):
            time_commands(binary, size, Path(name))
    print("\nfarthest from the copy")
    for share, title in sorted(ranking, reverse=True)[-10:]:
        print(f"{title:<52}{share:>9.1%}")


if __name__ == "__main__":
    main()
