"""A Gymnasium environment with the certified policy at the controls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium

if TYPE_CHECKING:
    from reinproof.commands.deployment.policy import DeployedPolicy


class PolicyWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """`step()` executes the policy's action for the latest observation, and reports it as `info["action"]`.

    `step(action)` replaces the intended action, as an l0 attacker does: `random-action` still applies.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], policy: DeployedPolicy) -> None:
        super().__init__(env)
        self.policy = policy
        self._observation: Any = None
        self._info: dict[str, Any] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.policy.reset()
        self._observation, self._info = self.env.reset(seed=seed, options=options)
        return self._observation, self._info

    def step(self, action: Any = None) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._observation is None:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        states = self.policy.read_states(self.env, self._observation, self._info)
        executed = self.policy(self._observation, intended=action, states=states)
        self._observation, reward, terminated, truncated, self._info = self.env.step(executed)
        return self._observation, reward, terminated, truncated, {**self._info, "action": executed}
