"""A policy's stages, run on a batch of episodes that advance together."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, States
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Action, Median, RandomAction
from reinproof_spec.language.stages import find_stage
from reinproof_spec.models.agreement import MetValues
from reinproof_spec.policy.actions import ContinuousDecoder, without_illegal
from reinproof_spec.policy.fitted import FittedPolicy
from reinproof_spec.policy.network import NetworkStage, RecurrentStage
from reinproof_spec.policy.precision import NearTieTest, PrecisionFallback
from reinproof_spec.policy.stages import FunctionStage, NoiseStage
from reinproof_spec.policy.window import Window

if TYPE_CHECKING:
    from reinproof_spec.models import Model

_MEDIAN_NUMBERS_AT_ONCE = 2**22
# Float64 may overrule this share of the decisions, plus this count. Ordinary near-ties cause far fewer.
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


class Policy:
    """One batch of episodes, from their start. Each step is `intend`, then `execute`.

    With `in_float64`, networks have their float64 meaning, as reward certificates define them. Without it
    they run in float32, which is what safety certificates cover.
    """

    def __init__(self, policy: FittedPolicy, noise: Noise, *, in_float64: bool) -> None:
        self.fitted, self.decoder = policy, policy.decoder
        self._noise, self._in_float64 = noise, in_float64
        self._random_action = find_stage(policy.declared, RandomAction)
        self._stages = [it for it in policy.stages if not isinstance(it.declared, Action | RandomAction)]
        self._remembers = any(isinstance(it, Window) and it.declared.with_actions for it in self._stages)
        self._window: Floats | None = None
        self._last_action: Floats | None = None
        self._is_recurrent = bool(policy.recurrent_stages)
        self._memories: dict[tuple[int, bool], Floats] = {}  # by stage, and whether it runs in float64
        # Only the stages after the last noise or history can be run a second time, in float64.
        self._split = max(
            (at + 1 for at, stage in enumerate(self._stages) if not isinstance(stage, FunctionStage)),
            default=0,
        )
        self._fallback = PrecisionFallback(self.decoder.differ)
        self._met = MetValues()

    def outputs(
        self, observations: Array, near_tie: NearTieTest | None = None, states: States = None
    ) -> Floats:
        """Take in one observation for each episode, and give what reaches the `action` stage.

        The rows that `near_tie` picks (by default, those near a change of action) are exact to float64.
        `states` are the simulator's, with a row for each episode. A masked score is below all the others.
        """
        values = np.asarray(observations, np.float64).reshape(len(observations), -1)
        known = self.fitted.read_states(states, len(values))
        values = self._run(0, self._split, values, known, precise=self._in_float64)
        rows = np.hstack([values, known]) if known.size else values
        fast, precise = (partial(self._finish, width=values.shape[1], precise=it) for it in (False, True))
        if not self._in_float64:
            return fast(rows)
        if self._is_recurrent:
            return self._fallback.run_both(fast, precise, rows)
        return self._fallback.run(fast, precise, rows, near_tie or self.decoder.near_tie)

    def intend(self, observations: Array, states: States = None) -> Array:
        outputs = self.outputs(observations, states=states)
        if isinstance(self.decoder, ContinuousDecoder) and not self._in_float64:
            return self.decoder.to_space(outputs)  # the grid serves only to make episodes reproducible
        return self.decoder.decide(outputs)

    def execute(self, intended: Array) -> Array:
        """The actions after any randomisation. The history sees these, and never the intended ones."""
        executed = intended
        if self._random_action and (chance := self._random_action.probability) > 0:
            draws, count = self._noise.uniform(len(intended)), self.decoder.choices or 0
            share = np.minimum(draws, chance) / chance
            offsets = 1 + np.minimum(share * (count - 1), count - 2).astype(np.int64)
            executed = np.where(draws < chance, (intended + offsets) % count, intended)
        self.remember(executed)
        return executed

    def remember(self, executed: Array) -> None:
        """Tell the history which actions the simulator was given."""
        if self._remembers:
            self._last_action = self.decoder.encode(executed)

    def require_float32_agreed(self) -> None:
        """Refuse a policy whose float64 actions have too often differed from its float32 ones.

        Its networks must also have one meaning on a sample of the values that they met.
        """
        early = self._stages[: self._split]  # no decision shows what rounding does to these
        self._met.require_one_meaning([stage.model for stage in early if isinstance(stage, NetworkStage)])
        overruled, decisions = self._fallback.overruled, self._fallback.decisions
        if overruled > _OVERRULED_SHARE * decisions + _OVERRULED_BY_CHANCE:
            network = next(stage for stage in reversed(self._stages) if isinstance(stage, NetworkStage))
            raise InputError(
                f"float32 rounding changed {overruled:,} of {decisions:,} actions, so a bound would not "
                "describe this model as it is deployed. If its scores end in a saturated Sigmoid or Tanh, "
                "export the logits",
                network.declared.place,
            )

    def restart(self) -> None:
        """Begin new episodes."""
        self._window = self._last_action = None
        self._memories = {}

    def keep(self, mask: Booleans) -> None:
        """Drop the episodes that have ended."""
        if self._window is not None:
            self._window = self._window.compress(mask, axis=0)
        if self._last_action is not None:
            self._last_action = self._last_action[mask]
        self._memories = {key: memory[mask] for key, memory in self._memories.items()}

    def _finish(self, rows: Floats, *, width: int, precise: bool) -> Floats:
        """The stages after the last noise or history. Each row is a value, and then the states."""
        values, known = rows[:, :width], rows[:, width:]
        outputs = self._run(self._split, len(self._stages), values, known, precise=precise)
        return without_illegal(outputs, self.fitted.legal(known))

    def _run(self, start: int, stop: int, values: Floats, known: Floats, *, precise: bool) -> Floats:
        for index in range(start, stop):
            stage = self._stages[index]
            if isinstance(stage, NoiseStage):
                for end in range(index, stop):
                    if isinstance(median := self._stages[end].declared, Median):
                        values = self._median(index, end, median.draws, values, precise)
                        return self._run(end + 1, stop, values, known, precise=precise)
                values = values + stage.sigmas * self._noise.normal(*values.shape)
            elif isinstance(stage, Window):
                self._window = stage.push(self._window, values, self._last_action)
                values = stage.arrange(self._window)
            elif isinstance(stage, FunctionStage):
                values = np.hstack([values, known]) if stage.reads_states else values
                run, key = self._run_in_float64 if precise else _run_in_float32, (index, precise)
                if isinstance(stage, RecurrentStage):
                    values, self._memories[key] = stage.step(values, self._memories.get(key), run)
                else:
                    values = np.asarray(stage.apply(values, run), np.float64)
        return values

    def _median(self, start: int, stop: int, draws: int, values: Floats, precise: bool) -> Floats:
        # Without a graph form, float64 runs one row at a time, which is too slow for so many draws.
        networks = (stage for stage in self._stages[start:stop] if isinstance(stage, NetworkStage))
        precise = precise and all(stage.model.has_graph for stage in networks)
        at_once = max(1, _MEDIAN_NUMBERS_AT_ONCE // values.size)
        samples = [
            self._run(
                start,
                stop,
                np.tile(values, (min(at_once, draws - done), 1)),
                np.zeros((0, 0)),
                precise=precise,
            )
            for done in range(0, draws, at_once)
        ]
        return np.median(np.concatenate(samples).reshape(draws, len(values), -1), axis=0)

    def _run_in_float64(self, model: Model, values: Array) -> Array:
        self._met.sample(model, values)
        return model.run_precisely(values)


def _run_in_float32(model: Model, values: Array) -> Array:
    return model.run(values)
