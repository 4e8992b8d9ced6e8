"""A policy's stages, run on a batch of episodes that advance together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import (
    Action,
    GaussianNoise,
    History,
    Median,
    Network,
    Normalize,
    RandomAction,
    Scale,
    Spec,
    Stage,
)
from reinproof_spec.policy.actions import ActionDecoder, action_decoder
from reinproof_spec.policy.screening import Doubt, Screen
from reinproof_spec.policy.stages import normalize, push_frame, scale, size_after

if TYPE_CHECKING:
    from gymnasium import Space

    from reinproof_spec.models import Model

_MEDIAN_NUMBERS_AT_ONCE = 2**22
# Ordinary near-ties overrule far fewer decisions than this share, and this count beyond it.
_OVERRULED_SHARE, _OVERRULED_BY_CHANCE = 0.02, 4


class Noise(Protocol):
    """A policy's source of randomness. Each call gives new numbers."""

    def normal(self, rows: int, size: int) -> Floats: ...

    def uniform(self, rows: int) -> Floats: ...


class FreshNoise:
    """Noise for deployment.

    Without a seed, every draw starts from new operating-system entropy. An attacker who has seen all the past
    noise cannot then predict the next, and neither a fork nor a pickled copy repeats it.
    """

    def __init__(self, seed: int | np.random.Generator | None = None) -> None:
        self._seeded = None if seed is None else np.random.default_rng(seed)

    def normal(self, rows: int, size: int) -> Floats:
        return np.random.default_rng(self._seeded).standard_normal((rows, size))

    def uniform(self, rows: int) -> Floats:
        return np.random.default_rng(self._seeded).random(rows)

    def spawn_seed(self) -> int | None:
        return None if self._seeded is None else int(self._seeded.integers(2**63))


def fit_policy(
    spec: Spec, models: Mapping[str, Model], size: int, action_space: Space[Any]
) -> tuple[ActionDecoder, int]:
    """Check the stages against the observation's size. Gives the rule, and the widest value's size."""
    decoder = action_decoder(next(stage for stage in spec.policy if isinstance(stage, Action)), action_space)
    widest = size
    for stage in spec.policy:
        size = size_after(stage, size, models, decoder.size)
        widest = max(widest, size)
        if isinstance(stage, RandomAction) and decoder.size < 2:
            raise InputError("random-action needs at least two actions", stage.place)
    return decoder, widest


class Policy:
    """One batch of episodes, from their start. Each step is `intend`, then `execute`.

    With `reproducible`, networks have their float64 meaning, as reward certificates define them. Without it
    they run in float32, which is what safety certificates cover.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        models: Mapping[str, Model],
        decoder: ActionDecoder,
        noise: Noise,
        *,
        reproducible: bool,
    ) -> None:
        self.decoder = decoder
        self._models, self._noise, self._reproducible = models, noise, reproducible
        self._random_action = next((stage for stage in stages if isinstance(stage, RandomAction)), None)
        self._stages = [stage for stage in stages if not isinstance(stage, Action | RandomAction)]
        self._remembers = any(isinstance(stage, History) and stage.with_actions for stage in stages)
        self._windows: dict[int, Floats] = {}
        self._last_action: Floats | None = None
        # Only the stages after the last noise or memory can be run twice, and so be screened.
        self._split = max(
            (
                i + 1
                for i, stage in enumerate(self._stages)
                if isinstance(stage, GaussianNoise | History | Median)
            ),
            default=0,
        )
        self._screen = Screen(decoder.differ)

    def outputs(self, observations: Array, doubtful: Doubt | None = None) -> Floats:
        """Take in one observation for each episode, and give what reaches the `action` stage.

        The rows that `doubtful` picks (by default, those near a change of action) are exact to float64.
        """
        values = np.asarray(observations, np.float64).reshape(len(observations), -1)
        if not self._reproducible:
            return self._run(0, len(self._stages), values, precise=False)
        values = self._run(0, self._split, values, precise=True)
        fast, precise = (
            partial(self._run, self._split, len(self._stages), precise=it) for it in (False, True)
        )
        return self._screen.run(fast, precise, values, doubtful or self.decoder.doubtful)

    def intend(self, observations: Array) -> Array:
        return self.decoder.decide(self.outputs(observations))

    def execute(self, intended: Array) -> Array:
        """The actions after any randomisation. The history sees these, and never the intended ones."""
        executed = intended
        if self._random_action and (chance := self._random_action.probability) > 0:
            draws, count = self._noise.uniform(len(intended)), self.decoder.size
            share = np.minimum(draws, chance) / chance
            offsets = 1 + np.minimum(share * (count - 1), count - 2).astype(np.int64)
            executed = np.where(draws < chance, (intended + offsets) % count, intended)
        if self._remembers:
            self._last_action = self.decoder.encode(executed)
        return executed

    def require_float32_agreed(self) -> None:
        """Refuse a policy whose float64 meaning has, so far, been another policy than its file's."""
        overruled, decisions = self._screen.overruled, self._screen.decisions
        if overruled > _OVERRULED_SHARE * decisions + _OVERRULED_BY_CHANCE:
            network = next(stage for stage in reversed(self._stages) if isinstance(stage, Network))
            raise InputError(
                f"float32 rounding changed {overruled:,} of {decisions:,} actions, so a bound would not "
                "describe this model as it is deployed. If its scores end in a saturated Sigmoid or Tanh, "
                "export the logits",
                network.place,
            )

    def restart(self) -> None:
        """Begin new episodes."""
        self._windows, self._last_action = {}, None

    def keep(self, mask: Booleans) -> None:
        """Drop the episodes that have ended."""
        self._windows = {index: window.compress(mask, axis=0) for index, window in self._windows.items()}
        if self._last_action is not None:
            self._last_action = self._last_action[mask]

    def _run(self, start: int, stop: int, values: Floats, *, precise: bool) -> Floats:
        for index in range(start, stop):
            match stage := self._stages[index]:
                case Scale():
                    values = scale(stage, values)
                case Normalize():
                    values = normalize(stage, values)
                case History():
                    last = (
                        np.zeros((len(values), self.decoder.size))
                        if self._last_action is None
                        else self._last_action
                    )
                    values = self._windows[index] = push_frame(stage, self._windows.get(index), values, last)
                case Network():
                    model = self._models[stage.name]
                    values = np.asarray((model.run_precisely if precise else model.run)(values), np.float64)
                case GaussianNoise():
                    for end in range(index, stop):
                        if isinstance(median := self._stages[end], Median):
                            values = self._median(index, end, median.draws, values, precise)
                            return self._run(end + 1, stop, values, precise=precise)
                    values = values + stage.sigma * self._noise.normal(*values.shape)
        return values

    def _median(self, start: int, stop: int, draws: int, values: Floats, precise: bool) -> Floats:
        at_once = max(1, _MEDIAN_NUMBERS_AT_ONCE // values.size)
        samples = [
            self._run(start, stop, np.tile(values, (min(at_once, draws - done), 1)), precise=precise)
            for done in range(0, draws, at_once)
        ]
        return np.median(np.concatenate(samples).reshape(draws, len(values), -1), axis=0)
