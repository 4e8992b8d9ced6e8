"""A `declare-dynamics` that stands alone."""

from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators.adapters.generic import Adapter, Env
from reinproof_spec.simulators.equations.environment import EquationsEnv, Plant
from reinproof_spec.simulators.options import Setting


class EquationsAdapter(Adapter):
    trial_steps = 1  # they hide no state, and random actions may soon drive them to overflow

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

    def version(self, own_files: set[Path]) -> str:
        """The equations themselves are in the spec, which the certificate holds."""
        return "declare-dynamics 1"

    def configuration(self) -> dict[str, Any]:
        return {"precision": self.plant.dynamics.precision, "states": list(self.plant.dynamics.names)}

    def static_objects(self, core: Any) -> list[object]:
        return [core.plant]
