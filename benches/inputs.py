"""The kinds of input that cases read, and the ways in which senders put them on a wire."""

import json
import random
import selectors
import socket
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from itertools import count, cycle, islice

from support import log_lines

Lines = Callable[[], Iterator[str]]


def json_lines(tenants: int = 8) -> Iterator[str]:
    rng = random.Random(1)
    starts = [
        json.dumps(
            {
                "time": f"2027-01-02T10:{rng.randrange(60):02}:{rng.randrange(60):02}.000Z",
                "level": rng.choice(["INFO", "WARN", "ERROR"]),
                "user": {"id": rng.randrange(10**6), "plan": "free"},
                "message": f"order {rng.randrange(10**9)} was placed",
            },
            separators=(",", ":"),
        )[:-1]
        for _ in range(5000)
    ]
    return (f'{start},"tenant":"t{rng.randrange(tenants)}"}}' for start in cycle(starts))


def access_lines() -> Iterator[str]:
    rng = random.Random(1)
    return cycle(
        f"10.0.{rng.randrange(256)}.{rng.randrange(256)} - - "
        f"[02/Jan/2027:10:00:{rng.randrange(60):02} +0100] "
        f'"GET /items/{rng.randrange(10**6)} HTTP/1.1" 200 {rng.randrange(10**5)} '
        '"https://shop.example/" "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"'
        for _ in range(5000)
    )


def syslog_lines() -> Iterator[str]:
    """Both formats from many hosts, so that no line starts like the one before it."""
    rng = random.Random(1)
    starts = [
        f"<{rng.randrange(191)}>Jan  2 10:00:{n % 60:02} web{n % 97} app[{n}]: "
        if n % 2
        else f"<{rng.randrange(191)}>1 2027-01-02T10:00:{n % 60:02}.{n:06}Z web{n % 97} app - - - "
        for n in range(5000)
    ]
    return map(str.__add__, cycle(starts), log_lines())


def sized(length: int) -> Lines:
    return lambda: (f"{number} ".ljust(length, "x") for number in count())


KINDS: dict[str, Lines] = {
    "log": log_lines,
    "json": json_lines,
    "tenants": lambda: json_lines(10_000),
    "access": access_lines,
    "syslog": syslog_lines,
    "20 B": sized(20),
    "2 KB": sized(2000),
    "1 MB": sized(1_000_000),
}

Encoder = Callable[[Sequence[str]], str]
BODIES: dict[str, Encoder] = {
    "lines": "\n".join,
    "ndjson": "\n".join,
    "blob": "\n".join,
    "exceptionless": lambda lines: f"[{','.join(lines)}]",
    "form": lambda lines: urllib.parse.urlencode({"msg": "\n".join(lines)}),
    "json": lambda lines: json.dumps(
        [{"headers": {"seq": str(n)}, "body": line} for n, line in enumerate(lines)]
    ),
}
KEY = "a-key-for-benchmarks"


def requests(lines: Sequence[str], handler: str, per_request: int) -> bytes:
    """All the requests of one connection. The last closes it."""
    rest, parts = iter(lines), []
    while group := list(islice(rest, per_request)):
        body = BODIES[handler](group)
        parts.append(
            f"POST /api/v2/events HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        )
    parts[-1] = parts[-1].replace("Host: a", "Host: a\r\nConnection: close", 1)
    return "".join(parts).encode()


def push(port: int, streams: Sequence[bytes], half_closes: bool) -> None:
    """Sends each stream on a connection of its own, until the agent has closed them all."""
    with selectors.DefaultSelector() as selector:
        for stream in streams:
            connection = socket.create_connection(("127.0.0.1", port))
            connection.setblocking(False)
            events = selectors.EVENT_READ | selectors.EVENT_WRITE
            selector.register(connection, events, (connection, [memoryview(stream)]))
        while selector.get_map():
            for key, events in selector.select():
                connection, rest = key.data
                if events & selectors.EVENT_WRITE:
                    rest[0] = rest[0][connection.send(rest[0][: 1 << 20]) :]
                    if not rest[0]:
                        selector.modify(connection, selectors.EVENT_READ, key.data)
                        if half_closes:
                            connection.shutdown(socket.SHUT_WR)
                if events & selectors.EVENT_READ and not connection.recv(1 << 16):
                    selector.unregister(connection)
                    connection.close()
