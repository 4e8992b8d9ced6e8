"""Brings the user's simulators to a worker: `--import` modules and the caller's Gymnasium registry."""

import importlib
import importlib.util
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from reinproof_spec.errors import InputError

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec


@dataclass(frozen=True)
class UserCode:
    """What a worker needs before it can open the user's simulator.

    A registration stays pickled until its id is asked for, so that no other one imports anything.
    In place of one that cannot be pickled stands the reason.
    """

    imports: tuple[str, ...] = ()
    registrations: Mapping[str, bytes | str] = field(default_factory=dict)

    def install(self) -> None:
        for name in self.imports:
            import_user_module(name)
        _installed.clear()
        _installed.update(self.registrations)


_installed: dict[str, bytes | str] = {}


def caller_ids() -> list[str]:
    """The ids that the process which this worker serves has registered."""
    return list(_installed)


def caller_registration(env_id: str) -> "EnvSpec":
    registration = _installed[env_id]
    if isinstance(registration, str):
        raise InputError(
            f"{env_id} cannot be sent to a worker ({registration}); "
            "register it in a module, and name that module with --import"
        )
    return pickle.loads(registration)


def local_registrations() -> list["EnvSpec"]:
    gymnasium = sys.modules.get("gymnasium")
    return list(getattr(gymnasium, "registry", {}).values())


def pickle_registration(registration: "EnvSpec") -> bytes | str:
    import cloudpickle

    try:
        return cloudpickle.dumps(registration)
    except Exception as error:
        return str(error)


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
