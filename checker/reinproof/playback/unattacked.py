"""The actions that an attack displaced: those of a policy that sees the same episode with no perturbation."""

from collections.abc import Mapping, Sequence
from statistics import mode
from typing import Any

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.language.spec import Median
from reinproof_spec.language.stages import find_stage
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.pipeline import FreshNoise, Noise, Policy
from reinproof_spec.policy.stages import NoiseStage

_VOTES = 15  # runs of a policy whose noise the certificate does not fix


class Unattacked:
    """With `noise`, the policy draws what it drew under attack. Without, it takes its most usual action."""

    def __init__(self, policy: FittedPolicy, noise: Noise | None) -> None:
        self._fitted, self._source = policy, noise
        self._draws: list[Floats] = []
        self._is_median = noise is None and bool(find_stage(policy.declared, Median))
        self._rows = 1 if noise else _VOTES if self._is_median else 2
        self._policy = Policy(policy, self if noise else FreshNoise(0), in_float64=bool(noise))

    @property
    def noise(self) -> Floats | None:
        """What the `gaussian-noise` stage added at each step so far."""
        stage = next((it for it in self._fitted.stages if isinstance(it, NoiseStage)), None)
        return stage.sigmas * np.concatenate(self._draws) if stage and self._draws else None

    @property
    def remark(self) -> str:
        return f"A displaced action is the most usual one in {_VOTES} unattacked runs." * self._is_median

    def actions(
        self, clean: Floats, perturbed: Floats, states: Mapping[str, Array], taken: Sequence[Any] | Array
    ) -> list[Array]:
        """Its history holds the actions that were really taken."""
        chosen = []
        for step, action in enumerate(taken):
            known = {name: self._repeated(states[name][step]) for name in self._fitted.states}
            chosen.append(self._choose(clean[step], perturbed[step], known, action))
            self._policy.remember(self._repeated(action))
        return chosen

    def _choose(self, clean: Floats, perturbed: Floats, states: Mapping[str, Array], taken: Any) -> Array:
        if self._source or self._is_median:
            votes = self._policy.execute(self._policy.intend(self._repeated(clean), states))
            return np.asarray(mode(votes) if self._is_median else votes[0])
        # Both runs in one arithmetic, so that another runtime's rounding is never blamed on the attack.
        unattacked, attacked = self._policy.intend(np.stack([clean, perturbed]), states)
        is_same = np.array_equal(unattacked, attacked) and self._fitted.decoder.choices is None
        return np.reshape(taken if is_same else unattacked, np.shape(unattacked))

    def normal(self, rows: int, size: int) -> Floats:
        assert self._source
        self._draws.append(self._source.normal(rows, size))
        return self._draws[-1]

    def uniform(self, rows: int) -> Floats:
        assert self._source
        return self._source.uniform(rows)

    def _repeated(self, value: Any) -> Array:
        return np.repeat(np.asarray(value)[None], self._rows, axis=0)
