"""Comparisons and Where: ties, branches that are not taken, and the functions that are really continuous."""

import numpy as np
import pytest
from onnx import TensorProto

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Network
from reinproof_spec.models import load_model
from testkit.models import Net, load
from tests.spec.models import blocks
from tests.spec.models.oracles import output_bounds, runtime_outputs
from tests.spec.models.test_activations import activations, graph_of


def other_of(n, x):
    return n.Gather(x, [1, 0], axis=1)


@pytest.mark.parametrize(
    ("written", "native"),
    [
        (lambda n, x: n.Where(n.Greater(x, 0.0), x, 0.0), lambda n, x: n.Relu(x)),
        (lambda n, x: n.Where(n.Less(x, 0.0), n.Mul(x, 0.1), x), lambda n, x: n.LeakyRelu(x, alpha=0.1)),
        (lambda n, x: n.Where(n.GreaterOrEqual(x, 0.0), x, n.Neg(x)), lambda n, x: n.Abs(x)),
        (lambda n, x: blocks.where_clip(n, x, None), lambda n, x: n.Clip(x, -0.5, 0.75)),
        (lambda n, x: blocks.where_elu(n, x, None), lambda n, x: n.Elu(x)),
        (lambda n, x: n.Where(n.Less(x, y := other_of(n, x)), x, y), lambda n, x: n.Min(other_of(n, x), x)),
    ],
)
@pytest.mark.parametrize("before", [lambda n, x: x, lambda n, x: n.dense(x, [[1, 2], [-1, 1]], [0, 1])])
def test_a_continuous_where_is_as_tight_as_its_operator(tmp_path, written, native, before):
    rng = np.random.default_rng(0)
    centers, radii = rng.normal(size=(40, 2)), rng.uniform(0, 2, (40, 2))
    ours, theirs = (graph_of(tmp_path, lambda n, x, f=f: f(n, before(n, x)), 2) for f in (written, native))
    (lower, upper), (least, greatest) = (output_bounds(graph, centers, radii) for graph in (ours, theirs))
    assert "step" not in activations(ours)
    assert (lower > least - 1e-5).all() and (upper < greatest + 1e-5).all()


@pytest.mark.parametrize("operator", ["Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"])
@pytest.mark.parametrize("fused", [False, True])
def test_a_tie_falls_as_in_onnxruntime_and_its_bound_covers_both_sides(tmp_path, operator, fused):
    def body(n, x):
        return n.Where(getattr(n, operator)(x if fused else n.Identity(x), 1.0), n.Add(x, 2.0), 0.0)

    graph, x = graph_of(tmp_path, body), np.array([[0.5], [1], [1.5]])
    expected, (lower, upper) = runtime_outputs(tmp_path / "net.onnx", x), output_bounds(graph, x, 0)
    assert load(tmp_path / "net.onnx").run_precisely(x).tolist() == expected.tolist()
    assert ((lower <= expected) & (expected <= upper)).all()
    assert (upper - lower > 1e-4).ravel().tolist() == [False, True, False]


def test_a_comparison_that_rounding_flips_is_covered(tmp_path):
    graph = graph_of(tmp_path, lambda n, x: n.Where(n.Greater(n.Add(x, 1000.0), 1000.0), 5.0, x))
    x = np.array([[1e-5]])
    lower, upper = output_bounds(graph, x, 0)
    assert lower <= runtime_outputs(tmp_path / "net.onnx", x) < 1 and upper >= 5


def test_a_branch_that_casts_to_float32_rounds(tmp_path):
    net = Net([1, 1])
    x = net.Max(net.Cast(net.Relu(net.input), to=TensorProto.DOUBLE), net.weight(0.1, np.float64))
    chosen = net.Where(net.Greater(x, net.weight(0, np.float64)), net.Cast(x, to=TensorProto.FLOAT), 0.0)
    lower, upper = output_bounds(load(path := net.save(tmp_path / "net.onnx", chosen)).graph(), [[-1]], 0)
    assert lower <= runtime_outputs(path, np.array([[-1]])) <= upper


def test_whole_numbers_tie_exactly(tmp_path):
    net = Net([1, 1], np.int64)
    graph = load(
        net.save(tmp_path / "net.onnx", net.Where(net.GreaterOrEqual(net.input, 3), 1.0, -1.0))
    ).graph()
    assert np.hstack(output_bounds(graph, [[2], [3]], 0)) == pytest.approx(np.array([[-1, -1], [1, 1]]))


def test_a_masked_score_leaves_the_others_tight(tmp_path):
    graph = graph_of(tmp_path, lambda n, x: n.Where(n.Greater(other_of(n, x), 0.0), x, -1e9), 2)
    lower, upper = output_bounds(graph, [[1, -1]], 0)
    assert np.vstack([lower, upper]) == pytest.approx(np.array([[-1e9, -1]] * 2))


def test_a_branch_that_overflows_only_where_it_is_not_taken_is_bounded(tmp_path):
    graph = graph_of(tmp_path, lambda n, x: blocks.where_elu(n, x, None))
    assert np.ravel(output_bounds(graph, [[0]], 1000, "ibp")) == pytest.approx([-1, 1000], abs=0.01)


def test_any_other_branch_that_may_be_nan_proves_nothing_and_still_runs(tmp_path):
    graph = graph_of(tmp_path, lambda n, x: n.Where(n.Greater(x, 0.0), n.Div(n.Sin(x), x), 1.0))
    lower, upper = output_bounds(graph, [[0], [1]], 0.1)
    assert np.isfinite(upper - lower).ravel().tolist() == [False, True]
    assert load(tmp_path / "net.onnx").run_precisely(np.array([[0.0], [1]])).ravel() == pytest.approx(
        [1, np.sin(1)]
    )


@pytest.mark.parametrize(
    "body", [lambda n, x: n.Sin(x), lambda n, x: n.Pow(x, 3.0), lambda n, x: n.Reciprocal(x)]
)
def test_format_1_gains_no_graph_form(tmp_path, body):
    graph_of(tmp_path, body)
    with pytest.raises(InputError, match="bound"):
        load_model(Network("net", "net.onnx", format_version=1), tmp_path / "net.onnx").graph()
