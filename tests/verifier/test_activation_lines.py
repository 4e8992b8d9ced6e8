"""Each activation's lines and image, against mpmath and dense samples."""

import mpmath as mp
import numpy as np
import pytest

from reinproof_verify.bounds import activations
from reinproof_verify.bounds.functions import SMOOTH

EXACT = {
    "relu": lambda x: max(x, 0),
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "exp": mp.exp,
    "tanh": mp.tanh,
    "sin": mp.sin,
    "cos": mp.cos,
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "gelu": lambda x: x * mp.ncdf(x),
    "gelu_tanh": lambda x: x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))) / 2,
    "mish": lambda x: x * mp.tanh(mp.log1p(mp.exp(x))),
}
GATED = ["silu", "gelu", "gelu_tanh", "mish"]
ENDS = np.array(
    [1e-30, 1e-7, 0.7518, 1.2785, 1.41421, 2.39936, np.pi / 2, 10, 47, 60, 1e4, 2**30, 1e12, 1e30]
)


@pytest.fixture(autouse=True)
def quiet_and_precise():
    with np.errstate(all="ignore"), mp.workdps(50):
        yield


def intervals(function, ends, generator, count):
    lower, upper = np.sort(generator.choice(ends, (2, count)), axis=0)
    if function in ("rsqrt", "reciprocal"):
        sign = generator.choice([1, -1 if function == "reciprocal" else 1], count)
        return np.sort(sign * np.abs([lower, upper]), axis=0)
    return np.minimum([lower, upper], 80) if function == "exp" else (lower, upper)


@pytest.mark.parametrize("function", EXACT)
def test_lines_hold_on_huge_and_tiny_intervals(function):
    generator, ends = np.random.default_rng(0), np.concatenate([ENDS, -ENDS])
    lower, upper = intervals(function, ends, generator, 60)
    lines = activations.lines(function, lower, upper, np.zeros(()), generator.integers(-200, 251, 60))
    least, greatest = activations.image(function, lower, upper)
    exact = {x: EXACT[function](mp.mpf(x)) for x in {*ends, 80.0} if x > 0 or function != "rsqrt"}
    for low, high, bottom, top, *line in np.broadcast(lower, upper, least, greatest, *lines):
        below, below_offset, above, above_offset = map(mp.mpf, line)
        # Far less than the 2^-32 of both magnitudes, and the gated functions' 2^-40, that a node is allowed.
        slack = 2**-44 * (max(-bottom, top) + max(abs(below), abs(above)) * max(-low, high))
        slack += 2**-40 * (function in GATED)
        for x, y in exact.items():
            if low <= x <= high:
                assert bottom - slack <= y <= top + slack
                assert below * x + below_offset - slack <= y <= above * x + above_offset + slack


@pytest.mark.parametrize("function", EXACT)
def test_every_slope_gives_lines_that_touch_the_curve(function):
    generator = np.random.default_rng(1)
    ends = generator.uniform(0.3, 9 if function in ("sin", "cos") else 4, 50) * generator.choice([-1, 1], 50)
    lower, upper = intervals(function, ends, generator, 200)
    x = np.vstack([np.linspace(lower, upper, 1000), np.clip(0, lower, upper)])
    y = SMOOTH[function].value(x) if function in SMOOTH else x * (x > 0)
    np.testing.assert_allclose(y[0], [float(EXACT[function](mp.mpf(at))) for at in x[0]], rtol=1e-12)
    lines = activations.lines(function, lower, upper, np.zeros(()), generator.integers(-100, 251, 200))
    below = (y - lines.lower_slope * x - lines.lower_offset).min(axis=0)
    above = (lines.upper_slope * x + lines.upper_offset - y).min(axis=0)
    assert (np.minimum(below, above) > -1e-12).all()
    assert (np.maximum(below, above) < 1e-3).all()
    image = activations.image(function, lower, upper)
    np.testing.assert_allclose(image, [y.min(axis=0), y.max(axis=0)], atol=1e-3)
    if function in SMOOTH:
        slopes = SMOOTH[function].derivative(x)
        np.testing.assert_allclose(slopes[0, :5], [float(mp.diff(EXACT[function], at)) for at in x[0, :5]])
        found = SMOOTH[function].slope_range(lower, upper)
        np.testing.assert_allclose(found, [slopes.min(axis=0), slopes.max(axis=0)], atol=1e-3)


@pytest.mark.parametrize("function", GATED)
def test_a_gated_function_keeps_to_its_tolerance_at_every_turning_point(function):
    curve, generator = SMOOTH[function], np.random.default_rng(2)
    near = [point + generator.normal(0, 1e-3, 2000) for point in curve.inflections(None, None)]
    x = np.concatenate([*near, generator.uniform(-60, 60, 5000), generator.uniform(-4, 4, 5000)])
    slope = curve.derivative(x)
    for reach in 1e-3, 0.3, 30:
        least, greatest = curve.offsets(slope, x - reach, x + reach)
        assert (np.abs(np.clip(gap := curve.value(x) - slope * x, least, greatest) - gap) < 2**-40).all()


def test_a_turning_point_beyond_the_table_is_not_missed():
    _, top = SMOOTH["silu"].offsets(np.array([-1e-25]), np.array([-1e30]), np.array([-10.0]))
    assert top > -1e-18


@pytest.mark.parametrize("function", ["sin", "cos"])
def test_a_wave_far_from_zero_takes_every_value(function):
    lower = 10.0 ** np.arange(2, 37)
    np.testing.assert_allclose(activations.image(function, lower, 2 * lower), [[-1] * 35, [1] * 35])


def test_a_reciprocal_has_no_image_at_its_pole():
    least, _ = activations.image("reciprocal", np.array([-1.0, 0, -1, 1e-30]), np.array([1.0, 1, 0, 1]))
    assert np.isnan(least).tolist() == [True, True, True, False]


def test_a_step_is_settled_on_either_side_of_zero():
    lines = activations.lines("step", np.array([-1.0, -1, 0, 0]), np.array([0.0, 1, 1, 0]), np.zeros(()))
    assert np.array(lines).tolist() == [[0] * 4, [0, 0, 1, 0], [0] * 4, [0, 1, 1, 0]]


def test_a_product_lies_between_the_sums_of_its_pairs_lines():
    generator = np.random.default_rng(3)
    lower, upper = np.sort(generator.normal(size=(2, 100, 2)), axis=0)
    lines = activations.lines("product", lower, upper, np.zeros(()), generator.integers(-100, 251, (100, 2)))
    x = lower + (upper - lower) * generator.uniform(-1, 2, (200, 100, 2)).clip(0, 1)
    y = x.prod(axis=2)
    below = (y - (lines.lower_slope * x + lines.lower_offset).sum(axis=2)).min(axis=0)
    above = ((lines.upper_slope * x + lines.upper_offset).sum(axis=2) - y).min(axis=0)
    np.testing.assert_allclose([below, above], 0, atol=1e-12)
    image = np.sum(activations.image("product", lower, upper), axis=2)
    np.testing.assert_allclose(image, [y.min(axis=0), y.max(axis=0)])


def test_tanh_stays_between_its_lines_where_the_slope_is_below_float64s_precision():
    lines = activations.lines("tanh", np.array([-1e17]), np.array([1e17]), np.zeros(1))
    assert (lines.lower_offset, lines.upper_offset) == pytest.approx((-1, 1))
