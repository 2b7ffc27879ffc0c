#!/usr/bin/env python3
"""Times the `tail` flow alone, while it is monitored, and while it is tapped too.

Monitored means that the port is asked for the page's status, for health and for Prometheus's series
twice a second. The runs take turns, and each is compared with the plain run of its round.
"""

import http.client
import shutil
import statistics
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import support
from files import SINK, SOURCE, size

CHANNEL = "a.channels = c\na.channels.c.type = memory\na.channels.c.capacity = 200000\n"
PATHS = ["/api/status", "/health", "/metrics/prometheus"]
POLL_SECONDS = 0.5


@contextmanager
def polling(port: int) -> Iterator[None]:
    done, answers = threading.Event(), []

    def poll() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        while not done.is_set():
            for path in PATHS:
                connection.request("GET", path)
                answer = connection.getresponse()
                answer.read()
                answers.append(answer.status)
            done.wait(POLL_SECONDS)

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if set(answers) != {200}:
        raise SystemExit(f"the port answered {set(answers)}")


@contextmanager
def tapping(binary: Path, port: int) -> Iterator[None]:
    command = [str(binary.resolve()), "tap", "k", "--monitor", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as tap:
        try:
            yield
            if tap.poll() is not None:
                raise SystemExit("the tap has ended early")
        finally:
            tap.kill()


def run(binary: Path, log: Path, events: int, mode: str) -> support.Result:
    folder, port, total = log.parent / "run", support.free_port(), log.stat().st_size
    (folder / "in").mkdir(parents=True)
    (folder / "in/log").hardlink_to(log)
    program = support.flumen(binary)
    if mode != "plain":
        program = support.Program(mode, [*program.command, "--monitor", str(port)])
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        agent = stack.enter_context(support.running(program, folder, SOURCE + CHANNEL + SINK))
        if mode != "plain":
            support.wait_until(lambda: support.is_listening(port), [agent])
            stack.enter_context(polling(port))
        if mode == "tapped":
            stack.enter_context(tapping(binary, port))
        return support.measure(events, lambda: size(folder / "out") / total, [agent])


def spread(ratios: list[float]) -> str:
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return f"{middle:.3f}x (quartiles {low:.3f} to {high:.3f})"


def main() -> None:
    parser = support.arguments(__doc__, events=10_000_000)
    parser.add_argument("--rounds", type=int, default=15, help="at least 2")
    options = parser.parse_args()
    modes = ["plain", "monitored", "tapped"]
    results: dict[str, list[support.Result]] = {mode: [] for mode in modes}
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        support.write_log(log, options.events)
        for turn in range(options.rounds * len(modes)):
            # Each round starts with another mode, so that none always follows the same one.
            mode = modes[(turn + turn // len(modes)) % len(modes)]
            results[mode].append(run(options.flumen, log, options.events, mode))
    speed = statistics.median(result.events_per_second for result in results["plain"])
    print(f"plain      {speed:,.0f} events/s")
    for mode in modes[1:]:
        pairs = list(zip(results[mode], results["plain"], strict=True))
        speeds = [own.events_per_second / plain.events_per_second for own, plain in pairs]
        cpus = [own.cpu_seconds_per_million / plain.cpu_seconds_per_million for own, plain in pairs]
        print(f"{mode:<11}speed {spread(speeds)}, CPU {spread(cpus)}")


if __name__ == "__main__":
    main()
