"""What `matrix.py` times. Each case changes one thing in the flow TAILDIR, memory, file_roll."""

from dataclasses import dataclass, field

from inputs import KEY

Keys = dict[str, object]

TAIL: Keys = {"type": "taildir", "filegroups.f": "in/.*", "channels": "c"}
ROLL: Keys = {"type": "file_roll", "sink.directory": "out", "channel": "c"}
MEMORY: Keys = {"type": "memory"}
FILE: Keys = {"type": "file"}
LISTENER: Keys = {"bind": "127.0.0.1", "port": "${port}", "channels": "c"}
TENANT: Keys = {"interceptors.t": {"type": "json_headers", "fields": "tenant"}}


@dataclass(frozen=True)
class Case:
    name: str
    # Components, each of which replaces the usual one with the same key, or with None removes it.
    parts: dict[str, Keys | None] = field(default_factory=dict)
    lines: str = "log"
    # The number of events, as a share of `--events`.
    share: float = 1
    # `file`, `gzip`, `stream`, or the name of an HTTP handler.
    sender: str = "file"
    connections: int = 1
    per_request: int = 500
    # How many times each byte is stored.
    copies: int = 1
    # The source of a second agent that discards what it gets, or `slow`.
    receiver: Keys | str | None = None

    def config(self) -> Keys:
        parts = {"sources.r": TAIL, "channels.c": MEMORY, "sinks.k": ROLL} | self.parts
        return {"a": {key: part for key, part in parts.items() if part}}


def source(name: str, keys: Keys, sender: str = "file", lines: str = "log") -> Case:
    return Case(f"source {name}", {"sources.r": keys | {"channels": "c"}}, lines, sender=sender)


def interceptor(kind: str, keys: Keys, lines: str = "log") -> Case:
    tail = TAIL | {"fileHeader": True, "interceptors.i": {"type": kind} | keys}
    return Case(f"interceptor {kind}, {lines}", {"sources.r": tail}, lines)


def rolling(name: str, keys: Keys) -> Case:
    return Case(name, {"sinks.k": ROLL | {f"sink.{key}": value for key, value in keys.items()}})


def http(
    handler: str,
    lines: str = "log",
    connections: int = 8,
    per_request: int = 500,
    channel: Keys = MEMORY,
) -> Case:
    keys: Keys = {"type": handler}
    keys |= {"apiKeys": KEY} if handler == "exceptionless" else {}
    keys |= {"field": "msg", "format": "lines"} if handler == "form" else {}
    return Case(
        f"http {handler}, {connections} x {per_request} events, {channel['type']}",
        {"sources.r": LISTENER | {"type": "http", "handler": keys}, "channels.c": channel},
        lines,
        share=0.5 if per_request > 1 else 0.03,
        sender=handler,
        connections=connections,
        per_request=per_request,
        copies=2 if channel is FILE else 1,
    )


def branches(names: range) -> dict[str, Keys | None]:
    parts: dict[str, Keys | None] = {"channels.c": None, "sinks.k": None}
    for n in names:
        parts[f"channels.c{n}"] = MEMORY
        parts[f"sinks.k{n}"] = ROLL | {"channel": f"c{n}", "sink.directory": f"out/{n}"}
    return parts


def selector(kind: str, keys: Keys, extra: Keys, copies: int = 1) -> Case:
    tail = TAIL | extra | {"channels": [f"c{n}" for n in range(8)]}
    parts = branches(range(8)) | {"sources.r": tail | {"selector": {"type": kind} | keys}}
    return Case(f"selector {kind}, 8 channels", parts, "json", 1 / copies, copies=copies)


def group(kind: str) -> Case:
    parts: dict[str, Keys | None] = {"sinks.k2": ROLL | {"sink.directory": "out/2"}}
    parts["sinkgroups.g"] = {"sinks": ["k", "k2"], "processor.type": kind}
    return Case(f"sink group {kind}", parts)


def flows(name: str, count: int, extra: Keys, lines: str, share: float) -> Case:
    """Flows that share nothing, and each read all of the input."""
    parts = branches(range(count)) | {"sources.r": None}
    parts |= {f"sources.r{n}": TAIL | extra | {"channels": f"c{n}"} for n in range(count)}
    return Case(name, parts, lines, share, copies=count)


def posting(name: str, keys: Keys, receiver: Keys | str, share: float) -> Case:
    sink = {"type": "http", "endpoint": "http://127.0.0.1:${port}/", "channel": "c"} | keys
    return Case(f"sink http, {name}", {"sinks.k": sink}, share=share, receiver=receiver)


PARSING: Keys = {"interceptors.i.type": "access_log"}
SIZES = {"20 B": 2, "2 KB": 0.1, "1 MB": 0.0002}

CASES = [
    Case("tail"),
    Case("channel file", {"channels.c": FILE}, copies=2),
    *(Case(f"bodies of {size}", {}, size, share) for size, share in SIZES.items()),
    *(
        Case(f"bodies of {size}, file channel", {"channels.c": FILE}, size, share, copies=2)
        for size, share in SIZES.items()
    ),
    source("taildir, gzip", TAIL, "gzip"),
    source("taildir, multiline", TAIL | {"multiline": "java"}),
    source("taildir, GBK", TAIL | {"charset": "GBK"}),
    source("taildir, byteOffsetHeader", TAIL | {"byteOffsetHeader": True}),
    source("spooldir", {"type": "spooldir", "spoolDir": "in"}),
    source("exec", {"type": "exec", "command": "cat in/log"}),
    source("seq", {"type": "seq", "totalEvents": "${events}"}, lines="20 B"),
    source("stress", {"type": "stress", "size": 130, "maxTotalEvents": "${events}"}),
    source("netcat", LISTENER | {"type": "netcat"}, "stream"),
    *(
        Case(
            f"source syslogtcp, {count} mixed senders",
            {"sources.r": {"type": "syslogtcp", "host": "127.0.0.1"} | LISTENER | {"bind": ""}},
            "syslog",
            sender="stream",
            connections=count,
        )
        for count in (1, 1000)
    ),
    *(http(handler) for handler in ("json", "lines", "form")),
    *(http(handler, "json") for handler in ("ndjson", "exceptionless")),
    http("json", connections=1000),
    http("json", channel=FILE),
    http("blob", per_request=1),
    *(
        http("json", connections=count, per_request=1, channel=channel)
        for count in (8, 1000)
        for channel in (MEMORY, FILE)
    ),
    *(interceptor(kind, {}) for kind in ("timestamp", "host", "static", "uuid", "event_time")),
    interceptor("remove_header", {"matching": "fi.*"}),
    interceptor("header_filter", {"condition": "file and not debug"}),
    interceptor("regex_filter", {"regex": r"payment=\d+"}),
    interceptor("regex_extractor", {"regex": r"^\S+ \S+ (?<level>[A-Z]+)"}),
    interceptor("search_replace", {"searchPattern": r"session=\d+", "replaceString": "session=*"}),
    interceptor("classify", {"headerName": "t", "rules.pay.contains": "payment", "default": "o"}),
    *(interceptor("level_range", {"levelMin": "INFO"}, lines) for lines in ("log", "json")),
    interceptor("json_filter", {}, "json"),
    interceptor("json_headers", {"fields": "level tenant user.id"}, "json"),
    interceptor("json_body", {"field": "message"}, "json"),
    interceptor("event_time", {"field": "time"}, "json"),
    interceptor("access_log", {}, "access"),
    selector("replicating", {}, {}, copies=8),
    selector("load_balancing", {}, {}),
    selector(
        "multiplexing",
        {"header": "tenant", "mapping": {f"t{n}": f"c{n}" for n in range(8)}},
        TENANT,
    ),
    *(group(kind) for kind in ("failover", "load_balance")),
    *(
        Case(
            f"serializer {kind}, a header for each event",
            {"sources.r": TAIL | TENANT, "sinks.k": ROLL | {"sink.serializer": kind}},
            "json",
        )
        for kind in ("text", "json", "header_and_text", "avro_event")
    ),
    *(
        rolling(f"path manager {kind}", {"pathManager": kind})
        for kind in ("ROLLTIME", "HOURLY", "DAILY")
    ),
    rolling("path manager ALIGNED", {"pathManager": "ALIGNED", "pathManager.period": "5m"}),
    rolling("files of 1 MB", {"rollSize": "1MB"}),
    *(rolling(f"compression {kind}", {"compression": kind}) for kind in ("gzip", "zstd")),
    *(
        Case(
            f"a path with {count} live values",
            {"sources.r": TAIL | TENANT, "sinks.k": ROLL | {"sink.directory": "out/%{tenant}"}},
            lines,
        )
        for count, lines in (("8", "json"), ("10,000", "tenants"))
    ),
    Case("sink null", {"sinks.k": {"type": "null", "channel": "c"}}),
    Case("sink logger", {"sinks.k": {"type": "logger", "channel": "c"}}, share=0.1),
    Case(
        "sink avro",
        {"sinks.k": {"type": "avro", "hostname": "127.0.0.1", "port": "${port}", "channel": "c"}},
        receiver={"type": "avro"},
    ),
    posting("ndjson", {"format": "ndjson"}, {"type": "http", "handler": "ndjson"}, 1),
    posting("json", {"format": "json"}, {"type": "http"}, 1),
    posting("one event a request", {}, {"type": "http", "handler": "blob"}, 0.01),
    posting("a slow receiver", {"format": "ndjson"}, "slow", 0.1),
    flows("one flow that parses", 1, PARSING, "access", 0.5),
    flows("two flows that parse", 2, PARSING, "access", 0.5),
    flows("501 components", 167, {}, "log", 0.005),
]
