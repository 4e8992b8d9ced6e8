"""The search on its own, given a scripted stepper, bounder and attacker."""

from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

from reinproof.backend import Run
from reinproof.bounds import Region
from reinproof.search import DEFAULT_SETTINGS, Forest, ScoreNetwork
from reinproof.search.schedule import Schedule
from reinproof_spec.language.status import Status
from reinproof_spec.simulators import Visit
from reinproof_verify.safety.evidence import Counterexample
from testkit import models as build

LAST_OBSERVATION = SimpleNamespace(
    action_count=2, frames=1, inputs=lambda observations, _, _states: observations[-1]
)


class Walker:
    """Starts at its seed. Action 0 stays and action 1 steps right, and position 3 is unsafe."""

    def submit(self, requests):
        future = Future()
        future.set_result([self.visit(seed + sum(actions), len(actions)) for seed, actions in requests])
        return future

    def visit(self, x, step):
        status = Status.UNSAFE if x >= 3 else Status.DONE if step == 4 else Status.GOING_ON
        return Visit(np.array([float(x)]), status, False, bytes([x]))

    def forget(self, requests):
        pass


class Intervals:
    """The policy steps right above 4, so a step from x needs the radius 4 - x."""

    is_full = False

    def __init__(self, folder):
        model = build.write_mlp(folder / "q.onnx", [(np.array([[0.0], [1.0]]), np.array([4.0, 0.0]))])
        self.scorer = ScoreNetwork(build.load(model).graph(), "cpu")
        self.gaps = self.scorer.gaps

    def region(self, inputs, radii):
        return Region.ball(inputs, radii, "linf")

    def first_guesses(self, inputs, actions, radii):
        return inputs


class StepwiseAttacker:
    def unattacked_action(self, inputs):
        return 0

    def attack(self, path, hints, floor, ceiling):
        radius = hints.hardest_step(floor, ceiling)
        if radius > ceiling:
            return None
        return Counterexample(radius, tuple(path.actions.tolist()), np.zeros(0), np.zeros((0, 0)))


@pytest.fixture
def bounder(tmp_path):
    return Intervals(tmp_path)


def grow(bounder, seeds):
    return Forest(Walker(), bounder, LAST_OBSERVATION, seeds, 4, Run(workers=None), DEFAULT_SETTINGS)


def search(bounder, seeds):
    schedule = Schedule(grow(bounder, seeds), bounder, StepwiseAttacker(), DEFAULT_SETTINGS)
    schedule.settle(0.5, until_stopped=False)
    schedule.maximize(10, until_stopped=False)
    return schedule.result(10)


def test_each_start_gets_a_bracket_around_its_hardest_step(bounder):
    for start in search(bounder, [0, 1, 2]).starts:
        exact = 4 - start.seed
        assert 0.98 * exact < start.radius < exact <= start.attack_radius < 1.01 * exact
        assert start.seed + sum(start.counterexample.actions) == 3


def test_a_full_bounder_stops_the_forest_and_nothing_is_claimed(bounder):
    bounder.is_full = True
    result = search(bounder, [0])
    assert (result.forest.steps, result.starts[0].radius, result.starts[0].attack_radius) == (0, None, None)


def test_tables_cover_every_node_whenever_they_were_made(bounder):
    forest = grow(bounder, [0])
    early = forest.new_table()
    forest.step(np.array([0, 1]))
    forest.step(np.array([3, 4]))  # right after staying, and staying after right: one state
    assert len(forest) == 4
    assert forest.gap.tolist() == [0, 4, 0, 4, 0, 3, 0, 3]
    for table in (early, forest.new_table()):
        assert len(table.node_cost) == 4
        assert table.high.tolist() == [0, np.inf] * 4
