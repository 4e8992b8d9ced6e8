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
}


@pytest.mark.parametrize("name", RELAXATIONS)
@given(start=st.floats(-6, 6), width=st.floats(0, 12), alpha=st.none() | st.floats(0, 1))
def test_lines_enclose_the_function_and_touch_it(name, start, width, alpha):
    start = abs(start) + 0.05 if name == "rsqrt" else start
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
    assert (bottom.item(), top.item()) == pytest.approx((y.min().item(), y.max().item()))


@pytest.mark.parametrize(("end", "dtype"), [(1e17, torch.float64), (1e9, torch.float32)])
def test_tanh_stays_between_its_lines_where_the_slope_is_below_the_precision(end, dtype):
    lines = RELAXATIONS["tanh"].lines(*torch.tensor([[-end], [end]], dtype=dtype))
    assert (lines.lower_offset.item(), lines.upper_offset.item()) == pytest.approx((-1, 1))
