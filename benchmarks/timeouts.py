"""How far `check` outlives a short `--timeout`, as a whole command, on third-party models and the examples.

`python -m benchmarks.timeouts [WORD...]` prints every case, or those whose names hold one of the words.
"""

import csv
import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.table import Row
from reinproof import keygen
from testkit.folders import REAL_DATA

TIMEOUT = 2
EXAMPLES = Path(__file__).parents[1] / "specs" / "examples"


def cases() -> Iterator[tuple[Path, Path | None]]:
    """Each example, and each distinct model with its largest query."""
    yield from ((spec, None) for spec in sorted(EXAMPLES.glob("*.rlspec")))
    for name, columns in ("vnncomp", ("onnx", "vnnlib")), ("vnncomp2024", ("network", "query")):
        with (REAL_DATA / name / "expected.csv").open() as file:
            pairs = [[REAL_DATA / name / row[column] for column in columns] for row in csv.DictReader(file)]
        largest = dict(sorted(pairs, key=lambda pair: pair[1].stat().st_size))
        yield from ((query, model) for model, query in sorted(largest.items()))


def unpacked(path: Path, folder: Path) -> Path:
    if path.suffix != ".gz":
        return path
    (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return folder / path.stem


def overruns(words: Sequence[str] = ()) -> Iterator[tuple[float, float, str, str]]:
    """The seconds past the timeout, with and without Python's start and exit; the case; and its outcome."""
    program = [sys.executable, "-m", "reinproof"]
    for spec, model in cases():
        name = (model or spec).name
        if words and not any(word in name for word in words):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            keygen(folder / "key")
            options = ["--key", folder / "key", "--out", folder, "--timeout", str(TIMEOUT), "--json"]
            options += ["--network", unpacked(model, folder)] if model else []
            command = [*program, "check", unpacked(spec, folder), *options]
            start = time.monotonic()
            result = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
            seconds = time.monotonic() - start
        yield seconds - TIMEOUT, result["seconds"] - TIMEOUT, name, result["message"] or result["verdict"]


def run() -> list[Row]:
    measured = list(overruns())
    seconds, _, name, _ = max(measured)
    work = f"worst overrun of `--timeout {TIMEOUT}`, in {len(measured)} commands"
    return [Row(work, "", "", f"{seconds:.1f} s", None, name)]


if __name__ == "__main__":
    for overrun, inside, case, outcome in overruns(sys.argv[1:]):
        print(f"{overrun:5.1f} s {inside:5.1f} s  {case}  {outcome}", flush=True)
