"""Plays the whole, unattacked episodes that a closed-loop certificate records, whatever its back end."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import msgspec
import numpy as np

from reinproof.backend import Finding, Run
from reinproof.simulators.mismatch import MismatchError
from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.errors import InputError, ReinproofError
from reinproof_spec.executors import StoppedError
from reinproof_spec.language.spec import Median, Spec
from reinproof_spec.language.stages import find_stage
from reinproof_spec.problem import Problem
from reinproof_verify.claim import Evidence
from reinproof_verify.clean_episodes import FEWEST_EPISODES, MOST_EPISODES, CleanEpisodes

if TYPE_CHECKING:  # a VNN-LIB query needs no simulator
    from reinproof_spec.episodes.clean import CleanRollouts
    from reinproof_spec.simulators import SimulatorFacts

_STEPS = 3200  # to spend on a simulator of unknown speed
_SLOW_BATCH = 16  # an adapter that runs no more instances than this side by side has a slow simulator


def play_clean_episodes(problem: Problem, run: Run) -> CleanEpisodes | str:
    """The episodes, or why there are none. A failure beyond the horizon says nothing against a claim."""
    from reinproof_spec.episodes.clean import CleanRollouts
    from reinproof_spec.simulators import inspect_simulator

    facts = inspect_simulator(cast(Spec, problem.spec).environment, run.workers, run.should_stop)
    run.progress("whole episodes", 0, None)
    try:
        rollouts = CleanRollouts.of(problem, facts, run.adapt)
    except InputError as error:  # the back end reports this, or a more telling fault
        return str(error)
    workers = 1 if run.copy_of(rollouts.spec.environment) else run.workers.count  # each would load numba
    parts = rollouts.split(range(_episode_count(rollouts, facts)), workers)
    spec = rollouts.spec
    try:  # the specs of one command often share their simulator and policy
        played = run.workers.cache.get(
            "clean episodes",
            (repr(spec.environment), spec.policy, dict(problem.models), run.adapt),
            lambda: list(run.workers.map(partial(_play, rollouts), parts, run.should_stop)),
        )
    except StoppedError:
        return "the run was stopped before they ended"
    if failures := [part for part in played if isinstance(part, str)]:
        return failures[0]
    return CleanEpisodes(*map(np.concatenate, zip(*played, strict=True)))


def with_clean_episodes(finding: Finding, episodes: CleanEpisodes) -> Finding:
    columns: Evidence = {"clean.returns": episodes.returns, "clean.steps": episodes.steps.astype(np.uint32)}
    claim = msgspec.structs.replace(finding.claim, clean_return=episodes.mean)
    return replace(finding, claim=claim, evidence={**finding.evidence, **columns})


def _episode_count(rollouts: CleanRollouts, facts: SimulatorFacts) -> int:
    """How many episodes to play. It depends on no clock, so that equal inputs give equal certificates."""
    if find_stage(rollouts.spec.policy, Median) or facts.preferred_batch_size <= _SLOW_BATCH:
        return FEWEST_EPISODES
    if facts.has_array_dynamics:
        return MOST_EPISODES
    return min(max(_STEPS // rollouts.most_steps, FEWEST_EPISODES), MOST_EPISODES)


def _play(rollouts: CleanRollouts, seeds: Integers) -> tuple[Floats, Integers] | str:
    try:
        with np.errstate(over="ignore"):
            returns, steps = rollouts.play(seeds)
    except MismatchError:
        raise
    except ReinproofError as error:
        return str(error)
    return (returns, steps) if np.isfinite(returns).all() else "a return overflows"
