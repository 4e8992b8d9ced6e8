import numpy as np
import pytest
import torch

from reinproof.bounds import Network, Property, Region
from reinproof.bounds.quadratic_form import QuadraticForms
from testkit import models as build
from testkit.lyapunov import write_decrease


def bounds_of(model, lower, upper, rows, weights):
    rows = torch.tensor(rows, dtype=torch.float64).expand(len(lower), -1, -1)
    prop = Property(Region.box(lower, upper), rows, torch.zeros_like(rows[..., 0]))
    weights = torch.tensor(weights, dtype=torch.float64).expand(len(lower), -1, -1)
    return QuadraticForms(Network.from_graph(model.graph()), prop).tangents(weights).bound.numpy()


def write_tangle(path, seed):
    """Squares and products of each other, with other activations between them."""
    net, layers = build.Net([1, 3]), iter(build.random_layers([3] * 6, seed))

    def mixed(x):
        return net.dense(x, *next(layers))

    first = net.Mul(net.Relu(mixed(net.input)), net.Sin(mixed(net.input)))
    second = mixed(net.Add(first, net.input))
    third = net.Mul(net.Tanh(mixed(net.Mul(second, second))), second)
    return net.save(path, mixed(net.Sub(third, net.Mul(first, first))))


@pytest.mark.parametrize("seed", range(4))
def test_no_output_of_onnxruntime_is_below_the_bound(tmp_path, seed):
    rng, model = np.random.default_rng(seed), build.load(write_tangle(tmp_path / "m.onnx", seed))
    lower = rng.uniform(-1, 1, (48, 3)).astype(np.float32)
    upper = lower + (rng.random((48, 3)) * np.repeat([0, 1e-2, 0.3, 1], 12)[:, None]).astype(np.float32)
    rows, weights = np.vstack([np.eye(3), -np.eye(3)]), np.vstack([np.eye(6), rng.random((2, 6))])
    bounds = bounds_of(model, lower.astype(float), upper.astype(float), rows, weights)

    points = (lower + (upper - lower) * rng.uniform(-0.3, 1.3, (400, 48, 3))).clip(lower, upper)
    least = (model.run(points.reshape(-1, 3)).reshape(400, 48, 3) @ (weights @ rows).T).min(0)
    assert (bounds <= least).all()
    assert (least - bounds)[:24].max() < 2e-3


def test_the_decrease_of_a_linear_system_is_bounded_by_its_least_value(tmp_path):
    """V(x) - V(x') is then a quadratic form, which is least in the middle of one face of this box."""
    model = build.load(write_decrease(tmp_path / "m.onnx", 2, is_linear=True))
    line = np.stack([np.full(2001, 0.5), np.linspace(-1, 1, 2001)], axis=1)
    values = model.run(line)[:, 0]
    assert 0 < values.argmin() < 2000
    (bound,) = bounds_of(model, np.array([[0.5, -1.0]]), np.array([[2.0, 1.0]]), [[1, 0]], [[1]])[0]
    assert values.min() - 1e-4 < bound <= values.min()


@pytest.mark.parametrize("ends", [(-1.0, 1.0), (1e-40, 2e-40), (np.nan, 1.0)])
def test_a_pole_or_an_overflow_gives_no_bound(tmp_path, ends):
    net = build.Net([1, 1])
    inverse = net.Reciprocal(net.input)
    model = build.load(net.save(tmp_path / "m.onnx", net.Mul(inverse, inverse)))
    assert bounds_of(model, *np.array(ends).reshape(2, 1, 1), [[1]], [[1]]).item() == -np.inf
