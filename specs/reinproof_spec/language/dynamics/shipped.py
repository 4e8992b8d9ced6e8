"""The equations of Gymnasium's classic control problems, which are text files in `equations/`."""

from importlib.resources import files
from typing import NamedTuple

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Environment
from reinproof_spec.language.syntax import Document, Form, quoted, read_forms


class _Entry(NamedTuple):
    file: str
    parameters: tuple[str, ...] = ()
    """The options that replace the `define` of the same name."""


SHIPPED = {
    "Acrobot-v1": _Entry("acrobot"),
    "CartPole-v0": _Entry("cartpole"),
    "CartPole-v1": _Entry("cartpole"),
    "MountainCar-v0": _Entry("mountain_car", ("goal_velocity",)),
    "MountainCarContinuous-v0": _Entry("mountain_car_continuous", ("goal_velocity",)),
    "Pendulum-v1": _Entry("pendulum", ("g",)),
}
_NOT_IN_EQUATIONS = ("max_episode_steps", "render_mode", "sutton_barto_reward")


def shipped_equations(environment: Environment) -> tuple[Form, dict[str, float]]:
    """The `declare-dynamics` of an environment in SHIPPED, and the definitions that its options replace."""
    entry = SHIPPED[environment.id]
    parameters = {}
    for option in environment.options:
        if option.key in entry.parameters and isinstance(option.value, int | float):
            parameters[option.key] = float(option.value)
        elif option.key not in _NOT_IN_EQUATIONS:
            raise InputError(
                f"our equations of {environment.id} cannot follow this value of {quoted(option.key)}: "
                "drop the option, or write your own (declare-dynamics ...)",
                option.place,
            )
    file = files("reinproof_spec.language.dynamics") / "equations" / f"{entry.file}.rlspec"
    (form,) = read_forms(Document(file.name, file.read_text(encoding="utf-8")))
    return form, parameters
