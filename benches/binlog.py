"""Times a binlog's way to JSON against `mariadb-binlog -v`, and the memory of one huge transaction.

It needs Debian's mariadb-server, which writes the logs and is stopped before anything is timed.
Both programs read from the page cache and write to a file.
"""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import support

TABLE = """CREATE TABLE orders (
    id BIGINT UNSIGNED PRIMARY KEY, customer INT NOT NULL, status ENUM('new', 'paid', 'sent'),
    total DECIMAL(12, 2), quantity SMALLINT, weight DOUBLE, created DATETIME(3), changed TIMESTAMP,
    email VARCHAR(80), note VARCHAR(200)) CHARSET utf8mb4 ENGINE MyISAM"""
INSERT = """INSERT INTO orders SELECT seq, seq * 7919 % 1000003, 1 + seq % 3, seq % 99991 / 100,
    seq % 17, seq % 1009 / 8e0, '2027-01-01' + INTERVAL seq * 1237000 MICROSECOND,
    FROM_UNIXTIME(1790000000 + seq), CONCAT('user', seq % 100003, '@example.com'),
    IF(seq % 9, CONCAT('Leave it at the door of no. ', seq, ', ', MD5(seq)), NULL)
    FROM seq_{}_to_{};"""
# A round inserts this many rows, then updates and deletes them, 100 to a transaction.
ROUND = 1000
CONFIG = """a.sources = r
a.channels = c
a.sinks = k
a.sources.r.type = mysql_binlog
a.sources.r.directory = {}
a.sources.r.includeDdl = false
a.sources.r.channels = c
a.channels.c.type = memory
a.channels.c.capacity = 100000
a.sinks.k.type = file_roll
a.sinks.k.channel = c
a.sinks.k.sink.directory = out
"""


@contextmanager
def mariadb(folder: Path) -> Iterator[Callable[[str], None]]:
    """A server with no network, and a function that runs statements on it."""
    common = ["--no-defaults", f"--datadir={folder}/data", *["--user=root"] * (os.getuid() == 0)]
    install = ["mariadb-install-db", *common, "--auth-root-authentication-method=normal"]
    subprocess.run(install, check=True, capture_output=True)
    program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin") or "mariadbd"
    socket = f"--socket={folder}/sock"
    options = ["--skip-networking", "--log-bin=bin", "--binlog-format=ROW", "--server-id=1"]
    with (folder / "server.log").open("wb") as log:
        server = subprocess.Popen([program, *common, socket, *options], stdout=log, stderr=log)

    def run(statements: str) -> None:
        client = ["mariadb", "--no-defaults", "--user=root", socket]
        subprocess.run(client, input=statements, text=True, check=True)

    try:
        agent = support.Agent(server, folder / "server.log")
        support.wait_until(lambda: "ready for connections" in agent.log.read_text(), [agent])
        yield run
    finally:
        server.terminate()
        server.wait()


def write_logs(folder: Path, rounds: int, huge: int) -> None:
    """Leaves a mixed workload in `mixed`, and one transaction of `huge` rows in `huge`."""
    steps = [
        INSERT,
        "UPDATE orders SET status = 'sent', total = total + 1 WHERE id BETWEEN {} AND {};",
        "DELETE FROM orders WHERE id BETWEEN {} AND {};",
    ]
    mixed = "\n".join(
        step.format(first, first + 99)
        for start in range(1, rounds * ROUND, ROUND)
        for step in steps
        for first in range(start, start + ROUND, 100)
    )
    with mariadb(folder) as run:
        for name, work in [("mixed", mixed), ("huge", INSERT.format(1, huge))]:
            run(f"RESET MASTER; CREATE DATABASE {name}; USE {name}; {TABLE};\n{work}")
            run("FLUSH BINARY LOGS")
            (folder / name).mkdir()
            for log in (folder / "data").glob("bin.0*"):
                shutil.copy(log, folder / name)


def timed(command: Sequence[str | Path], folder: Path) -> tuple[float, float]:
    """The seconds and peak megabytes of a command, whose output goes to `out/printed`."""
    for stale in ["out", "state"]:
        shutil.rmtree(folder / stale, ignore_errors=True)
    (folder / "out").mkdir()
    os.sync()
    with (folder / "out/printed").open("wb") as out, (folder / "errors").open("wb") as errors:
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=errors)
        agent, peak = support.Agent(process, folder / "errors"), 0.0
        while process.poll() is None:
            try:
                peak = agent.peak_megabytes()
            except IndexError:  # It has just ended.
                pass
            time.sleep(0.01)
    if process.returncode != 0:
        raise SystemExit(agent.log.read_text())
    return time.monotonic() - start, peak


def expect_rows(folder: Path, rows: int, marks: Sequence[bytes]) -> None:
    """Fails unless so many lines of the output begin with one of the marks."""
    found = 0
    for path in (folder / "out").glob("[!.]*"):
        with path.open("rb") as lines:
            found += sum(line.startswith(tuple(marks)) for line in lines)
    if found != rows:
        raise SystemExit(f"the output has {found} rows, not {rows}")


def main() -> None:
    parser = support.arguments(__doc__, events=7_500_000)
    parser.add_argument("--huge", type=int, default=5_000_000, help="rows in the one transaction")
    options = parser.parse_args()
    rounds = max(1, options.events // (3 * ROUND))
    rows, flumen = 3 * ROUND * rounds, options.flumen.resolve()
    agent = [*support.flumen(flumen).command, "-f", "agent.conf", "--once"]
    ours, theirs = [b'{"database"'], [b"### INSERT", b"### UPDATE", b"### DELETE"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_logs(folder, rounds, options.huge)
        logs = sorted((folder / "mixed").iterdir())
        size = sum(log.stat().st_size for log in logs)
        print(f"{rows:,} changed rows in {size / 1e9:.2f} GB of binlog")
        peer: list[str | Path] = ["mariadb-binlog", "--no-defaults", "-v", *logs]
        runs: list[tuple[str, Sequence[str | Path], list[bytes]]] = [
            ("mariadb-binlog -v", peer, theirs),
            ("  with no Base64", [*peer, "--base64-output=DECODE-ROWS"], theirs),
            ("flumen binlog", [flumen, "binlog", "--include-ddl=false", *logs], ours),
            ("flumen to file_roll", agent, ours),
        ]
        (folder / "agent.conf").write_text(CONFIG.format("mixed"))
        times = []
        for name, command, marks in runs:
            seconds, peak = timed(command, folder)
            expect_rows(folder, rows, marks)
            times.append(seconds)
            speed = f"{rows / seconds:>12,.0f} rows/s{times[0] / seconds:>6.1f}x"
            print(f"  {name:<20}{speed}{peak:>6.0f} MB", flush=True)
        (folder / "agent.conf").write_text(CONFIG.format("huge"))
        seconds, peak = timed(agent, folder)
        expect_rows(folder, options.huge, ours)
        print(f"One transaction of {options.huge:,} rows: {seconds:.1f} s, {peak:.0f} MB at most")


if __name__ == "__main__":
    main()
