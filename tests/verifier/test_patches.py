"""Bounds on images equal those of the same graph with plain dense matrices, and hold in onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest

from reinproof_spec.graph.matrices import apply, shape_of
from reinproof_spec.graph.nodes import Affine, Dense, Graph
from reinproof_verify.bounds import layers, relaxation
from reinproof_verify.bounds.regions import Ball, Regions
from testkit.models import Net, load

SHAPE = (2, 11, 10)


def residual(net, convolve):
    scaled = net.Mul(net.input, np.array([0.5, 2.0]).reshape(1, 2, 1, 1))
    x = net.Relu(convolve(scaled, 3, 2, pads=[1] * 4))
    x = net.Relu(net.Add(x, convolve(net.Relu(convolve(x, 3, 3, pads=[1] * 4)), 3, 3, pads=[1] * 4)))
    down = convolve(net.Relu(convolve(x, 4, 3, pads=[1] * 4, strides=[2, 2])), 4, 4, pads=[1] * 4)
    return net.Relu(net.Add(down, convolve(x, 4, 3, (1, 1), strides=[2, 2]))), 4 * 6 * 5


def uneven(net, convolve):
    x = convolve(net.input, 4, 1, (2, 3), group=2, pads=[2, 0, 1, 3], dilations=[2, 1])
    x = net.Tanh(convolve(x, 4, 4, (2, 1), strides=[3, 2], pads=[0, 1, 0, 0]))
    return net.Relu(convolve(x, 2, 2, (1, 2), group=2, strides=[2, 3])), 2 * 2 * 2


def pooled(net, convolve):
    x = net.Relu(convolve(net.input, 3, 2, pads=[1] * 4))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    return net.Relu(convolve(x, 2, 3, (1, 2))), 2 * 5 * 4


def misaligned(net, convolve):
    x = net.Relu(convolve(net.input, 2, 2, (2, 1)))
    strided, wide = convolve(x, 2, 2, (1, 1), strides=[2, 2]), convolve(x, 2, 2, (2, 2), dilations=[5, 5])
    turned = net.Transpose(convolve(x, 2, 2, (2, 2), strides=[2, 2]), perm=[0, 1, 3, 2])
    return net.Relu(net.Sum(strided, wide, turned)), 2 * 5 * 5


def with_dense_maps(graph):
    def dense(node):
        terms = tuple((at, Dense(apply(each, np.eye(shape_of(each)[1])).T)) for at, each in node.terms)
        return replace(node, terms=terms)

    return Graph(tuple(dense(node) if isinstance(node, Affine) else node for node in graph.nodes))


@pytest.mark.parametrize("body", [residual, uneven, pooled, misaligned])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_patches_give_the_bounds_of_dense_matrices(tmp_path, monkeypatch, body, norm):
    generator, net, size = np.random.default_rng(0), Net([1, *SHAPE]), np.prod(SHAPE)

    def convolve(x, outputs, inputs, kernel=(3, 3), **attributes):
        weight = generator.normal(0, 0.4, (outputs, inputs, *kernel))
        return net.Conv(x, weight, generator.normal(0, 0.2, outputs), **attributes)

    x, count = body(net, convolve)
    x = net.Relu(net.dense(net.Flatten(x), generator.normal(0, 0.2, (5, count)), np.zeros(5)))
    model = load(net.save(tmp_path / "m.onnx", net.dense(x, generator.normal(size=(2, 5)), np.zeros(2))))
    center = np.float64(np.float32(generator.normal(size=(2, size))))
    ball = Ball(center, np.full(2, 0.05), np.eye(2).repeat(size // 2, axis=0)) if norm == "l2" else None
    regions, rows = Regions(center - 0.05, center + 0.05, ball), np.array([[1.0, -1], [1, -1]])

    with np.errstate(all="ignore"):
        found = relaxation.Relaxation(layers.Layers(model.graph()), regions, True)
        # The plainest path: no sparse matrices, and no fused or shortened steps.
        monkeypatch.setattr(layers, "_ALWAYS_DENSE", np.inf)
        monkeypatch.setattr(
            relaxation.Relaxation, "_shorten", lambda self, at, step: self._short.update({at: step})
        )
        plain = relaxation.Relaxation(layers.Layers(with_dense_maps(model.graph())), regions, True)
    for index, interval in plain.intervals.items():
        np.testing.assert_allclose(found.intervals[index], interval, atol=1e-11)
    least = found.least(rows, np.arange(2))
    np.testing.assert_allclose(least, plain.least(rows, np.arange(2)), atol=1e-11)
    moves = np.sign(generator.normal(size=(2, size))) * (0.004 if ball else 0.049)
    assert (least <= model.run(center + moves) @ rows[0]).all()
