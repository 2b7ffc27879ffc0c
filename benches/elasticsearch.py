"""A log file into OpenSearch, beside curl posting the same documents from ready-made bulk files.

Both use four connections, 5,000 documents a request and ids. The server is the one that
`tests/run --fetch opensearch` installs.
"""

import json
import resource
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from support import ROOT, arguments, flumen, free_port, wait_until, write_log

PER_REQUEST = 5000
CONFIG = """
a.sources = r
a.channels = c
a.sinks = k
a.sources.r.type = TAILDIR
a.sources.r.filegroups = f
a.sources.r.filegroups.f = in/a.log
a.sources.r.channels = c
a.channels.c.type = memory
a.sinks.k.type = elasticsearch
a.sinks.k.channel = c
a.sinks.k.hosts = {url}
a.sinks.k.index = agent
"""


def call(url: str, method: str = "GET") -> dict[str, object]:
    with urllib.request.urlopen(urllib.request.Request(url, method=method)) as answer:
        return dict(json.load(answer))


def bulk_files(log: Path, folder: Path) -> list[Path]:
    lines = log.read_text().splitlines()
    paths = []
    for start in range(0, len(lines), PER_REQUEST):
        paths.append(folder / f"bulk-{start}")
        with paths[-1].open("w") as file:
            for number, line in enumerate(lines[start : start + PER_REQUEST], start):
                source = json.dumps({"message": line, "@timestamp": "2027-01-02T10:00:00.000Z"})
                file.write(f'{{"create":{{"_id":"a{number:021}"}}}}\n{source}\n')
    return paths


def timed(command: list[str], folder: Path, index: str, events: int) -> tuple[float, float]:
    """The documents a second, and the command's share of a core."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    call(f"{index}/_refresh", "POST")
    if (stored := call(f"{index}/_count")["count"]) != events:
        raise SystemExit(f"{index} has {stored} of {events} documents")
    call(index, "DELETE")
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return events / seconds, cpu / seconds


def main() -> None:
    options = arguments(__doc__, 500_000).parse_args()
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_log(folder / "in/a.log", options.events)
        (folder / "a.conf").write_text(CONFIG.format(url=url))
        curl = ["curl", "--no-progress-meter", "--parallel", "--parallel-immediate"]
        curl += ["--parallel-max", "4"]
        for path in bulk_files(folder / "in/a.log", folder):
            curl += ["-H", "Content-Type: application/x-ndjson", "--data-binary", f"@{path}"]
            curl += [f"{url}/curl/_bulk?filter_path=errors", "--next"]
        with (folder / "server.log").open("wb") as log:
            start = [str(ROOT / "tests/servers/opensearch/start"), str(port)]
            server = subprocess.Popen(start, cwd=folder, stdout=log, stderr=log)
        try:
            wait_until(lambda: "into cluster_state" in (folder / "server.log").read_text(), [])
            # The first load warms the JVM up.
            theirs = [timed(curl[:-1], folder, f"{url}/curl", options.events) for _ in range(2)]
            agent = [*flumen(options.flumen).command, "-f", "a.conf", "--once"]
            rate, share = timed(agent, folder, f"{url}/agent", options.events)
        finally:
            server.kill()
            server.wait()
    print(f"curl   {theirs[-1][0]:>9,.0f} documents/s")
    print(f"flumen {rate:>9,.0f} documents/s on {share:.0%} of a core")
    print(f"flumen reaches {rate / theirs[-1][0]:.0%} of curl")


if __name__ == "__main__":
    main()
