"""The 296 reinforcement-learning queries of VNN-COMP 2022, as whole commands, against Marabou."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.table import Row
from testkit.folders import REAL_DATA
from testkit.marabou import solve_with_marabou

FOLDER = REAL_DATA / "vnncomp"
VERDICTS = {"unsat": "certified", "sat": "violated"}
# Stopping Marabou early can only favour it: a query that it has not finished counts as this long.
MARABOU_SECONDS = 2


def reinproof(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "reinproof", *arguments, "--json"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return [json.loads(line) for line in lines], time.perf_counter() - start


def run() -> list[Row]:
    with (FOLDER / "expected.csv").open() as file:
        instances = list(csv.DictReader(file))
    by_model = defaultdict(list)
    for instance in instances:
        by_model[FOLDER / instance["onnx"]].append(instance)

    check_seconds = verify_seconds = right = valid = 0
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder) / "key"
        subprocess.run([sys.executable, "-m", "reinproof", "keygen", key], capture_output=True, check=True)
        for model, group in by_model.items():
            queries = [FOLDER / instance["vnnlib"] for instance in group]
            timeout = str(min(int(instance["timeout"]) for instance in group))
            options = ["--network", model, "--key", key, "--out", folder, "--timeout", timeout]
            results, seconds = reinproof("check", *queries, *options)
            check_seconds += seconds
            right += sum(r["verdict"] == VERDICTS[i["verdict"]] for r, i in zip(results, group, strict=True))
            certificates = [result["certificate"] for result in results]
            audits, seconds = reinproof("verify", *certificates, "--network", model, "--trust", f"{key}.pub")
            verify_seconds += seconds
            valid += sum(audit["valid"] is True for audit in audits)

    start = time.perf_counter()
    answers = [
        solve_with_marabou(FOLDER / i["onnx"], FOLDER / i["vnnlib"], MARABOU_SECONDS) for i in instances
    ]
    marabou_seconds = time.perf_counter() - start
    return [
        Row(
            f"{len(instances)} VNN-COMP queries",
            "Marabou",
            f"{marabou_seconds:.0f} s",
            f"{check_seconds:.1f} s",
            marabou_seconds / check_seconds,
            f"{right} of our verdicts as expected; Marabou stopped at {MARABOU_SECONDS} s "
            f"on {answers.count('timeout')}",
        ),
        Row(
            "`verify`, those queries",
            "our `check`",
            f"{check_seconds:.1f} s",
            f"{verify_seconds:.1f} s",
            check_seconds / verify_seconds,
            f"{valid} valid",
        ),
    ]
