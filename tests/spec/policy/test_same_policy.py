"""What is certified must be what is deployed, in the simulator that the user wrote."""

import gymnasium
import numpy as np
import pytest

from reinproof.commands.deployment import load_policy
from reinproof_spec.errors import InputError, RunError
from testkit.models import Net, write_mlp
from tests.checker.receps.worlds import Ledge, cliff, finding_of, pendulum


def test_scores_that_tie_only_in_float32_are_refused(tmp_path, workers):
    """In float64 action 1 is always the best, and in onnxruntime it never is."""
    path, net = cliff(tmp_path, 1, at_least=0.5), Net([1, 2])
    logits = net.dense(net.input, np.zeros((2, 2)), [20, 25])
    net.save(tmp_path / "policy.onnx", net.Sigmoid(logits))
    with pytest.raises(InputError, match="float32 rounding changed"):
        finding_of(path, workers)


def test_continuous_actions_that_float32_loses_are_refused(tmp_path, workers):
    path, net = pendulum(tmp_path), Net([1, 8])
    torque = net.dense(net.input, np.ones((1, 8)), [0])
    net.save(tmp_path / "policy.onnx", net.Sub(net.Relu(net.Add(torque, 1e8)), 1e8))
    with pytest.raises(InputError, match="float32 rounding changed"):
        finding_of(path, workers)


class Promoted(Ledge):
    """Pays only from step 30 on, past every trial, and its author forgot to clear that in reset."""

    def __init__(self):
        super().__init__()
        self.is_senior = False

    def step(self, action):
        observation, _, _, _, info = super().step(action)
        wage, self.is_senior = float(self.is_senior), self.is_senior or self.steps >= 30
        return observation, wage, False, False, info


def test_what_reset_forgets_never_raises_a_bound(tmp_path, workers, monkeypatch):
    registration = gymnasium.envs.registration.EnvSpec("RewardLedge-v0", Promoted)
    monkeypatch.setitem(gymnasium.registry, registration.id, registration)
    with pytest.raises(RunError, match="not reproducible"):
        finding_of(cliff(tmp_path, 50, horizon=31, return_range="0 31", radius=0, at_least=20), workers)


def test_a_policy_certified_over_integers_does_not_round_an_attack_up(tmp_path):
    write_mlp(tmp_path / "q.onnx", [([[0, 0], [1, 0]], [0.95, 0])], dtype=np.uint8)
    (path := tmp_path / "whole.rlspec").write_text("""(spec-version <1.0>)
        (declare-environment "RewardLedge-v0" (declare-state fallen Bool [] "fallen"))
        (declare-policy (network q "q.onnx") (action argmax)) (declare-unsafe fallen)
        (declare-perturbation observation linf per-step)
        (certify-safety (horizon 1) (seeds 0) (radius 0.9))""")
    policy = load_policy(path)
    assert (policy([0, 0]), policy([1, 0])) == (0, 1)
    with pytest.raises(InputError, match="only observations that are whole numbers"):
        policy([0.6, 0])
