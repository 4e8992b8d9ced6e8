"""What counts as a compared step, and the causes that `lint` names for a mismatch."""

import gymnasium
import numpy as np
import pytest
from scipy.special import softmax

import reinproof
import tests.checker.commands.authoring.sb3_worlds  # noqa: F401
from testkit.models import write_mlp

SPEC = """(spec-version <1.0>)
(declare-environment "draws/{kind}-v0")
(declare-policy (gaussian-noise 9) {before} (network q "q.onnx") (action {action}))
(declare-reference "agent.npz")
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon 2) (return-range 0 1) (episodes 100) (confidence 0.9) (radius 0.1) (at-least 0))
"""
TORQUES = np.array([[0.5, 0, 0], [0, 0.1, 0]])


@pytest.fixture
def finding(tmp_path):
    def lint(agent, weight=None, bias=None, kind="Vector", before="", alter=lambda _: None, env=None):
        weight = np.eye(3) if weight is None else weight
        write_mlp(tmp_path / "q.onnx", [(weight, np.zeros(len(weight)) if bias is None else bias)])
        path = reinproof.record(agent, env or gymnasium.make(f"draws/{kind}-v0"), tmp_path / "agent.npz")
        arrays = dict(np.load(path))
        alter(arrays)
        np.savez(path, **arrays)
        spec = tmp_path / "q.rlspec"
        spec.write_text(
            SPEC.format(kind=kind, before=before, action="continuous" if kind == "Torque" else "argmax")
        )
        [found] = [it for it in reinproof.lint(spec).findings if it.topic == "reference"]
        return f"{found.level}: {found.message}"

    return lint


def test_every_step_counts_and_the_noise_is_left_out(finding):
    assert "ok: The policy was compared with its agent on 120 recorded steps" in finding(np.argmax)


def test_a_near_tie_is_neither_a_mismatch_nor_a_compared_step(finding):
    """Actions 0 and 1 differ by 1e-6, and the agent takes the lesser."""
    taken = []

    def agent(x):
        taken.append(int(np.argmax([x[0], -1, x[1]])))
        return taken[-1]

    tied = {"weight": [[1, 0, 0], [1, 0, 0], [0, 1, 0]], "bias": [0, 1e-6, 0]}
    # What is left is one constant action.
    assert "warning: The policy was not compared" in finding(agent, **tied)
    assert set(taken) == {0, 2}


def test_only_the_clear_steps_are_counted(finding):
    """The first step of each episode is made a tie, by a history that is still zeros."""

    class Agent:
        def reset(self):
            self.last = np.ones(3)

        def __call__(self, x):
            action, self.last = 2 - np.argmax(self.last[::-1]), x
            return action

    older = np.hstack([np.eye(3), np.zeros((3, 3))])
    assert "on 110 recorded steps" in finding(Agent(), older, before="(history 2 (pad zeros))")


def test_an_action_that_a_mask_forces_is_not_counted(tmp_path):
    env = gymnasium.make("draws/Forced-v0")
    write_mlp(tmp_path / "q.onnx", [(np.eye(3)[:2], [0, 0])])
    free = []

    def agent(x):
        free.append(env.unwrapped.action_masks().all())
        return np.where(env.unwrapped.action_masks(), x[:2], -np.inf).argmax()

    reinproof.record(agent, env, tmp_path / "agent.npz")
    text = SPEC.format(kind="Forced", before="", action="argmax (mask legal)")
    (spec := tmp_path / "q.rlspec").write_text(
        text.replace('-v0"', '-v0" (declare-state legal Bool [2] "action_masks")')
    )
    assert 0 < sum(free) < 120
    assert any(f"on {sum(free)} recorded steps" in it.message for it in reinproof.lint(spec).findings)


def no_steps(arrays):
    arrays.update({name: array[:0] for name, array in arrays.items()})


@pytest.mark.parametrize(
    "case",
    [
        {"agent": lambda _: 1, "bias": [0, 9, 0]},
        {"agent": np.argmin, "weight": np.zeros((3, 3))},
        {"agent": np.argmax, "alter": no_steps},
        {"agent": lambda x: x[:2] / 1e4, "weight": np.zeros((2, 3)), "bias": [3e-4] * 2, "kind": "Torque"},
    ],
    ids=["constant", "all ties", "no steps", "within the tolerance of a constant"],
)
def test_a_recording_that_tells_nothing_is_no_evidence(finding, case):
    assert "warning: The policy was not compared with its agent" in finding(**case)


@pytest.mark.parametrize(
    ("offset", "level"), [([1.4e-3, 3e-4], "ok"), ([2.5e-3, 0], "error"), ([0, 7e-4], "error")]
)
def test_continuous_actions_have_a_tolerance_of_their_own(finding, offset, level):
    assert finding(lambda x: TORQUES @ x + offset, TORQUES, kind="Torque").startswith(level)


def test_a_mismatch_gives_its_episode_and_step(finding):
    def alter(arrays):
        arrays["actions"][3 * 12 + 5] = (arrays["actions"][3 * 12 + 5] + 1) % 3

    found = finding(np.argmax, alter=alter)
    assert "episode 3 (seed 3), step 5: the agent took" in found
    assert "1 of 120 steps differ" in found


def test_missing_scaling_is_named(finding):
    bias = np.array([0, 1, 2]) / 255
    assert "Write (scale 1/255)" in finding(lambda x: np.argmax(x / 255 + bias), bias=bias)


def test_a_missing_transpose_before_a_flat_input_is_named(finding):
    found = finding(lambda x: x.T.ravel()[:3].argmax(), np.eye(6)[:3], kind="Table")
    assert "Write (transpose [1, 0]) before the network" in found


def test_a_sampling_agent_is_named(finding):
    rng = np.random.default_rng(0)
    assert "samples its actions" in finding(lambda x: rng.choice(3, p=softmax(x.astype(float))))


def test_exploration_noise_is_named(finding):
    rng = np.random.default_rng(0)
    assert "samples its actions" in finding(lambda x: rng.normal(TORQUES @ x, 0.1), TORQUES, kind="Torque")


def test_a_wrapper_cannot_hide_a_missing_stage(finding):
    env = gymnasium.make("draws/Vector-v0")
    wrapped = gymnasium.wrappers.TransformObservation(env, lambda x: x[::-1], env.observation_space)
    assert "not recorded on the spec's simulator: episode 0 (seed 0), step 0" in finding(
        np.argmax, env=wrapped
    )


def test_an_episode_may_not_outlast_the_simulators(finding):
    env = gymnasium.make("draws/Vector-v0", max_episode_steps=20)
    assert "step 13: the simulator does not get this far" in finding(np.argmax, env=env)


@pytest.mark.parametrize(
    ("inexact", "apart", "words"),
    [
        (9, 10, "on 118 recorded steps"),
        (8, 9, "step 9: the recorded obs"),
        (11, 10, "step 10: the recorded obs"),
    ],
)
def test_only_a_slow_drift_is_forgiven(finding, inexact, apart, words):
    def alter(arrays):
        arrays["observations"][inexact] *= 1 + 2e-7
        arrays["observations"][apart] += 1e-3

    assert words in finding(np.argmax, alter=alter)
