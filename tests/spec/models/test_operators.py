"""Every operator means what onnxruntime says, and onnxruntime never leaves the bounds."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reinproof_spec.graph import evaluate
from reinproof_spec.graph.nodes import Activation, Affine, Sparse
from reinproof_spec.models.lowering import RULES
from testkit.folders import ROOT
from testkit.models import Net, load
from tests.spec.models.blocks import BLOCKS, NEW_BLOCKS, OLD_BLOCKS, SHAPE, SIZE
from tests.spec.models.oracles import LEVELS, output_bounds, runtime_outputs

CASES = [(name, 17) for name in BLOCKS] + [(name, 9) for name in OLD_BLOCKS]
CASES += [(name, 21) for name in ("ReduceMax", "ReduceMean", "Sqrt", "Pad")] + [
    (name, 24) for name in NEW_BLOCKS
]
ROW_BY_ROW = {
    "GatherElements",
    "GatherND",
    "Gemm second",
    "Gemm third",
    "Gemm transposed",
    "LSTM sequence",
    "MatMul dot",
}


def require_inside(path, graph, centers, radius, rng):
    """Returns the widest bound."""
    points = np.concatenate([centers + radius * rng.choice([-1, 1], centers.shape) for _ in range(2)])
    outputs = np.array([runtime_outputs(path, points, level) for level in LEVELS])
    outputs = outputs.reshape(-1, len(centers), graph.output_size)
    for method in ("ibp", "crown"):
        lower, upper = output_bounds(graph, centers, radius, method)
        unknown = (lower == -np.inf) & (upper == np.inf)
        assert (unknown | ((lower <= outputs) & (outputs <= upper))).all()
    return (upper - lower).max()


def require_invariants(graph):
    assert isinstance(graph.nodes[-1], Affine)
    for position, node in enumerate(graph.nodes):
        if isinstance(node, Activation):
            assert node.source < position and isinstance(graph.nodes[node.source], Affine)
        for source, term in getattr(node, "terms", ()):
            assert source < position
            if isinstance(term, Sparse):
                assert term.shape == (node.size, graph.nodes[source].size)
                assert len(set(zip(term.rows, term.columns, strict=True))) == len(term.values)


@pytest.mark.parametrize(("name", "opset"), CASES)
def test_an_operator_runs_and_is_bounded_as_onnxruntime_runs_it(tmp_path, name, opset):
    rng = np.random.default_rng(0)
    net = Net(SHAPE, opset=opset)
    block = (OLD_BLOCKS if opset == 9 else BLOCKS | NEW_BLOCKS)[name]
    path = net.save(tmp_path / "net.onnx", block(net, net.input, lambda *shape: rng.normal(size=shape)))
    model, inputs = load(path), 2 * rng.normal(size=(3, SIZE))
    expected = pytest.approx(runtime_outputs(path, inputs), rel=1e-4, abs=1e-4)
    assert model.run(inputs) == expected
    assert (model.batched is None) == (name in ROW_BY_ROW)
    assert model.run_precisely(inputs) == expected
    assert evaluate(model.graph(), inputs) == expected
    require_invariants(model.graph())
    assert require_inside(path, model.graph(), inputs, 0, rng) < 0.01


def test_every_operator_has_a_block_and_a_place_in_the_manual():
    on_integers = ["OneHot"]  # tested as a whole policy, since a block takes real numbers
    assert {name.split()[0] for name in [*BLOCKS, *OLD_BLOCKS, *on_integers]} == set(RULES)
    manual = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    table = manual.split("## Operators")[1].split("\n## ")[0]
    assert set(RULES) <= set(re.findall(r"\w+", table))


@settings(max_examples=100)
@given(
    names=st.lists(st.sampled_from(sorted(BLOCKS)), min_size=1, max_size=4),
    seed=st.integers(0, 2**32),
    radius=st.sampled_from([0, 0, 1e-4, 0.1]),
    offset=st.sampled_from([0, 0, 100, 1e5]),
    spread=st.sampled_from([0, 0, 3]),
)
def test_onnxruntime_stays_inside_the_bounds(tmp_path_factory, names, seed, radius, offset, spread):
    """A large offset under weights that sum to nothing makes for heavy cancellation."""
    rng = np.random.default_rng(seed)

    def draw(*shape):
        weights = rng.normal(size=shape) * 10 ** rng.uniform(-spread, spread, shape)
        return weights - weights.mean(axis=-1, keepdims=True) if offset and shape[-1] > 2 else weights

    net = Net(SHAPE)
    x = net.input
    for name in names:
        if x != net.input:
            size = runtime_outputs(net.model(x).SerializeToString(), np.ones((1, SIZE))).size
            x = x if size == SIZE else net.MatMul(net.Flatten(x, axis=0), draw(size, SIZE))
            x = x if shape_of(net, x) == SHAPE else net.Reshape(x, SHAPE)
        x = BLOCKS[name](net, x, draw)
    path = net.save(tmp_path_factory.mktemp("random") / "net.onnx", x)
    graph = load(path).graph()
    require_invariants(graph)
    require_inside(path, graph, offset + rng.normal(size=(2, SIZE)), radius, rng)


def shape_of(net, x):
    return [dimension.dim_value for dimension in net.model(x).graph.output[0].type.tensor_type.shape.dim]
