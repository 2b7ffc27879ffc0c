"""What the benchmarks share: starting flumen and Apache Flume 1.11, measuring them, and reporting.

Flume comes from Maven Central, so it needs a JDK (17 or later) and Maven. All traffic is on
127.0.0.1. CPU time and memory are read from /proc.
"""

import argparse
import os
import random
import re
import resource
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The share of a run that is not timed, so that neither the JVM's start nor its compiler counts.
WARM_UP = 0.2
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Program:
    """flumen or Flume. Both take a config file and the name of an agent in it."""

    name: str
    command: Sequence[str]


@dataclass(frozen=True)
class Agent:
    """A running agent."""

    process: subprocess.Popen[bytes]
    log: Path

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


@dataclass(frozen=True)
class Result:
    """The speed of one run, and what all its agents used together."""

    events_per_second: float
    cpu_seconds_per_million: float
    peak_megabytes: float


def arguments(description: str | None, events: int) -> argparse.ArgumentParser:
    """The options of every benchmark."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--flumen", type=Path, default=ROOT / "target/release/flumen")
    parser.add_argument("--events", type=int, default=events)
    return parser


def flumen(binary: Path) -> Program:
    return Program("flumen", [str(binary.resolve()), "agent", "--state-dir", "state"])


def classpath(name: str, pom: str) -> str:
    """Fetches the dependencies in `pom` from Maven Central."""
    folder = ROOT / "target/benches" / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pom.xml").write_text(pom)
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath"
    subprocess.run(["mvn", "-B", "-q", goal, "-Dmdep.outputFile=classpath"], cwd=folder, check=True)
    return (folder / "classpath").read_text().strip()


def flume(*modules: str) -> Program:
    """Flume with its core components, TAILDIR, and `modules`, each as `group:artifact:version`."""
    dependency = (
        "<dependency><groupId>{}</groupId><artifactId>{}</artifactId>"
        "<version>{}</version></dependency>"
    )
    added = "".join(dependency.format(*module.split(":")) for module in modules)
    base = (ROOT / "tests/servers/flume/pom.xml").read_text()
    before, end, after = base.rpartition("</dependencies>")
    name = "+".join(["flume", *modules]).replace(":", "-")[:200]
    java = ["java", "-Xmx1g", "-cp", classpath(name, before + added + end + after)]
    return Program("Flume", [*java, "org.apache.flume.node.Application", "--no-reload-conf"])


@contextmanager
def running(program: Program, folder: Path, config: str) -> Iterator[Agent]:
    """Runs the agent `a` of the properties in `config`, with `folder` as its working folder."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "agent.conf").write_text(config)
    command = [*program.command, "-n", "a", "-f", "agent.conf"]
    with (folder / "agent.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        yield Agent(process, folder / "agent.log")
    finally:
        process.kill()
        process.wait()


def wait_until(condition: Callable[[], bool], agents: Sequence[Agent]) -> None:
    """Fails with the agents' logs if one of them ends first, or patience does."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline or any(one.process.poll() is not None for one in agents):
            logs = "\n".join(agent.log.read_text(errors="replace")[-3000:] for agent in agents)
            raise SystemExit(f"the run did not finish:\n{logs}")
        time.sleep(0.005)


def measure(events: int, progress: Callable[[], float], agents: Sequence[Agent]) -> Result:
    """Times a run past its warm-up. `progress` gives the share of `events` that has arrived."""
    wait_until(lambda: progress() >= WARM_UP, agents)
    start, timed = time.monotonic(), events * (1 - progress())
    cpu_before = sum(agent.cpu_seconds() for agent in agents)
    if timed < events / 2:
        raise SystemExit("the run is too short to time; raise --events")
    wait_until(lambda: progress() >= 1, agents)
    seconds = time.monotonic() - start
    cpu = sum(agent.cpu_seconds() for agent in agents) - cpu_before
    return Result(timed / seconds, cpu / timed * 1e6, sum(one.peak_megabytes() for one in agents))


def report(title: str, ours: Result, theirs: Result, peer: str = "Flume") -> None:
    print(title)
    for name, result in [("flumen", ours), (peer, theirs)]:
        print(
            f"  {name:<9}{result.events_per_second:>12,.0f} events/s"
            f"{result.cpu_seconds_per_million:>8.2f} CPU s/million{result.peak_megabytes:>6.0f} MB"
        )
    print(
        f"  flumen is {ours.events_per_second / theirs.events_per_second:.1f}x as fast", flush=True
    )


@contextmanager
def serving(command: Sequence[str], folder: Path, port: int, **environment: str) -> Iterator[None]:
    """Runs a server in `folder`, from when it listens on `port`."""
    log = folder / f"server-{port}.log"
    with log.open("wb") as out:
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=out, stderr=out
        )
    try:
        wait_until(lambda: is_listening(port), [Agent(server, log)])
        yield
    finally:
        server.terminate()
        server.wait()


def time_command(command: Sequence[str], folder: Path) -> tuple[float, float]:
    """The seconds that a command takes, and its share of a core."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / seconds


def time_flow(binary: Path, folder: Path, source: str, sink: str) -> tuple[float, float]:
    """Times `--once` with new state and a memory channel. Settings are parted by semicolons."""
    lines = ["sources = r", "channels = c", "sinks = k", "channels.c.type = memory"]
    lines += [f"sources.r.{setting.strip()}" for setting in f"{source}; channels = c".split(";")]
    lines += [f"sinks.k.{setting.strip()}" for setting in f"{sink}; channel = c".split(";")]
    (folder / "a.conf").write_text("".join(f"a.{line}\n" for line in lines))
    shutil.rmtree(folder / "state", ignore_errors=True)
    return time_command([*flumen(binary).command, "-f", "a.conf", "--once"], folder)


def compare(title: str, ours: float, share: float, tool: str, theirs: float) -> None:
    """Prints two rates, in events a second."""
    print(
        f"{title:<15}flumen {ours:>10,.0f}/s on {share:>4.0%} of a core, "
        f"{tool} {theirs:>10,.0f}/s: {ours / theirs:.0%}",
        flush=True,
    )


def log_lines() -> Iterator[str]:
    """Endless different log lines of about 130 bytes, the same every time."""
    rng = random.Random(1)
    words = ["order", "cart", "user", "session", "payment", "cache", "replica", "retry", "shard"]
    starts = [
        f"2027-01-02 10:{n // 60 % 60:02}:{n % 60:02},{rng.randrange(1000):03} INFO "
        f"com.example.{rng.choice(words)}.Service: "
        + " ".join(
            f"{word}={rng.randrange(10**6)}" for word in rng.sample(words, rng.randint(1, 9))
        )
        for n in range(5000)
    ]
    return (f"{start} #{n}" for n, start in enumerate(cycle(starts)))


def write_log(path: Path, events: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in islice(log_lines(), events))


def copy_seconds(source: Path, times: int, target: Path) -> float:
    """How long it takes to copy `source` so many times into one file, and to sync that."""
    os.sync()
    start = time.monotonic()
    with target.open("wb") as copy:
        for _ in range(times):
            with source.open("rb") as original:
                shutil.copyfileobj(original, copy, 1 << 20)
        copy.flush()
        os.fdatasync(copy.fileno())
    seconds = time.monotonic() - start
    target.unlink()
    return seconds


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
