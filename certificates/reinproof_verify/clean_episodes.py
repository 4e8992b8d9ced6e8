"""The whole, unattacked episodes behind `clean_return`: their one reader, their rules and their replay."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_verify.answers import ReplayError, require, require_each
from reinproof_verify.checks import ReplayOptions, choose
from reinproof_verify.columns import UNSIGNED, Columns

if TYPE_CHECKING:
    from reinproof_spec.problem import Problem
    from reinproof_spec.simulators import SimulatorFacts

FEWEST_EPISODES, MOST_EPISODES = 6, 32


@dataclass(frozen=True, eq=False)
class CleanEpisodes:
    """Entry i is the episode from seed i."""

    returns: Floats
    steps: Integers

    @property
    def mean(self) -> float:
        # Scaling by a power of two is exact, and keeps the sum from overflowing.
        return math.fsum(self.returns / MOST_EPISODES) / len(self.returns) * MOST_EPISODES


def take_clean_episodes(columns: Columns) -> CleanEpisodes | None:
    if "clean.returns" not in columns:
        return None
    returns = columns.take("clean.returns", "f64", None)
    message = f"expected {FEWEST_EPISODES} to {MOST_EPISODES} clean episodes, found {len(returns)}"
    require(FEWEST_EPISODES <= len(returns) <= MOST_EPISODES, message)
    return CleanEpisodes(returns, columns.take("clean.steps", UNSIGNED, len(returns)))


def require_clean_replay(
    stored: CleanEpisodes,
    problem: "Problem",
    facts: "SimulatorFacts",
    sample: int | None,
    options: ReplayOptions,
) -> None:
    """`sample` is how many to replay, if not all."""
    from reinproof_spec.episodes.clean import CleanRollouts  # a VNN-LIB query needs no simulator

    rollouts = CleanRollouts.of(problem, facts)
    options.progress("replaying whole episodes", 0, None)
    parts = rollouts.split(choose(len(stored.returns), sample).tolist(), options.workers.count)
    for seeds, played in zip(parts, options.workers.map(rollouts.play, parts), strict=True):
        _require_same(stored, seeds, *played)
    if rollouts.array_dynamics:  # the checker ran them too, so a fault in them would otherwise go unseen
        seeds, on_library = choose(len(stored.returns), 1), replace(rollouts, array_dynamics=False)
        _require_same(stored, seeds, *options.workers.submit(on_library.play, seeds).result())


def _require_same(stored: CleanEpisodes, seeds: Integers, returns: Floats, steps: Integers) -> None:
    require_each(
        np.isclose(stored.returns[seeds], returns, 1e-9, 1e-9) & (stored.steps[seeds] == steps),
        lambda i: (
            f"the clean episode from seed {seeds[i]} is stored as {stored.returns[seeds[i]]} in "
            f"{stored.steps[seeds[i]]} steps, but replays to {returns[i]} in {steps[i]}"
        ),
        ReplayError,
    )
