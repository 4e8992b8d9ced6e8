"""Finds the code behind a simulator, and its versions.

A worker's `sys.modules` holds whatever earlier specs loaded, so this watches a new instance run instead.
"""

import ast
import gc
import hashlib
import importlib.metadata
import importlib.util
import platform
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType

from reinproof_spec.simulators.record import SOURCE

_UNRECORDED = {"reinproof", "reinproof_spec", "reinproof_verify", "__main__", *sys.stdlib_module_names}


def modules_that_run(work: Callable[[], object]) -> set[str]:
    names: set[str] = set()

    def note(frame: FrameType, event: str, _: object) -> None:
        names.add(frame.f_globals.get("__name__", ""))

    profiler, collects = sys.getprofile(), gc.isenabled()
    gc.disable()  # or another simulator's finalizer could run now
    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(profiler)
        if collects:
            gc.enable()
    return names


def versions_behind(modules: Iterable[str], versioned_elsewhere: set[Path]) -> dict[str, str]:
    """By name, the version of each library that these modules are in or import, and the policy's runtime's.

    A module that no installed library owns is the user's: its imports are followed, and its digest is given.
    """
    versions = {"python": "{}.{}".format(*sys.version_info)}
    if (libc := platform.libc_ver())[0]:  # its sin and cos are the simulator's
        versions["libc"] = libc[1]
    for package in filter(None, map(importlib.util.find_spec, ("numpy", "onnxruntime"))):
        versions |= _owners(package.name, Path(str(package.origin)))
    running = [sys.modules[name] for name in modules if name in sys.modules and _is_recorded(name)]
    # Other libraries add their types to NumPy's modules as they are imported.
    running = [module for module in running if module.__name__.partition(".")[0] != "numpy"]
    waiting, seen = [name for module in running for name in _names_in(module)], set()
    while waiting:
        name = waiting.pop()
        attributes = getattr(sys.modules.get(name), "__dict__", {})
        if name in seen or not (_is_recorded(name) and attributes.get("__file__")):
            continue
        seen.add(name)
        file = Path(attributes["__file__"])
        if owners := _owners(name, file):
            versions |= owners
        elif file.is_file():
            waiting += _imported_by(file, attributes.get("__package__"))
            if file not in versioned_elsewhere:
                versions[name] = source_version([file])
    return dict(sorted(versions.items()))


def source_version(files: Iterable[Path]) -> str:
    """A digest of their lines, so that the way in which they were saved does not count."""
    lines = sorted(file.read_bytes().removeprefix(BOM_UTF8).splitlines() for file in files)
    return SOURCE + hashlib.sha256(repr(lines).encode()).hexdigest()[:16]


def _is_recorded(module: str) -> bool:
    return module.partition(".")[0] not in _UNRECORDED


def _names_in(module: ModuleType) -> Iterator[str]:
    """The module's name, and that of the module behind each of its attributes.

    Its own submodules are skipped, since other code may have imported them.
    """
    yield module.__name__
    for value in list(vars(module).values()):
        if isinstance(value, ModuleType):
            if not value.__name__.startswith(f"{module.__name__}."):
                yield value.__name__
        elif callable(value) and isinstance(name := getattr(value, "__module__", None), str):
            yield name


def _imported_by(file: Path, package: str | None) -> Iterator[str]:
    """A constant that was imported does not show where it came from, but the source does."""
    for node in ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else "")):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _owners(module: str, file: Path) -> dict[str, str]:
    """The distributions that installed this module's package, in the folder that it was loaded from."""
    depth = module.count(".") + (file.stem == "__init__")
    folder = file.parents[min(depth, len(file.parents) - 1)]
    return _versions_in(folder, module.partition(".")[0])


@cache
def _versions_in(folder: Path, package: str) -> dict[str, str]:
    owners = (owner.metadata for owner, packages in _distributions_in(folder) if package in packages)
    return {re.sub("[-_.]+", "-", it["Name"]).lower(): it["Version"] for it in owners}


@cache
def _distributions_in(folder: Path) -> list[tuple[importlib.metadata.Distribution, set[str]]]:
    """Each with the top-level names that it installed. `packages_distributions` would take a second."""
    return [
        (it, set(re.findall(r"\n(\w+)[/.]", f"\n{it.read_text('RECORD')}")))
        for it in importlib.metadata.distributions(path=[str(folder)])
    ]
