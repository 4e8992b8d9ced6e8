"""Faster copies of parts of simulators, for the checker and the trainers. The verifier cannot import them.

A copy must give the library's bits, or the evidence found with it will not replay. To add one, subclass the
simulator's adapter, override `make`, and choose it in `fast_adapter_for`.
"""

from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators.adapters import Adapter, adapter_for


def fast_adapter_for(environment: Environment) -> Adapter:
    """The `AdapterFactory` that uses every copy we have."""
    adapter = adapter_for(environment)
    if "highway-env" in adapter.packages:
        from reinproof.simulators.highway import FastHighwayAdapter

        return FastHighwayAdapter(environment, adapter.registration, adapter.creator)
    return adapter
