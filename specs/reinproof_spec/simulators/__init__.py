"""Gymnasium environments, as a spec declares them. Importing this package loads no simulator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reinproof_spec.simulators.record import SimulatorRecord

if TYPE_CHECKING:
    from reinproof_spec.simulators.batch import BatchSimulator, open_batch
    from reinproof_spec.simulators.conformance import Conformance, check_conformance
    from reinproof_spec.simulators.explorer import Explorer, Request, Visit
    from reinproof_spec.simulators.facts import SimulatorFacts, inspect_simulator, preload_simulator
    from reinproof_spec.simulators.simulator import Simulator, Transition, open_simulator

_HOMES = {
    "batch": ("BatchSimulator", "open_batch"),
    "conformance": ("Conformance", "check_conformance"),
    "explorer": ("Explorer", "Request", "Visit"),
    "facts": ("SimulatorFacts", "inspect_simulator", "preload_simulator"),
    "simulator": ("Simulator", "Transition", "open_simulator"),
}

__all__ = [
    "BatchSimulator",
    "Conformance",
    "Explorer",
    "Request",
    "Simulator",
    "SimulatorFacts",
    "SimulatorRecord",
    "Transition",
    "Visit",
    "check_conformance",
    "inspect_simulator",
    "open_batch",
    "open_simulator",
    "preload_simulator",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
