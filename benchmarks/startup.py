"""How long the quick commands take, and what `check` adds to each of many queries."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import reinproof
from benchmarks.table import Row
from reinproof.backend import Run
from reinproof.network.solver import certify
from reinproof_spec.language import read_spec
from testkit.projects import Project, query


def run(repeats: int = 7, queries: int = 300) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        key = reinproof.keygen(project.folder / "key").private
        certificate = reinproof.check(project.folder / "reward.rlspec", key=key).certificate
        typo = project.write("typo.rlspec", "(spec-version <1.0>)\n(declare-polcy)")
        commands = {"`--help`": ["--help"], "`show`": ["show", certificate], "a spec error": ["check", typo]}
        peer = _least_seconds(["-c", "import torch"], min(repeats, 3))
        rows = []
        for work, words in commands.items():
            ours = _least_seconds(["-m", "reinproof", *words], repeats)
            rows.append(Row(work, "importing torch", f"{peer:.2f} s", f"{ours:.2f} s", peer / ours))
        return [*rows, _overhead(project, key, queries)]


def _least_seconds(arguments: list[object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], capture_output=True)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def _overhead(project: Project, key: Path, count: int) -> Row:
    files = [project.write(f"queries/{number}.vnnlib", query(3 + number)) for number in range(count)]
    with reinproof.Checker(key=key, networks=project.folder / "sum.onnx") as checker:
        problems = [checker.load_problem(read_spec(file)) for file in files]
        certify(problems[0], Run(checker.pool))
        start = time.perf_counter()
        for problem in problems:
            certify(problem, Run(checker.pool))
        middle = time.perf_counter()
        verdicts = {checker.check(file).verdict for file in files}
        end = time.perf_counter()
    if verdicts != {"certified"}:
        raise RuntimeError(f"expected only proofs, and got {verdicts}")
    bare, whole = 1000 * (middle - start) / count, 1000 * (end - middle) / count
    return Row(
        f"each of {count} easy VNN-LIB queries",
        "the back end alone",
        f"{bare:.1f} ms",
        f"{whole:.1f} ms",
        bare / whole,
        "ours also reads, signs and writes",
    )
