"""Goals, deadlines and early ends, against brute force."""

import gymnasium
import numpy as np
import pytest

from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language.status import Status
from testkit.models import write_mlp
from tests.checker.tasc.worlds import HOMING, POLE, line

CAR = """(declare-environment "MountainCar-v0" (declare-state S Real [2] "state"))
(declare-goal (>= S[0] 0.5))"""
SPEED_ERROR = 0.0004


def walk(requirement, **options):
    return f"{line(**options).splitlines()[0]} {requirement}"


def slowest_arrival(seed, error):
    """Every run of a car that pushes the way that it moves, as a speedometer with this error tells it."""
    env = gymnasium.make("MountainCar-v0").unwrapped
    env.reset(seed=seed)
    states = {tuple(env.state)}
    for step in range(1, 201):
        earlier, states = states, set()
        for state in earlier:
            for action in {2 * int(state[1] + shift > 0.0005) for shift in (-error, error)}:
                env.state = state
                env.step(action)
                states |= {tuple(env.state)} if env.state[0] < 0.5 else set()
        if not states:
            return step
    raise AssertionError("some run never arrives")


@pytest.fixture
def car(desk):
    write_mlp(desk.model, [([[0, 0], [0, 0], [0, 1]], [0.0005, -1, 0])])
    return desk


def test_a_car_reaches_the_hilltop_by_its_true_deadline_and_not_a_step_sooner(car):
    deadline = slowest_arrival(3, SPEED_ERROR)
    assert deadline > slowest_arrival(3, 0)
    claims = [
        car.check(CAR, f"(horizon {horizon}) (seeds 3) (radius [0.01, {SPEED_ERROR}])")
        for horizon in (deadline - 1, deadline, deadline + 1)
    ]
    assert [it.claim.verdict for it in claims] == ["violated", "certified", "certified"]
    late = claims[0].starts[0].counterexample
    assert (late.failure, len(late.actions), late.radius > 0) == (Status.GOAL_MISSED, deadline - 1, True)

    env = gymnasium.make("MountainCar-v0")
    observation, _ = env.reset(seed=3)
    for scale, offset in zip(late.scales, late.offsets, strict=True):
        lie = scale * offset[1] * SPEED_ERROR
        assert abs(lie) <= SPEED_ERROR
        observation, _, arrived, _, _ = env.step(2 * int(observation[1] + lie > 0.0005))
        assert not arrived


def test_a_deadline_written_with_step_agrees_with_the_horizon(car):
    deadline = slowest_arrival(3, SPEED_ERROR)
    for allowed, verdict in (deadline - 1, "violated"), (deadline, "certified"):
        world = f"{CAR} (declare-unsafe (> step {allowed}))"
        assert (
            car.check(world, f"(horizon 200) (seeds 3) (radius [0, {SPEED_ERROR}])").claim.verdict == verdict
        )


@pytest.mark.parametrize(("settled", "verdict"), [(3, "violated"), (4, "certified"), (5, "certified")])
def test_a_walker_is_home_from_its_true_step_on(desk, settled, verdict):
    write_mlp(desk.model, HOMING)
    world = walk(f"(declare-unsafe (and (>= step {settled}) (> (abs x) 0.5)))", start=4)
    assert desk.check(world, "(horizon 8) (seeds 0) (radius 0.4)").claim.verdict == verdict


def test_a_run_ends_at_its_goal_and_must_be_safe_until_then(desk):
    write_mlp(desk.model, HOMING)
    for unsafe, verdict in ("(< x 2)", "certified"), ("(== step 2)", "violated"), ("(== x 3)", "violated"):
        world = walk(f"(declare-goal (== x 2)) (declare-unsafe {unsafe})", start=4)
        assert desk.check(world, "(horizon 8) (seeds 0) (radius 0.4)").claim.verdict == verdict


@pytest.mark.parametrize("starts", ["(seeds 0)", "(sample-starts 9) (confidence 0.9) (at-least 0.5)"])
def test_a_goal_that_holds_at_the_start_is_refused(desk, starts):
    write_mlp(desk.model, HOMING)
    with pytest.raises(InputError, match="goal holds at the start"):
        desk.check(walk("(declare-goal (== x 0))"), f"(horizon 3) {starts} (radius 0.1)")


def test_a_pole_that_falls_outside_the_unsafe_set_is_a_violation(desk):
    write_mlp(desk.model, [(np.zeros((2, 4)), [1, 0])])
    outcome = desk.check(POLE.replace("0.08", "0.26"), "(horizon 500) (seeds 0 1 2) (radius 0.01)")
    assert (outcome.claim.verdict, outcome.claim.attack_radius) == ("violated", 0)
    assert {it.counterexample.failure for it in outcome.starts if it.counterexample} == {Status.ENDED_EARLY}


@pytest.mark.parametrize(
    ("query", "unsafe", "verdict"),
    [
        ("(horizon 2)", "(> x 9)", "violated"),
        ("(horizon 2) (allow-termination)", "(> x 9)", "certified"),
        ("(horizon 1)", "(> x 9)", "certified"),
        ("(horizon 1)", "terminated", "violated"),
    ],
)
def test_walking_into_lava_at_the_first_step(desk, query, unsafe, verdict):
    write_mlp(desk.model, [(np.zeros((3, 1)), [0, 0, 1])])
    world = walk(f"(declare-unsafe {unsafe})", edge=0.5)
    assert desk.check(world, f"{query} (seeds 0) (radius 0)").claim.verdict == verdict


def test_an_attack_that_ends_the_episode_limits_the_radius(desk):
    write_mlp(desk.model, HOMING)
    (start,) = desk.check(line(wall=9, edge=0.5), "(horizon 4) (seeds 0) (search-up-to 2)").starts
    assert 0.49 < start.radius < 0.5 <= start.attack_radius < 0.51
    assert start.counterexample.failure == Status.ENDED_EARLY


def test_a_time_limit_may_fall_on_the_horizon_and_no_sooner(desk):
    write_mlp(desk.model, HOMING)
    assert desk.check(line(max_episode_steps=3), "(horizon 3) (seeds 0) (radius 0.4)").claim.radius == 0.4
    with pytest.raises((InputError, RunError), match="after 3 steps"):
        desk.check(line(max_episode_steps=3), "(horizon 4) (seeds 0) (radius 0.4) (allow-termination)")
