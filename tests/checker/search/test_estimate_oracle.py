"""Float32 estimates steer the search for a radius, and never reach its evidence."""

from dataclasses import replace

import numpy as np
import pytest

from reinproof.bounds import estimate_bounds, lower_bounds
from reinproof.search import DEFAULT_SETTINGS, estimate_oracle
from reinproof.search.schedule import Schedule
from tests.checker.search.test_protocols import Intervals, StepwiseAttacker, grow

ESTIMATING = replace(DEFAULT_SETTINGS, least_estimated=0)
REQUIREMENT, CAP = 0.5, 10


@pytest.fixture
def search(tmp_path, monkeypatch):
    bounder, calls = Intervals(tmp_path), []

    def run(settings, *, optimism=0.0, looks_often=False):
        def estimate(*question):
            calls.append(None)
            return estimate_bounds(*question) + optimism

        calls.clear()
        monkeypatch.setattr(estimate_oracle, "estimate_bounds", estimate)
        schedule = Schedule(grow(bounder, [0, 1, 2]), bounder, StepwiseAttacker(), settings)
        if looks_often:
            schedule.after_turn = lambda: schedule.result(CAP)
        schedule.settle(REQUIREMENT, until_stopped=False)
        assert not calls  # the verdict rests on no estimate
        schedule.maximize(CAP, until_stopped=False)
        result = schedule.result(CAP)

        nodes, actions = np.divmod(result.excluded, 2)
        radii = np.array([radius for radius, _ in result.reasons])
        prop = bounder.scorer.can_choose(bounder.region(result.forest.inputs(nodes), radii), actions)
        assert (lower_bounds(bounder.scorer.network, prop.region, prop.rows) > 0).all()
        assert all(radii >= [result.starts[at].radius for at in result.forest.start_of(result.excluded)])
        return result, len(calls)

    return run


def test_estimates_find_the_radius_that_bounds_find(search):
    (estimated, calls), (bounded, none) = search(ESTIMATING), search(DEFAULT_SETTINGS)
    assert calls > none == 0
    radii = [[start.radius for start in result.starts] for result in (estimated, bounded)]
    assert radii[0] == pytest.approx(radii[1], rel=0.002)


@pytest.mark.parametrize("optimism", [0.01, 0.7, 100])
def test_a_wrong_estimate_costs_radius_but_never_the_verdict_or_the_truth(search, optimism):
    for start in search(ESTIMATING, optimism=optimism)[0].starts:
        assert REQUIREMENT <= start.radius < 4 - start.seed
        if start.limit:
            positions = start.seed + np.cumsum((0, *start.limit.actions[:-1]))
            assert all((radius or 0) < 4 - x for radius, x in zip(start.limit.radii, positions, strict=True))


def test_the_reasons_do_not_depend_on_how_often_the_result_was_taken(search):
    assert search(ESTIMATING, looks_often=True)[0].reasons == search(ESTIMATING)[0].reasons


def test_a_large_forest_leaves_nothing_to_confirm(search):
    assert search(replace(ESTIMATING, most_unconfirmed=-1))[1] == 0
