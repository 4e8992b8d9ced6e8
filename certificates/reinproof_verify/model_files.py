"""Finds and loads the models that a certificate covers.

The only files opened are those that the auditor gave, and the models that lie in the certificate's folder.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from reinproof_spec.language.spec import Network, NetworkQuery, Spec
from reinproof_spec.models import Model
from reinproof_spec.problem import Problem, load_problem, networks_of
from reinproof_verify.answers import MissingModelError, SubjectError, require
from reinproof_verify.certificate import Certificate

Loader = Callable[[Network, Path], Model]

_BESIDE = ("*", "*/*", "*/*/*", "*/*/*/*")


def load_subjects(
    certificate: Certificate,
    spec: Spec | NetworkQuery,
    given: Mapping[str, Path],
    folder: Path | None,
    load: Loader,
) -> Problem:
    """`folder` is where to look for the models if `spec` is the certificate's own."""
    networks, signed = networks_of(spec), dict[str, list[str]]()
    for subject in certificate.subjects:
        if subject.network is not None:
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


def _digests(model: Model) -> list[str]:
    return [file.sha256 for file in model.files]


def _find_model(network: Network, digests: list[str], folder: Path, load: Loader) -> Path:
    # Two exports can have the same graph file, and differ only in their external weights.
    for path in files_with_digest(folder, digests[0], ".onnx"):
        if _digests(load(network, path)) == digests:
            return path
    raise MissingModelError(
        f"no model in {folder} is the certified {network.name!r}, with SHA-256 {', '.join(digests)}. "
        "Give it with --network NAME=FILE, or give your own spec with --spec"
    )


def files_with_digest(folder: Path, digest: str, suffix: str) -> Iterator[Path]:
    for pattern in _BESIDE:
        for path in sorted(filter(Path.is_file, folder.glob(pattern + suffix))):
            with suppress(OSError), path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                    yield path
