"""The unrolled graph, the unedited model and the running policy are one function of a path."""

import numpy as np
import pytest

from reinproof_spec.graph import evaluate
from reinproof_spec.language import read_spec
from reinproof_spec.policy import Policy, fit_policy
from reinproof_spec.policy.pipeline import FreshNoise
from reinproof_spec.problem import load_problem
from reinproof_spec.unrolling import controller_for
from testkit.junction import Junction, junction_spec
from testkit.recurrent import MEMORIES, write_cell

QUESTION = """(declare-unsafe (>= step 9)) (declare-perturbation observation linf per-step)
    (certify-safety (horizon 6) (seeds 0) (radius 0))"""


@pytest.mark.parametrize(("kind", "pad"), [("LSTM", "zeros"), ("GRU", "first")])
def test_with_a_history_joint_actions_and_a_changing_mask(tmp_path, kind, pad):
    write_cell(tmp_path / "q.onnx", kind, 3 * (2 + 5), 7, seed=0)
    stages = f"""(normalize 1 4 2) (history 3 (pad {pad}) with-actions) (network q "q.onnx" {MEMORIES[kind]})
        (slice 1 6) (action argmax (mask legal))"""
    declared = '(declare-state legal Bool [5] "action_masks")'
    (tmp_path / "q.rlspec").write_text(junction_spec(stages, QUESTION, declared=declared, does="multi"))
    problem, env = load_problem(read_spec(tmp_path / "q.rlspec"), {}), Junction(does="multi")
    fitted = fit_policy(problem.spec.policy, problem.models, (2,), env.action_space)
    controller = controller_for(fitted, problem.spec.query)
    policy = Policy(fitted, FreshNoise(), in_float64=False)
    random, frames, actions, states = np.random.default_rng(0), [], [], []
    for step in range(6):
        legal = np.arange(5) != random.integers(5)
        frames, states = [*frames, random.uniform(-9, 9, 2)], [*states, {"legal": legal}]
        inputs = controller.inputs(frames, actions, states)
        expected = policy.outputs(frames[-1][None], states=states[-1])
        scores = evaluate(controller.graph, inputs[None]).reshape(6, 5)[step]
        assert scores[legal] == pytest.approx(expected[0, legal], abs=1e-5)
        assert controller.act(inputs) == policy.decoder.decide(expected)[0]
        assert controller.scored_step(inputs) == step and (controller.legal(inputs) == legal).all()
        assert controller.attackable(inputs).sum() == 2 * (step + 1)
        actions.append(int(policy.execute(random.integers(6, size=1))[0]))
