"""A program's floats and intervals, against Python's own arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from reinproof_spec.dynamics.floats import run
from reinproof_spec.dynamics.intervals import enclose
from testkit.equations import WALK, spec_of

TERMS = {
    "(- x u 1)": lambda x, u: x - u - 1,
    "(* x x u)": lambda x, u: x * x * u,
    "(/ x (- u))": lambda x, u: x / -u,
    "(+ (sin x) (cos u))": lambda x, u: math.sin(x) + math.cos(u),
    "(tan x)": lambda x, u: math.tan(x),
    "(* (exp x) (tanh u))": lambda x, u: math.exp(x) * math.tanh(u),
    "(sqrt (abs x))": lambda x, u: math.sqrt(abs(x)),
    "(- (min x u 1) (max x u))": lambda x, u: min(x, u, 1) - max(x, u),
    "(clip x -1 0.1)": lambda x, u: min(max(x, -1), 0.1),
    "(ite (and (> x 0) (not (>= u 1))) (sqrt (abs x)) u)": lambda x, u: (
        math.sqrt(x) if x > 0 and u < 1 else u
    ),
    "(ite (or (<= x u) (== (min x 1) 1)) 1 2)": lambda x, u: 1 if x <= u or x >= 1 else 2,
    "(ite (!= (max x 0) 0) x u)": lambda x, u: x if x > 0 else u,
}


def program(term, precision="float64"):
    return spec_of(WALK.replace("(+ x u)", term) + f"(precision {precision})").environment.dynamics.step


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("width", [0, 0.01, 2])
def test_intervals_hold_the_exact_and_the_rounded_runs(term, precision, width):
    generator, step = np.random.default_rng(0), program(term, precision)
    points = generator.uniform(-3, 3, (300, 2)).astype(np.float32).astype(float)
    exact = np.array([[TERMS[term](*point)] for point in points])
    assert run(step, points) == pytest.approx(exact, rel=1e-15)
    below, above = width * generator.random((2, *points.shape))
    low, high = enclose(step, points - below, points + above)
    defined = ~np.isnan(low)
    assert defined.mean() > 0.02
    for values in (exact, run(step, points, precision)):
        assert ((low <= values) & (values <= high))[defined].all()
    if not width:
        assert np.median(high - low) < (1e-13 if precision == "float64" else 1e-4)


def test_the_allowance_covers_real_arithmetic_through_cancellation():
    point = np.array([[0.1, 1e9]])
    low, high = enclose(program("(- (+ x u) u)"), point, point)
    assert run(program("(- (+ x u) u)"), point)[0, 0] != 0.1
    assert Fraction(low[0, 0]) < Fraction(0.1) < Fraction(high[0, 0])


@pytest.mark.parametrize(
    "term",
    [
        "(/ 1 x)",
        "(/ 1 (/ 1 x))",
        "(min 0 (sqrt u))",
        "(tanh (exp (* -1000 u)))",
        "(clip (/ 1 x) -1 1)",
        "(ite (> (sqrt u) 0) 1 2)",
        "(ite (not (or true (< (/ 1 x) 0))) 1 2)",
    ],
)
def test_an_undefined_value_is_never_absorbed(term):
    point = np.array([[0.0, -1.0]])
    assert np.isnan([run(program(term), point), *enclose(program(term), point, point)]).all()


def test_ite_ignores_the_branch_that_it_does_not_choose():
    point, step = np.array([[0.0, -1.0]]), program("(ite (> u 0) (sqrt u) 5)")
    assert np.ravel([run(step, point), *enclose(step, point, point)]).tolist() == [5, 5, 5]
    assert np.isnan(enclose(step, point, point + 2)).all()
