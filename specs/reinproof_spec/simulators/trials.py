"""Short episodes that test a simulator before anything is built on it."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from reinproof_spec.errors import InputError, RunError
from reinproof_spec.simulators.generators import held_generators, no_global_draws
from reinproof_spec.simulators.simulator import Simulator, Step, same_bits
from reinproof_spec.simulators.snapshots import (
    HiddenStateError,
    Snapshot,
    capture,
    restore,
    shared_state,
)


def trial_actions(space: spaces.Space[Any], count: int, seed: int) -> list[Any]:
    generator = np.random.default_rng([seed, count])
    if isinstance(space, spaces.Box):
        low, high = (np.where(np.isfinite(end), end, far) for end, far in ((space.low, -1), (space.high, 1)))
        return [low + (high - low) * generator.random(space.shape) for _ in range(count)]
    return list(generator.integers(cast("spaces.Discrete[Any]", space).n, size=count))


def play(simulator: Simulator, seed: int, actions: Sequence[Any]) -> Iterator[Step]:
    """The reset and each step, until the actions or the episode end."""
    yield (latest := simulator.reset(seed))
    for action in actions:
        if latest.terminated or latest.truncated:
            return
        yield (latest := simulator.step(action))


def first_episode(simulator: Simulator) -> list[Step]:
    """The episode that the first trial plays."""
    return list(play(simulator, 0, trial_actions(simulator.action_space, simulator.adapter.trial_steps, 0)))


class Trial:
    """Plays one episode, and checks that replays and restored snapshots give the same bits."""

    def __init__(self, simulator: Simulator, seed: int, length: int) -> None:
        self._simulator = simulator
        self._seed = seed
        self._actions = trial_actions(simulator.action_space, length, seed)
        self.steps: list[Step] = []
        self._captures: list[tuple[Snapshot, bytes]] = []
        self._obstacle: str | None = None
        self._generators: list[dict[str, bytes]] = []
        with no_global_draws(simulator.adapter.environment.id):
            for step in play(simulator, seed, self._actions):
                self.steps.append(step)
                self._generators.append(held_generators(simulator))
                try:
                    self._captures.append(capture(simulator, step))
                except HiddenStateError as error:
                    self._obstacle = f"it holds {error}"
        self.draws_in_step = any(states != self._generators[0] for states in self._generators)

    def require_picture(self) -> None:
        first = self.steps[0].observation
        is_image = first.dtype == np.uint8 and first.ndim >= 2 and first.size >= 256
        if is_image and all((step.observation == first.flat[0]).all() for step in self.steps):
            environment = self._simulator.adapter.environment
            message = f"{environment.id} draws blank images: every pixel of every frame is {first.flat[0]}"
            raise InputError(message, environment.place)

    def require_replay(self, other: Simulator) -> None:
        """Replay on another instance, while the first plays another episode, as in a batch."""
        neighbour = play(self._simulator, self._seed + 1, self._actions[::-1])
        for step, replayed in enumerate(play(other, self._seed, self._actions)):
            next(neighbour, None)
            if not same_bits(self.steps[step], replayed):
                raise irreproducible(other.adapter.environment.id, f"seed {self._seed}, step {step}")

    def require_seeded_generators(self, other: Simulator) -> None:
        """A generator that the seed does not set is a fault even if no trial has seen it change a result."""
        other.reset(self._seed)
        for name, state in held_generators(other).items():
            # Gymnasium's FrameStackObservation creates the observation space's generator, and never draws.
            if state != self._generators[0].get(name) and not name.endswith("observation_space._np_random"):
                raise RunError(
                    f"{other.adapter.environment.id} is not reproducible: reset(seed={self._seed}) does not "
                    f"seed its generator {name}; draw from self.np_random, or seed this one from it in reset"
                )

    def require_clean_reset(self) -> None:
        """Replay on the first instance, which has played another episode since.

        Caches are full by now, so whatever still changes outside the instance is state.
        """
        shared = shared_state(self._simulator)
        for step, replayed in enumerate(play(self._simulator, self._seed, self._actions)):
            if shared_state(self._simulator) != shared:
                self._obstacle = "it changes a global variable or a class attribute"
            if not same_bits(self.steps[step], replayed):
                where = f"seed {self._seed}, step {step}, on an instance that was used before"
                raise irreproducible(self._simulator.adapter.environment.id, where)

    def obstacle_to_snapshots(self, other: Simulator) -> str | None:
        """Why snapshots cannot be trusted, if so. They are restored last first, into another episode."""
        if self._obstacle is not None:
            return self._obstacle
        try:
            other.reset(self._seed + 1)
            for step in reversed(range(1, len(self.steps))):
                restore(other, self._captures[step - 1][0])
                replayed = other.step(self._actions[step - 1])
                if (
                    not same_bits(replayed, self.steps[step])
                    or capture(other, replayed)[1] != self._captures[step][1]
                ):
                    return "a restored copy behaves unlike the original"
        except Exception as error:
            return f"a restored copy fails: {error}"
        return None


def irreproducible(env_id: str, where: str) -> RunError:
    return RunError(
        f"{env_id} is not reproducible: the same seed and actions gave two results ({where}); it must draw "
        "random numbers only from self.np_random, and keep all its state in attributes that reset sets"
    )
