"""The policy that a certificate covers, ready to act in the user's own loop."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from reinproof.backends import BACKENDS
from reinproof_spec.arrays import Floats, States
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Spec
from reinproof_spec.models import Model
from reinproof_spec.policy import fit_policy
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.problem import load_problem

if TYPE_CHECKING:
    from gymnasium import Env, Space

    from reinproof.commands.deployment.wrapper import PolicyWrapper


class DeployedPolicy:
    """Call it once a step with the raw observation and execute its action. `reset` it between episodes."""

    def __init__(
        self, spec: Spec, models: Mapping[str, Model], env: Env[Any, Any], seed: int | None = None
    ) -> None:
        from gymnasium.spaces import Box

        from reinproof_spec.simulators import spaces

        self._seeded = None if seed is None else np.random.default_rng(seed)
        self._spec, self._models, self._noise = spec, models, FreshNoise(self._seeded)
        self.observation_space: Space[Any] = env.observation_space
        self.action_space: Space[Any] = env.action_space
        self._frames = spaces.plain_observations(self.observation_space, spec.environment.indices)
        self._actions = spaces.plain_actions(self.action_space)
        # A Box is not cast to its own type, which would round away a perturbation.
        self._unrounded = spaces.map_leaves(
            getattr(self._frames, "encoded", self._frames),
            lambda it: Box(-np.inf, np.inf, it.shape, np.float64) if isinstance(it, Box) else it,
        )
        fitted = fit_policy(spec.policy, models, self._frames, self._actions)
        backend = BACKENDS[spec.backend]
        self._needs_whole_numbers = fitted.takes_integers and not backend.covers_rounded_inputs
        self._policy = Policy(fitted, self._noise, in_float64=backend.defines_policy_in_float64)

    def reset(self) -> None:
        """Forget the history. The noise does not restart."""
        self._policy.restart()

    def __call__(
        self, observation: Any, *, intended: Any = None, mask: Any = None, states: States = None
    ) -> Any:
        """The action to execute. `intended` replaces the network's choice, before any `random-action`.

        `states` gives the declared states that the policy reads, by name. If it reads one, `mask` gives it.
        """
        from reinproof_spec.simulators.spaces import JointActions

        if intended is not None and not self.action_space.contains(intended):
            raise InputError(f"the intended action {intended!r} is not in {self.action_space}")
        joint = self._actions if isinstance(self._actions, JointActions) else None
        chosen = self._policy.intend(self._frame(observation), self._given_states(mask, states))
        if intended is not None:
            chosen = np.asarray(joint.index(intended) if joint else intended, chosen.dtype).reshape(
                chosen.shape
            )
        action = self._policy.decoder.for_simulator(self._policy.execute(chosen))[0]
        return joint.action(action) if joint else int(action) if self._policy.decoder.choices else action

    def read_states(self, env: Env[Any, Any], observation: Any, info: Mapping[str, Any]) -> States:
        """The states that the policy reads, from an environment and what its last reset or step gave."""
        from reinproof_spec.simulators.adapters import adapter_for
        from reinproof_spec.simulators.states import read_state

        environment = self._spec.environment
        read = [state for state in environment.states if state.name in environment.policy_states]
        if not read:
            return None
        derived, frame = (
            adapter_for(environment).derived,
            self._frame(observation).reshape(self._frames.shape),
        )
        return {it.name: read_state(it, env, derived, frame.astype(self._frames.dtype), info) for it in read}

    def _given_states(self, mask: Any, states: States) -> States:
        names = self._spec.environment.policy_states
        if mask is not None and len(names) != 1:
            raise InputError(f"mask= is for a policy that reads one state, and this one reads {len(names)}")
        given = {**(states or {}), **({} if mask is None else {names[0]: mask})}
        if missing := [name for name in names if name not in given]:
            raise InputError(
                f"the policy reads the state {missing[0]}: pass mask= or states=, or use policy.wrap(env)"
            )
        return given

    def wrap(self, env: Env[Any, Any] | None = None) -> PolicyWrapper:
        """`env`, or else the spec's own simulator, with a copy of this policy at the controls."""
        from reinproof.commands.deployment.wrapper import PolicyWrapper

        env = _open(self._spec) if env is None else env
        if env.action_space != self.action_space:
            raise InputError(f"the policy is for the actions {self.action_space}, not {env.action_space}")
        seed = None if self._seeded is None else int(self._seeded.integers(2**63))
        return PolicyWrapper(env, DeployedPolicy(self._spec, self._models, env, seed))

    def _frame(self, observation: Any) -> Floats:
        from gymnasium.spaces import Box, flatten

        space = self.observation_space
        # The flat vector is what an attacker moves, so it is taken too.
        is_flat = (
            isinstance(observation, np.ndarray) and observation.shape == self._frames.shape != space.shape
        )
        try:
            frame = np.asarray(observation if is_flat else flatten(self._unrounded, observation), np.float64)
            frame = frame.reshape(1, self._frames.low.size)
        except (TypeError, ValueError, LookupError) as error:
            wanted = f"of shape {space.shape}" if isinstance(space, Box) else f"in {space}"
            raise InputError(f"the policy takes one observation {wanted}: {error}") from error
        if not np.isfinite(frame).all():
            raise InputError("the observation holds NaN or infinity")
        if self._needs_whole_numbers and (frame != np.rint(frame)).any():
            # Rounding would turn a perturbation of 0.6 into one of 1, which may be outside the ball.
            raise InputError(
                "the network takes integers, and its certificate covers only observations that are whole "
                "numbers. To certify it with rounding, put (scale 1) before it"
            )
        return frame


def load_policy(
    spec_path: str | PathLike[str],
    *,
    networks: Mapping[str, Path] | None = None,
    env: Env[Any, Any] | None = None,
    seed: int | None = None,
) -> DeployedPolicy:
    """The spec's whole policy, noise, history and median included, exactly as its certificate covers it.

    `networks` replaces model files by name. `env` supplies the spaces in place of the spec's simulator. Noise
    comes from the operating system. A `seed` makes it repeatable, for tests: an attacker who can predict the
    noise is not covered.
    """
    spec = read_spec(Path(spec_path))
    if not isinstance(spec, Spec):
        raise InputError(f"{spec_path} is a plain VNN-LIB query, which declares no policy")
    problem = load_problem(spec, networks or {})
    spec, models = cast(Spec, problem.spec), problem.models
    if env is None:
        env = _open(spec)
        env.close()  # only its spaces are needed
    return DeployedPolicy(spec, models, env, seed)


def _open(spec: Spec) -> Env[Any, Any]:
    from reinproof_spec.simulators import open_simulator
    from reinproof_spec.simulators.spaces import with_own_spaces

    return with_own_spaces(open_simulator(spec.environment).env)
