"""The search for counterexamples, on loops whose least radius has a closed form, and on real policies."""

import math

import numpy as np
import pytest

from reinproof.reach.attack import find_counterexample
from reinproof_spec.language import parse_spec
from reinproof_spec.language.status import Status
from reinproof_spec.traces import replay_trace
from testkit.equations import WALK, classic, policy_of, spec_of
from testkit.models import write_mlp
from testkit.plants import plant_spec, read_plants

FAR = "(declare-unsafe (> (abs x) 1))"
PLANE = """(declare-state x Real []) (declare-state v Real []) (declare-action u Real [])
(starts (and (== x 0) (== v 0))) (observe x v)"""


def attack(spec, radius, *more, **options):
    """Whatever is found must replay."""
    policy = policy_of(spec)
    found = find_counterexample(spec, policy, radius, *more, **options)
    if found:
        again = replay_trace(spec, policy, found.trace)
        assert again.status == found.status
        assert again.status.is_failure
        assert again.radius <= found.radius <= radius
        assert np.array_equal(again.actions, found.actions)
    return found


@pytest.fixture
def loop(tmp_path):
    def loop(weight, plant, requirement, horizon, more="(radius 0)", bias=None, **options):
        model = write_mlp(tmp_path / "policy.onnx", [(weight, bias or np.zeros(len(weight)))])
        return spec_of(plant, requirement, f"(horizon {horizon}) (all-starts) {more}", model=model, **options)

    return loop


def test_the_least_radius_of_a_contraction(loop):
    """After three steps x is x0 / 8 + 7 r / 8."""
    spec, truth = loop([[-0.5]], WALK, FAR, 3), (1 - 0.1 / 8) / (7 / 8)
    assert attack(spec, 0.99 * truth) is None
    assert truth <= attack(spec, 5, 0).radius <= 1.04 * truth
    assert attack(spec, 5, 2).radius == 2


@pytest.mark.parametrize(("norm", "gain"), [("linf", 3 + 8), ("l2", math.hypot(3, 8))])
def test_each_sensor_has_its_own_error(loop, norm, gain):
    plant = f"{PLANE} (next x u) (next v 0)"
    spec = loop([[3, -4]], plant, FAR, 1, "(radius [1, 2])", attacker=f"{norm} per-step")
    assert 1 / gain <= attack(spec, 1, 0).radius <= 1.04 / gain


def test_the_gradient_finds_a_schedule_that_no_simple_law_follows(loop):
    """The push at step t counts with the sign of sin(t * t)."""
    plant = f"{PLANE} (next x (+ x (* u (sin (* v v))))) (next v (+ v 1))".replace(
        "(observe x v)", "(observe 0)"
    )
    truth = 1 / sum(abs(math.sin(t * t)) for t in range(40))
    assert attack(loop([[1]], plant, FAR, 40), 1.01 * truth).status == Status.UNSAFE


def test_disturbances_alone_can_break_it(loop):
    plant = WALK.replace("(+ x u)", "(+ x u w)") + "(declare-disturbance w Real [] -0.51 0.1)"
    found = attack(loop([[-0.5]], plant, FAR, 20), 0)
    assert (found.radius, found.states[-1, 0] < -1) == (0, True)


def test_a_drift_of_thousands_of_steps_beside_a_louder_wobble(loop):
    plant = f"{PLANE} (next x (+ x (* 0.001 u))) (next v (* 0.99 (- u x)))"
    requirement = "(declare-unsafe (or (> (abs x) 1) (> (abs v) 0.2)))"
    found = attack(loop([[1, 0]], plant, requirement, "unbounded"), 0.2)
    assert len(found.actions) == pytest.approx(1000 * math.log(6), rel=0.02)


def test_a_rare_start_is_found_from_a_suspect_box(loop):
    plant = WALK.replace("(+ x u)", "(ite (< (abs (- x 0.0123)) 1e-9) 2 0)")
    spec = loop([[0]], plant, FAR, 2)
    assert attack(spec, 0, patience=2) is None
    suspects = np.array([[-0.05], [0.01229999]]), np.array([[-0.04], [0.01230001]])
    assert attack(spec, 0, suspects=suspects).trace.start == pytest.approx([0.0123], abs=1e-9)


def test_early_ends_and_missed_goals_with_discrete_actions(loop):
    plant = """(declare-state x Real []) (declare-action a Int [] 0 1) (starts (and (>= x 0.25) (<= x 0.5)))
    (next x (+ x (- a 0.5))) (terminates (< x -1)) (observe x)"""

    def least(requirement, more=""):
        found = attack(loop([[0], [1]], plant, requirement, 6, f"(radius 0) {more}", action="argmax"), 1, 0)
        return found and (found.status, pytest.approx(found.radius, rel=0.04))

    assert least("(declare-unsafe (> x 9))") == (Status.ENDED_EARLY, 0.25)
    assert least("(declare-unsafe (> x 9))", "(allow-termination)") is None
    plant = plant.replace("(terminates (< x -1))", "")
    assert least("(declare-goal (> x 3))") == (Status.GOAL_MISSED, 0.25)


def test_an_unsafe_start_needs_no_step(loop):
    found = attack(loop([[0]], WALK, "(declare-unsafe (>= x 0.1))", 5), 1, 0)
    assert (found.radius, found.trace.frames.shape, found.trace.start.tolist()) == (0, (0, 1), [0.1])


def test_an_undefined_run_is_no_counterexample(loop):
    assert attack(loop([[0]], WALK.replace("(+ x u)", "(/ 1 u)"), FAR, 5), 0, patience=3) is None


def test_the_grid_of_actions_alone_is_no_counterexample(loop):
    """The output 0.0006 is rounded up to 1/1024."""
    plant = WALK.replace("(+ x u)", "u")
    spec = loop([[0]], plant, "(declare-unsafe (and (> step 0) (> x 0.0009)))", 1, bias=[0.0006])
    assert attack(spec, 0, patience=3) is None


def test_a_clipped_attacker_stays_in_the_observation_space(loop):
    """It coasts unless it is shown a speed above the greatest."""
    parts = classic("MountainCar-v0"), "(declare-unsafe (> S[0] -0.3))", 60
    weight, bias = [[0, 0], [0, 0], [0, 1]], [-1, 0.08, 0]

    def found(attacker):
        return attack(loop(weight, *parts, bias=bias, action="argmax", attacker=attacker), 1)

    assert found("linf per-step").status == Status.UNSAFE
    assert found("linf per-step clipped") is None


def test_a_start_stays_in_its_box_when_the_simulator_rounds_it(tmp_path):
    model = write_mlp(tmp_path / "policy.onnx", [(np.zeros((3, 6)), np.zeros(3))])
    box = " ".join(f"(<= (abs S[{i}]) 0.3)" for i in range(4))
    query = f"(horizon 1) (all-starts (and {box})) (radius 0)"
    spec = spec_of(
        classic("Acrobot-v1"), "(declare-unsafe (> S[0] 0.2999))", query, model=model, action="argmax"
    )
    assert 0.2999 < attack(spec, 0).states[0, 0] <= 0.3


def test_with_no_time_it_finds_nothing(loop):
    assert attack(loop([[-0.5]], WALK, FAR, 3), 5, seconds=0) is None


REAL = [
    ("MountainCar-v0", "policies/zoo_dqn_mountaincar", "argmax", "(declare-goal (>= S[0] 0.5))",
     "(horizon 200) (all-starts) (radius [0.003, 0.0003])", Status.GOAL_MISSED),
    ("MountainCarContinuous-v0", "control/verisig_mountaincar", "continuous", "(declare-goal (>= S[0] 0.45))",
     "(horizon 110) (all-starts) (radius 0)", Status.GOAL_MISSED),
    ("Pendulum-v1", "policies/zoo_sac_pendulum", "rescaled", "(declare-unsafe (> (abs S[0]) 0.5))",
     "(horizon unbounded) (all-starts (and (<= (abs S[0]) 0.1) (<= (abs S[1]) 0.2))) (radius 0.02)",
     Status.UNSAFE),
]  # fmt: skip


@pytest.mark.parametrize("row", REAL, ids=lambda row: row[1])
def test_known_failures_of_real_policies(real_data, row):
    env_id, model, action, requirement, query, status = row
    spec = spec_of(classic(env_id), requirement, query, model=real_data / f"{model}.onnx", action=action)
    assert attack(spec, spec.query.radius).status == status


@pytest.mark.parametrize("name", ["airplane", "double_pendulum_more", "single_pendulum"])
def test_published_verdicts(real_data, name):
    plant = read_plants(real_data / "control" / "plants.toml")[name]
    spec = parse_spec(plant_spec(name, plant, real_data / "control" / f"{name}.onnx"), "plant.rlspec")
    assert bool(attack(spec, 0)) == (plant["published"] == "fails")
