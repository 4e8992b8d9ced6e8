"""The control and systems benchmarks of VNN-COMP 2024, through `reinproof vnncomp`, against Marabou.

At full size it takes about six minutes, four of them Marabou's. To try a part:
`python -m benchmarks.vnncomp acasxu lsnc --every 10 --no-peer`.
"""

import argparse
import csv
import gzip
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from benchmarks.queries import reinproof
from benchmarks.table import Row
from reinproof import Auditor, keygen
from reinproof.workers.processes import usable_cores
from testkit.folders import REAL_DATA
from testkit.marabou import solve_with_marabou

FOLDER = REAL_DATA / "vnncomp2024"
# The most that a query of each family may take, where that is less than the competition allows.
SECONDS = {"acasxu": 116, "tllverifybench": 20, "linearizenn": 20, "nn4sys": 20, "lsnc": 100, "cgan": 20}
# Stopping Marabou early can only favour it: a query that it has not finished counts as this long.
MARABOU_SECONDS = 6


@dataclass
class Solved:
    name: str
    expected: str
    answer: str
    is_valid: bool
    check_seconds: float
    verify_seconds: float

    def __str__(self):
        times = f"check {self.check_seconds:.2f} s, verify {self.verify_seconds:.2f} s"
        remark = "" if self.answer == self.expected else f", EXPECTED {self.expected}"
        return f"{self.name}: {self.answer}, {times}{remark}{'' if self.is_valid else ', NOT VALID'}"


def solve(instances, seconds, cores, folder):
    """Return each query's outcome, and the wall time of the one command that checks them all."""
    keys, table = keygen(folder / "key"), folder / "instances.csv"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([FOLDER / i["network"], FOLDER / i["query"], seconds] for i in instances)
    options = ["--key", keys.private, "--out", folder / "results", "--workers", str(cores)]
    results, total = reinproof("vnncomp", table, *options)
    solved = []
    import_module("reinproof_verify.network.check")  # as no query's own time includes importing the solver
    with Auditor(trust=keys.public, workers=cores) as auditor:
        for instance, result in zip(instances, results, strict=True):
            auditor.network_files = {"": FOLDER / instance["network"]}
            audit = result["certificate"] and auditor.verify(result["certificate"])
            name = f"{instance['network']} {Path(instance['query']).name}"
            validity, times = bool(audit and audit.valid), (result["seconds"], audit.seconds if audit else 0)
            solved.append(Solved(name, instance["verdict"], result["answer"], validity, *times))
            print(solved[-1], file=sys.stderr, flush=True)
    return solved, total


def against_marabou(instances, our_seconds, cores, folder):
    """Marabou has one thread, so it takes as many queries at once as we have cores."""
    for name in {instance[column] for instance in instances for column in ("network", "query")}:
        (folder / Path(name).stem).write_bytes(gzip.decompress((FOLDER / name).read_bytes()))

    def answer(instance):
        model, query = (folder / Path(instance[column]).stem for column in ("network", "query"))
        return solve_with_marabou(model, query, MARABOU_SECONDS)

    start = time.perf_counter()
    with ThreadPoolExecutor(cores) as threads:
        answers = list(threads.map(answer, instances))
    seconds = time.perf_counter() - start
    return Row(
        f"acasxu, {len(instances)} queries, in total",
        "Marabou",
        f"{seconds:.0f} s",
        f"{our_seconds:.1f} s",
        seconds / our_seconds,
        f"Marabou was stopped at {MARABOU_SECONDS} s on {answers.count('timeout')}, and ran {cores} queries "
        f"at once; we ran one at a time, on {cores} cores",
    )


def summary(family, solved, total):
    right = sum(it.answer == it.expected for it in solved)
    wrong = sum(it.answer in ("sat", "unsat") and it.answer != it.expected for it in solved)
    checking, verifying = sum(it.check_seconds for it in solved), sum(it.verify_seconds for it in solved)
    slowest = max(it.check_seconds for it in solved)
    slower = [it.verify_seconds - it.check_seconds for it in solved if it.verify_seconds > it.check_seconds]
    yield Row(
        f"{family}, {len(solved)} queries, {SECONDS[family]} s each",
        "",
        "",
        f"{total:.1f} s",
        None,
        f"{right} as expected and {wrong} wrong; the slowest took {slowest:.1f} s",
    )
    yield Row(
        f"`verify`, {family}",
        "our `check`",
        f"{checking:.1f} s",
        f"{verifying:.1f} s",
        checking / verifying,
        f"{sum(it.is_valid for it in solved)} valid; {len(slower)} took longer than their check"
        + (f", by at most {max(slower):.2f} s" if slower else ""),
    )


def run(families=tuple(SECONDS), every=1, has_peer=True, cores=None):
    with (FOLDER / "expected.csv").open() as file:
        table = list(csv.DictReader(file))
    cores = cores or usable_cores()
    for family in families:
        instances = [row for row in table if row["network"].startswith(f"{family}/")][::every]
        with tempfile.TemporaryDirectory() as folder:
            solved, total = solve(instances, SECONDS[family], cores, Path(folder))
            yield from summary(family, solved, total)
            if family == "acasxu" and has_peer:
                yield against_marabou(instances, total, cores, Path(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(SECONDS))
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth query")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--cores", type=int)
    given = parser.parse_args()
    if unknown := set(given.families) - set(SECONDS):
        parser.error(f"no family named {', '.join(sorted(unknown))}")
    for row in run(given.families or tuple(SECONDS), given.every, not given.no_peer, given.cores):
        print(row, flush=True)
