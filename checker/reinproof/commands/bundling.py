"""`bundle`: certificates, with the files that they need, as one archive (docs/format/bundle.md)."""

import hashlib
import io
import re
import stat
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType

from reinproof.commands.bundled_simulators import SimulatorFiles, find_simulator_files, try_simulators
from reinproof.commands.session import Session
from reinproof.output.files import PathLike, Paths, as_paths, write_file
from reinproof_spec.compression import is_packed, open_unpacked, unpacked_name
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_verify.backends import BACKENDS
from reinproof_verify.bundles import Bundles
from reinproof_verify.bundles.archive import CERTIFICATE_SUFFIX, folded
from reinproof_verify.certificate import Certificate, read_certificate
from reinproof_verify.model_files import load_subjects
from reinproof_verify.reference import load_reference
from reinproof_verify.subject import same_spec, signed_spec

_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File")


@dataclass(frozen=True)
class BundledFile:
    name: str  # inside the bundle
    source: Path
    role: str  # certificate, model, reference, code or data


@dataclass(frozen=True)
class Bundle:
    """`imports` is what an auditor must pass to `--import`."""

    path: Path
    files: tuple[BundledFile, ...]
    imports: tuple[str, ...]


def bundle(
    certificates: Paths,
    out: PathLike,
    *,
    spec: Paths = (),
    networks: Mapping[str, PathLike] | PathLike = MappingProxyType({}),
    imports: Sequence[str] = (),
    include: Paths = (),
) -> Bundle:
    """Write certificates with their models, references and simulator files. No claim is verified.

    spec: your own specs, which name the files. Without any, those are found as `verify` finds them.
    networks: model files by network name.
    imports: the modules that register your simulators. They go in, with the local modules that they import.
    include: data files that those modules read.
    """
    target, paths = Path(out), as_paths(certificates)
    _check_target(target)
    if not paths:
        raise InputError("a bundle needs at least one certificate")
    simulator = find_simulator_files([imports] if isinstance(imports, str) else imports, as_paths(include))
    files = [BundledFile(name, path, "code") for name, path in simulator.code.items()]
    files += [BundledFile(name, path, "data") for name, path in simulator.data.items()]
    with Session(networks=networks) as session:
        for path, name in _certificate_names(paths).items():
            contents = read_certificate(path)
            files.append(BundledFile(name, path, "certificate"))
            try:
                files += _subjects(session, path, contents, as_paths(spec))
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
        # Models and references are named by their digests, so two with one name are the same.
        files = list({(file.name, file.role): file for file in reversed(files)}.values())
        files.sort(key=lambda file: file.name)
        archive = _archive(files)
        _read_back(session, archive, target, simulator)
    write_file(target, archive)
    return Bundle(target, tuple(files), (*simulator.named, *simulator.installed))


def _check_target(target: Path) -> None:
    if target.suffix.lower() != ".zip":
        raise InputError(f"{target}: a bundle's name must end in .zip")
    if not target.exists() or (target.is_file() and not target.stat().st_size):
        return
    if zipfile.is_zipfile(target):
        with zipfile.ZipFile(target) as earlier:
            if any(name.endswith(CERTIFICATE_SUFFIX) for name in earlier.namelist()):
                return
    # Stable-Baselines3's checkpoints end in .zip too.
    raise InputError(f"{target} exists, and is not a bundle; choose another name")


def _certificate_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each keeps its name, or gets a number if that is taken. A file that is given twice goes in once."""
    names: dict[Path, str] = {}
    for path in {path.resolve(): path for path in paths}.values():
        stem = re.sub(r"[\\:]|^\.(?=_)", "_", path.name.removesuffix(".json").removesuffix(".cert"))
        taken = set(map(folded, names.values()))
        choices = (f"{stem}{f'-{number}' * (number > 1)}{CERTIFICATE_SUFFIX}" for number in count(1))
        names[path] = next(name for name in choices if folded(name) not in taken)
    return names


def _subjects(
    session: Session, path: Path, contents: Certificate, specs: Sequence[Path]
) -> Iterator[BundledFile]:
    covered, folder = _own_spec(contents, specs), None if specs else path.parent
    for model in load_subjects(
        contents, covered, session.network_files, folder, session.load_model
    ).models.values():
        # Two exports can differ only in their external weights, whose names the graph fixes.
        home = f"models/{hashlib.sha256(''.join(it.sha256 for it in model.files).encode()).hexdigest()[:12]}"
        yield BundledFile(f"{home}/{_findable(unpacked_name(model.path), '.onnx')}", model.path, "model")
        for weights in model.files[1:]:
            yield BundledFile(f"{home}/{weights.name}", model.path.parent / weights.name, "model")
    if recording := load_reference(contents, covered, folder):
        name = f"references/{recording.sha256[:12]}/{_findable(recording.path, '.npz')}"
        yield BundledFile(name, recording.path, "reference")


def _findable(path: Path, suffix: str) -> str:
    """The search by digest looks only at files with this suffix."""
    return re.sub(r"[\\:]", "_", path.name.removesuffix(suffix)) + suffix


def _own_spec(contents: Certificate, paths: Sequence[Path]) -> Spec | NetworkQuery:
    signed = signed_spec(contents)
    own = [read_spec(path, contents.format_version) for path in paths]
    return same_spec(next((it for it in own if it == signed), own[0]), signed) if own else signed


def _archive(files: Sequence[BundledFile]) -> bytes:
    """No times, owners or compression, whose output depends on the version of zlib."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in files:
            content = _content(file)
            if _PRIVATE_KEY.search(content):
                raise InputError(f"{file.source} holds a private key, which never goes into a bundle")
            entry = zipfile.ZipInfo(file.name)
            entry.create_system, entry.external_attr = 3, (stat.S_IFREG | 0o644) << 16  # 3 is Unix
            archive.writestr(entry, content)
    return buffer.getvalue()


def _content(file: BundledFile) -> bytes:
    """A packed model goes in unpacked, so that either form of it gives the same bundle."""
    if file.role == "model" and not is_packed(Path(file.name)):
        with open_unpacked(file.source) as source:
            return source.read()
    return file.source.read_bytes()


def _read_back(session: Session, archive: bytes, target: Path, simulator: SimulatorFiles) -> None:
    """Find every file and open every simulator as an auditor will, with only the bundle."""
    with TemporaryDirectory(prefix="reinproof-") as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(archive)
        try:
            with Bundles([*(str(draft / name) for name in simulator.named), *simulator.installed]) as bundles:
                simulated = {}
                for name in bundles.certificates(draft):
                    path = bundles.file(name)
                    contents = read_certificate(path)
                    covered = signed_spec(contents)
                    load_subjects(contents, covered, {}, path.parent, session.load_model)
                    load_reference(contents, covered, path.parent)
                    if isinstance(covered, Spec) and BACKENDS[covered.backend].has_simulator:
                        simulated[name.name] = covered.environment, contents.simulator
                try_simulators(simulated, simulator, bundles.imports)
        except InputError as error:
            raise InputError(str(error).replace(str(draft), str(target))) from error
