"""What a certificate covers: its spec, its models, its simulator and its assumptions.

The only files opened are those that the auditor gave, and the models that lie in the certificate's folder.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from reinproof_spec.executors import Executor
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.language.spec import Network, NetworkQuery, Spec
from reinproof_spec.models import Model
from reinproof_spec.problem import Problem, load_problem, networks_of
from reinproof_verify.answers import CannotReplayError, MissingModelError, SubjectError, require
from reinproof_verify.audit import blame
from reinproof_verify.backends import assumptions_for
from reinproof_verify.certificate import Certificate

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts

Loader = Callable[[Network, Path], Model]

_BESIDE = ("*.onnx", "*/*.onnx", "*/*/*.onnx", "*/*/*/*.onnx")


def covered_spec(certificate: Certificate, own_path: Path | None) -> Spec | NetworkQuery:
    """The auditor's spec, which must ask the certificate's question; or else the certificate's."""
    with blame(SubjectError):
        spec = parse_spec(certificate.spec_text, "the certificate's spec")
    message = f"the claim's backend is {certificate.claim.backend}, but the spec needs {spec.backend}"
    require(certificate.claim.backend == spec.backend, message, SubjectError)
    if own_path is None:
        return spec
    own = read_spec(own_path)
    require(own == spec, f"the certificate is for another spec: {_difference(own, spec)}", SubjectError)
    return own


def covered_problem(
    certificate: Certificate,
    spec: Spec | NetworkQuery,
    given: Mapping[str, Path],
    folder: Path | None,
    load: Loader,
) -> Problem:
    """Load the subjects. `folder` is where to look for them if `spec` is the certificate's own."""
    networks, signed = networks_of(spec), dict[str, list[str]]()
    for subject in certificate.subjects:
        signed.setdefault(subject.network, []).append(subject.sha256)
    names = sorted(network.name for network in networks)
    message = f"the subjects cover the networks {list(signed)}, but the spec has {names}"
    require(list(signed) == names, message, SubjectError)

    load, paths = cache(load), dict(given)
    for network in networks:
        if folder and not {"", network.name} & set(given):
            paths[network.name] = _find_model(network, signed[network.name], folder, load)

    def load_subject(network: Network, path: Path) -> Model:
        model, expected = load(network, path), signed[network.name]
        message = f"{path} is not the certified model: expected SHA-256 {expected}, found {_digests(model)}"
        require(_digests(model) == expected, message, SubjectError)
        return model

    return load_problem(spec, paths, load=load_subject)


def same_simulator(certificate: Certificate, spec: Spec, workers: Executor) -> "SimulatorFacts":
    """Open the spec's simulator here, and hold the certificate's record to it."""
    from reinproof_spec.simulators import inspect_simulator

    facts = inspect_simulator(spec.environment, workers)
    # The round trip gives this machine's record the types that JSON gave the certificate's.
    here = msgspec.json.decode(msgspec.json.encode(facts.record))
    signed = msgspec.structs.asdict(certificate.simulator) if certificate.simulator else dict.fromkeys(here)
    message = f"the simulator is recorded as {signed['id']}, but the spec gives {here['id']}"
    require(signed["id"] == here["id"], message, SubjectError)
    require(
        signed["version"] == here["version"],
        f"the evidence does not replay here, which says nothing against it: "
        f"it was made with {signed['version']}, and this machine has {here['version']}",
        CannotReplayError,
    )
    require(signed == here, f"the record is altered: {_difference(here, signed, 'simulator')}", SubjectError)
    return facts


def require_assumptions(
    certificate: Certificate, spec: Spec | NetworkQuery, facts: "SimulatorFacts | None"
) -> None:
    for expected, actual in zip_longest(assumptions_for(spec, facts), certificate.assumptions):
        message = f"the assumptions were altered: expected {expected!r}, found {actual!r}"
        require(actual == expected, message, SubjectError)


def _digests(model: Model) -> list[str]:
    return [file.sha256 for file in model.files]


def _find_model(network: Network, digests: list[str], folder: Path, load: Loader) -> Path:
    # Two exports can have the same graph file, and differ only in their external weights.
    for path in _files_with_digest(folder, digests[0]):
        if _digests(load(network, path)) == digests:
            return path
    raise MissingModelError(
        f"no model in {folder} is the certified {network.name!r}, with SHA-256 {', '.join(digests)}. "
        "Give it with --network NAME=FILE, or give your own spec with --spec"
    )


def _files_with_digest(folder: Path, digest: str) -> Iterator[Path]:
    for pattern in _BESIDE:
        for path in sorted(filter(Path.is_file, folder.glob(pattern))):
            with suppress(OSError), path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                    yield path


def _difference(expected: object, actual: object, where: str = "spec") -> str:
    """The first place at which two nested values differ, for a message."""
    parts = [_parts(expected), _parts(actual)]
    if type(expected) is type(actual) and parts[0].keys() == parts[1].keys():
        for key, part in parts[0].items():
            if part != parts[1][key]:
                return _difference(part, parts[1][key], f"{where}.{key}")
    return f"{where}: expected {expected!r:.300}, found {actual!r:.300}"


def _parts(value: object) -> dict[object, object]:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
    if isinstance(value, tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}
