"""From a spec's back end to the code that runs it."""

from collections.abc import Callable
from importlib import import_module

from reinproof_spec.problem import Problem

from reinproof.backend import Finding, Run
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Backend

# Named and not imported, so that a spec pays only for its own back end's libraries.
_MODULES: dict[Backend, str] = {
    "tasc": "reinproof.tasc",
    "receps": "reinproof.receps",
    "network": "reinproof.network",
}


def find_back_end(name: Backend) -> Callable[[Problem, Run], Finding]:
    if name not in _MODULES:
        raise InputError(f"this version has no {name} back end")
    return import_module(_MODULES[name]).certify
