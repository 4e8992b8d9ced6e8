"""Recurrent policies in whole episodes, against closed forms and plain onnxruntime."""

import gymnasium
import numpy as np
import pytest

import reinproof
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.policy import Policy, fit_policy
from reinproof_spec.policy.pipeline import FreshNoise
from reinproof_spec.problem import load_problem
from testkit.junction import junction_spec
from testkit.models import REWARD
from testkit.recurrent import MEMORIES, MEMORY, Episode, write_accumulator, write_cell

Q = f'(network q "q.onnx" {MEMORY})'


def spec_for(folder, stages):
    (folder / "q.rlspec").write_text(REWARD.replace("STAGES", stages).replace("noise 0.01", "noise 1e-30"))
    return folder / "q.rlspec"


def running(spec):
    problem, env = load_problem(read_spec(spec), {}), gymnasium.make("CartPole-v1")
    fitted = fit_policy(problem.spec.policy, problem.models, env.observation_space, env.action_space)
    return Policy(fitted, FreshNoise(0), in_float64=True)


@pytest.mark.parametrize("kind", MEMORIES)
def test_each_episode_of_a_batch_keeps_its_own_state(tmp_path, kind):
    path = write_cell(tmp_path / "q.onnx", kind, 4, 2, seed=0)
    policy = running(spec_for(tmp_path, f'(network q "q.onnx" {MEMORIES[kind]})'))
    for frames in np.random.default_rng(0).normal(size=(2, 4, 4, 4)):
        policy.restart()
        live = dict(enumerate(Episode(path) for _ in range(4)))
        for step, ended in zip(frames, [1, 0, 3, 2], strict=True):
            expected = np.array([episode(step[row]) for row, episode in live.items()])
            assert policy.outputs(step[list(live)]) == pytest.approx(expected, abs=1e-5)
            policy.keep(np.array(list(live)) != ended)
            del live[ended]


@pytest.mark.parametrize("has_graph", [True, False])
def test_the_state_is_never_rounded_and_float32_is_held_to_it(tmp_path, monkeypatch, has_graph):
    """In float32, 2^24 + 1 is 2^24, so there the sum never passes the bias."""
    if not has_graph:
        monkeypatch.setattr("reinproof_spec.models.Model._graph", InputError("it cannot be bounded"))
    write_accumulator(tmp_path / "q.onnx", np.zeros((2, 4)), [0, 1], [2**24 + 2, 0], [1, 0, 0, 0])
    policy = running(spec_for(tmp_path, Q))
    sums = [policy.outputs(np.eye(1, 4) * size)[0, 1] for size in [2**24] + [1] * 12]
    assert sums == [0, *range(2**24, 2**24 + 12)]
    with pytest.raises(InputError, match="float32 rounding changed 9 of 13 actions"):
        policy.require_float32_agreed()


def test_the_bound_is_below_the_return_under_the_best_attack(tmp_path, keys):
    """The second action is 1 if the first frame, 1 plus noise, is positive. Only that frame matters."""
    write_accumulator(tmp_path / "q.onnx", np.zeros((2, 2)), [0, 1], [1e-9, 0], [1, 0])
    question = """(declare-perturbation observation l2 per-episode) (certify-reward (horizon 2)
        (return-range 0 1) (episodes 1500) (confidence 0.99) (radius 1) (at-least 0.4))"""
    spec = tmp_path / "q.rlspec"
    spec.write_text(junction_spec(f"(gaussian-noise 1) {Q} (action argmax)", question, shown=[1, 0]))
    result = reinproof.check(spec, key=keys.private, workers=1)
    assert 0.4 < result.bound <= 0.5
    assert reinproof.verify(result.certificate, [keys.public], workers=1).valid


def test_a_recurrent_network_comes_after_the_history(tmp_path):
    write_accumulator(tmp_path / "q.onnx", np.zeros((1, 4)), [1], [0], [1, 0, 0, 0])
    with pytest.raises(InputError, match="must come after history"):
        reinproof.load_policy(spec_for(tmp_path, f"{Q} (history 2 (pad first))"))
