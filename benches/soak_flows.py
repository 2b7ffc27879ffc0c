"""The flows of `soak.py`: their configs, their senders, and the accounts of what has arrived."""

import contextlib
import gzip
import http.client
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

LINES_PER_LOG = 20_000
Keys = dict[str, object]


def lines(numbers: range) -> str:
    return "".join(f"{number} {'x' * (number % 200)}\n" for number in numbers)


def configs(ports: tuple[int, int], revision: int) -> dict[str, Keys]:
    """Two agents. Each revision changes some of their components, so that a reload restarts them."""

    def tail(name: str) -> Keys:
        return {"type": "taildir", "filegroups.f": f"in/{name}/.*", "channels": name}

    def disk(capacity: int) -> Keys:
        return {"type": "file", "maxFileSize": "1MiB", "capacity": 1_000_000 + capacity}

    def roll(name: str, keys: Keys) -> Keys:
        sink = {"directory": f"out/{name}", "inUseSuffix": ".tmp", "rollInterval": 1} | keys
        return {"type": "file_roll", "channel": name, "sink": sink}

    hop: Keys = {"type": "avro", "port": ports[1]}
    edge: Keys = {
        "sources.plain": tail("plain") | {"maxOpenFiles": 100 + revision // 2},
        "channels.plain": {"type": "memory"},
        "sinks.plain": roll("plain", {"rollCount": 5000 + revision}),
        "sources.packed": tail("packed"),
        "channels.packed": disk(revision // 3),
        "sinks.packed": roll("packed", {"compression": "gzip"}),
        "sources.rows": tail("rows"),
        "channels.rows": disk(0),
        "sinks.rows": {"type": "sql", "channel": "rows", "url": "sqlite:out/rows.db"}
        | {"setup": "CREATE TABLE IF NOT EXISTS lines (line TEXT)", "timeout": 60 + revision // 4}
        | {"tables.lines.columns.line": "body"},
        "sources.posts": {"type": "http", "handler": "lines", "channels": "posts"}
        | {"bind": "127.0.0.1", "port": ports[0]},
        "channels.posts": disk(0),
        "sinks.posts": hop | {"hostname": "127.0.0.1", "channel": "posts"},
    }
    collector: Keys = {
        "sources.posts": hop | {"bind": "127.0.0.1", "channels": "posts"},
        "channels.posts": disk(revision // 5),
        "sinks.posts": roll("posts", {}),
    }
    return {"edge": edge, "collector": collector}


@dataclass
class Flow:
    """A rotating log that goes to rolling files, whose lines must arrive once and in order."""

    name: str
    home: Path
    sent: int = 0
    repeated: int = 0
    disordered: int = 0
    torn: int = 0
    arrived: bytearray = field(default_factory=bytearray)
    newest: int = -1

    def send(self, count: int) -> None:
        log = self.home / f"in/{self.name}/log"
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as file:
            file.write(lines(range(self.sent, self.sent + count)))
        self.sent += count
        self.arrived += bytes(count)
        if self.sent % LINES_PER_LOG < count:
            log.rename(log.with_suffix(f".{self.sent}"))

    def audit(self) -> None:
        """Takes in the files that are closed, and removes them."""
        folder = self.home / f"out/{self.name}"
        closed = [path for path in folder.glob("[!.]*") if path.suffix != ".tmp"]
        for path in sorted(closed, key=lambda path: [*map(int, path.stem.split("-"))]):
            data = path.read_bytes()
            self.take(
                (gzip.decompress(data) if path.suffix == ".gz" else data).decode().split("\n")[:-1]
            )
            path.unlink()

    def take(self, texts: Iterable[str]) -> None:
        for text in texts:
            digits = text.partition(" ")[0]
            number = int(digits) if digits.isdigit() else self.sent
            if number >= self.sent or f"{text}\n" != lines(range(number, number + 1)):
                self.torn += 1
                continue
            self.repeated += self.arrived[number]
            self.disordered += number < self.newest and not self.arrived[number]
            self.arrived[number], self.newest = 1, max(number, self.newest)

    def missing(self) -> int:
        return self.arrived.count(0)

    def remove_old_logs(self) -> None:
        for log in (self.home / f"in/{self.name}").glob("log.*"):
            log.unlink()

    def is_right(self) -> bool:
        return not (self.missing() or self.repeated or self.disordered or self.torn)


class Rows(Flow):
    """The same into SQLite."""

    def audit(self) -> None:
        # The table may be absent as yet, or its disk full.
        with (
            contextlib.suppress(sqlite3.OperationalError),
            contextlib.closing(sqlite3.connect(self.home / "out/rows.db", timeout=1)) as database,
        ):
            with database:
                rows = database.execute("DELETE FROM lines RETURNING rowid, line").fetchall()
            self.take(line for _, line in sorted(rows))


@dataclass
class Posts(Flow):
    """Requests that are sent again until they are confirmed, and so arrive at least once."""

    port: int = 0
    confirmed: int = 0

    def send(self, count: int) -> None:
        self.sent += count
        self.arrived += bytes(count)
        numbers = range(self.confirmed, min(self.sent, self.confirmed + 20_000))
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=0.3)
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(connection),
        ):
            connection.request("POST", "/", lines(numbers))
            if connection.getresponse().status == 200:
                self.confirmed = numbers.stop

    def is_right(self) -> bool:
        return not (self.missing() or self.torn)
