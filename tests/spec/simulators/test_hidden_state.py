"""A user's simulator may keep state where no snapshot sees it. That must never become a proof."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import reinproof
from reinproof.workers import Workers
from reinproof_spec.errors import RunError
from reinproof_spec.language import parse_spec
from reinproof_spec.language.spec import Constant, Operation, Variable
from reinproof_spec.simulators import (
    Explorer,
    check_conformance,
    inspect_simulator,
    open_batch,
    open_simulator,
)
from reinproof_verify.backends import assumptions_for
from testkit.models import write_mlp
from tests.spec.simulators.declare import POSITION, avoiding, declare
from tests.spec.simulators.toy import Line

LATE = 30  # past the end of every trial
MOVED = avoiding(Operation(">", (Variable("x"), Constant(0.5))))
SPEC = """(spec-version <1.0>)
(declare-environment "Temporary-v0" (declare-state x Real [] "position"))
(declare-policy (network q "q.onnx") (action argmax))
(declare-unsafe (> x 0.5))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 33) (seeds 0) (radius 1))"""


class Engine:
    """Stands for a helper module, or a physics server that is reached by a number."""

    overheated = False


class Overheating(Line):
    """Action 2 at the late step overheats the engine, which throws the cart one step later."""

    def reset(self, **arguments):
        Engine.overheated = False
        return super().reset(**arguments)

    def move(self, action):
        thrown = Engine.overheated
        Engine.overheated = self.steps == LATE and action == 2
        return float(thrown)

    def observe(self):
        return np.float32([0 if self.steps == LATE else 100])


class Shielded(Line):
    """Its author forgot to clear `shielded` in reset."""

    shielded = False

    def move(self, action):
        self.shielded = self.shielded or (self.steps == LATE and action == 0)
        return float(self.steps == LATE and not self.shielded)


class Sharing(Line):
    """Instances that run side by side hear of each other, late in an episode."""

    def reset(self, **arguments):
        Engine.overheated = False
        return super().reset(**arguments)

    def move(self, action):
        Engine.overheated = Engine.overheated or (self.steps == LATE and action == 0)
        return float(Engine.overheated)


def test_state_outside_the_simulator_is_not_merged_away(tmp_path, register, monkeypatch):
    register(Overheating)
    (spec := tmp_path / "late.rlspec").write_text(SPEC)
    write_mlp(tmp_path / "q.onnx", [([[0.0], [1.0], [-1.0]], [-9.0, 0.1, 0.0])])
    keys = reinproof.keygen(tmp_path / "key")
    with pytest.raises(reinproof.RunError, match="not reproducible"):
        reinproof.check(spec, key=keys.private, workers=1)
    # The search must not rest on that longer trial, which a later fault would escape.
    monkeypatch.setattr("reinproof.commands.refusals._TESTS", ())
    result = reinproof.check(spec, key=keys.private, workers=1)
    audit = reinproof.verify(result.certificate, keys.public, workers=1)
    assert (result.verdict, audit.valid) == ("violated", True)


def test_a_path_leaves_no_trace_on_the_next(register):
    with Workers(1) as workers:
        explorer = Explorer(declare(register(Shielded), {}, POSITION), MOVED, workers)
        visits = explorer.visit([(0, (*[1] * LATE, action)) for action in (0, 1)])
    assert [visit.status.is_failure for visit in visits] == [False, True]


def test_only_the_registered_class_itself_can_vouch(workers, register):
    class Heir(Line):
        pass

    spec = parse_spec(SPEC.replace("Temporary", "toy/Line"), Path("line.rlspec"))
    facts = inspect_simulator(spec.environment, workers)
    assert facts.obstacle_to_snapshots is None
    assert any("as its author declares" in sentence for sentence in assumptions_for(spec, facts))
    assert "keeps_state_in_attributes" in str(check_conformance(register(Heir), workers, episodes=1))


def test_a_wrapper_added_by_the_registration_is_not_vouched_for(workers, register):
    wrapper = gymnasium.envs.registration.WrapperSpec(
        "OrderEnforcing", "gymnasium.wrappers:OrderEnforcing", {}
    )
    environment = declare(register(Line, additional_wrappers=(wrapper,)))
    assert "keeps_state_in_attributes" in inspect_simulator(environment, workers).obstacle_to_snapshots


def play(batch, last_actions):
    batch.reset(range(len(last_actions)))
    for actions in [*[[1] * len(last_actions)] * LATE, last_actions, last_actions]:
        batch.step(np.array(actions))
    batch.require_replay()


def test_a_batch_notices_what_an_earlier_episode_left_behind(register):
    batch = open_batch(declare(register(Shielded)))
    play(batch, [0])
    with pytest.raises(RunError, match=r"not reproducible.*seed 0, step 31"):
        play(batch, [1])


def test_a_batch_notices_what_its_rows_share(register):
    batch = open_batch(declare(register(Sharing)))
    play(batch, [1, 1])
    with pytest.raises(RunError, match=r"not reproducible.*seed 0, step 32"):
        play(batch, [1, 0])


def test_an_observation_is_never_rounded_to_half_precision(register):
    class Coarse(Line):
        def __init__(self):
            super().__init__(start=0.1)
            self.observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float16)

    with pytest.raises(RunError, match="of type float32, where its space has float16"):
        open_simulator(declare(register(Coarse))).reset(0)
