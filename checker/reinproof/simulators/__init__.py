"""Faster copies of simulators, for the checker and the trainers. The verifier cannot import them.

A copy must give the library's bits, or the evidence found with it will not replay. To add one, subclass the
simulator's adapter, override `make` and `own_batch`, and choose it in `fast_adapter_for`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from reinproof_spec.executors import wait_for

if TYPE_CHECKING:
    from collections.abc import Callable

    from reinproof.simulators.highway.blueprint import Specimen
    from reinproof_spec.executors import Executor
    from reinproof_spec.language.spec import Environment
    from reinproof_spec.simulators.adapters import Adapter


def fast_adapter_for(environment: Environment) -> Adapter:
    """The `AdapterFactory` that uses a copy wherever one matches the library."""
    from reinproof_spec.simulators.adapters import adapter_for

    adapter = adapter_for(environment)
    if isinstance(specimen := _specimen_of(adapter), str | None):
        return adapter
    from reinproof.simulators.highway.adapter import CompiledAdapter

    return CompiledAdapter(adapter, specimen.blueprint)


def find_copy(
    environment: Environment, workers: Executor, should_stop: Callable[[], bool] = lambda: False
) -> Specimen | str | None:
    """The copy that `fast_adapter_for` uses, or why it does not match, or None if we have no copy."""
    from reinproof_spec.simulators import inspect_simulator

    if "highway-env" not in inspect_simulator(environment, workers, should_stop).record.version:
        return None
    slot = f"copy of {environment!r}"
    return workers.cache.get(slot, None, lambda: wait_for(workers.submit(_find, environment), should_stop))


def _find(environment: Environment) -> Specimen | str | None:
    from reinproof_spec.simulators.adapters import adapter_for

    return _specimen_of(adapter_for(environment))


def _specimen_of(adapter: Adapter) -> Specimen | str | None:
    if "highway-env" not in adapter.packages:
        return None
    from reinproof.simulators.highway.adapter import specimen_of

    return specimen_of(adapter)
