"""Runs mixed flows under random kills, reloads, full disks and a dead receiver, and audits them.

Each round has 20 s of faults and then waits until every numbered event has arrived. Only the first
half of the run has kills of the edge agent, so that a leak has the second half to show. The disks
that fill are small mounts in a user namespace of the script's own, which needs `unshare`.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import astuple, dataclass
from pathlib import Path

import support
from soak_flows import Flow, Posts, Rows, configs

FAULT_SECONDS = 20
TICK_SECONDS = 0.05
LINES_PER_TICK = 250
DISKS = ("state", "out")


@dataclass(frozen=True)
class Sample:
    """What the edge agent holds once all is delivered."""

    megabytes: float
    descriptors: int
    state_megabytes: float


class Soak:
    def __init__(self, binary: Path, home: Path, seed: int) -> None:
        self.binary, self.home, self.random = binary, home, random.Random(seed)
        self.ports, self.revision = (support.free_port(), support.free_port()), 0
        self.flows = [Flow("plain", home), Flow("packed", home), Rows("rows", home)]
        self.flows.append(Posts("posts", home, port=self.ports[0]))
        self.agents: dict[str, subprocess.Popen[bytes]] = {}
        self.faults: Counter[str] = Counter()
        # When each lasting fault ends.
        self.until: dict[str, float] = {}
        self.write_config()

    def write_config(self) -> None:
        (self.home / "next").write_text(json.dumps(configs(self.ports, self.revision)))
        (self.home / "next").replace(self.home / "a.yaml")

    def tend(self) -> None:
        """Ends the faults that are over, and starts agents that are down, as a supervisor would."""
        for name in [name for name, end in self.until.items() if end <= time.monotonic()]:
            del self.until[name]
            (self.home / name / ".filler").unlink(missing_ok=True)
        for name in ("edge", "collector"):
            agent = self.agents.get(name)
            if name not in self.until and (agent is None or agent.poll() is not None):
                if agent and agent.returncode not in (1, -signal.SIGKILL, -signal.SIGHUP):
                    raise SystemExit(f"{name} ended with {agent.returncode}")
                self.faults["failed starts"] += bool(agent and agent.returncode == 1)
                command = [str(self.binary), "agent", "-f", "a.yaml", "-n", name]
                command += ["--state-dir", f"state/{name}", "--no-reload-conf"]
                with (self.home / f"{name}.log").open("ab") as log:
                    self.agents[name] = subprocess.Popen(command, cwd=self.home, stderr=log)

    def strike(self, may_kill: bool) -> None:
        choices = ["reloads"] * 3 + ["full disks", "dead receivers"] + ["kills"] * 5 * may_kill
        fault = self.random.choice(choices)
        self.faults[fault] += 1
        end = time.monotonic() + self.random.uniform(0.2, 4)
        if fault == "kills":
            self.agents["edge"].kill()
        elif fault == "dead receivers":
            self.agents["collector"].kill()
            self.until["collector"] = end
        elif fault == "reloads":
            self.revision += 1
            self.write_config()
            for agent in self.agents.values():
                agent.send_signal(signal.SIGHUP)
        else:
            disk = self.random.choice(DISKS)
            self.until[disk] = end
            with contextlib.suppress(OSError), (self.home / disk / ".filler").open("ab") as filler:
                while True:
                    filler.write(bytes(1 << 20))

    def round(self, may_kill: bool) -> Sample:
        end = time.monotonic() + FAULT_SECONDS
        while time.monotonic() < end:
            self.tend()
            for flow in self.flows:
                flow.send(LINES_PER_TICK)
            if self.random.random() < TICK_SECONDS:
                self.strike(may_kill)
            time.sleep(TICK_SECONDS)
        deadline = time.monotonic() + 120
        while self.until or any(flow.missing() for flow in self.flows):
            if time.monotonic() > deadline:
                raise SystemExit(
                    f"{self.accounts()}\n{(self.home / 'edge.log').read_text()[-4000:]}"
                )
            self.tend()
            self.flows[-1].send(0)
            for flow in self.flows:
                flow.audit()
            time.sleep(0.2)
        for flow in self.flows:
            flow.remove_old_logs()
        time.sleep(3)
        self.tend()
        process = Path(f"/proc/{self.agents['edge'].pid}")
        memory = re.findall(r"VmRSS:\s+(\d+)", (process / "status").read_text())[0]
        state = subprocess.check_output(["du", "-sk", self.home / "state/edge"]).split()[0]
        return Sample(int(memory) / 1024, len(os.listdir(process / "fd")), int(state) / 1024)

    def accounts(self) -> str:
        return "\n".join(
            f"{flow.name:<7}{flow.sent:>11,} sent, {flow.missing()} missing, {flow.repeated:,}"
            f" repeated, {flow.torn} torn, {flow.disordered:,} out of order"
            for flow in self.flows
        )


def run(binary: Path, minutes: float, seed: int, home: Path) -> bool:
    soak, samples, start = Soak(binary, home, seed), [], time.monotonic()
    try:
        while (elapsed := (time.monotonic() - start) / 60) < minutes:
            sample = soak.round(may_kill=elapsed < minutes / 2)
            samples += [sample] * (elapsed >= minutes / 2)
            print(
                f"{elapsed:5.1f} min {sample.megabytes:5.1f} MB {sample.descriptors:3} descriptors"
                f" {sample.state_megabytes:5.1f} MB of state",
                flush=True,
            )
    finally:
        for agent in soak.agents.values():
            agent.kill()
            agent.wait()
    for flow in soak.flows:
        flow.audit()
    print(", ".join(f"{count} {name}" for name, count in soak.faults.items()))
    print(soak.accounts())
    halves = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    early, late = ([*map(max, zip(*map(astuple, half), strict=True))] for half in halves)
    is_flat = all(now <= then * 1.1 + 2 for then, now in zip(early, late, strict=True))
    print(f"memory, descriptors and state {'stay flat' if is_flat else 'GROW'}")
    return is_flat and all(flow.is_right() for flow in soak.flows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flumen", type=Path, default=support.ROOT / "target/release/flumen")
    parser.add_argument("--minutes", type=float, default=20, help="3 or more")
    parser.add_argument("--seed", type=int, default=1, help="it chooses the faults")
    parser.add_argument("--home", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.home:
        with tempfile.TemporaryDirectory() as home:
            unshare = ["unshare", "--user", "--map-root-user", "--mount", sys.executable]
            raise SystemExit(subprocess.call([*unshare, *sys.argv, "--home", home]))
    for disk in DISKS:
        (options.home / disk).mkdir()
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=128m", "none", options.home / disk], check=True
        )
    is_sound = run(options.flumen.resolve(), options.minutes, options.seed, options.home)
    raise SystemExit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
