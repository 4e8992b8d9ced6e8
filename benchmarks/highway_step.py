"""The compiled step against highway-env: its speed, and its bits on a million random steps.

The library's side of those is read from disk, or made first: see `benchmarks.highway_recording`.
"""

import sys
import time
from collections import Counter

import numpy as np

from benchmarks.highway_recording import recorded, scenarios
from benchmarks.table import Row
from reinproof.search.compiled_stepper import CompiledStepper
from reinproof.simulators import find_copy
from reinproof.simulators.highway.compiled import CompiledHighway
from reinproof.workers import Workers
from reinproof_spec.executors import InProcess
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Constant, Environment, SafetyQuery
from reinproof_spec.simulators import open_simulator
from testkit.folders import EXAMPLES
from testkit.highway_scenarios import ROADS, Scenario, compiled_digests

_NEVER = SafetyQuery(Constant(False), 10**6, (0,), 0.0, allows_termination=True)
_DEPTH, _SEEDS, _LIBRARY_SECONDS = 5, 400, 2.0


def run(scale: float = 1) -> list[Row]:
    roads = {f"{road}, its default traffic and observation": Environment(road, (), ()) for road in ROADS}
    roads["highway-images"] = read_spec(EXAMPLES / "highway-images.rlspec").environment
    with Workers(1) as pool:
        rows = [pool.submit(_speed, name, road, scale).result() for name, road in roads.items()]
    with Workers() as pool:
        chosen = scenarios(scale)
        return [*rows, *_agreement(chosen, list(pool.map(_compare, chosen)))]


def _speed(name: str, environment: Environment, scale: float) -> Row:
    """CPU time in one worker. Neither side's resets are timed."""
    random, env, seconds = np.random.default_rng(0), open_simulator(environment).env, []
    while sum(seconds) < _LIBRARY_SECONDS * scale:
        env.reset(seed=len(seconds))
        for action in random.integers(5, size=_DEPTH).tolist():
            began = time.process_time()
            terminated = env.step(action)[2]
            seconds.append(time.process_time() - began)
            if terminated:
                break
    highway = CompiledHighway(find_copy(environment, InProcess()).blueprint)
    stepper = CompiledStepper(highway, environment, _NEVER, lambda _: None)
    nodes, steps = [(seed, ()) for seed in range(_SEEDS)], 0
    visits, began = stepper.visit(nodes), time.process_time()
    for _ in range(_DEPTH):
        going = [node for node, visit in zip(nodes, visits, strict=True) if not visit.terminated]
        actions = random.integers(5, size=len(going)).tolist()
        nodes = [(seed, (*path, action)) for (seed, path), action in zip(going, actions, strict=True)]
        visits, steps = stepper.visit(nodes), steps + len(nodes)
    theirs, ours = np.mean(seconds), (time.process_time() - began) / steps
    return Row(
        f"a step, {name}",
        "highway-env",
        f"{theirs * 1e3:.3g} ms",
        f"{ours * 1e3:.2g} ms",
        theirs / ours,
        f"ours is a search's whole visit, up to {_SEEDS} nodes at once",
    )


def _compare(scenario: Scenario) -> tuple[int, int]:
    """Its steps, and its episodes that differ."""
    theirs = recorded(scenario)
    ours = compiled_digests(scenario, len(theirs))
    return sum(len(it) - 1 for it in theirs), sum(a != b for a, b in zip(ours, theirs, strict=True))


def _agreement(chosen: list[Scenario], results: list[tuple[int, int]]) -> list[Row]:
    rows = []
    for road in (*ROADS, None):
        own = [(it, *result) for it, result in zip(chosen, results, strict=True) if road in (it.road, None)]
        traffic, views = Counter(), Counter()
        for scenario, steps, _ in own:
            traffic[scenario.traffic] += steps
            views[scenario.view] += steps
        mix = [", ".join(f"{steps:,} {name}" for name, steps in it.items()) for it in (traffic, views)]
        rows.append(
            Row(
                f"{traffic.total():,} random steps in {len(own):,} scenarios, {road or 'all roads'}",
                "highway-env's bits",
                "",
                f"{sum(wrong for *_, wrong in own)} episodes differ",
                None,
                f"traffic: {mix[0]}; observation: {mix[1]}",
            )
        )
    return rows


if __name__ == "__main__":
    from benchmarks import highway_step  # by a name that a worker can import

    print(*highway_step.run(*map(float, sys.argv[1:])), sep="\n")
