"""A log file into RabbitMQ and out again, beside RabbitMQ's perf-test from Maven Central.

Both use one connection, a durable classic queue, and persistent, mandatory messages of about 130
bytes with 4,000 unconfirmed, and read with a prefetch of 10,000. perf-test's rates are its own,
without the start of its JVM. The broker is Debian's.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from support import arguments, classpath, compare, free_port, serving, time_flow, write_log

POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>flumen</groupId><artifactId>perf-test</artifactId><version>1</version>
<dependencies><dependency>
<groupId>com.rabbitmq</groupId><artifactId>perf-test</artifactId><version>2.22.1</version>
</dependency></dependencies></project>"""
LOG = "type = taildir; filegroups = f; filegroups.f = in/a.log"


def environment(folder: Path, mapper: int) -> dict[str, str]:
    """Keeps the broker in `folder` and on loopback."""
    erlang = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
    return {
        "HOME": str(folder),
        "ERL_EPMD_PORT": str(mapper),
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": erlang,
        "RABBITMQ_CONF_ENV_FILE": f"{folder}/rabbitmq-env.conf",
        "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
        "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
        "RABBITMQ_MNESIA_BASE": f"{folder}/data",
        "RABBITMQ_LOG_BASE": str(folder),
    }


def perf_test(url: str, options: str, rate: str) -> float:
    java = ["java", "-cp", classpath("perf-test", POM), "com.rabbitmq.perf.PerfTest"]
    common = f"--uri {url} --queue q --predeclared"
    output = subprocess.check_output([*java, *f"{common} {options}".split()], text=True)
    return float(re.findall(rf"{rate} rate avg: ([\d.]+)", output)[0])


def main() -> None:
    options = arguments(__doc__, 300_000).parse_args()
    events, port, mapper = options.events, free_port(), free_port()
    url = f"amqp://127.0.0.1:{port}"
    queue = f"type = rabbitmq; url = {url}; queue = q; declare = true"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_log(folder / "in/a.log", events)
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{port}\n")
        broker = ["/usr/lib/rabbitmq/bin/rabbitmq-server"]
        with (
            serving(["epmd", "-address", "127.0.0.1", "-port", str(mapper)], folder, mapper),
            serving(broker, folder, port, **environment(folder, mapper)),
        ):
            ours = [time_flow(options.flumen, folder, LOG, queue)]
            ours.append(
                time_flow(options.flumen, folder, queue, "type = file_roll; sink.directory = out")
            )
            if (
                read := sum(path.read_bytes().count(b"\n") for path in folder.glob("out/[!.]*"))
            ) != events:
                raise SystemExit(f"{read} of {events} events came back")
            publish = f"-x 1 -y 0 -s 130 -f persistent -f mandatory -c 4000 -C {events}"
            theirs = [perf_test(url, publish, "sending")]
            theirs.append(perf_test(url, f"-x 0 -y 1 -q 10000 -A 1000 -D {events}", "receiving"))
    for title, (seconds, share), rate in zip(["sink", "source"], ours, theirs, strict=True):
        compare(title, events / seconds, share, "perf-test", rate)


if __name__ == "__main__":
    main()
