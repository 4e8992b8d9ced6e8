"""Which of the user's files a bundle needs for its simulators, and whether they are enough."""

import os
import site
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from reinproof_spec.errors import InputError, ReinproofError, UnregisteredError
from reinproof_spec.executors import WorkerState
from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators.record import SOURCE, SimulatorRecord
from reinproof_verify.bundles.archive import CERTIFICATE_SUFFIX
from reinproof_verify.bundles.code import is_code, with_imports

# Imported first, so that the bundle's code cannot use the folders that it was copied from.
_LEAVE_HOME = """import os, sys
os.chdir(os.path.dirname(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) not in {!a}]
"""


@dataclass
class SimulatorFiles:
    """`code` and `data` are by their names in the bundle."""

    named: list[str] = field(default_factory=list)  # the files of `code` that `--import` gave
    installed: list[str] = field(default_factory=list)  # modules that the auditor must install
    roots: list[Path] = field(default_factory=list)  # the folders from which the code imports
    code: dict[str, Path] = field(default_factory=dict)
    data: dict[str, Path] = field(default_factory=dict)


def find_simulator_files(imports: Sequence[str], include: Sequence[Path]) -> SimulatorFiles:
    """Nothing is run. Each file keeps its place below the folder that its module is imported from."""
    found = SimulatorFiles()
    for module in dict.fromkeys(map(str, imports)):
        root, name = _locate(module)
        if not module.endswith(".py") and _is_installed(root):
            found.installed.append(module)
            continue
        found.named.append(name)
        found.roots.append(root)
        for each in with_imports(root, [name], partial(_is_library, root)):
            _add(found.code, each, root / each)
    for given in include:
        path = given.parent.resolve() / given.name
        if not path.is_file():
            raise InputError(f"--include {given}: there is no such file. Name a folder's files one by one")
        if is_code(path.name) or path.name.lower().endswith(CERTIFICATE_SUFFIX):
            raise InputError(
                f"--include {given}: this takes data. Name code with --import, and certificates alone"
            )
        home = next((root for root in found.roots if path.is_relative_to(root)), None)
        if home is None:
            raise InputError(f"--include {given}: data must lie in or below the folder of an --import module")
        _add(found.data, path.relative_to(home).as_posix(), path)
    return found


def _add(files: dict[str, Path], name: str, path: Path) -> None:
    if files.setdefault(name, path) != path:
        raise InputError(f"{files[name]} and {path} would both be {name}; put them in separate bundles")


def _locate(module: str) -> tuple[Path, str]:
    """The folder that a value of `--import` is imported from, and its file's name there."""
    if module.endswith(".py"):
        if (path := Path(module).resolve()).is_file():
            return path.parent, path.name
    elif all(part.isidentifier() for part in module.split(".")):
        top, stem = module.partition(".")[0], module.replace(".", "/")
        spec = find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
        for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else ():
            root = Path(place).parent.resolve()
            for name in (f"{stem}/__init__.py", f"{stem}.py"):
                if (root / name).is_file():
                    return root, name
    raise InputError(f"--import {module}: there is no such Python file or module")


def _is_installed(folder: Path) -> bool:
    places = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return any(folder.is_relative_to(os.path.realpath(place)) for place in places)


def _is_library(root: Path, package: str) -> bool:
    """Whether an installed library is imported in place of the file of this name."""
    installed = [
        entry for entry in sys.path if Path(entry).resolve() != root and _is_installed(Path(entry).resolve())
    ]
    spec = PathFinder.find_spec(package, installed)
    return bool(spec and spec.origin)


def try_simulators(
    simulated: Mapping[str, tuple[Environment, SimulatorRecord | None]],
    files: SimulatorFiles,
    imports: Sequence[str],
) -> None:
    """Each certificate's simulator must run from the bundle's own files, and be the one that it records."""
    from reinproof.workers import Workers
    from reinproof_spec.simulators.libraries import source_version

    bundled = {source_version([path]) for path in files.code.values()}
    with TemporaryDirectory(prefix="reinproof-") as folder:
        leave_home = Path(folder, "reinproof_leave_home.py")
        leave_home.write_text(_LEAVE_HOME.format(list(map(str, files.roots))))
        with Workers(1, [str(leave_home), *imports] if imports else ()) as worker:
            for name, (environment, signed) in simulated.items():
                try:
                    here, sources = worker.submit(_examine_alone, environment).result()
                except UnregisteredError as error:
                    raise InputError(f"{name}: {error.message}") from error
                except ReinproofError as error:
                    advice = (
                        "Name code with --import. Add data with --include, and open it relative to __file__"
                    )
                    fault = f"{name}: its simulator does not run from the bundle's files alone: {error}"
                    raise InputError(f"{fault}\n{advice}" if imports else fault) from error
                if missing := [module for module, version in sources.items() if version not in bundled]:
                    raise InputError(
                        f"{name}: its simulator also needs --import {' --import '.join(missing)}"
                    )
                if signed and signed.has_other_source(here):
                    differences = ", ".join(signed.differences_from(here))
                    raise InputError(
                        f"{name}: this is not the simulator's code that it was made with: {differences}"
                    )


def _examine_alone(environment: Environment) -> tuple[SimulatorRecord, dict[str, str]]:
    """A work unit, run in a new state because an auditor will not have the caller's registrations."""
    return WorkerState().run(_examine, environment)


def _examine(environment: Environment) -> tuple[SimulatorRecord, dict[str, str]]:
    """The record, and by module the digest of each file behind the simulator that no library installed."""
    from reinproof_spec.simulators.adapters import adapter_for
    from reinproof_spec.simulators.adapters.generic import layers_of
    from reinproof_spec.simulators.facts import examine
    from reinproof_spec.simulators.libraries import versions_behind

    record = examine(environment).record
    with closing(adapter_for(environment).open()) as env:
        modules = {base.__module__ for layer in layers_of(env) for base in type(layer).__mro__}
    versions = versions_behind(modules, set()) | record.libraries
    return record, {module: version for module, version in versions.items() if version.startswith(SOURCE)}
