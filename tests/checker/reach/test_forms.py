"""Affine arithmetic, against the same programs run in floating point."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reinproof.reach.interpreter import Interpreter
from reinproof.reach.sets import Sets
from reinproof_spec.dynamics.floats import run
from testkit.equations import spec_of

UNARY = ["-", "abs", "sin", "cos", "tan", "exp", "tanh", "sqrt"]
BINARY = ["+", "-", "*", "/", "min", "max"]
TERMS = st.recursive(
    st.sampled_from(["x", "y", "x", "y", "0.3", "-2"]),
    lambda term: st.one_of(
        st.builds("({} {})".format, st.sampled_from(UNARY), term),
        st.builds("({} {} {})".format, st.sampled_from(BINARY), term, term),
        st.builds("(ite ({} {} y) {} {})".format, st.sampled_from(["<", ">=", "!="]), term, term, term),
    ),
    max_leaves=6,
)


def program_of(term, precision="float64"):
    plant = f"""(precision {precision}) (declare-state x Real []) (declare-state y Real [])
    (declare-action u Real []) (starts (and (== x 0) (== y 0))) (next x x) (next y y) (observe {term})"""
    return spec_of(plant).environment.dynamics.observe


def form_of(term, sets, precision="float64"):
    with np.errstate(all="ignore"):
        (form,) = Interpreter(program_of(term, precision))(sets.forms())
    return Sets.of_forms([form], sets.symbols, sets.count)


def box(*ranges):
    return Sets.of_boxes(*np.array(ranges, float).T[..., None])


def require_enclosed(term, precision):
    generator, count = np.random.default_rng(0), 60
    generators = generator.normal(size=(2, 3, count)) * np.geomspace(1e-9, 5, count)
    everywhere = np.full((2, count), np.inf)
    center = 2 * generator.normal(size=(2, count))
    sets = Sets(center, generators, np.abs(generators[:, 0]) / 9, -everywhere, everywhere)
    result = form_of(term, sets, precision)
    is_defined = ~np.isnan(result.lower[0])
    for _ in range(20):
        symbols = generator.normal(0, 2, (3, count)).clip(-1, 1)
        states = (
            center + (generators * symbols).sum(axis=1) + sets.error * generator.choice([-1, 1], (2, count))
        )
        found = run(program_of(term, precision), states.T, precision).T
        gap = np.abs(found - result.center - (result.generators * symbols).sum(axis=1))
        is_inside = (gap <= result.error) & (result.lower <= found) & (found <= result.upper)
        assert is_inside[0, is_defined].all()
    return is_defined


@pytest.mark.parametrize(
    "term", [*(f"({f} x)" for f in UNARY), *(f"({f} x y)" for f in BINARY), "(* x x)", "(ite (< x 0) y x)"]
)
def test_each_operator_encloses_its_values(term):
    assert require_enclosed(term, "float64").sum() > 15


@settings(max_examples=40)
@given(TERMS, st.sampled_from(["float64", "float32"]))
def test_any_term_encloses_its_values(term, precision):
    require_enclosed(term, precision)


def test_what_a_state_adds_it_can_cancel():
    result = form_of("(- (+ x y) x y)", box((-1, 1), (-1, 1)))
    assert result.radius < 1e-5


@pytest.mark.parametrize(
    "term", ["(/ y x)", "(sqrt x)", "(tan (* 2 x))", "(exp (* 1000 x))", "(sin (* 1e30 x))"]
)
def test_a_value_that_may_be_undefined_has_no_form(term):
    assert np.isnan(form_of(f"(min 1 {term})", box((-1, 1), (1, 2))).lower)


def test_a_branch_that_is_not_taken_may_be_undefined():
    assert form_of("(ite (> y 0) y (/ 1 x))", box((-1, 1), (1, 2))).upper == pytest.approx(2)


def test_a_norm_is_defined_at_zero():
    result = form_of("(sqrt (+ (* x x) (* y y)))", box((-1, 3), (-4, 1)))
    assert (result.lower, result.upper) == (0, pytest.approx(5))


def test_a_wide_clip_costs_nothing():
    assert form_of("(clip x -1e9 1e9)", box((-1, 1), (0, 0))).error < 1e-6
