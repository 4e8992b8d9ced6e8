"""Which files in a folder a module imports, found without running it."""

import ast
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path, PurePosixPath

from reinproof_spec.errors import InputError

_ENTRY_POINT = re.compile(r"(\w+(?:\.\w+)*):[\w.]+")
_CODE_SUFFIXES = (".py", ".pyc", ".pyw", ".pyd", ".so")


def is_code(name: str) -> bool:
    return name.lower().endswith(_CODE_SUFFIXES)


def module_name(name: str) -> str:
    return ".".join(PurePosixPath(name).with_suffix("").parts).removesuffix(".__init__")


def with_imports(
    folder: Path, names: Iterable[str], is_library: Callable[[str], bool] = lambda _: False
) -> set[str]:
    """These files of the folder, and those in it that they import or name in an entry point, at any depth."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        found.add(name)
        for module in _modules_named(folder, name):
            parts = module.split(".")
            stems = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
            files = [f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py")]
            local = [file for file in files if all(parts) and (folder / file).is_file()]
            if local and parts[0] not in sys.stdlib_module_names and not is_library(parts[0]):
                waiting += local
    return found


def _modules_named(folder: Path, name: str) -> Iterator[str]:
    try:
        tree = ast.parse((folder / name).read_bytes(), name)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"{folder / name}: this is not Python: {error}") from error
    package = ".".join(PurePosixPath(name).parent.parts)
    yield package
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                with suppress(ImportError):  # a relative import outside any package
                    parent = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{parent}.{alias.name}" for alias in node.names)
            case ast.Constant(value=str(text)) if len(text) < 200 and (point := _ENTRY_POINT.fullmatch(text)):
                yield point[1]
