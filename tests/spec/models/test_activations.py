"""Smooth functions: their allowances and lines against real runtimes, and the ways of writing them."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from reinproof import bounds
from reinproof_spec.graph import evaluate
from reinproof_spec.graph.evaluation import FUNCTIONS
from reinproof_spec.graph.nodes import Activation
from reinproof_spec.language.spec import Network
from reinproof_spec.models import load_model
from testkit.models import Net, load, random_layers
from tests.spec.models import blocks
from tests.spec.models.oracles import LEVELS, output_bounds, runtime_outputs


def tanh_gelu(x):
    return functional.gelu(x, approximate="tanh")


def silu(n, x):
    return n.Mul(x, n.Sigmoid(x))


# The function, its spelling in ONNX, and torch's own.
SPELLINGS = [
    ("sin", lambda n, x: n.Sin(x), torch.sin),
    ("cos", lambda n, x: n.Cos(x), torch.cos),
    ("cube", lambda n, x: n.Pow(x, 3.0), lambda x: x**3),
    ("reciprocal", lambda n, x: n.Reciprocal(x), torch.reciprocal),
    ("softplus", lambda n, x: n.Where(n.Greater(x, 20.0), x, n.Softplus(x)), functional.softplus),
    ("silu", silu, functional.silu),
    ("gelu", lambda n, x: n.Gelu(x), functional.gelu),
    ("gelu", lambda n, x: blocks.written_out_gelu(n, x, None), functional.gelu),
    ("gelu_tanh", lambda n, x: n.Gelu(x, approximate="tanh"), tanh_gelu),
    ("gelu_tanh", lambda n, x: blocks.written_out_tanh_gelu(n, x, None), tanh_gelu),
    ("mish", lambda n, x: n.Mish(x), functional.mish),
]


def model_of(body, size):
    net = Net([1, size], opset=20)
    return net.model(body(net, net.input)).SerializeToString()


def graph_of(folder, body, size=1):
    (folder / "net.onnx").write_bytes(model_of(body, size))
    return load(folder / "net.onnx").graph()


def activations(graph):
    return [node.function for node in graph.nodes if isinstance(node, Activation)]


@pytest.mark.parametrize(("function", "body", "in_torch"), SPELLINGS)
def test_runtimes_use_under_half_of_the_allowance(tmp_path, function, body, in_torch):
    [node] = [it for it in graph_of(tmp_path, body).nodes if isinstance(it, Activation)]
    sizes = np.arange(0x01000000, 0x7CF00000, 49999, dtype=np.uint32).view(np.float32).astype(float)
    x = np.concatenate([-sizes, sizes])
    found = [runtime_outputs(model_of(body, len(x)), x[None], level)[0] for level in (LEVELS[0], LEVELS[-1])]
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[function](x)
    allowed = node.relative_error * np.abs(exact) + node.absolute_error + node.argument_error * np.abs(x)
    errors = np.abs([*found, in_torch(torch.tensor(x).float()).numpy()] - exact)
    assert node.function == function and (2 * errors <= allowed)[:, np.abs(exact) < 1e37].all()


@pytest.mark.parametrize(("function", "body"), [spelling[:2] for spelling in SPELLINGS])
def test_onnxruntime_stays_between_the_lines(tmp_path, function, body):
    [node] = bounds.Network.from_graph(graph_of(tmp_path, body)).activations.values()
    model = model_of(body, 200 * 33)

    @settings(max_examples=5)
    @given(seed=st.integers(0, 2**32), alpha=st.none() | st.floats(0, 1))
    def check(seed, alpha):
        rng = np.random.default_rng(seed)
        start = rng.normal(size=200) * 10 ** rng.choice([-3.0, 0, 0, 0.5, 1, 2, 6, 9], 200)
        width = 10 ** rng.uniform(-8, 2, 200)
        x = (start + width * np.linspace(0, 1, 33)[:, None]).astype(np.float32)
        y = torch.tensor(runtime_outputs(model, x.reshape(1, -1)).reshape(x.shape))
        x = torch.tensor(x).double()
        least, greatest, _, error = node.enclose(x[0], x[-1])
        slope = None if alpha is None else torch.lerp(*node.relaxation.slope_range(x[0], x[-1]), alpha)
        lines = node.relaxation.lines(x[0], x[-1], slope).widened(error)
        below, above = lines.lower_slope * x + lines.lower_offset, lines.upper_slope * x + lines.upper_offset
        may_be_zero = (x[0] <= 0) & (x[-1] >= 0) & (function == "reciprocal")
        assert ((below.maximum(least) <= y) & (y <= above.minimum(greatest))).all(0).equal(~may_be_zero)

    check()


class Smooth(torch.nn.Module):
    def forward(self, x):
        x = functional.mish(functional.silu(tanh_gelu(functional.gelu(x))))
        x = functional.softplus(functional.softplus(x), beta=2)
        return x * functional.softplus(x).tanh()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [13, 20])
def test_what_torch_exports_is_one_activation_each(tmp_path, opset):
    x = torch.linspace(-5, 5, 9)[None]
    torch.onnx.export(Smooth(), (x,), tmp_path / "net.onnx", dynamo=False, opset_version=opset)
    graph = load(tmp_path / "net.onnx").graph()
    assert activations(graph) == ["gelu", "gelu_tanh", "silu", "mish", "softplus", "softplus", "mish"]
    assert evaluate(graph, x.numpy()) == pytest.approx(Smooth()(x.double()).numpy(), abs=1e-12)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda n, x: n.Mul(x, n.Mul(0.5, n.Add(n.Erf(n.Mul(x, 0.5**0.5)), 1.0))), ["gelu"]),
        (lambda n, x: n.Mul(n.Sigmoid(n.Mul(x, 1.702)), x), ["silu"]),
        (lambda n, x: blocks.torch_softplus(n, x, None), ["softplus"]),
        (lambda n, x: n.Mul(x, n.Tanh(n.Where(n.Greater(x, 20.0), x, n.Softplus(x)))), ["mish"]),
        (lambda n, x: n.Mul(x, n.Sigmoid(n.Add(x, 1e-3))), ["tanh", "product"]),
        (lambda n, x: n.Mul(x, n.Add(n.Tanh(n.Mul(x, 0.7978846)), 1.0)), ["tanh", "product"]),
        (lambda n, x: n.Add(silu(n, x), n.Sigmoid(x)), ["silu", "tanh"]),
    ],
)
def test_only_the_function_itself_is_recognised(tmp_path, body, expected):
    graph, x = graph_of(tmp_path, body), np.linspace(-9, 9, 19)[:, None]
    assert activations(graph) == expected
    assert evaluate(graph, x) == pytest.approx(runtime_outputs(tmp_path / "net.onnx", x), abs=1e-5)


@pytest.mark.parametrize("last", [0, -(2.0**24)])
def test_the_worst_order_of_a_long_sum_is_covered_and_little_more(tmp_path, last):
    """Added in order, every 1 is lost."""
    terms = np.array([[2.0**24, *[1] * 998, abs(last)]])
    weight = np.array([[1.0] * 999 + [-1]])
    graph = graph_of(tmp_path, lambda n, x: silu(n, n.dense(n.Relu(x), weight, [2000])), 1000)
    found = np.cumsum(terms * weight, dtype=np.float32)[-1] + 2000
    [[lower]], _ = output_bounds(graph, terms, 0)
    assert evaluate(graph, terms) - found == 998 and found - 100 < lower <= found


def test_a_locomotion_policy_is_five_times_narrower_at_a_point_than_in_format_1(tmp_path):
    """The usual sizes, with weights scaled so that format 1's bounds are about 0.02 wide."""
    *hidden, (weight, bias) = random_layers([48, 512, 256, 128, 12])
    net, inputs = Net([1, 48]), np.random.default_rng(0).normal(size=(1, 48))
    x = net.input
    for layer, offsets in hidden:
        x = silu(net, net.dense(x, 3 * layer, offsets))
    path = net.save(tmp_path / "net.onnx", net.Tanh(net.dense(x, weight / 20, bias)))
    widths, actions = [], runtime_outputs(path, inputs)
    for version in (1, 2):
        graph = load_model(Network("net", path.name, format_version=version), path).graph()
        lower, upper = output_bounds(graph, inputs, 0)
        assert ((lower <= actions) & (actions <= upper)).all()
        widths.append(np.median(upper - lower))
    assert 0.015 < widths[0] < 0.025 and 5 * widths[1] < widths[0]


@pytest.mark.parametrize(
    "module", [torch.nn.SiLU(), torch.nn.GELU(), torch.nn.GELU("tanh"), torch.nn.Mish(), torch.nn.Softplus()]
)
def test_a_module_can_be_trained_on_its_bounds(module):
    torch.manual_seed(0)
    modules, x = torch.nn.Sequential(torch.nn.Linear(3, 8), module, torch.nn.Linear(8, 1)), torch.randn(50, 3)
    network = bounds.Network.from_modules(modules, (3,))
    least = bounds.lower_bounds(network, bounds.Region.box(x - 1, x + 1), torch.ones(50, 1, 1))
    least.sum().backward()
    torch.testing.assert_close(network(x), modules(x))
    assert (least <= modules(x + torch.randn(20, 50, 3).sign())).all()
    assert 0 < modules[0].weight.grad.abs().sum() < torch.inf


def nearly_gelu(n, x, half=0.5, one=1.0, factor=0.7978846):
    cubic = n.Add(x, n.Mul(n.Pow(x, 3.0), 0.044715))
    return n.Mul(n.Mul(x, half), n.Add(n.Tanh(n.Mul(cubic, factor)), one))


def nearly_hard_swish(n, x):
    image = n.Conv(n.Reshape(n.Tile(x, [1, 16]), [1, 16, 7, 7]), np.eye(16).reshape(16, 16, 1, 1))
    return n.Gather(n.Mul(image, n.HardSigmoid(image, alpha=1 / 6 + 9e-7)), [0], axis=1)


@pytest.mark.parametrize(
    "body",
    [
        lambda n, x: nearly_gelu(n, x, factor=0.79788),
        lambda n, x: nearly_gelu(n, x, one=1.000008),
        lambda n, x: n.Mul(nearly_gelu(n, x, half=0.500004), 3.0),
        lambda n, x: n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.500004),
        nearly_hard_swish,
    ],
)
def test_a_constant_that_onnxruntime_corrects_is_covered_either_way(tmp_path, body):
    graph, x = graph_of(tmp_path, lambda n, x: n.Neg(body(n, x)), 49), np.linspace(-6, 6, 49)[None]
    lower, upper = output_bounds(graph, x, 0)
    found = np.vstack([runtime_outputs(tmp_path / "net.onnx", x, level) for level in LEVELS])
    assert ((lower <= found) & (found <= upper)).all() and (upper - lower).max() < 1e-3
