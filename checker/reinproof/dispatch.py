"""From a spec's back end to the code that runs it."""

from collections.abc import Callable
from importlib import import_module

from reinproof.backend import Finding, Run
from reinproof_spec.language.spec import Backend
from reinproof_spec.problem import Problem

# Named and not imported, so that a spec pays only for its own back end's libraries.
_MODULES: dict[Backend, str] = {
    "tasc": "reinproof.tasc",
    "median-smoothing": "reinproof.median",
    "receps": "reinproof.receps",
    "network": "reinproof.network",
}


def find_back_end(name: Backend) -> Callable[[Problem, Run], Finding]:
    return import_module(_MODULES[name]).certify
