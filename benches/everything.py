"""Runs every benchmark in turn, after `cargo build --release --workspace` and `tests/run --fetch`.

Arguments, such as --flumen, go to each. One that fails does not stop the rest.
"""

import subprocess
import sys
from pathlib import Path

# In the order of docs/performance.md. The soak run has a command of its own.
BENCHMARKS = [
    "matrix --growth",
    "files",
    "monitoring",
    "application_logs",
    "avro_hop",
    "kafka",
    "file_to_hdfs",
    "redis_modes",
    "rabbitmq",
    "sql",
    "elasticsearch",
    "binlog",
    "replica",
]


def main() -> None:
    failed = []
    for name, *options in map(str.split, BENCHMARKS):
        print(f"\n== {name}", flush=True)
        script = Path(__file__).with_name(f"{name}.py")
        if subprocess.call([sys.executable, script, *options, *sys.argv[1:]]):
            failed.append(name)
    if failed:
        raise SystemExit(f"these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
