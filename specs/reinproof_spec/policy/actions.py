"""The `action` stage: from a network's outputs to an action of the simulator's space.

Both decoders are piecewise constant. `near_tie` picks the outputs so close to a jump that float32 rounding
could change the action.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, Integers
from reinproof_spec.errors import InputError
from reinproof_spec.graph.builder import Tensor, combine
from reinproof_spec.language.spec import Action

if TYPE_CHECKING:
    from gymnasium import Space

_TIE = 2.0**-40  # wider than float64's error, so that scores that are equal on paper tie on every CPU
_GRID = 2.0**-10
_FLOAT32_ERROR = 2.0**-18  # relative; allowed for on top of the error that has been measured


def first_best(scores: Floats) -> Integers:
    best = scores.max(axis=1, keepdims=True)
    return (scores >= best - _TIE * np.abs(best)).argmax(axis=1)


def without_illegal(scores: Floats, legal: Booleans | None) -> Floats:
    """The scores, with each illegal one moved well below all the others of its row."""
    if legal is None:
        return scores
    least = scores.min(axis=1, keepdims=True)
    return np.where(legal, scores, least - np.abs(least) - 1)


def float32_margin(values: Floats, error: float) -> Floats:
    """How far these float32 results may be from their float64 ones."""
    return error + _FLOAT32_ERROR * np.abs(values)


def nearly_tied(scores: Floats, error: float) -> Booleans:
    best = scores.max(axis=1, keepdims=True)
    return (scores >= best - 2 * float32_margin(best, error)).sum(axis=1) > 1


@dataclass(frozen=True)
class DiscreteDecoder:
    """An action is a number for one choice in each head, in C order. Each head takes its best score.

    The outputs are the heads' scores, end to end. With a `threshold`, each output y is a head of its own,
    whose two scores are the threshold and y.
    """

    heads: tuple[int, ...]
    threshold: float | None = None

    @property
    def choices(self) -> int:
        return math.prod(self.heads)

    @property
    def size(self) -> int:
        return self.score_count if self.threshold is None else len(self.heads)

    @property
    def score_count(self) -> int:
        return sum(self.heads)

    encoding_size = score_count

    def by_head(self, scores: Array) -> list[Array]:
        return np.split(scores, np.cumsum(self.heads[:-1]), axis=-1) if len(self.heads) > 1 else [scores]

    def joint(self, choices: Sequence[Array]) -> Integers:
        return np.asarray(
            choices[0] if len(choices) == 1 else np.ravel_multi_index(tuple(choices), self.heads)
        )

    def best(self, scores: Floats) -> Integers:
        return self.joint([first_best(head) for head in self.by_head(scores)])

    def decide(self, outputs: Floats) -> Array:
        return self.best(self.scores(outputs))

    def near_tie(self, outputs: Floats, error: float) -> Booleans:
        return reduce(
            np.logical_or, (nearly_tied(head, error) for head in self.by_head(self.scores(outputs)))
        )

    def differ(self, left: Floats, right: Floats) -> Booleans:
        return self.decide(left) != self.decide(right)

    def scores(self, outputs: Floats) -> Floats:
        if self.threshold is None:
            return outputs
        return np.stack(np.broadcast_arrays(self.threshold, outputs), axis=-1).reshape(
            len(outputs), self.score_count
        )

    def lower(self, outputs: Tensor) -> Tensor:
        """`scores` as graph nodes. A runtime may round the threshold."""
        if self.threshold is None:
            return outputs
        return combine([(outputs.reshape(-1, 1), [0.0, 1.0])], [self.threshold, 0.0], roundings=1)

    def encode(self, actions: Array) -> Floats:
        """Rows that are one-hot in each head, as a history holds them."""
        pairs = zip(np.unravel_index(np.asarray(actions), self.heads), self.heads, strict=True)
        return np.hstack([chosen[:, None] == np.arange(size) for chosen, size in pairs], dtype=np.float64)

    def for_simulator(self, actions: Array) -> Array:
        return actions


@dataclass(frozen=True, eq=False)
class ContinuousDecoder:
    """Outputs are rounded to a grid, so that a CPU's last bits do not reach the simulator."""

    low: Floats
    high: Floats
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rescaled: bool
    choices: None = None

    @property
    def size(self) -> int:
        return len(self.low)

    encoding_size = size

    @property
    def score_count(self) -> int:
        return 2 * self.size

    @property
    def spacing(self) -> Floats | float:
        half_width = self.high / 2 - self.low / 2
        return _GRID if self.rescaled else _GRID * np.where(half_width > 0, np.minimum(1, half_width), 1)

    def decide(self, outputs: Floats) -> Array:
        spacing = self.spacing
        rounded = np.rint(outputs / spacing) * spacing + 0.0  # adding 0 turns -0 into 0
        return self.to_space(rounded)

    def to_space(self, outputs: Floats) -> Array:
        """The action without the grid, as the user's own agent takes it."""
        return self.into_range(outputs).astype(self.dtype)

    def into_range(self, outputs: Floats) -> Floats:
        if self.rescaled:
            outputs = self.low + (np.clip(outputs, -1, 1) + 1) * (self.high - self.low) / 2
        return np.clip(outputs, self.low, self.high)

    def near_tie(self, outputs: Floats, error: float) -> Booleans:
        spacing = self.spacing
        steps = outputs / spacing
        near = (0.5 - np.abs(steps - np.rint(steps))) * spacing <= float32_margin(outputs, error)
        return np.logical_or.reduce(near, axis=1)

    def differ(self, left: Floats, right: Floats) -> Booleans:
        """The rows whose actions differ, and whose outputs are more than one grid step apart."""
        far = np.abs(left - right) > self.spacing
        return np.logical_or.reduce(far & (self.decide(left) != self.decide(right)), axis=1)

    def scores(self, outputs: Floats) -> Floats:
        """For an attacker to rank: each coordinate's offset from the middle of its range, and minus that."""
        if not self.rescaled:
            bounded = np.isfinite(self.low) & np.isfinite(self.high)
            outputs = outputs - (np.where(bounded, self.low, 0) + np.where(bounded, self.high, 0)) / 2
        return np.concatenate((outputs, -outputs), axis=1)

    def encode(self, actions: Array) -> Floats:
        return np.asarray(actions, np.float64).reshape(len(actions), -1)

    def for_simulator(self, actions: Array) -> Array:
        return actions.reshape(-1, *self.shape)


ActionDecoder = DiscreteDecoder | ContinuousDecoder


def action_decoder(stage: Action, space: Space[Any]) -> ActionDecoder:
    """The stage's decoder for this action space, or an error that names the stage that fits it."""
    from gymnasium.spaces import Box, Discrete

    from reinproof_spec.simulators.spaces import JointActions, plain_actions

    if isinstance(plain := plain_actions(space), Discrete):
        own, heads = (plain.own, plain.heads) if isinstance(plain, JointActions) else (space, (int(plain.n),))
        if not stage.is_discrete or (stage.kind == "threshold" and set(heads) != {2}):
            raise InputError(f"the action space is {own}, so write (action argmax)", stage.place)
        return DiscreteDecoder(heads, stage.threshold)
    if not (isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)):
        raise InputError(f"the action space is {space}; it must be discrete, or a real Box", stage.place)
    if stage.is_discrete:
        raise InputError(
            f"the action space is {space}, so write (action continuous) or (action rescaled)", stage.place
        )
    if stage.kind == "rescaled" and not space.is_bounded():
        raise InputError(f"the action space {space} is unbounded, so write (action continuous)", stage.place)
    low, high = (np.ravel(limit).astype(np.float64) for limit in (space.low, space.high))
    return ContinuousDecoder(low, high, space.shape, np.dtype(space.dtype), stage.kind == "rescaled")
