"""Whole checks, on loops whose answers have closed forms."""

import threading

import numpy as np
import pytest

from reinproof.backend import Run
from reinproof.reach.certification import Budget, ReachTask, certify
from reinproof.reach.grids import plan_families
from reinproof.reach.prover import Experience, Prover
from reinproof.reach.work import Dispatcher
from reinproof.workers import Workers
from reinproof_spec.executors import InProcess
from reinproof_spec.problem import load_problem
from testkit.equations import WALK, classic

FAR = "(declare-unsafe (> (abs x) 1))"
BRIEF = Budget(before_attacking=0.5, first_stage=1, stages=1, first_level=1, search=1, patience=2)
STAIRS = """(declare-state x Real []) (declare-action a Int [] 0 1) (starts (<= (abs x) 0.3))
(next x (+ x (ite (== a 1) 0.1 -0.1))) (observe x)"""
CLIMB = """(declare-state x Real []) (declare-action u Real []) (starts (and (>= x 0) (<= x 1)))
(next x (+ x u)) (terminates (>= x 5)) (observe x)"""
LINEAR = {
    "double integrator": ([[1, 0.4], [0, 1]], [[0.08], [0.4]], [[-2, -1.4]]),
    "two actions": ([[0.6, 0.4], [-0.4, 0.6]], [[1, 0], [0, 1]], [[-0.002, 0.001], [0, -0.002]]),
}


def prover_of(spec, radius, experience):
    run = Run(InProcess())
    return Prover(Dispatcher(ReachTask.inspect(load_problem(spec), run).loop, run), radius, experience)


def prove(spec, effort):
    """The prover alone, so that no attack can mask a false proof."""
    prover = prover_of(spec, spec.query.radius, Experience())
    prover.advance(effort)
    return prover.proof


def proves_only_the_first(spec, radius, false_radius):
    """The second try has the effort of the first, and starts from the way that won it."""
    experience = Experience()
    first = prover_of(spec, radius, experience)
    return first.advance(10) and not prover_of(spec, false_radius, experience).advance(min(first.spent, 0.6))


def query(horizon, radius="(radius 0)"):
    return f"(horizon {horizon}) (all-starts) {radius}"


def linear_plant(drift, inputs):
    rows = (
        " ".join(
            f"(* {weight} {name}[{j}])" for name, row in (("x", a), ("u", b)) for j, weight in enumerate(row)
        )
        for a, b in zip(drift, inputs, strict=True)
    )
    return f"""(declare-state x Real [2]) (declare-action u Real [{len(inputs[0])}])
    (starts (and (<= (abs x[0]) 0.1) (<= (abs x[1]) 0.1)))
    {" ".join(f"(next x[{i}] (+ {row}))" for i, row in enumerate(rows))} (observe x)"""


def true_radius(drift, inputs, gain, steps):
    """The worst x[0] is the start's share, plus the radius times the l1 norm of the impulse response."""
    push = np.array(inputs) @ gain
    powers = np.array([np.linalg.matrix_power(drift + push, t) for t in range(steps + 1)])
    responses = np.abs(powers[:-1] @ push)[:, 0].sum(axis=1).cumsum()
    return ((1 - 0.1 * np.abs(powers[1:, 0]).sum(axis=1)) / responses).min()


@pytest.mark.parametrize("horizon", [40, "unbounded"])
@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_loop_is_proved_close_to_its_true_radius_and_not_beyond(linear, name, horizon):
    drift, inputs, gain = LINEAR[name]
    spec = linear(gain, linear_plant(drift, inputs), "(declare-unsafe (> (abs x[0]) 1))", query(horizon))
    truth = true_radius(drift, inputs, gain, 40 if horizon == 40 else 500)
    assert proves_only_the_first(spec, 0.98 * truth, 1.001 * truth)


@pytest.mark.parametrize("horizon", [12, "unbounded"])
def test_the_search_brackets_the_true_radius(linear, horizon):
    """x tends to the radius itself."""
    spec = linear([[-0.5]], WALK, FAR, query(horizon, "(radius 0.1) (search-up-to 5)"))
    claim = certify(load_problem(spec), Run(InProcess()), BRIEF).claim
    assert claim.verdict == "certified"
    assert 0.95 < claim.radius < 1 < claim.attack_radius


def test_a_violated_spec_still_gets_its_radius(linear):
    spec = linear([[-0.5]], WALK, FAR, query(12, "(radius 2) (search-up-to 5)"))
    finding = certify(load_problem(spec), Run(InProcess()), BRIEF)
    assert finding.claim.verdict == "violated"
    assert 0.95 < finding.claim.radius < 1 < finding.claim.attack_radius <= 2
    assert len(finding.evidence["attack.frame"]) == len(finding.evidence["attack.action"]) > 0


@pytest.mark.parametrize("horizon", [300, "unbounded"])
def test_discrete_actions_chatter_within_a_step_of_the_radius(linear, horizon):
    """The last step outwards starts from the radius."""
    spec = linear([[1], [-1]], STAIRS, FAR, query(horizon), action="argmax")
    assert proves_only_the_first(spec, 0.88, 0.901)


def bang_bang(linear, horizon):
    plant = """(declare-state x Real []) (declare-state v Real []) (declare-action a Int [] 0 1)
    (starts (and (<= (abs x) 0.3) (<= (abs v) 0.1)))
    (next x (+ x (* 0.1 v))) (next v (+ v (ite (== a 1) 0.1 -0.1))) (observe x v)"""
    return linear([[1, 1], [-1, -1]], plant, FAR, query(horizon, "(radius 0.1)"), action="argmax")


def test_bang_bang_control_holds_a_double_integrator_for_ever(linear):
    proof = prove(bang_bang(linear, "unbounded"), effort=5)
    assert proof.share == 1
    assert proof.is_lasting


def test_a_near_horizon_gets_the_lasting_cells_of_an_unbounded_one(linear):
    def lasting_grids(horizon):
        loop = ReachTask.inspect(load_problem(bang_bang(linear, horizon)), Run(InProcess())).loop
        families, _ = plan_families(loop, 0.1)
        return [family.whole.basis.tolist() for family in families if family.lasting_from]

    assert lasting_grids(5) == lasting_grids("unbounded") != []


@pytest.mark.parametrize("horizon", [3, "unbounded"])
@pytest.mark.parametrize(
    "fault", ["(ite (< (abs (- x 0.0371)) 1e-7) 5 0)", "(max 0 (- 5 (* 5e7 (abs (- x 0.0371)))))"]
)
def test_a_fault_in_a_millionth_of_the_starts_is_never_proved(linear, horizon, fault):
    plant = WALK.replace("(+ x u)", f"(+ x u {fault})")
    share = prove(linear([[-1]], plant, FAR, query(horizon)), effort=0.5).share
    assert share < 1 - 7e-7
    assert horizon == "unbounded" or share > 0.99999


@pytest.mark.parametrize(
    "term", ["(/ 0 x)", "(* 0 (sqrt (- (abs x) 1e-9)))", "(* 0 (exp (/ 1e-6 (+ (abs x) 1e-9))))"]
)
def test_an_undefined_step_is_never_proved(linear, term):
    spec = linear([[-0.5]], WALK.replace("(+ x u)", f"(+ x u {term})"), FAR, query(1))
    assert prove(spec, effort=0.2).share < 1


def test_a_plant_that_overflows_without_its_policy_is_proved(linear):
    plant = WALK.replace("(+ x u)", "(+ (* x x x) u)")
    assert prove(linear([[-0.5]], plant, FAR, query(10)), effort=0.2).share == 1


def test_a_policy_that_may_overflow_is_never_proved(linear):
    plant = WALK.replace("(+ x u)", "(* 0 u)").replace("0.1", "1000")
    assert prove(linear([[1e36]], plant, "(declare-unsafe (> x 2000))", query(1)), effort=0.2).share < 0.02


@pytest.mark.parametrize(
    ("requirement", "horizon", "more", "holds"),
    [
        ("(declare-goal (>= x 5))", 6, "", True),
        ("(declare-goal terminated)", 6, "", True),
        ("(declare-goal (> x 4.5))", 6, "", True),
        ("(declare-goal (>= x 5))", 4, "", False),
        ("(declare-goal (>= x 5.5))", 9, "", False),
        ("(declare-goal (>= x 5)) (declare-unsafe (> x 5.9))", 9, "", False),
        ("(declare-unsafe (> x 7))", 9, "", False),
        ("(declare-unsafe (> x 7))", 4, "", True),
        ("(declare-unsafe (> x 7))", 9, "(allow-termination)", True),
        ("(declare-unsafe (> x 7))", "unbounded", "(allow-termination)", True),
        ("(declare-unsafe (and (>= step 2) (< x 2)))", 3, "", True),
        ("(declare-unsafe (and (>= step 1) (< x 2)))", 3, "", False),
    ],
)
def test_goals_ends_and_steps(linear, requirement, horizon, more, holds):
    """x starts in [0, 1] and climbs by 1.01 a step."""
    spec = linear([[0]], CLIMB, requirement, f"{query(horizon)} {more}", bias=[1.01])
    assert (prove(spec, effort=0.3).share == 1) == holds


@pytest.mark.parametrize(("step", "holds"), [(8, True), (6, False)])
def test_a_requirement_from_some_step_on_holds_for_ever(linear, step, holds):
    unsafe = f"(declare-unsafe (and (>= step {step}) (> (abs x) 0.001)))"
    assert (prove(linear([[-0.5]], WALK, unsafe, query("unbounded")), effort=1).share == 1) == holds


def test_a_late_requirement_is_not_forgotten_by_a_cycle(linear):
    unsafe = "(declare-unsafe (and (== step 100000) (< x 1)))"
    assert prove(linear([[-0.5]], WALK, unsafe, query("unbounded")), effort=0.3).share < 1


@pytest.mark.parametrize(("size", "holds"), [(0.29, True), (0.31, False)])
def test_disturbances_add_to_sensor_errors(linear, size, holds):
    """x tends to the radius plus twice the disturbance."""
    plant = f"(declare-disturbance w Real [] {-size} 0.1) " + WALK.replace("(+ x u)", "(+ x u w)")
    spec = linear([[-0.5]], plant, FAR, query(30, "(radius [0.4])"))
    assert (prove(spec, effort=0.2).share == 1) == holds


@pytest.mark.parametrize(("attacker", "holds"), [("linf per-step clipped", True), ("linf per-step", False)])
def test_a_clipped_attacker_stays_in_the_observation_space(linear, attacker, holds):
    """Only a speed above its limit of 0.07 would make the car push right."""
    unsafe, plant = "(declare-unsafe (> S[1] 0.0005))", classic("MountainCar-v0")
    weight, more = [[0, 0], [0, 0], [0, 1]], query(1, "(radius [0, 0.5])")
    spec = linear(weight, plant, unsafe, more, bias=[0.08, 0, 0], action="argmax", attacker=attacker)
    assert (prove(spec, effort=0.2).share == 1) == holds


def test_a_stopped_run_reports_the_share_that_it_proved(linear):
    plant = WALK.replace("(+ x u)", "(+ x u (ite (> x 0.05) 5 0))")
    stop = threading.Event()
    run = Run(InProcess(), interrupted=stop, progress=lambda _, sets, __: sets > 20 and stop.set())
    claim = certify(load_problem(linear([[-1]], plant, FAR, query(3))), run).claim
    assert (claim.verdict, claim.radius) == ("unknown", None)
    assert 0.7 < claim.bound <= 0.75


def test_the_evidence_is_the_same_for_any_number_of_workers(linear):
    problem = load_problem(
        linear([[1], [-1]], STAIRS, FAR, query("unbounded", "(radius 0.88)"), action="argmax")
    )
    found = []
    for count in (1, 2):
        with Workers(count) as workers:
            found.append(certify(problem, Run(workers), Budget(before_attacking=10)))
    assert found[0].claim.verdict == "certified"
    assert found[0].evidence.keys() == found[1].evidence.keys()
    assert all(np.array_equal(column, found[1].evidence[name]) for name, column in found[0].evidence.items())
