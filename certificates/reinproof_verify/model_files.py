"""Finds and loads the models that a certificate covers.

The only files opened are those that the auditor gave, and the models that lie in the certificate's folder.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath

from reinproof_spec.compression import GZIP_SUFFIX, open_unpacked, unpacked_name
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Network, NetworkQuery, Spec
from reinproof_spec.limits import MAX_MODEL_BYTES
from reinproof_spec.models import Model
from reinproof_spec.problem import Problem, load_problem, networks_of
from reinproof_verify.answers import MissingModelError, SubjectError, require
from reinproof_verify.certificate import Certificate

Loader = Callable[[Network, Path], Model]

_BESIDE = ("*", "*/*", "*/*/*", "*/*/*/*")
_CHUNK_BYTES = 2**20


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
            paths[network.name] = _named_model(network, certificate, folder, load) or find_model(
                network, certificate, folder, load
            )

    def load_subject(network: Network, path: Path) -> Model:
        model, expected = load(network, path), signed[network.name]
        message = f"{path} is not the certified model: expected SHA-256 {expected}, found {_digests(model)}"
        require(_digests(model) == expected, message, SubjectError)
        return model

    return load_problem(spec, paths, load=load_subject)


def _digests(model: Model) -> list[str]:
    return [file.sha256 for file in model.files]


def signed_digests(network: Network, certificate: Certificate) -> list[str]:
    return [subject.sha256 for subject in certificate.subjects if subject.network == network.name]


def _named_model(network: Network, certificate: Certificate, folder: Path, load: Loader) -> Path | None:
    """The file of the model's name beside the certificate, if there is one.

    People will assume that it is the certified model, so any other is a fault.
    """
    digests = signed_digests(network, certificate)
    name = next(subject.name for subject in certificate.subjects if subject.network == network.name)
    others = {subject.sha256 for subject in certificate.subjects} - {digests[0]}
    found = None
    names = [network.file, PurePath(network.file).name, name]
    packed = (each + GZIP_SUFFIX for each in names if each)
    for path in [*files_named(folder, names)] or files_named(folder, [*packed]):
        try:
            digest = model_digest(path)
        except OSError as error:
            raise InputError(f"{path}: cannot read the model: {error.strerror}") from None
        if digest not in others or path == folder / network.file:  # two networks' files may share a name
            require(
                digest == digests[0] and _digests(load(network, path)) == digests,
                f"{path} is not the certified model. If a copy of that is elsewhere, give it with --network",
                SubjectError,
            )
            found = found or path
    return found


def files_named(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """A certificate chose these names, so none may lead outside the folder, by `..` or through a link."""
    for name in dict.fromkeys(names):
        path = folder / os.path.normpath(name)
        if PurePath(name).is_absolute() or ".." in path.relative_to(folder).parts or not _is_file(path):
            continue
        # The auditor's own link to a model would be followed by the search by digest too.
        is_model = unpacked_name(path).suffix == ".onnx"
        file = path.parent.resolve() / path.name if is_model else path.resolve()
        if file.is_relative_to(folder.resolve()):
            yield path


def _is_file(path: Path) -> bool:
    with suppress(OSError):  # such as a name that is too long
        return path.is_file()
    return False


def find_model(network: Network, certificate: Certificate, folder: Path, load: Loader) -> Path:
    """The certified model in or below the folder, whatever its name."""
    digests = signed_digests(network, certificate)
    # Two exports can have the same graph file, and differ only in their external weights.
    for suffix in (".onnx", ".onnx" + GZIP_SUFFIX):
        for path in files_with_digest(folder, next(iter(digests), ""), suffix, model_digest):
            if _digests(load(network, path)) == digests:
                return path
    raise MissingModelError(
        f"no model in {folder} is the certified {network.name!r}, with SHA-256 {', '.join(digests)}. "
        "Give it with --network NAME=FILE, or give your own spec with --spec"
    )


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def model_digest(path: Path) -> str | None:
    """The SHA-256 of an ONNX file as if unpacked, or None if it is too large to be one."""
    digest = hashlib.sha256()
    with open_unpacked(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            if file.tell() > MAX_MODEL_BYTES:
                return None
            digest.update(chunk)
    return digest.hexdigest()


def files_with_digest(
    folder: Path, digest: str, suffix: str, digest_of: Callable[[Path], str | None] = sha256_of
) -> Iterator[Path]:
    for pattern in _BESIDE:
        for path in sorted(filter(Path.is_file, folder.glob(pattern + suffix))):
            with suppress(OSError):
                if digest_of(path) == digest:
                    yield path
