"""One highway environment as plain data, from which any process can play it without the library."""

from dataclasses import dataclass
from typing import Any, Literal

from reinproof.simulators.highway.kernels.layout import Records
from reinproof.simulators.mismatch import Trace
from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.language.spec import State

BATCH_SIZE = 512
"""How many episodes to run side by side: enough to hide NumPy's overhead."""

Road = Literal["highway", "two-way", "exit"]


@dataclass(frozen=True, eq=False)
class Kinematics:
    features: list[str]
    ranges: dict[str, tuple[float, float]] | None  # None for the defaults, which depend on the start
    clips: bool
    is_absolute: bool
    sees_behind: bool
    sees_intentions: bool
    sorts: bool
    shuffles: bool
    x_origin: float | None  # where the ego's own x is measured from, if it is shown the way to the exit


@dataclass(frozen=True, eq=False)
class TimesToCollision:
    connected: Booleans  # [the ego's lane, another car's]
    period: float


@dataclass(frozen=True, eq=False)
class Images:
    camera: Records
    sprites: Integers


@dataclass(frozen=True, eq=False)
class Blueprint:
    road: Road
    config: dict[str, Any]
    lanes: Records
    rules: Records
    car_count: int
    target_speeds: Floats
    commands: Integers  # by action
    time_limit: int | None
    view: Kinematics | TimesToCollision | Images
    observation_shape: tuple[int, ...]
    states: tuple[State, ...]


@dataclass(frozen=True, eq=False)
class Specimen:
    """A blueprint, and a short episode of the library's that a process must reproduce before it uses it."""

    blueprint: Blueprint
    seed: int
    actions: list[int]
    traces: list[Trace]
