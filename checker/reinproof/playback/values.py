"""What `Backend.playback` gives. These are plain values, and nothing in them has been verified."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.language.spec import Sensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Playback:
    """An episode of T steps. Row t of each array is step t, and a row T is the state in which it ends."""

    seed: int | None  # of `reset`; None if the state was set to `start`
    start: Mapping[str, float]  # by each coordinate's place in the simulator, such as "state.0"
    radius: float
    failure: str  # what the episode comes to, such as "an unsafe state"
    remark: str  # what else a reader must know, in whole sentences
    other_seeds: tuple[int, ...]  # of the other counterexamples, the smallest attack first
    sensors: tuple[Sensor, ...]  # empty for an observation too large to list
    states: Mapping[str, Array]  # [T + 1, ...] for each declared state
    observations: Array  # [T + 1, ...], clean
    perturbed: Floats  # [T, ...]: what the attacker showed, before any noise of the policy's own
    noise: Floats | None  # [T, size]: what the policy's `gaussian-noise` stage added
    actions: Array  # [T, ...], in the environment's own space
    displaced: Array | None
    """What the policy does when shown this episode's clean observations. None if no model was at hand."""
    disturbances: Floats  # [T, disturbances]
    rewards: Floats  # [T]
    terminated: bool

    @property
    def steps(self) -> int:
        return len(self.actions)

    @cached_property
    def attacked(self) -> Booleans:
        """The steps at which the policy was shown something other than the observation."""
        return _rows_differ(self.perturbed, self.observations[:-1])

    @cached_property
    def changed(self) -> Booleans:
        """The steps at which the attack changed the action."""
        return _rows_differ(self.actions, self.actions if self.displaced is None else self.displaced)


@dataclass(frozen=True, eq=False, kw_only=True)
class Witness:
    """An input that satisfies a VNN-LIB query, flat, with the box of the case that it meets."""

    case: int
    inputs: Floats
    lower: Floats
    upper: Floats
    outputs: Floats | None  # None if no model was at hand


def _rows_differ(left: Array, right: Array) -> Booleans:
    return np.asarray((left != right).any(axis=tuple(range(1, left.ndim))))
