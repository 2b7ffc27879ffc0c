"""A log file into OpenSearch, beside curl posting the same documents from ready-made bulk files.

Both use four connections, 5,000 documents a request and ids. The server is the one that
`tests/run --fetch opensearch` installs.
"""

import json
import tempfile
import urllib.request
from pathlib import Path

import support

PER_REQUEST = 5000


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


def check_and_delete(index: str, events: int) -> None:
    call(f"{index}/_refresh", "POST")
    if (stored := call(f"{index}/_count")["count"]) != events:
        raise SystemExit(f"{index} has {stored} of {events} documents")
    call(index, "DELETE")


def main() -> None:
    options = support.arguments(__doc__, 500_000).parse_args()
    port, events = support.free_port(), options.events
    url = f"http://127.0.0.1:{port}"
    start = [str(support.ROOT / "tests/servers/opensearch/start"), str(port)]
    with tempfile.TemporaryDirectory() as name, support.serving(start, folder := Path(name), port):
        support.write_log(folder / "in/a.log", events)
        curl = ["curl", "--no-progress-meter", "--parallel", "--parallel-immediate"]
        curl += ["--parallel-max", "4"]
        for path in bulk_files(folder / "in/a.log", folder):
            curl += ["-H", "Content-Type: application/x-ndjson", "--data-binary", f"@{path}"]
            curl += [f"{url}/curl/_bulk?filter_path=errors", "--next"]
        # The first load warms the JVM up.
        for _ in range(2):
            theirs, _ = support.time_command(curl[:-1], folder)
            check_and_delete(f"{url}/curl", events)
        source = "type = taildir; filegroups = f; filegroups.f = in/a.log"
        sink = f"type = elasticsearch; hosts = {url}; index = agent"
        ours, share = support.time_flow(options.flumen, folder, source, sink)
        check_and_delete(f"{url}/agent", events)
    support.compare("elasticsearch", events / ours, share, "curl", events / theirs)


if __name__ == "__main__":
    main()
