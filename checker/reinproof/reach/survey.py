"""Simulated runs under crude attacks. They show where the states lie, and no proof rests on them."""

from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Booleans, Floats
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.dynamics.floats import run
from reinproof_spec.dynamics.program import Box
from reinproof_spec.graph import evaluate

_RUNS, _STEPS = 128, 600
_SHORTEST_HOLD, _LONGEST_HOLD = 2, 1000  # steps for which a run keeps its errors


class Survey(NamedTuple):
    states: Floats  # [steps, runs, coordinates]
    noises: Floats  # the sensors' errors, and then the disturbances
    actions: Floats
    is_live: Booleans
    """Whether the run has neither failed nor ended before this state."""
    all_end: bool


def survey(loop: ClosedLoop, radius: float, *, past_horizon: bool = False) -> Survey:
    """With `past_horizon`, runs go on as if the horizon were always one step away."""
    generator, dynamics = np.random.default_rng(0), loop.dynamics
    reach = radius * loop.sensor_scale
    noises = Box((*-reach, *dynamics.disturbances.low), (*reach, *dynamics.disturbances.high))
    states, noise = _draw(loop.starts, generator, spread=2), _draw(noises, generator, spread=1e9)
    holds = np.geomspace(_SHORTEST_HOLD, _LONGEST_HOLD, _RUNS)[:, None]
    is_live, log = np.ones(_RUNS, bool), []
    for step in range((_STEPS if past_horizon else min(loop.horizon, _STEPS)) + 1):
        noise = np.where(
            generator.random((_RUNS, 1)) * holds < 1, _draw(noises, generator, spread=1e9), noise
        )
        clean = run(dynamics.observe, states)
        outputs = evaluate(loop.graph, loop.limits.clip(clean, clean + noise[:, : len(reach)]))
        actions = run(loop.decode, outputs) if loop.decode else outputs.argmax(axis=1)[:, None]
        judged_at = min(step, loop.horizon - 1) if past_horizon else step
        status = run(loop.requirement, np.column_stack([states, np.full(_RUNS, judged_at)]))
        is_live = is_live & (status[:, 0] == 0) & np.isfinite(states).all(axis=1)
        log.append((states, noise, actions, is_live))
        is_live = is_live & (status[:, 1] == 0)
        if not is_live.any():
            break
        states = run(dynamics.step, np.column_stack([states, actions, noise[:, len(reach) :]]))
    states, noise, actions, were_live = map(np.array, zip(*log, strict=True))
    return Survey(states, noise, actions, were_live, all_end=not is_live.any())


def _draw(box: Box, generator: np.random.Generator, spread: float) -> Floats:
    """A point for each run. A spread above 1 puts some on the box's faces."""
    shares = np.clip(0.5 + spread * (generator.random((_RUNS, len(box))) - 0.5), 0, 1)
    return np.array(box.low) * (1 - shares) + np.array(box.high) * shares
