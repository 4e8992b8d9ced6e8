"""A `declare-dynamics` that stands alone."""

from typing import Any

from gymnasium.envs.registration import EnvSpec

from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators.adapters.generic import Adapter, Env
from reinproof_spec.simulators.equations.environment import EquationsEnv, Plant
from reinproof_spec.simulators.options import Setting
from reinproof_spec.simulators.record import SimulatorRecord


class EquationsAdapter(Adapter):
    def __init__(self, environment: Environment) -> None:
        super().__init__(environment, EnvSpec("Equations"), EquationsEnv)
        self.plant = Plant(environment)

    @property
    def is_stock(self) -> bool:
        return True

    def describe_settings(self) -> Setting:
        return Setting({}, parts={})

    def make(self, arguments: dict[str, Any]) -> Env:
        return EquationsEnv(self.plant)

    def record(self, env: Env) -> SimulatorRecord:
        """The equations themselves are in the spec, which the certificate holds."""
        dynamics = self.plant.dynamics
        configuration = {"precision": dynamics.precision, "states": list(dynamics.names)}
        return SimulatorRecord(self.environment.id, "declare-dynamics 1", configuration)

    def static_objects(self, core: Any) -> list[object]:
        return [core.plant]
