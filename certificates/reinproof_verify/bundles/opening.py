"""Gives each command the files behind `case.zip` and `case.zip/NAME`, and those names back in its output."""

import secrets
import shlex
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from reinproof_spec.errors import InputError, ReinproofError, UnregisteredError
from reinproof_verify.bundles.archive import CERTIFICATE_SUFFIX, unpack
from reinproof_verify.bundles.code import is_code, module_name, with_imports
from reinproof_verify.output.results import Audit


@dataclass(frozen=True)
class _Unpacked:
    folder: Path
    certificates: list[str]
    advice: str  # how to run its code


class Bundles:
    """The bundles that one command has opened. Leaving the context removes all that was unpacked.

    `imports` starts as the values of `--import`. One that names a file in an opened bundle becomes its path.
    """

    def __init__(self, imports: Sequence[str] = ()) -> None:
        self._asked = self.imports = tuple(map(str, imports))
        self._opened: dict[Path, _Unpacked] = {}
        self._folders = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self._folders:
            self.retell_error(error)
            self._opened, self.imports = {}, self._asked

    def certificates(self, path: Path) -> list[Path]:
        """The names of a bundle's certificates, of which there is at least one. Any other path stays."""
        bundle = _bundle_of(path)
        if bundle is None:
            return [path]
        if bundle not in self._opened:
            self._opened[bundle] = self._unpack(bundle)
        names = [bundle / name for name in self._opened[bundle].certificates]
        if path != bundle and path not in names:
            raise InputError(f"{path}: there is no such certificate. The bundle holds {_listed(names)}")
        return names if path == bundle else [path]

    def expand(self, paths: Iterable[Path]) -> list[Path]:
        """Each path's `certificates`. A bundle that cannot be read stays, and `file` will say why."""
        names = []
        for path in paths:
            try:
                names += self.certificates(path)
            except InputError:
                names.append(path)
        return names

    def only(self, path: Path) -> Path:
        """The name of the one certificate that a path means."""
        first, *others = self.certificates(path)
        if others:
            raise InputError(f"{path} holds several certificates. Name one of {_listed([first, *others])}")
        return first

    def file(self, path: Path) -> Path:
        """Where that certificate lies on disk, with its models in or below its folder."""
        name = self.only(path)
        bundle = _bundle_of(name)
        return name if bundle is None else self._opened[bundle].folder / name.relative_to(bundle)

    def retell(self, text: str) -> str:
        """The text with each bundle's name in place of its temporary folder."""
        for bundle, unpacked in self._opened.items():
            text = text.replace(str(unpacked.folder), str(bundle))
        return text

    def retell_error(self, error: BaseException | None) -> None:
        if self._opened and isinstance(error, ReinproofError) and error.args:
            message = self.retell(str(error.args[0]))
            if isinstance(error, UnregisteredError):
                message += "".join(it.advice for it in self._opened.values() if it.advice not in message)
            error.args = (message, *error.args[1:])
            if isinstance(error, InputError):
                error.message = message

    def retell_audit(self, audit: Audit) -> Audit:
        self.retell_error(audit.error)
        return replace(
            audit,
            certificate=Path(self.retell(str(audit.certificate))),
            fault=self.retell(audit.fault),
            answers={name: replace(it, detail=self.retell(it.detail)) for name, it in audit.answers.items()},
        )

    def _unpack(self, bundle: Path) -> _Unpacked:
        with ExitStack() as unless_it_fails:
            folder = Path(unless_it_fails.enter_context(TemporaryDirectory(prefix="reinproof-"))).resolve()
            names = unpack(bundle, folder)
            certificates = [name for name in names if name.lower().endswith(CERTIFICATE_SUFFIX)]
            if not certificates:
                raise InputError(f"{bundle}: not a bundle, since it holds no {CERTIFICATE_SUFFIX} file")
            sources = [name for name in names if name.endswith(".py")]
            advice = _advice(bundle, folder, sources)
            try:
                self._admit_named_code(bundle, folder, sources, names)
            except InputError as error:
                raise InputError(str(error).replace(str(folder), str(bundle))) from error
            self._folders.enter_context(unless_it_fails.pop_all())
        return _Unpacked(folder, certificates, advice)

    def _admit_named_code(self, bundle: Path, folder: Path, sources: list[str], names: list[str]) -> None:
        """Remove all code but the files that the auditor named and those that they import."""
        named = {}
        for asked, current in zip(self._asked, self.imports, strict=True):
            path = Path(asked)
            name = (path.relative_to(bundle) if path.is_relative_to(bundle) else path).as_posix()
            if name in sources and not path.exists():  # the auditor's own file comes first
                if asked != current:
                    raise InputError(f"two bundles hold {name}. Say which you mean: --import {bundle / name}")
                named[asked] = name
        for name in set(filter(is_code, names)) - with_imports(folder, named.values()):
            (folder / name).unlink()
        self.imports = tuple(
            str(_importable(folder, named[asked])) if asked in named else current
            for asked, current in zip(self._asked, self.imports, strict=True)
        )


def _bundle_of(path: Path) -> Path | None:
    """The archive that a path is, or leads into."""
    return next((it for it in (path, *path.parents) if it.suffix.lower() == ".zip" and not it.is_dir()), None)


def _importable(folder: Path, name: str) -> Path:
    """A file at the top of the folder. For a package's module, one that imports it by its dotted name."""
    if "/" not in name:
        return folder / name
    importer = folder / f"import_{secrets.token_hex(8)}.py"
    importer.write_text(f"__import__({module_name(name)!a})\n")
    return importer


def _advice(bundle: Path, folder: Path, sources: list[str]) -> str:
    if not sources:
        return ""
    registering = [name for name in sources if b"register" in (folder / name).read_bytes()]
    options = shlex.join(word for name in registering or sources for word in ("--import", name))
    return (
        f"\n{bundle} holds code: {_listed(sources)}. Read it first, since it runs as you. Then add {options}"
    )


def _listed(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))
