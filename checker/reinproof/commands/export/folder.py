"""`export-vnnlib`: from a certificate to a folder that is laid out like a VNN-COMP benchmark."""

import random
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, cast

from reinproof.backend import BoxQuery
from reinproof.backends import BACKENDS
from reinproof.commands.export import vnnlib
from reinproof.commands.export.network import input_shape, to_onnx
from reinproof.commands.session import Session, SessionOptions
from reinproof.commands.subjects import load_covered
from reinproof.output.files import PathLike, require_writable_folder
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.language.spec import Spec
from reinproof_spec.simulators import inspect_simulator
from reinproof_verify.certificate import read_certificate
from reinproof_verify.subject import signed_spec

_MODEL = "onnx/policy.onnx"
_TIMEOUT_SECONDS = 300  # instances.csv must give one
_VERSIONS = (
    ("vnnlib", "instances.csv", vnnlib.version_1),
    ("vnnlib-2.0", "instances-2.0.csv", vnnlib.version_2),
)


@dataclass(frozen=True)
class Export:
    """`queries` of the certificate's `exclusions` were written in `folder`. Each should be unsat."""

    folder: Path
    queries: int
    exclusions: int


def export_vnnlib(
    certificate: PathLike,
    folder: PathLike,
    *,
    spec: PathLike | None = None,
    sample: int | None = None,
    **options: Unpack[SessionOptions],
) -> Export:
    """Write one query for each action that a safety certificate excludes. This does not verify it.

    folder: a new or empty folder. A failure leaves nothing in it.
    spec: your own copy of the spec, which names the models. Without it they are found as `verify` finds them.
    sample: write only this many queries, chosen at random.
    See `Session` for the other options.
    """
    path, target = Path(certificate), Path(folder)
    if sample is not None and sample < 1:
        raise InputError(f"--sample must be at least 1, not {sample}")
    with Session(**options) as session:
        return _export(session, session.bundles.file(path), target, spec, sample)


def _export(session: Session, path: Path, target: Path, spec: PathLike | None, sample: int | None) -> Export:
    contents = read_certificate(path)
    covered = signed_spec(contents)
    try:
        bounds = BACKENDS[covered.backend].exported_bounds(covered, contents.evidence)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    chosen = _choose(len(bounds), sample)
    with _new_folder(target) as draft:
        problem = load_covered(session, path, contents, spec)
        facts = inspect_simulator(cast(Spec, covered).environment, session.pool)
        if (signed := contents.simulator) and signed.version != facts.record.version:
            differences = ", ".join(signed.differences_from(facts.record))
            raise RunError(f"{path}: it was made with {differences}, so its observations may be others here")
        for done in _write(draft, *bounds.queries(chosen, problem, facts, session.pool)):
            session.progress("Writing queries", done, len(chosen))
    return Export(target, len(chosen), len(bounds))


def _choose(count: int, sample: int | None) -> list[int]:
    """The signer cannot foresee the sample. It keeps the tree's order, in which replay is cheapest."""
    return sorted(random.SystemRandom().sample(range(count), min(sample or count, count)))


def _write(folder: Path, graph: Graph, queries: Iterable[BoxQuery]) -> Iterator[int]:
    """Yields how many queries have been written."""
    (folder / _MODEL).parent.mkdir()
    (folder / _MODEL).write_bytes(to_onnx(graph).SerializeToString())
    dialects = {name: dialect(input_shape(graph), graph.output_size) for name, _, dialect in _VERSIONS}
    for name in dialects:
        (folder / name).mkdir()
    files = []
    for query in queries:
        files.append(f"{query.name}.vnnlib")
        for name, dialect in dialects.items():
            (folder / name / files[-1]).write_bytes(dialect.text(query).encode())
        yield len(files)
    for name, table, _ in _VERSIONS:
        rows = (f"{_MODEL},{name}/{file},{_TIMEOUT_SECONDS}\n" for file in files)
        (folder / table).write_bytes("".join(rows).encode())


@contextmanager
def _new_folder(target: Path) -> Iterator[Path]:
    """A draft folder, whose contents reach `target` only once they are complete."""
    is_new = not target.exists()
    require_writable_folder(target, "choose another folder")
    draft = target / f".reinproof-{secrets.token_hex(8)}.draft"
    try:
        if any(target.iterdir()):
            raise InputError(
                f"{target}: this folder is not empty, and nothing is overwritten. Choose a new one"
            )
        draft.mkdir()
        yield draft
        # The tables go last, so that no table names a file which is missing.
        for entry in sorted(draft.iterdir(), key=Path.is_file):
            entry.rename(target / entry.name)
    except OSError as error:
        raise RunError(f"{target}: cannot write: {error.strerror}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new and not any(target.iterdir()):
            target.rmdir()
