"""Brings the user's simulators to a worker: `--import` modules and the caller's Gymnasium registry."""

import pickle
import sys
from collections import UserDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from reinproof_spec.errors import InputError
from reinproof_spec.executors import WorkerState
from reinproof_spec.user_modules import import_user_module

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec


@dataclass(frozen=True)
class UserCode:
    """What a worker needs before it can open the user's simulator.

    A registration stays pickled until its id is asked for, so that no other one imports anything.
    One that cannot be pickled is replaced by the reason, as text.
    """

    imports: tuple[str, ...] = ()
    registrations: Mapping[str, bytes | str] = field(default_factory=dict)

    def install(self, state: WorkerState) -> None:
        for name in self.imports:
            import_user_module(name)
        state.registrations = _PickledRegistry(self.registrations)


class _PickledRegistry(UserDict[str, Any]):
    def __getitem__(self, env_id: str) -> "EnvSpec":
        registration = self.data[env_id]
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
