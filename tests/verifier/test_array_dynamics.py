"""A fault in the array dynamics, which the checker and the verifier share, is exposed by Gymnasium."""

import numpy as np
import pytest

from reinproof_spec.episodes import Episodes
from reinproof_spec.executors import InProcess
from reinproof_spec.simulators import inspect_simulator
from reinproof_spec.simulators.dynamics import MountainCar
from testkit.models import write_mlp
from tests.verifier.desk import Desk
from tests.verifier.test_reward_rules import issue

SPEC = """(spec-version <1.0>) (declare-environment "MountainCar-v0")
    (declare-policy (gaussian-noise 1) (network q "car.onnx") (action argmax))
    (declare-perturbation observation l2 per-episode)
    (certify-reward (horizon 5) (return-range -5 0) (episodes 100) (confidence 0.99)
      (radius 0) (at-least -2))"""


@pytest.fixture
def local_desk(tmp_path):
    """In this process, so that a test can alter the dynamics."""
    write_mlp(tmp_path / "car.onnx", [(np.eye(3, 2), [0, 0, 0])])
    return Desk(tmp_path, InProcess())


def test_true_dynamics_agree_with_gymnasium(local_desk):
    assert Episodes(local_desk.problem(SPEC), local_desk.workers).uses_array_dynamics
    local_desk.accepts(issue(local_desk, SPEC, "violated", lambda _: -5))


@pytest.mark.parametrize("sample", [None, 1])
def test_returns_that_only_wrong_dynamics_give_are_rejected(local_desk, monkeypatch, sample):
    def arrives_at_once(self, state, actions):
        state, rewards, arrived = step(self, state, actions)
        return state, rewards, np.ones_like(arrived)

    # The fault comes after the simulator's trials, like one that they are too short to meet.
    inspect_simulator(local_desk.problem(SPEC).spec.environment, local_desk.workers)
    step = MountainCar.step
    monkeypatch.setattr(MountainCar, "step", arrives_at_once)
    false = issue(local_desk, SPEC, "certified", lambda _: -1.9)
    cause = r"is stored as -1.0, but replays to -5.0 on Gymnasium itself"
    local_desk.rejects(false, cause, "replay", sample=sample)
