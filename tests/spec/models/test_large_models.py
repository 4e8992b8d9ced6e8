"""Large weights are stored and passed on differently, and must mean what they did."""

import pickle

import numpy as np
import pytest

from reinproof_spec.graph import builder
from reinproof_spec.graph.evaluation import evaluate
from reinproof_spec.graph.matrices import as_matrix
from reinproof_spec.graph.nodes import Affine, Dense, Sparse
from reinproof_spec.models import loading
from testkit.models import Net, load


def mostly_zero(generator, inputs, outputs, choices):
    weight = np.zeros((inputs, outputs), np.float32)
    weight[generator.integers(inputs, size=outputs), range(outputs)] = generator.choice(choices, outputs)
    return weight


@pytest.mark.parametrize("seed", range(8))
def test_how_a_layer_is_stored_does_not_change_the_graph(tmp_path, monkeypatch, seed):
    generator, net, width = np.random.default_rng(seed), Net([1, 64]), 64
    value = net.input
    for _ in range(8):
        weight = mostly_zero(
            generator,
            width,
            width := generator.choice([40, 64, 200]),
            [[1], [0.01, 30], [-1, 2]][generator.integers(3)],
        )
        value = net.MatMul(value, weight)
        order, bias = generator.permutation(width), generator.normal(size=width).astype(np.float32)
        match generator.integers(5):
            case 0:
                value = net.Relu(net.Add(value, bias))
            case 1:
                value = net.Add(net.Mul(value, bias), net.Gather(value, order, axis=1))
            case 2:
                value = net.Gather(value, order, axis=1)
    path = net.save(tmp_path / "net.onnx", value)
    dense = load(path).graph()
    monkeypatch.setattr(builder, "_LARGE_LAYER", 1)
    stored = set()
    for old, new in zip(dense.nodes, load(path).graph().nodes, strict=True):
        assert (type(old), old.size) == (type(new), new.size)
        if isinstance(old, Affine):
            assert new.relative_error == old.relative_error
            assert new.absolute_error == pytest.approx(old.absolute_error, rel=1e-12, abs=0)
            assert np.allclose(new.bias, old.bias, rtol=1e-12)
            for (source, term), (new_source, new_term) in zip(old.terms, new.terms, strict=True):
                stored.add((type(term), type(new_term)))
                assert source == new_source and abs(as_matrix(term) - as_matrix(new_term)).max() < 1e-9
    assert (Dense, Sparse) in stored


def test_a_large_layer_loads_in_one_process_and_reaches_a_worker(tmp_path, monkeypatch):
    monkeypatch.delattr(loading, "try_within_limits")
    generator, net = np.random.default_rng(0), Net([1, 100])
    weight = mostly_zero(generator, 100, 8000, [-1, 0.5])
    model = load(net.save(tmp_path / "net.onnx", net.Relu(net.MatMul(net.input, weight))))
    rows = generator.normal(size=(3, 100)).astype(np.float32)
    expected, graph = np.maximum(rows @ weight, 0), model.graph()
    assert len(graph.nodes[1].terms[0][1].values) == 8000 and (evaluate(graph, rows) == expected).all()
    received = pickle.loads(pickle.dumps(model))
    assert vars(received)["_batching"].runnable and (received.run(rows) == expected).all()
