"""The allowances against onnxruntime, where rounding does its worst."""

import numpy as np
import pytest

from reinproof_spec.graph import evaluate, functions
from reinproof_spec.graph.rounding import UNDERFLOW
from testkit.models import Net, load
from testkit.policies import controller_of
from tests.spec.models.blocks import written_out_layer_norm
from tests.spec.models.oracles import LEVELS, output_bounds, runtime_outputs


def require_inside(path, inputs):
    """Returns how far onnxruntime strayed from the exact function, and the median width of the bounds."""
    graph = load(path).graph()
    lower, upper = output_bounds(graph, inputs, 0)
    outputs = np.array([runtime_outputs(path, inputs, level) for level in LEVELS])
    assert ((lower <= outputs) & (outputs <= upper)).all()
    return np.abs(outputs - evaluate(graph, inputs)).max(), np.median(upper - lower)


@pytest.mark.parametrize(
    ("operator", "exact", "absolute", "relative"),
    [
        ("Tanh", np.tanh, functions.TANH_ERROR, 0),
        ("Sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2, functions.TANH_ERROR / 2, 0),
        ("Exp", np.exp, UNDERFLOW, functions.EXP_ERROR),
        ("Elu", lambda x: np.where(x > 0, x, np.expm1(x)), functions.EXP_ERROR, 0),
    ],
)
def test_onnxruntimes_functions_use_under_half_of_their_allowance(
    tmp_path, operator, exact, absolute, relative
):
    sizes = np.arange(0, 0x7F800000, 9973, dtype=np.uint32).view(np.float32).astype(float)
    x = np.concatenate([-sizes, sizes[sizes < 85] if operator == "Exp" else sizes])
    net = Net([len(x)])
    [found] = runtime_outputs(net.save(tmp_path / "net.onnx", getattr(net, operator)(net.input)), x[None])
    with np.errstate(over="ignore"):
        assert (2 * np.abs(found - exact(x)) <= absolute + relative * np.abs(exact(x))).all()


def test_a_batch_norm_that_cancels_a_large_mean(tmp_path):
    net, rng = Net([1, 8, 2, 2]), np.random.default_rng(0)
    x = net.Conv(net.input, rng.normal(size=(8, 8, 1, 1)), np.full(8, 1e4))
    x = net.BatchNormalization(x, np.ones(8), np.zeros(8), np.full(8, 1e4), np.full(8, 1e-3))
    strayed, width = require_inside(net.save(tmp_path / "net.onnx", x), rng.normal(size=(8, 32)))
    assert strayed > 0.005 and width < 5


def test_a_bias_that_joins_a_long_sum_may_lose_every_term(tmp_path):
    net = Net([1, 1000])
    path = net.save(tmp_path / "net.onnx", net.Add(net.MatMul(net.input, np.ones((1000, 1))), [2.0**24]))
    lower, _ = output_bounds(load(path).graph(), np.ones((1, 1000)), 0)
    assert np.cumsum([2**24] + [1] * 1000, dtype=np.float32)[-1] == 2**24 >= lower


@pytest.mark.parametrize("offset", [0, 30, 1e3, 1e5])
@pytest.mark.parametrize("fused", [False, True])
def test_a_layer_norm_of_values_far_from_zero(tmp_path, fused, offset):
    net = Net([1, 4])
    x = (
        net.LayerNormalization(net.input, np.ones(4), np.ones(4))
        if fused
        else written_out_layer_norm(net, net.input, np.ones)
    )
    path, inputs = net.save(tmp_path / "net.onnx", x), offset + np.random.default_rng(0).normal(size=(50, 4))
    _, width = require_inside(path, inputs)
    assert offset > 30 or width < 0.02

    x = inputs.astype(np.float32)
    mean = x.mean(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        one_pass = (x - mean) / np.sqrt((x * x).mean(axis=1, keepdims=True) - mean * mean + 1e-5) + 1
    lower, upper = output_bounds(load(path).graph(), inputs, 0)
    assert (np.isinf(lower) | ((lower <= one_pass) & (one_pass <= upper))).all()


def test_the_inputs_own_rounding_and_underflow_are_covered(tmp_path):
    net = Net([1, 2])
    path = net.save(tmp_path / "net.onnx", net.Mul(net.Relu(net.Mul(net.input, [1.0, 1e-30])), [1.0, 1e30]))
    require_inside(path, np.array([[0.1, 1e-20], [1e-46, 1e-14]]))


@pytest.mark.parametrize(
    "body",
    [
        lambda n, x: n.Mul(n.Mul(x, 1e10), 1e-10),
        lambda n, x: n.MatMul(n.Mul(x, 1e-10), np.full((100, 2), 1e10)),
        lambda n, x: n.Gemm(x, np.full((100, 2), 1e10), alpha=1e-10),
        lambda n, x: n.ReduceMean(n.Mul(x, 9e6)),
    ],
)
def test_an_overflow_on_the_way_leaves_nothing_known(tmp_path, body):
    net = Net([1, 100])
    graph = load(net.save(tmp_path / "net.onnx", body(net, net.input))).graph()
    assert np.isinf(output_bounds(graph, np.full((1, 100), 1e30), 0)).all()


@pytest.mark.parametrize(
    "head",
    [
        lambda n, x: n.Softmax(x),
        lambda n, x: n.LogSoftmax(x),
        lambda n, x: n.Log(n.Softmax(x)),
        lambda n, x: n.ArgMax(n.Softmax(n.Sub(x, n.ReduceLogSumExp(x, axes=[1]))), axis=1),
    ],
)
def test_logits_that_round_to_a_tie_exclude_nothing(tmp_path, head):
    net = Net([1, 2])
    model = load(net.save(tmp_path / "net.onnx", head(net, net.input)))
    controller, logits = (
        controller_of([model.network], {"net": model}, (2,), 2),
        np.array([[0, 1e-8], [0, 1e-4]]),
    )
    lower, upper = output_bounds(controller.graph, logits, 0)
    assert [controller.act(row) for row in logits] == [0, 1]
    assert (upper[:, 0] < lower[:, 1]).tolist() == [False, True]
