"""The adapter for any Gymnasium environment, which the others refine."""

import importlib.metadata
import inspect
import math
import platform
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, ClassVar

import gymnasium
import msgspec
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from reinproof_spec.errors import InputError, ReinproofError
from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators.libraries import source_version, versions_behind
from reinproof_spec.simulators.options import REQUIRED, Setting, parameters_of, resolve
from reinproof_spec.simulators.record import SimulatorRecord
from reinproof_spec.simulators.spaces import with_plain_spaces

Env = gymnasium.Env[Any, Any]

SNAPSHOT_OPT_IN = "keeps_state_in_attributes"


@dataclass(frozen=True)
class RewardFloor:
    """Every step earns at least `step`, and the one that terminates at least `step + ending`.

    No episode terminates in fewer than `shortest` steps. `ending` is never positive.
    """

    step: float
    ending: float = 0.0
    shortest: int = 1

    def of_return(self, horizon: int, discount: float) -> float:
        steps = min(horizon, self.shortest) if self.step > 0 else horizon
        weight = steps if discount == 1 else math.fsum(discount**step for step in range(steps))
        ending = self.ending * discount ** (self.shortest - 1) if self.shortest <= horizon else 0.0
        return self.step * weight + ending


class Adapter:
    """Opens one declared environment, and says what is known about it. This one suits any environment."""

    packages: ClassVar[tuple[str, ...]] = ("gymnasium",)
    derived: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}
    """States that are worked out from the unwrapped environment."""
    batch_size: ClassVar[int] = 64
    """How many instances to run side by side."""
    trial_steps: ClassVar[int] = 24
    """How many steps test that it replays, before each run."""
    treats_numpy_scalars_as_numbers: ClassVar[bool] = False
    """Whether it behaves the same with `numpy.int64(1)` as with 1, so that such states may merge."""

    def __init__(self, environment: Environment, registration: EnvSpec, creator: Any) -> None:
        self.environment = environment
        self.registration = registration
        self.creator = creator
        self.settings = self.describe_settings()
        self.arguments = resolve(environment.options, self.settings)
        limit = self.arguments.get("max_episode_steps", 1)
        if not isinstance(limit, int) or limit < 1:
            raise self.refuse("max_episode_steps", "must be a whole number, at least 1")

    @property
    def is_stock(self) -> bool:
        """Whether it is the library's own class with no extra wrappers, which the adapter describes."""
        library = getattr(self.creator, "__module__", "").partition(".")[0].replace("_", "-")
        is_class = isinstance(self.creator, type)
        return is_class and library in self.packages and not self.registration.additional_wrappers

    @property
    def opts_in_to_snapshots(self) -> bool:
        """Whether its author says that the attributes are its whole state, which no trial can show.

        A subclass does not inherit this, and added wrappers cancel it.
        """
        opts_in = getattr(self.creator, "__dict__", {}).get(SNAPSHOT_OPT_IN) is True
        return opts_in and not self.registration.additional_wrappers

    def describe_settings(self) -> Setting:
        parameters = parameters_of(self.creator)
        parts = dict(parameters.parts or {})
        for name, value in self.registration.kwargs.items():
            parts[name] = Setting.like(value, parts.get(name, Setting()).words)
        parts["max_episode_steps"] = Setting(self.registration.max_episode_steps)
        if "render_mode" in parts:
            parts["render_mode"] = Setting(parts["render_mode"].default, words=["rgb_array"])
        return replace(parameters, parts=parts)

    def refuse(self, key: str, reason: str) -> InputError:
        places = (option.place for option in self.environment.options if option.key == key)
        return InputError(f"option {key!r} {reason}", next(places, self.environment.place))

    def open(self) -> Env:
        """The environment, with a Box for its observations, and a Box or Discrete from 0 for its actions."""
        try:
            env = with_plain_spaces(self.make(self.arguments), self.environment.indices)
        except ReinproofError:
            raise
        except Exception as error:
            cause = error.__cause__ or error  # Gymnasium appends every argument to a TypeError
            message = f"cannot open {self.environment.id}: {type(cause).__name__}: {cause}"
            raise InputError(message, self.environment.place) from error
        name, place, actions = self.environment.id, self.environment.place, env.action_space
        if not isinstance(actions, spaces.Box | spaces.Discrete):
            raise InputError(
                f"{name} takes {actions}; only Box, Discrete, MultiDiscrete and MultiBinary work", place
            )
        return env

    def make(self, arguments: dict[str, Any]) -> Env:
        return gymnasium.make(self.registration, disable_env_checker=True, **arguments)

    def own_batch(self, simulator: Any) -> Any:
        """A `BatchSimulator` that is a copy of this simulator. Only the checker's adapters have one."""
        return None

    def record(self, env: Env, modules: Iterable[str] = ()) -> SimulatorRecord:
        """`modules` are those whose code was seen to run."""
        own_files = self._own_files(env)
        return SimulatorRecord(
            self.environment.id,
            self.version(own_files),
            msgspec.json.decode(msgspec.json.encode(_plain(self.configuration()))),
            versions_behind(modules, own_files),
            f"{platform.system()} {platform.machine()}",
        )

    def version(self, own_files: set[Path]) -> str:
        versions = [f"{package} {importlib.metadata.version(package)}" for package in self.packages]
        return ", ".join([*versions, source_version(own_files)] if own_files else versions)

    def configuration(self) -> dict[str, Any]:
        parts = self.settings.parts or {}
        defaults = {name: part.default for name, part in parts.items() if part.default is not REQUIRED}
        return defaults | self.arguments

    def time_limit(self, env: Env) -> int | None:
        """The step at which an episode is truncated, if that is known."""
        limits = [
            vars(layer)["_max_episode_steps"]
            for layer in layers_of(env)
            if isinstance(layer, gymnasium.wrappers.TimeLimit)
        ]
        return min([*limits, *self.own_time_limits(env.unwrapped)], default=None)

    def own_time_limits(self, core: Any) -> list[int]:
        """Limits that the unwrapped environment enforces itself."""
        return []

    def reward_floor(self, core: Any) -> RewardFloor | None:
        """The least reward of a stock environment, if it is known."""
        return None

    def has_hidden_randomness(self, core: Any) -> bool:
        """Whether `step` draws numbers from somewhere other than `np_random`."""
        return False

    def static_objects(self, core: Any) -> list[object] | None:
        """Objects that no seed or step changes, which a snapshot leaves out; None forbids snapshots."""
        return []

    def _own_files(self, env: Env) -> set[Path]:
        """A simulator outside our known packages has no version, so its source files stand for one."""
        classes = [base for layer in layers_of(env) for base in type(layer).__mro__]
        members = (self.creator, *(member for base in classes for member in vars(base).values()))
        functions = [inspect.unwrap(member) for member in members if inspect.isfunction(member)]
        known = {
            "reinproof_spec",
            *sys.stdlib_module_names,
            *(name.replace("-", "_") for name in self.packages),
        }
        files = {
            Path(f.__code__.co_filename)
            for f in functions
            if str(f.__module__).partition(".")[0] not in known
        }
        return set(filter(Path.is_file, files))


def layers_of(env: Env) -> list[Env]:
    """The wrappers from the outside in, and then the environment itself."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def _plain(value: Any) -> Any:
    """JSON, with nothing that belongs to one machine."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | PurePath):
        return PurePath(value).name if PurePath(value).is_absolute() else str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)
