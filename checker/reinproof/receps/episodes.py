"""A spec's episodes, on the fastest simulator that a run may use."""

from reinproof.backend import Run
from reinproof.simulators.highway.blueprint import BATCH_SIZE
from reinproof_spec.episodes import Episodes
from reinproof_spec.problem import Problem


def episodes_of(problem: Problem, run: Run) -> Episodes:
    episodes = Episodes(problem, run.workers, should_stop=run.should_stop, adapt=run.adapt)
    if run.copy_of(episodes.spec.environment):
        episodes.prefer_batches_of(BATCH_SIZE)
    return episodes
