"""Signs that a true claim may test less than its reader would think. The claim's line states them.

Each is found by a fixed number of steps of random play, so that it depends on no clock.
"""

import itertools
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from reinproof.preflight.dry_run import random_actions
from reinproof_spec.errors import ReinproofError
from reinproof_spec.executors import Executor, wait_for
from reinproof_spec.language.evaluate import holds
from reinproof_spec.language.spec import Environment, Expression, RewardQuery, SampledStarts, Spec
from reinproof_spec.language.status import with_progress
from reinproof_spec.simulators import Simulator, open_simulator
from reinproof_spec.simulators.adapters import AdapterFactory
from reinproof_verify.claim import Doubt

_STEPS_FOR_EACH_IN_A_BATCH = 16  # an adapter's batch is small where its simulator is slow
_SHORTEST_TRY = 100
_RESETS = 8


def find_doubts(
    spec: Spec, workers: Executor, adapt: AdapterFactory, should_stop: Callable[[], bool]
) -> tuple[Doubt, ...]:
    """StoppedError if the run is stopped first."""
    query = spec.query
    if isinstance(query, RewardQuery):
        avoided = query.event.predicate if query.event and query.event.kind == "never" else None
        samples_starts = False
    else:
        avoided, samples_starts = query.unsafe, isinstance(query.starts, SampledStarts)
    asked = (avoided, samples_starts, query.horizon, adapt)
    return workers.cache.get(
        "doubts",
        (repr(spec.environment), asked),
        lambda: wait_for(workers.submit(_play, spec.environment, *asked), should_stop),
    )


def _play(
    environment: Environment,
    avoided: Expression | None,
    samples_starts: bool,
    horizon: int,
    adapt: AdapterFactory,
) -> tuple[Doubt, ...]:
    """Runs in a worker. A simulator that fails under random play gives no sign either way."""
    doubts: list[Doubt] = []
    if avoided or samples_starts:
        with suppress(ReinproofError):
            simulator = open_simulator(environment, adapt)
            if samples_starts and len({simulator.reset(seed).to_bytes() for seed in range(_RESETS)}) == 1:
                doubts.append("one-start")
            if avoided and not _random_play_meets(avoided, simulator, horizon):
                doubts.append("never-met")
    return tuple(doubts)


def _random_play_meets(predicate: Expression, simulator: Simulator, horizon: int) -> bool:
    steps_left = _STEPS_FOR_EACH_IN_A_BATCH * simulator.adapter.batch_size
    length = min(max(horizon, _SHORTEST_TRY), steps_left // 2)
    for seed in itertools.count():
        latest, actions = simulator.reset(seed), random_actions(simulator, seed)
        for step in range(length + 1):
            state = {name: value[None] for name, value in latest.state.items()}
            if holds(predicate, with_progress(state, step, np.array([latest.terminated])), 1)[0]:
                return True
            if latest.terminated or latest.truncated or step == length:
                break
            latest, steps_left = simulator.step(next(actions)), steps_left - 1
        if steps_left <= 0:
            break
    return False
