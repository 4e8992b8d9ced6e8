"""`vnncomp`: every row of an `instances.csv`, with the files that the competition's harness would leave."""

import csv
import io
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Unpack

from reinproof.commands import earlier
from reinproof.commands.checking import Checker, CheckOptions
from reinproof.commands.results import Result
from reinproof.commands.solving.instances import Instance, existing_form, names_of, read_instances
from reinproof.commands.solving.solutions import Solution, as_file
from reinproof.commands.solving.solver import solve_with
from reinproof.output.files import PathLike, require_writable_folder, write_file
from reinproof_spec.errors import InputError
from reinproof_verify.bundles.archive import CERTIFICATE_SUFFIX

DEFAULT_FOLDER = "vnncomp-results"
TABLE = "results.csv"
_RESULT, _COUNTEREXAMPLE = ".result", ".counterexample"
_TABLE_COLUMNS = 6  # category, network, query, seconds to prepare, answer, seconds to run


@dataclass(frozen=True)
class SolvedInstance:
    instance: Instance
    name: str  # the stem of its files
    solution: Solution

    def to_json(self) -> dict[str, object]:
        row = {"answer": self.solution.answer, "network": self.instance.network, "line": self.instance.line}
        return row | self.solution.result.to_json()


def run_instances(
    instances: PathLike, *, category: str | None = None, **options: Unpack[CheckOptions]
) -> Iterator[SolvedInstance]:
    """Solve each row in turn, as it is asked for. A row that fails has the answer `error`.

    category: the first column of results.csv; by default the name of the benchmark's folder.
    Options: see `Checker`. Here `out` is the folder for all results, and `timeout` caps each row's own.
    """
    path, folder = Path(instances), Path(options.get("out") or DEFAULT_FOLDER)
    if options.get("networks"):
        raise InputError(f"{path}: each row names its own network")
    _withdraw_earlier_run(folder)
    rows = read_instances(path)
    names = list(names_of((row.network, row.query) for row in rows))
    require_writable_folder(folder, "choose another with --out")
    _remove_answers(folder, names)
    return _solved(
        Checker(**options), list(zip(rows, names, strict=True)), folder, category or _category(path)
    )


def _solved(
    checker: Checker, rows: Sequence[tuple[Instance, str]], folder: Path, category: str
) -> Iterator[SolvedInstance]:
    from reinproof.backends import BACKENDS

    table = io.StringIO()
    with checker:
        start = time.monotonic()
        # So that no row's time pays for importing torch and onnx.
        _ = checker.signer, BACKENDS["network"].certifier(), import_module("reinproof_spec.models.loading")
        preparation = time.monotonic() - start
        for row, name in rows:
            solution = _solve(checker, row, folder / f"{name}{CERTIFICATE_SUFFIX}")
            figures = f"{preparation:.3f}", solution.answer, f"{solution.result.seconds:.3f}"
            csv.writer(table, lineterminator="\n").writerow([category, row.network, row.query, *figures])
            # First, since the table is how a later run finds the other two.
            write_file(folder / TABLE, table.getvalue().encode(errors="backslashreplace"))
            write_file(folder / f"{name}{_RESULT}", solution.result_file())
            if solution.witness:
                write_file(folder / f"{name}{_COUNTEREXAMPLE}", as_file(solution.counterexample()))
            preparation = 0.0
            yield SolvedInstance(row, name, solution)


def _solve(checker: Checker, row: Instance, certificate: Path) -> Solution:
    query = existing_form(Path(row.query))
    if row.fault:
        earlier.set_aside(certificate)
        return Solution("error", Result(spec=query, error=row.fault))
    run = checker.start_run(min(row.timeout, checker.timeout or row.timeout))
    return solve_with(checker, query, row.networks, certificate, run)


def _withdraw_earlier_run(folder: Path) -> None:
    """Before anything can fail, so that no earlier answer passes for this run's."""
    table = folder / TABLE
    if not table.is_file():
        return
    rows = [row for row in csv.reader(io.StringIO(table.read_text("utf-8", "replace"))) if row]
    if any(len(row) != _TABLE_COLUMNS for row in rows):
        raise InputError(f"{table} exists, and is not a table of results; choose another folder with --out")
    _remove_answers(folder, list(names_of((row[1], row[2]) for row in rows)))
    table.unlink()


def _remove_answers(folder: Path, names: Sequence[str]) -> None:
    for name in names:
        for suffix in (_RESULT, _COUNTEREXAMPLE):
            (folder / f"{name}{suffix}").unlink(missing_ok=True)


def _category(instances: Path) -> str:
    """A benchmark may keep each version of VNN-LIB in a folder of its own."""
    folder = instances.absolute().parent
    return (folder.parent if folder.name in ("1.0", "2.0") else folder).name
