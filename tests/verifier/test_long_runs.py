"""Equations that leave out part of a simulator prove nothing about it, however late that part shows."""

import gymnasium
import numpy as np
import pytest

from reinproof.backend import Run
from reinproof.reach.certification import certify
from reinproof_spec.errors import InputError
from reinproof_spec.executors import InProcess
from tests.verifier.deadbeat import certified, proof, text, write_policies

HORIZON = 300


class Walk(gymnasium.Env):
    """x' = x + u, but for a `flaw` that no short or random run meets."""

    action_space = gymnasium.spaces.Box(-10, 10, (1,))

    def __init__(self, flaw=""):
        self.flaw, box = flaw, gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        self.observation_space = gymnasium.spaces.Dict(x=box) if flaw == "keys" else box

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = 0.0, 0
        return self._observe(), {}

    def step(self, action):
        self.x, self.steps = self.x + float(action[0]), self.steps + 1
        is_late = self.steps == HORIZON
        if (self.flaw == "wind" and is_late) or (self.flaw == "gust" and self.np_random.random() < 1e-9):
            self.x += 2
        return self._observe(), 0.0, self.flaw == "clock" and is_late, False, {}

    def _observe(self):
        return {"x": np.float32([self.x])} if self.flaw == "keys" else np.float32([self.x])


for name in ("none", "wind", "clock", "gust", "keys"):
    gymnasium.register(f"toy/Walk-{name}-v0", Walk, kwargs={"flaw": name})


def walk(desk, flaw, disturbance=""):
    write_policies(desk.folder)
    plant = f"""(declare-environment "toy/Walk-{flaw}-v0" (declare-state x Real [] "x"))
    (declare-dynamics (declare-state x Real []) (declare-action u Real [1] -10 10) {disturbance}
      (starts (<= (abs x) 0.1)) (next x (+ x u[0])) (observe x))"""
    return text(0.25, HORIZON, plant)


def forever(desk, spec):
    evidence = proof(0.25, "sc", "sc", cells=[[0]], basis=((1.0,),))
    evidence["attack.disturbance"] = np.zeros((0, spec.count("declare-disturbance")))
    return certified(desk, spec, evidence)


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("wind", "the next x is .* 300 steps"),
        ("clock", "terminated is true"),
        ("gust", "draw random numbers"),
    ],
)
def test_a_flaw_at_the_last_step_or_in_a_rare_draw_is_refused(desk, flaw, cause):
    desk.rejects(forever(desk, walk(desk, flaw)), cause, "replay")
    with pytest.raises(InputError, match=cause):
        certify(desk.problem(walk(desk, flaw)), Run(InProcess()))


def test_a_faithful_simulator_and_a_declared_disturbance_pass(desk):
    desk.accepts(forever(desk, walk(desk, "none")))
    desk.accepts(forever(desk, walk(desk, "gust", "(declare-disturbance w Real [] 0 0)")))


def test_a_sample_of_resets_is_not_taken_for_all_of_them(desk):
    summary = desk.verify(forever(desk, walk(desk, "none"))).summary
    assert "from every start (x in [-0.1, 0.1])" in summary
    assert "a rare one may not" in summary


def test_the_checker_knows_the_observations_keys(desk):
    spec = walk(desk, "keys").replace("(network", '(for-key "x" (scale 0.5)) (network')
    assert certify(desk.problem(spec), Run(InProcess())).claim.verdict == "certified"
