"""The replay of a counterexample, on a walk whose controller undoes half of what it is shown."""

import math
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from reinproof_spec.errors import InputError
from reinproof_spec.language.status import Status
from reinproof_spec.traces import Trace, replay_trace
from testkit.equations import WALK, classic, policy_of, spec_of
from testkit.models import write_mlp

WINDY = WALK.replace("(+ x u)", "(+ x u w)") + "(declare-disturbance w Real [] 0 0.25)"
TRACE = Trace(np.array([0.0625]), np.array([[-0.9375], [-0.5]]), np.array([[0.25], [0.0]]))


@pytest.fixture
def replay(tmp_path):
    def replay(trace, plant=WINDY, *parts, weight=((-0.5,),), **options):
        model = write_mlp(tmp_path / "policy.onnx", [(weight, np.zeros(len(weight)))])
        spec = spec_of(plant, *parts, model=model, **options)
        return replay_trace(spec, policy_of(spec), trace)

    return replay


def test_a_trace_replays_to_its_failure_and_its_exact_radius(replay):
    run = replay(TRACE)
    assert (run.status, run.radius) == (Status.UNSAFE, 0.78125 + 0.5)
    assert run.states[:, 0].tolist() == [0.0625, 0.78125, 1.03125]
    assert run.actions.tolist() == [[0.46875], [0.25]]


def test_a_trace_that_stops_short_is_no_failure(replay):
    run = replay(Trace(TRACE.start, TRACE.frames[:1], TRACE.disturbances[:1]))
    assert (run.status, run.radius) == (Status.GOING_ON, 1)


def test_the_radius_is_a_multiple_of_the_errors_and_is_rounded_up(replay):
    plant = WALK.replace("(observe x)", "(observe x x x)")
    trace = Trace(np.zeros(1), np.array([[1.0, 2.0, 0.0]]), np.empty((1, 0)))

    def radius(errors, norm):
        query = f"(horizon 1) (all-starts) (radius {errors})"
        parts = plant, "(declare-unsafe (> x 1))", query
        return replay(trace, *parts, weight=[[0, 0, 0]], attacker=f"{norm} per-step").radius

    assert radius("[3, 8, 0]", "linf") == math.nextafter(1 / 3, 1)
    assert radius("[1, 2, 0]", "l2") == math.sqrt(2)
    assert radius("[1, 0, 1]", "linf") == math.inf


def test_no_radius_allows_a_frame_that_the_network_cannot_receive(replay):
    assert replay(replace(TRACE, frames=TRACE.frames + 1e-12)).radius == math.inf


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": np.array([0.1000001])}, "start is outside"),
        ({"start": np.array([np.nan])}, "start must be finite"),
        ({"frames": np.zeros((2, 2))}, r"frames must be finite, and of shape \[2, 1\]"),
        ({"disturbances": np.array([[0.25], [-1e-9]])}, "disturbance at step 1"),
        ({"disturbances": np.zeros((1, 1))}, "disturbances must be"),
    ],
)
def test_a_trace_outside_the_spec_is_refused(replay, change, message):
    with pytest.raises(InputError, match=message):
        replay(replace(TRACE, **change))


def test_it_runs_on_the_real_simulator_past_its_time_limit(replay):
    env = gymnasium.make("CartPole-v1").unwrapped
    env.reset(seed=0)
    env.state, states = np.full(4, 0.01), []
    while not env.step(1)[2]:
        states.append(env.state)
    trace = Trace(np.full(4, 0.01), np.full((20, 4), 5.0), np.empty((20, 0)))
    parts = (
        classic("CartPole-v1", '(option "max_episode_steps" 3)'),
        "(declare-unsafe (> S[0] 9))",
        "(horizon unbounded) (all-starts) (radius 9)",
    )
    options = {"weight": [[0] * 4, [1] * 4], "action": "argmax"}
    run = replay(trace, *parts, **options)
    assert (run.status, run.radius < 9) == (Status.ENDED_EARLY, True)
    assert np.array_equal(run.states[1:], [*states, env.state])
    assert replay(trace, *parts, **options, attacker="linf per-step clipped").radius == math.inf
