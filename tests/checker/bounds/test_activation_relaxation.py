import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from reinproof.bounds.relaxations import RELAXATIONS

REFERENCES = {
    "relu": lambda x: x.clamp(min=0),
    "tanh": torch.tanh,
    "exp": torch.exp,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "cube": lambda x: x * x * x,
    "reciprocal": lambda x: 1 / x,
    "sin": torch.sin,
    "cos": torch.cos,
    "softplus": lambda x: x.exp().log1p(),
    "silu": lambda x: x / (1 + (-x).exp()),
    "gelu": lambda x: x * torch.special.ndtr(x),
    "gelu_tanh": lambda x: x * (1 + ((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)).tanh()) / 2,
    "mish": lambda x: x * x.exp().log1p().tanh(),
}
GATES = {
    "silu": lambda x: 1 / (1 + mpmath.exp(-x)),
    "gelu": mpmath.ncdf,
    "gelu_tanh": lambda x: (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3))) / 2,
    "mish": lambda x: mpmath.tanh(mpmath.log1p(mpmath.exp(x))),
}


@pytest.mark.parametrize("name", REFERENCES)
@given(start=st.floats(-6, 6), width=st.floats(0, 12), alpha=st.none() | st.floats(0, 1))
def test_lines_enclose_the_function_and_touch_it(name, start, width, alpha):
    start = abs(start) + 0.05 if name in ("rsqrt", "reciprocal") else start
    relaxation = RELAXATIONS[name]
    lower, upper = torch.tensor([[start], [start + width]], dtype=torch.float64)
    least, greatest = relaxation.slope_range(lower, upper)
    lines = relaxation.lines(lower, upper, None if alpha is None else least.lerp(greatest, alpha))

    x = torch.cat(
        [torch.linspace(start, start + width, 4001, dtype=torch.float64), (0 * lower).clamp(lower, upper)]
    )
    y = REFERENCES[name](x)
    scale = 1 + y.abs().max() + lines.lower_slope.abs() * x.abs().max()
    for gap in (
        y - lines.lower_slope * x - lines.lower_offset,
        lines.upper_slope * x + lines.upper_offset - y,
    ):
        assert -1e-13 <= gap.min() / scale <= 1e-3
    bottom, top = relaxation.image(lower, upper)
    assert (bottom.item(), top.item()) == pytest.approx((y.min().item(), y.max().item()), 1e-6, 2e-6)
    assert bottom - 1e-13 * scale <= y.min() and y.max() <= top + 1e-13 * scale


@pytest.mark.parametrize(("end", "dtype"), [(1e17, torch.float64), (1e9, torch.float32)])
def test_tanh_stays_between_its_lines_where_the_slope_is_below_the_precision(end, dtype):
    lines = RELAXATIONS["tanh"].lines(*torch.tensor([[-end], [end]], dtype=dtype))
    assert (lines.lower_offset.item(), lines.upper_offset.item()) == pytest.approx((-1, 1))


def test_every_relaxation_is_tested_here():
    assert set(RELAXATIONS) == {*REFERENCES, "step", "product"}


@pytest.mark.parametrize("name", REFERENCES)
def test_the_slope_range_is_that_of_the_function_and_float32_agrees(name):
    generator = torch.Generator().manual_seed(0)
    ends = (12 * torch.rand(2, 20, dtype=torch.float64, generator=generator) - 6).sort(0).values
    lower, upper = ends + (6.5 if name in ("rsqrt", "reciprocal") else 0)
    x = lower.lerp(upper, torch.linspace(0, 1, 2001, dtype=torch.float64)[:, None]).requires_grad_()
    [slopes], relaxation = torch.autograd.grad(REFERENCES[name](x).sum(), x), RELAXATIONS[name]
    torch.testing.assert_close(relaxation.derivative(x.detach()), slopes)
    torch.testing.assert_close(
        relaxation.slope_range(lower, upper), tuple(slopes.aminmax(dim=0)), atol=1e-4, rtol=0
    )
    rough = relaxation.lines(lower.float(), upper.float())
    torch.testing.assert_close(
        list(rough), [it.float() for it in relaxation.lines(lower, upper)], atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("name", GATES)
def test_a_gated_functions_offsets_are_as_exact_as_the_format_asks(name):
    """On a short interval around a point, the tangent there is one of the two lines of its slope."""
    relaxation = RELAXATIONS[name]
    beside_inflections = [
        point + side * 10**-k for point in relaxation.inflections for side in (-1, 1) for k in (2, 3)
    ]
    for x in [*beside_inflections, -30.1, -7.3, -3.1, -0.7, 0.3, 3.3, 8.7, 30.1]:
        with mpmath.workdps(30):
            slope = float(mpmath.diff(lambda x: x * GATES[name](x), x))
            offset = float(x * GATES[name](mpmath.mpf(x)) - mpmath.mpf(slope) * x)
        offsets = relaxation.candidates(
            *torch.tensor([[slope], [x - 9e-4], [x + 9e-4]], dtype=torch.float64)
        )[1]
        is_convex = relaxation.inflections[0] < x < relaxation.inflections[1]
        assert abs((offsets.min() if is_convex else offsets.max()) - offset) < 2**-40


@given(
    ends=st.lists(st.floats(-9, 9), min_size=4, max_size=4),
    alpha=st.none() | st.tuples(*[st.floats(0, 1)] * 2),
)
def test_a_products_planes_enclose_it_and_touch_it(ends, alpha):
    lower, upper = torch.tensor(ends, dtype=torch.float64).reshape(2, 2).sort(0).values
    relaxation, fractions = RELAXATIONS["product"], torch.linspace(0, 1, 5, dtype=torch.float64)
    least, greatest = relaxation.slope_range(lower, upper)
    lines = relaxation.lines(lower, upper, alpha and least.lerp(greatest, least.new_tensor(alpha)))
    x = lower.lerp(upper, torch.cartesian_prod(fractions, fractions))
    below, above = (x @ slope + offset.sum() for slope, offset in (lines[:2], lines[2:]))
    assert [(x.prod(1) - below).min(), (above - x.prod(1)).min()] == pytest.approx([0, 0], abs=1e-12)
    assert [end.sum() for end in relaxation.image(lower, upper)] == pytest.approx(
        list(map(float, x.prod(1).aminmax()))
    )
    assert alpha or (above - below).max() == pytest.approx(float((upper - lower).prod()) / 2, abs=1e-12)


def test_a_split_at_zero_settles_a_step():
    lower, upper = torch.tensor([[-1.0, -1, 0, 1], [1, 0, 1, 2]])
    lines = RELAXATIONS["step"].lines(lower, upper)
    assert [side.tolist() for side in lines] == [[0] * 4, [0, 0, 1, 1], [0] * 4, [1, 0, 1, 1]]


def test_a_reciprocal_has_no_image_where_its_argument_may_be_zero():
    least, greatest = RELAXATIONS["reciprocal"].image(*torch.tensor([[-1.0, 0, -1, -2], [1, 1, 0, -1]]))
    assert (least + greatest).isnan().tolist() == [True, True, True, False]
