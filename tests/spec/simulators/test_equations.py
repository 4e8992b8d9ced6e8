"""Equations as a simulator, and their test against a real one."""

import gymnasium
import numpy as np
import pytest

import reinproof
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.executors import InProcess
from reinproof_spec.language import parse_spec
from reinproof_spec.language.dynamics.shipped import SHIPPED
from reinproof_spec.simulators import open_simulator
from reinproof_spec.simulators.batch import VectorBatch, open_batch
from reinproof_spec.simulators.equations.agreement import require_agreement
from reinproof_spec.simulators.facts import examine
from testkit.equations import WALK, classic, spec_of, spec_text
from testkit.folders import ROOT
from testkit.models import write_mlp

EQUATIONS = ROOT / "specs" / "reinproof_spec" / "language" / "dynamics" / "equations"
FAR = "(declare-unsafe (> S[0] 100))"
REGIONS = {
    "Acr": [np.pi, np.pi, 4 * np.pi, 9 * np.pi],
    "Car": [3, 4, 0.5, 4],
    "Mou": [1.25, 0.07],
    "Pen": [20, 8],
}
SPRING = """(declare-state S Real [2]) (declare-state x Real []) (declare-action u Real [2] -1 1)
(starts (and (<= (abs S[0]) 1) (== S[1] 0) (<= (abs x) 1)))
(rate S[0] S[1]) (rate S[1] (- u[0] (sin S[0]))) (next x (* x u[1])) (integrate rk4 0.1 1)
(observe S) (terminates (> S[0] 5)) (reward (ite terminated -1 x))"""


def compare(plant, region=None):
    environment = spec_of(plant, FAR).environment
    examine(environment)
    if region:
        require_agreement(environment, InProcess(), -np.array([region]), np.array([region]))


@pytest.mark.parametrize("env_id", SHIPPED)
def test_our_equations_agree_with_gymnasium_everywhere(env_id):
    compare(classic(env_id), REGIONS[env_id[:3]])


@pytest.mark.parametrize(
    ("env_id", "option"),
    [
        ("Pendulum-v1", '"g" 1.62'),
        ("MountainCar-v0", '"goal_velocity" 0.03'),
        ("MountainCarContinuous-v0", '"goal_velocity" 0.03'),
        ("CartPole-v1", '"sutton_barto_reward" true'),
    ],
)
def test_our_equations_follow_the_options(env_id, option):
    compare(classic(env_id, f"(option {option})"), REGIONS[env_id[:3]])


@pytest.mark.parametrize(
    ("env_id", "file", "old", "new", "message"),
    [
        (
            "CartPole-v1",
            "cartpole",
            "9.8",
            "9.8000001",
            r"at S\[0\] = .*, with the action [01], the next S\[",
        ),
        (
            "CartPole-v1",
            "cartpole",
            "S[1]) 0.05",
            "S[1]) 0.04",
            r"reset with seed \d+ gives S\[0\] = .*outside",
        ),
        ("CartPole-v1", "cartpole", "2.4)", "2.9)", "terminated is true, and the equations give false"),
        ("CartPole-v1", "cartpole", "[] 0 1", "[] 0 2", r"it takes Discrete\(2\)"),
        ("CartPole-v1", "cartpole", "(observe S)", "(observe S 0)", "has 4 values, and .* lists 5"),
        ("MountainCar-v0", "mountain_car", "(max speed 0)", "speed", r"the next S\[1\] is 0.0"),
        ("Pendulum-v1", "pendulum", "(cos S[0]) (sin", "(sin S[0]) (cos", "observation 0 is"),
        ("Pendulum-v1", "pendulum", "-2 2", "-1 1", "it takes Box"),
        ("Pendulum-v1", "pendulum", "(precision float32)", "", r"add \(precision float32\)"),
        ("Pendulum-v1", "pendulum", "0.05)) -8 8", "(sqrt -1))) -8 8", "the equations give nan"),
    ],
)
def test_wrong_equations_are_an_error_that_shows_the_state(env_id, file, old, new, message):
    text = (EQUATIONS / f"{file}.rlspec").read_text(encoding="utf-8")
    assert old in text
    with pytest.raises(InputError, match=f"the equations disagree with {env_id}: .*{message}"):
        compare(f"{classic(env_id)}\n{text.replace(old, new)}", REGIONS[env_id[:3]])


class Tank(gymnasium.Env):
    """Keeps its state in a dictionary, and leaks at random."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.water = {"level": 1.0}
        return np.float32([1]), {}

    @property
    def level(self):
        return self.water["level"]

    def step(self, action):
        self.water["level"] += action - self.np_random.uniform(0, 0.1)
        return np.float32([self.level]), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("source", "leak", "message"),
    [
        ("water.level", 0.1, None),
        ("water.level", 0.09, "the next x is"),
        ("level", 0.1, "cannot set 'level'"),
    ],
)
def test_a_users_simulator_stays_within_its_disturbance(register, source, leak, message):
    plant = f"""(declare-environment "{register(Tank)}" (declare-state x Real [] "{source}"))
    (declare-dynamics (declare-state x Real []) (declare-action a Int [] 0 1) (starts (== x 1))
      (declare-disturbance w Real [] 0 {leak}) (next x (+ x (- a w))) (observe x))"""
    environment = spec_of(plant).environment
    if message:
        with pytest.raises(InputError, match=message):
            examine(environment)
    else:
        assert examine(environment).step_is_random


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_alone_they_are_a_simulator_with_snapshots_and_batches(precision):
    environment = spec_of(f"{SPRING} (precision {precision})").environment
    facts = examine(environment)
    assert (facts.obstacle_to_snapshots, facts.step_is_random, facts.time_limit) == (None, False, None)
    assert facts.record.configuration == {"precision": precision, "states": ["S[0]", "S[1]", "x"]}
    fast, slow = open_batch(environment), open_batch(environment, array_dynamics=False)
    assert isinstance(fast, VectorBatch)
    first = fast.reset(range(9))
    assert first.to_bytes() == slow.reset(range(9)).to_bytes()
    actions = np.random.default_rng(0).uniform(-1, 1, (9, 2))
    second = fast.step(actions)
    assert second.to_bytes() == slow.step(actions).to_bytes()
    assert second.reward == pytest.approx(first.state["x"])
    assert second.state["x"] == pytest.approx(first.state["x"] * actions[:, 1], abs=1e-6)
    assert np.array_equal(second.state["S"], second.observation) == (precision == "float32")


def test_disturbances_come_from_the_seed_and_fill_their_range():
    plant = WALK.replace("(+ x u)", "w") + "(declare-disturbance w Real [] 1 2)"
    simulator = open_simulator(spec_of(plant).environment)

    def draws(seed):
        simulator.reset(seed)
        return [float(simulator.step([0]).state["x"]) for _ in range(100)]

    assert draws(0) == draws(0) != draws(1)
    assert 1 <= min(draws(0)) < 1.1 < 1.9 < max(draws(0)) <= 2


def test_an_undefined_step_is_an_error_that_shows_the_state():
    simulator = open_simulator(spec_of(WALK.replace("(+ x u)", "(/ x u)")).environment)
    simulator.reset(0)
    with pytest.raises(RunError, match=r"leave the next state undefined at x = 0\.0273"):
        simulator.step([0])


HOMING = """(declare-dynamics (declare-state x Real []) (declare-action a Int [] 0 1)
(declare-disturbance w Real [] 0 0.001) (starts (== x 0.05))
(next x (+ x w (ite (== a 1) 0.1 -0.1))) (observe x) (reward (ite (< (abs x) 0.5) 1 0)))"""
REWARD = f"""(spec-version <1.0>) {HOMING}
(declare-policy (gaussian-noise 0.05) (network p "policy.onnx") (action argmax))
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon 5) (return-range 0 5) (episodes 100) (confidence 0.9) (radius 0.01) (at-least 4))"""


def safety(radius):
    query = f"(horizon 4) (seeds 0) (radius {radius})"
    return spec_text(HOMING, "(declare-unsafe (> (abs x) 0.2))", query, action="argmax")


@pytest.mark.parametrize(
    ("text", "verdict"), [(safety(0.14), "certified"), (safety(0.16), "violated"), (REWARD, "certified")]
)
def test_the_other_back_ends_certify_equations(tmp_path, keys, text, verdict):
    write_mlp(tmp_path / "policy.onnx", [([[1], [-1]], [0, 0])])
    (spec := tmp_path / "plant.rlspec").write_text(text, encoding="utf-8")
    assert reinproof.lint(spec).passed
    result = reinproof.check(spec, key=keys.private, out=tmp_path, workers=1)
    assert result.verdict == verdict
    assert "disturbances that each seed draws" in result.summary
    assert reinproof.verify(result.certificate, trust=[keys.public], workers=1).valid


def test_a_reward_claim_needs_a_reward():
    with pytest.raises(InputError, match=r"add \(reward TERM\)"):
        parse_spec(REWARD.replace("(reward (ite (< (abs x) 0.5) 1 0))", ""), "plant.rlspec")
