"""`record`: episodes of the user's own agent, for `(declare-reference ...)` to hold a spec's policy to."""

from __future__ import annotations

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reinproof.output.files import PathLike, create_file, require_writable_folder, write_output
from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError
from reinproof_spec.limits import MAX_REFERENCE_BYTES, MAX_REFERENCE_STEPS

Agent = Callable[[Any], Any]
EPISODES = 10
_STEPS = 100
_FEWEST_STEPS = 8  # enough to fill the usual stack of frames, and to go on from there
_OBSERVATION_BYTES = 16 * 2**20
_BYTES_A_STEP = 64  # what a file's headers, seeds and lengths can add


def record(
    agent: Agent,
    env: gymnasium.Env[Any, Any],
    path: PathLike,
    *,
    episodes: int = EPISODES,
    steps: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the opening steps of the episodes with seeds 0, 1, ..., and return the file's path.

    agent: `agent(observation) -> action`, deterministic and with all of its own preprocessing. Its `reset()`,
        if it has one, is called after each `env.reset`. It reads any action mask from `env` itself.
    env: the simulator that the spec declares, with no wrappers beyond those of `gymnasium.make`.
    steps: the most in an episode; by default 100, or fewer where the observations would exceed 16 MiB.
    """
    target = Path(path)
    taken = InputError(f"{target}: this file exists; delete it, or pass overwrite=True")
    if target.suffix != ".npz":
        raise InputError(f"{target}: a recording's name must end in .npz, which is how `verify` finds it")
    if target.exists() and not overwrite:
        raise taken
    require_writable_folder(target.parent, "choose another for the recording")
    content = recording_bytes(agent, env, episodes, steps)
    try:
        (write_output if overwrite else create_file)(target, content)
    except FileExistsError:
        raise taken from None
    return target


def recording_bytes(
    agent: Agent, env: gymnasium.Env[Any, Any], episodes: int = EPISODES, steps: int | None = None
) -> bytes:
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"record needs one Gymnasium environment, and not a {type(env).__name__}")
    if not callable(agent):
        raise InputError(
            f"record needs a function from observation to action, and not a {type(agent).__name__}; "
            "wrap it, as in `lambda observation: model.predict(observation, deterministic=True)[0]`"
        )
    if episodes < 1 or (steps is not None and steps < 1):
        raise InputError("a recording needs at least one episode, of at least one step")
    observations: list[Array] = []
    actions: list[Array] = []
    lengths = []
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        getattr(agent, "reset", lambda: None)()
        start, is_over = len(actions), False
        while not is_over:
            where = f"episode {seed}, step {len(actions) - start}"
            observations.append(frame := _frame(env.observation_space, observation, where))
            actions.append(action := _action(env.action_space, agent(observation), where))
            _require_within_limits(len(actions), frame.nbytes + action.nbytes)
            steps = steps or min(max(_OBSERVATION_BYTES // (episodes * frame.nbytes), _FEWEST_STEPS), _STEPS)
            observation, _, terminated, truncated, _ = env.step(
                action.copy() if action.ndim else action.item()
            )
            is_over = terminated or truncated or len(actions) - start >= steps
        lengths.append(len(actions) - start)
    content = io.BytesIO()
    np.savez_compressed(
        content, seeds=np.arange(episodes), lengths=lengths, observations=observations, actions=actions
    )
    return content.getvalue()


def _frame(space: spaces.Space[Any], observation: Any, where: str) -> Array:
    """A copy, as a spec's simulator gives it, made before the agent can change it."""
    frame = np.array(observation if isinstance(space, spaces.Box) else spaces.flatten(space, observation))
    if frame.dtype.kind not in "biuf" or not np.isfinite(frame).all():
        raise InputError(f"{where}: the observation is not an array of finite numbers")
    return frame


def _action(space: spaces.Space[Any], given: Any, where: str) -> Array:
    try:
        numbers = np.array(given, np.float64).reshape(space.shape or ())
        if np.isfinite(numbers).all():
            action = numbers.astype(space.dtype)
            if isinstance(space, spaces.Box) or (space.contains(action) and (action == numbers).all()):
                return action
    except (TypeError, ValueError):
        pass
    hint = "; return the action alone, as in `model.predict(...)[0]`" if isinstance(given, tuple) else ""
    raise InputError(f"{where}: the agent returned {given!r:.200}, which is not an action in {space}{hint}")


def _require_within_limits(steps: int, bytes_a_step: int) -> None:
    # Half the limit, since deflating can make noise a little longer.
    if steps > MAX_REFERENCE_STEPS or steps * (bytes_a_step + _BYTES_A_STEP) > MAX_REFERENCE_BYTES // 2:
        raise InputError(f"the recording is too large at {steps:,} steps; ask for fewer episodes or steps")
