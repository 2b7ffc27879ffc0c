"""The sql sink against each database's own bulk loader, on the same rows and the same server.

The agent reads JSON lines and commits as it goes. The loader reads the finished rows, in one
transaction. Servers keep their default durability, and SQLite's work counts as the agent's.
PostgreSQL and MariaDB come from Debian, and MySQL from `tests/run --fetch mysql`.
"""

import os
import random
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import support

IS_ROOT = os.geteuid() == 0
NOBODY = 65534
TABLES = """DROP TABLE IF EXISTS views; DROP TABLE IF EXISTS counts;
CREATE TABLE views (id bigint PRIMARY KEY, article varchar(40), reader int, referrer text);
CREATE TABLE counts (article varchar(40) PRIMARY KEY, views bigint)"""
VIEWS = "; ".join(
    f"tables.views.columns.{name} = json:{name}" for name in ["id", "article", "reader", "referrer"]
)
COUNTS = (
    "tables.counts.key = article; tables.counts.columns.article = json:article;"
    "tables.counts.increment.views = 1"
)


@dataclass(frozen=True)
class Database:
    url: str
    # A command that runs its next argument.
    client: Sequence[str]
    loader: str
    load: str

    def run(self, statements: str) -> str:
        done = subprocess.run(
            [*self.client, statements], capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise SystemExit(done.stderr)
        return done.stdout.strip()


@contextmanager
def sqlite(folder: Path, rows: Path) -> Iterator[Database]:
    client = ["sqlite3", "-tabs", str(folder / "data.db")]
    database = Database(f"sqlite:{folder}/data.db", client, ".import", f".import {rows} views")
    database.run("PRAGMA journal_mode = WAL")
    yield database


@contextmanager
def postgres(folder: Path, rows: Path) -> Iterator[Database]:
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), support.free_port()
    user = []
    # PostgreSQL does not run as root.
    if IS_ROOT:
        os.chown(folder, NOBODY, NOBODY)
        user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    create = [*user, f"{programs}/initdb", "-Ddata", "-Ubench", "-EUTF8", "--no-locale"]
    subprocess.run(create, cwd=folder, check=True, capture_output=True)
    server = [*user, f"{programs}/postgres", "-Ddata", "-h127.0.0.1", f"-p{port}", "-k", ""]
    url = f"postgres://bench@127.0.0.1:{port}/postgres"
    with support.serving(server, folder, port):
        probe = [f"{programs}/pg_isready", "-qd", url]
        support.wait_until(lambda: subprocess.call(probe) == 0, [])
        client = [f"{programs}/psql", url, "-XqAt", "-c"]
        yield Database(url, client, "COPY", f"\\copy views FROM '{rows}'")


@contextmanager
def mysql(server: str, create: Sequence[str], folder: Path, rows: Path) -> Iterator[Database]:
    port = support.free_port()
    options = ["--no-defaults", f"--datadir={folder}/data", *(["--user=root"] if IS_ROOT else [])]
    subprocess.run([create[0], *options, *create[1:]], cwd=folder, check=True, capture_output=True)
    options += [f"--port={port}", "--bind-address=127.0.0.1", "--socket=sock", "--loose-mysqlx=0"]
    options += ["--local-infile=1", "--skip-log-bin", "--character-set-server=utf8mb4"]
    with support.serving([server, *options], folder, port):
        client = ["mariadb", "--no-defaults", "-h127.0.0.1", f"-P{port}", "-uroot", "-BN"]
        subprocess.run([*client, "-e", "CREATE DATABASE bench"], check=True)
        yield Database(
            f"mysql://root@127.0.0.1:{port}/bench",
            [*client, "--local-infile", "bench", "-e"],
            "LOAD DATA",
            f"LOAD DATA LOCAL INFILE '{rows}' INTO TABLE views",
        )


def write_views(folder: Path, events: int) -> None:
    """The same views as JSON and as rows. A few articles get most of them."""
    rng = random.Random(1)
    with (folder / "views.json").open("w") as lines, (folder / "views.tsv").open("w") as rows:
        for n in range(events):
            article, reader = f"article-{int(rng.paretovariate(0.4)) % 5000}", rng.randrange(10**6)
            referrer = f"https://search.example.com/results?query={rng.getrandbits(64):x}"
            lines.write(
                f'{{"id":{n},"article":"{article}","reader":{reader},"referrer":"{referrer}"}}\n'
            )
            rows.write(f"{n}\t{article}\t{reader}\t{referrer}\n")


def timed(
    database: Database, events: int, work: Callable[[], tuple[float, float]]
) -> tuple[float, float]:
    """The rows a second that `work` puts into empty tables, and its share of a core."""
    database.run(TABLES)
    os.sync()
    seconds, share = work()
    if database.run("SELECT count(*) FROM views") != str(events):
        raise SystemExit("the table does not have every row once")
    return events / seconds, share


def race(name: str, database: Database, binary: Path, folder: Path, events: int) -> None:
    load = partial(support.time_command, [*database.client, database.load], folder)
    theirs, _ = timed(database, events, load)
    source = f"type = taildir; filegroups = f; filegroups.f = {folder}/views.json"
    for title, tables in [
        (name, "tables = views"),
        ("  and counts", f"tables = views counts; {COUNTS}"),
    ]:
        sink = f"type = sql; url = {database.url}; {VIEWS}; {tables}"
        ours, share = timed(
            database, events, partial(support.time_flow, binary, folder, source, sink)
        )
        support.compare(title, ours, share, database.loader, theirs)


def main() -> None:
    mysqld = str(support.ROOT / "target/servers/mysql/bin/mysqld")
    mariadbd = shutil.which("mariadbd") or "/usr/sbin/mariadbd"
    install = ["mariadb-install-db", "--auth-root-authentication-method=normal", "--skip-test-db"]
    servers: dict[str, Callable[[Path, Path], AbstractContextManager[Database]]] = {
        "sqlite": sqlite,
        "postgres": postgres,
        "mariadb": partial(mysql, mariadbd, install),
        "mysql": partial(mysql, mysqld, [mysqld, "--initialize-insecure"]),
    }
    parser = support.arguments(__doc__, 2_000_000)
    parser.add_argument("--servers", nargs="+", choices=list(servers), default=list(servers))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as inputs:
        write_views(Path(inputs), options.events)
        for name in options.servers:
            with (
                tempfile.TemporaryDirectory() as folder,
                servers[name](Path(folder), Path(inputs, "views.tsv")) as database,
            ):
                race(name, database, options.flumen, Path(inputs), options.events)


if __name__ == "__main__":
    main()
