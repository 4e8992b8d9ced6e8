"""The paper's certified radius: the largest at which the tree of actions that CROWN leaves has no crash.

This is the checker's proof search without its attacks and its branch and bound, which take far longer.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reinproof.backend import Run
from reinproof.devices import on_one_thread
from reinproof.search import SafetyTask, SearchSettings
from reinproof.search.best_first import BestFirstSearch
from reinproof.search.bound_oracle import BoundOracle
from reinproof.search.estimate_oracle import EstimateOracle
from reinproof.search.forest import Forest
from reinproof.tasc.bounder import BallBounder
from reinproof.workers import Workers
from reinproof_spec.language import read_spec
from reinproof_spec.problem import load_problem
from reinproof_spec.unrolling import controller_for

LARGEST_RADIUS = 24
_SETTINGS = SearchSettings(small_network=10**6, most_unconfirmed=10**12)  # CROWN for every network
_EDGE_BUDGETS = (2000, 4000, 8000, 16_000, 32_000, 64_000, 128_000, 256_000)  # for each seed
_SLACK = 0.05


@on_one_thread()
def certified_radii(spec_path: Path, seeds: Sequence[int], horizon: int, workers: Workers) -> dict:
    """For each seed its radius, which is None if it crashes with no attack, and whether its search finished.

    A search has finished when it has met a crash that its bounds cannot exclude, or `LARGEST_RADIUS`.
    One that is still going when it passes the median is left there.
    """
    began, spec = time.process_time(), read_spec(spec_path)
    problem = load_problem(replace(spec, query=replace(spec.query, horizon=horizon)))
    task = SafetyTask.inspect(problem, Run(workers), _SETTINGS)
    controller = controller_for(task.policy, task.query)
    bounder = BallBounder(controller, task.threat(controller), "cpu", _SETTINGS)
    forest = Forest(task.steppers.open(), bounder, controller, seeds, horizon, task.run, _SETTINGS)
    estimates = EstimateOracle(forest, bounder, BoundOracle(forest, bounder, 0), _SETTINGS)
    search = BestFirstSearch(forest, estimates)
    estimates.begin(search)
    goal = float(LARGEST_RADIUS)
    for budget in _EDGE_BUDGETS:
        search.advance(np.full(len(seeds), goal), np.full(len(seeds), budget), _SLACK)
        proved = search.proved()
        finished = [
            search.limiting_path(at) is not None or bool(it >= LARGEST_RADIUS) for at, it in enumerate(proved)
        ]
        # The widest trees are most of the cost, and need not be followed past the median.
        goal = float(
            np.sort(np.where(finished, proved, LARGEST_RADIUS))[len(seeds) // 2].clip(max=LARGEST_RADIUS)
        )
    estimates.confirm(search, LARGEST_RADIUS)
    return {
        "radii": [None if radius < 0 else min(radius, LARGEST_RADIUS) for radius in search.proved().tolist()],
        "finished": finished,
        "states": len(forest),
        "seconds": time.process_time() - began,
    }
