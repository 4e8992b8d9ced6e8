"""Imports the modules that `--import` names, which register the user's simulators."""

import importlib
import importlib.util
import sys
from pathlib import Path

from reinproof_spec.errors import InputError


def import_user_module(name: str) -> None:
    """Import a `.py` file, or a module that is installed or in the current folder, once."""
    try:
        if name.endswith(".py"):
            _import_file(Path(name).resolve())
        else:
            _search_also(Path.cwd())
            importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {name}: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> None:
    known = sys.modules.get(path.stem)
    if known is not None and Path(getattr(known, "__file__", None) or "").resolve() == path:
        return
    # Under its own name, an entry point such as "my_sim:Env" finds it; a taken name is left alone.
    name = path.stem if known is None else f"{path.stem}_imported"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise FileNotFoundError("there is no such file")
    _search_also(path.parent)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def _search_also(folder: Path) -> None:
    """Last, so that a file there cannot stand in for a library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
