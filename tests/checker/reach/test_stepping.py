"""Gymnasium's own runs, under attack, never leave the sets."""

import gymnasium
import numpy as np
import onnxruntime
import pytest

from reinproof.backend import Run
from reinproof.reach.certification import ReachTask
from reinproof.reach.sets import Sets
from reinproof.reach.stepping import Stepper
from reinproof_spec.executors import InProcess
from reinproof_spec.problem import load_problem
from testkit.equations import WALK, classic, spec_of
from testkit.models import write_mlp, write_random_mlp

RUNS, STEPS = 24, 7
# The sizes of the policy, its action, a box of starts, and the radius.
LOOPS = {
    "CartPole-v1": ([4, 8, 2], "argmax", [[-0.02] * 4, [0.02] * 4], 0.05),
    "MountainCar-v0": ([2, 8, 3], "argmax", [[-1.12, -0.04], [-1.1, -0.035]], 0.3),
    "MountainCarContinuous-v0": ([2, 8, 8, 1], "continuous", [[-1.12, -0.04], [-1.1, -0.035]], 0.01),
    "Pendulum-v1": ([3, 40, 1], "rescaled", [[1.0, 7.5], [1.1, 7.9]], 0.02),
    "Acrobot-v1": ([6, 8, 3], "argmax", [[2.9, 0, 1, 0], [2.901, 0.001, 1.001, 0.001]], 0.001),
}


def stepper_of(spec):
    return Stepper(ReachTask.inspect(load_problem(spec), Run(InProcess())).loop)


def no_cases(stepper, sets):
    return np.full((stepper.conditions, sets.count), -1)


def holds(sets, states):
    """[states, sets]: whether a state is in a set's box, and within its support in many directions."""
    size = len(sets.center)
    directions = np.random.default_rng(0).normal(size=(200, size, 1)) / sets.radius
    support = np.abs(np.einsum("dib,isb->dsb", directions, sets.generators)).sum(axis=1)
    support += (np.abs(directions) * sets.error).sum(axis=1)
    states = states[..., None]
    reach = np.abs(np.einsum("dib,nib->ndb", directions, states - sets.center))
    return (reach <= support).all(axis=1) & ((sets.lower <= states) & (states <= sets.upper)).all(axis=1)


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
@pytest.mark.parametrize("env_id", LOOPS)
def test_no_simulated_run_leaves_the_sets(tmp_path, env_id, activation):
    sizes, action, box, radius = LOOPS[env_id]
    model = write_random_mlp(tmp_path / "policy.onnx", sizes, activation)
    stepper = stepper_of(spec_of(classic(env_id), "(declare-unsafe (> S[0] 99))", model=model, action=action))
    session, generator = onnxruntime.InferenceSession(model), np.random.default_rng(1)
    env, (low, high), runs = gymnasium.make(env_id).unwrapped, np.array(box, float), []
    for _ in range(RUNS):
        env.reset(seed=0)
        env.state = low + (high - low) * generator.uniform(-1, 2, len(low)).clip(0, 1)
        observation = env._get_obs() if sizes[0] == 3 else env._get_ob() if sizes[0] == 6 else env.state
        runs.append([])
        for _ in range(STEPS):
            frame = np.float32(observation) + radius * generator.choice([-1.0, 1.0], sizes[0])
            (outputs,) = session.run(None, {session.get_inputs()[0].name: np.float32(frame[None])})[0]
            move = (
                outputs.argmax() if action == "argmax" else outputs.clip(-1, 1) * (1 + (action == "rescaled"))
            )
            observation = env.step(move)[0]
            runs[-1].append(np.array(env.state, float))
    sets = Sets.of_boxes(low[:, None], high[:, None])
    for states in np.array(runs).swapaxes(0, 1):
        with np.errstate(all="ignore"):
            sets = stepper.successors(sets, radius, no_cases(stepper, sets)).sets.renewed()
        while sets.symbols > 12:
            sets = sets.merged(*sets.cheapest_merges(3, protected=0))
        is_inside = holds(sets, states)
        assert is_inside.any(axis=1).all()
        sets = sets.take(is_inside.any(axis=0).nonzero()[0][:400])
    assert sets.radius.max() < 3


def test_feedback_cancels(linear):
    stepper = stepper_of(
        linear([[-0.5]], WALK, "(declare-unsafe (> x 9))", "(horizon 1) (all-starts) (radius 0)")
    )
    sets = Sets.of_boxes(np.array([[-1.0]]), np.array([[1.0]]))
    with np.errstate(all="ignore"):
        assert stepper.successors(sets, 0.2, no_cases(stepper, sets)).sets.radius == pytest.approx(0.6, 1e-4)


def test_each_action_takes_the_part_of_the_set_where_it_may_be_chosen(tmp_path):
    plant = (
        "(declare-state x Real []) (declare-action a Int [] -1 1) (starts (== x 0)) (next x x) (observe x)"
    )
    model = write_mlp(tmp_path / "policy.onnx", [([[-1], [1], [0]], [0.25, -0.25, -1])])
    stepper = stepper_of(spec_of(plant, model=model, action="argmax"))
    sets = Sets.of_boxes(np.array([[-1.0]]), np.array([[1.0]]))
    with np.errstate(all="ignore"):
        found = stepper.successors(sets, 0.1, no_cases(stepper, sets))
    assert found.action.tolist() == [0, 1]
    assert found.sets.lower[0] == pytest.approx([-1, 0.15], abs=1e-5)
    assert found.sets.upper[0] == pytest.approx([0.35, 1], abs=1e-5)
