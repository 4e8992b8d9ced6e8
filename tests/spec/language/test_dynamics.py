"""`declare-dynamics` and `(all-starts)`: what they lower to, and what they refuse."""

import math
import re

import numpy as np
import pytest

from reinproof_spec.dynamics.floats import run
from reinproof_spec.dynamics.program import Box
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_spec.language.dynamics.predicates import lower_predicate
from reinproof_spec.language.spec import UNBOUNDED
from testkit.equations import WALK, classic, spec_of, spec_text
from testkit.folders import ROOT
from testkit.plants import plant_spec, read_plants

POLE = classic("CartPole-v1")
TILTED = "(declare-unsafe (> S[2] 0.2))"


def walk(old, new):
    assert old in WALK
    return WALK.replace(old, new)


def step(plant, *inputs):
    return run(spec_of(plant).environment.dynamics.step, np.array([inputs], float))[0].tolist()


def test_the_manuals_example_goes_to_reach():
    page = (ROOT / "docs" / "dynamics.md").read_text(encoding="utf-8")
    spec = parse_spec(re.search(r"```lisp\n(.*?)```", page, re.DOTALL)[1], "page.rlspec")
    assert (spec.backend, spec.query.horizon) == ("reach", UNBOUNDED)
    assert spec.query.starts.box == Box((-0.1, 0), (0.1, 0))
    assert [sensor.name for sensor in spec.environment.sensors] == ["x", "v"]


def test_every_next_reads_the_old_state_and_after_step_the_new():
    plant = """(declare-state x Real []) (declare-state M Real [1, 2]) (declare-action a Int [] -1 1)
    (declare-disturbance w Real [2] [0 1] [1 2]) (starts (and (== x 0) (== M[0, 0] 0) (== M[0, 1] 0)))
    (define twice (* 2 x)) (next x M[0, 1]) (next M[0, 0] (+ twice a w[1])) (next M[0, 1] x)
    (after-step M[0, 1] (+ M[0, 1] twice)) (observe M x)"""
    assert step(plant, 3, 5, 7, 0, 0.5, 1.5) == [7, 6 - 1 + 1.5, 3 + 14]


@pytest.mark.parametrize("substeps", [1, 4])
def test_rk4_is_the_fourth_order_taylor_step_of_a_linear_plant(substeps):
    plant = walk("(next x (+ x u))", f"(define f (+ x u)) (rate x f) (integrate rk4 0.5 {substeps})")
    gain = sum((0.5 / substeps) ** k / math.factorial(k) for k in range(5)) ** substeps
    assert step(plant, 2, 1) == pytest.approx([3 * gain - 1], rel=1e-14)


def test_a_chain_of_doublings_stays_as_short_as_its_text():
    chain = " ".join(f"(define d{i + 1} (/ (+ d{i} d{i}) 2))" for i in range(3000))
    plant = walk("(next x (+ x u))", f"(define d0 (+ x u)) {chain} (define unused (sin x)) (next x d3000)")
    assert len(spec_of(plant).environment.dynamics.step.instructions) == 2 + 2 * 3000
    assert step(plant, 2, 1) == [3]


def test_the_order_of_the_equations_does_not_change_the_question():
    head = "(declare-state x Real []) (declare-state v Real []) (declare-action u Real [])"
    forms = ["(starts (and (== x 0) (== v 0)))", "(next x (+ x v))", "(next v (* v u))", "(observe x)"]
    assert spec_of(head + "".join(forms)) == spec_of(head + "".join(reversed(forms)))
    assert spec_of(head + "".join(forms)) != spec_of(head + "".join(forms).replace("(+", "(-"))


@pytest.mark.parametrize(
    ("box", "low", "high"),
    [
        ("(and (<= -1 x) (and (>= 2 x) (<= x 3)))", -1, 2),
        ("(== x (- 2))", -2, -2),
        ("(< (abs x) 1)", -1 + 2**-53, 1 - 2**-53),
    ],
)
def test_boxes(box, low, high):
    starts = spec_of(WALK, query=f"(horizon 1) (all-starts {box}) (radius 0)").query.starts
    assert (starts.box, starts.is_reset) == (Box((low,), (high,)), False)


def test_predicates_reach_the_equations_through_their_sources():
    plant = """(declare-environment "Pendulum-v1" (declare-state spin Real [] "state.1")
    (declare-state seen Real [3] "observation"))"""
    spec = spec_of(plant, "(declare-unsafe (and (> spin 1) (< seen[0] 0) (>= step 2) (not terminated)))")
    rows = np.array([[3, 2, 2, 0], [0, 2, 2, 0], [3, 0, 2, 0], [3, 2, 1, 0], [3, 2, 2, 1]], float)
    assert run(lower_predicate(spec.query.unsafe, spec.environment), rows)[:, 0].tolist() == [1, 0, 0, 0, 0]


def query(text, plant=WALK, **options):
    return spec_text(plant, query=text, **options)


LONG_RATE = "(rate x (+ " + "(sin x) " * 100 + "))"
REFUSALS = [
    (spec_text(walk("(next x (+ x u))", "")), "(declare-state x", "x needs (next x TERM)"),
    (spec_text(WALK + "(next x 1)"), "(next x 1", "given twice"),
    (spec_text(WALK + "(next u 1)"), "u 1", "expected a declared state"),
    (spec_text(WALK + "(rate x 1)"), "(+ x u", "both next and rate"),
    (spec_text(walk("next", "rate")), "(declare-dynamics", "needs (integrate rk4"),
    (spec_text(WALK + "(integrate rk4 1 1)"), "(integrate", "nothing to integrate"),
    (spec_text(walk("next", "rate") + "(integrate euler 1 1)"), "euler", "expected a method"),
    (spec_text(walk("next", "rate") + "(integrate rk4 1 1001)"), "1001", "limit of 1,000"),
    (spec_text(walk("(next x (+ x u))", f"{LONG_RATE} (integrate rk4 1 1000)")), "(declare-dyn", "200,000"),
    (spec_text(WALK + "(declare-state big Real [1000])"), "[1000]", "limit of 1,000"),
    (spec_text(WALK + "(define a (+ a 1))"), "a 1", "not a declared state"),
    (spec_text(WALK + "(define x 1)"), "x 1", "declared twice"),
    (spec_text(WALK + "(define a[0] 1)"), "a[0]", "no index"),
    (spec_text(walk("(observe x)", "(define a u) (observe x a)")), "a)", "reads 'u', through 'a'"),
    (spec_text(walk("(observe x)", "(observe)")), "(observe", "list what the policy sees"),
    (spec_text(WALK + "(terminates (> u 0))"), "u 0", "only the state"),
    (spec_text(WALK + "(terminates x)"), "x))", "expected a truth value"),
    (spec_text(WALK + "(precision float16)"), "float16", "expected a precision"),
    (spec_text(walk("-10 10", "10 -10")), "10 -10", "LOW must be at most HIGH"),
    (spec_text(walk("-10 10", "[1 2] 10")), "[1 2]", "a list of 1"),
    (spec_text(walk("Real [] -10 10", "Int []")), "(declare-action", "FIRST is missing"),
    (spec_text(walk("Real [] -10 10", "Int [] 0 1.5")), "1.5", "whole number"),
    (spec_text(WALK + "(declare-action a Int [] 0 1)"), "(declare-action u", "the only action"),
    (spec_text(WALK + "(declare-disturbance w Real [])"), "(declare-disturbance", "LOW is missing"),
    (spec_text(walk("x Real []", 'x Real [] "x"')), '"x"', "no declare-environment"),
    (spec_text(walk("(+ x u)", "(clip x 1 -1)")), "1 -1", "LOW at most HIGH"),
    (spec_text(walk("(+ x u)", "(ite (> x 0) x true)")), "true", "expected a number"),
    (spec_text(WALK, attacker="linf per-step clipped"), "clipped", "no observation space"),
    (query("(horizon 1) (all-starts (> x 0)) (radius 0)"), "(> x 0", "x has no upper bound"),
    (query("(horizon 1) (all-starts (and (> x 0) (<= x 0))) (radius 0)"), "(and", "no start meets"),
    (query("(horizon 1) (all-starts (or (== x 0) (== x 1))) (radius 0)"), "(or", "must be a box"),
    (query("(horizon 1) (all-starts (<= (* x x) 1)) (radius 0)"), "(<= (*", "must be a box"),
    (query("(horizon 1) (all-starts (== step 0)) (radius 0)"), "step 0", "is not one"),
    (query("(horizon 1) (all-starts) (seeds 0) (radius 0)"), "(seeds", "give either"),
    (query("(horizon 1) (all-starts) (confidence 0.9) (radius 0)"), "(confidence", "samples nothing"),
    (query("(horizon unbounded) (seeds 0) (radius 0)"), "unbounded", "only certify-safety with (all-starts)"),
    (
        query("(horizon unbounded) (all-starts) (radius 0)", requirement="(declare-goal (> x 1))"),
        "(horizon",
        "a goal must be reached in time",
    ),
    (spec_text(WALK).replace("(network", "(gaussian-noise 1) (network"), "(gaussian", "no noise"),
    (spec_text(WALK, action="argmax (mask x)"), "(action argmax", "reads only the observation"),
    (spec_text(classic("Other-v0"), "(declare-unsafe (> S[0] 0))"), "(all-starts", "We ship those of"),
    (spec_text(classic("CartPole-v1", '(option "tau" 1)'), TILTED), "(option", "cannot follow"),
    (
        spec_text(POLE[:-1] + ' (declare-state f Real [] "force_mag"))', "(declare-unsafe (> f 1))"),
        "f 1",
        "say nothing about 'f'",
    ),
    (spec_text(f"{POLE} (declare-dynamics {WALK})", TILTED), "x Real", "has no state 'x'"),
    (
        spec_text(f"{POLE} (declare-dynamics (declare-state S Real [3]))"),
        "(declare-state S Real [3",
        "Real [4]",
    ),
    (spec_text(f"{POLE} (declare-dynamics {WALK} (reward 1))"), "(reward", "the simulator gives the rewards"),
]


@pytest.mark.parametrize(("text", "culprit", "message"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_a_fault_is_named_where_it_stands(text, culprit, message):
    with pytest.raises(InputError) as caught:
        parse_spec(text, "plant.rlspec")
    place = caught.value.place
    assert message in caught.value.message
    assert place.file == "plant.rlspec"
    assert place.source_line[place.column - 1 :].startswith(culprit)


def test_the_benchmark_plants_follow_their_python_rates(real_data):
    from scipy.integrate import solve_ivp

    for name, plant in read_plants(real_data / "control" / "plants.toml").items():
        dynamics = parse_spec(plant_spec(name, plant, real_data), "plant.rlspec").environment.dynamics
        start, action = np.mean(plant["start"], axis=1), np.linspace(0.1, 0.3, len(dynamics.actions))

        def rates(_, state, plant=plant, action=action):
            names = vars(math) | {
                f"{k}{i + 1}": v for k, x in (("x", state), ("u", action)) for i, v in enumerate(x)
            }
            for defined, text in plant.get("define", {}).items():
                names[defined] = eval(text, names)
            return [eval(text, names) for text in plant["rates"]]

        exact = solve_ivp(rates, (0, plant["period"]), start, rtol=1e-10, atol=1e-12).y[:, -1]
        inputs = np.concatenate([start, action, np.zeros(len(dynamics.disturbances))])
        assert run(dynamics.step, inputs[None])[0] == pytest.approx(exact, abs=5e-3), name
