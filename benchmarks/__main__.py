"""Run each peer beside us and print the table of docs/benchmarks.md: `python -m benchmarks [NAME...]`."""

import os
import platform
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.table import HEADER

NAMES = (
    "crown",
    "queries",
    "vnncomp",
    "tasc.speed",
    "tasc.episodes",
    "tasc.tightness",
    "highway_step",
    "rollouts",
    "median",
    "startup",
)
ONLY_IF_NAMED = (
    "timeouts",
    "hardening",
    "devices",
)


def processor() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    return next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())


def main(names: list[str]) -> None:
    if unknown := set(names) - {*NAMES, *ONLY_IF_NAMED}:
        sys.exit(
            f"no benchmark named {', '.join(sorted(unknown))}; there are {', '.join(NAMES + ONLY_IF_NAMED)}"
        )
    print(f"{processor()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print(HEADER)
    for name in names or NAMES:
        for row in import_module(f"benchmarks.{name}").run():
            print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
