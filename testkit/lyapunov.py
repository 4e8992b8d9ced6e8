"""A small Lyapunov decrease condition, as an ONNX model."""

import numpy as np

from testkit.models import Net

STEP = 0.01


def write_decrease(path, states, *, is_linear=False):
    """The outputs are V(x) - V(x') and V(x), for a quadratic V and one step x' of a damped system."""
    rng, net, zeros = np.random.default_rng(0), Net([1, states]), np.zeros(states)
    root, spin = np.eye(states) + rng.normal(size=(states, states)) / 3, rng.normal(size=(states, states))
    metric = root.T @ root
    rates = np.linalg.solve(metric, spin - spin.T - np.eye(states))
    change = net.dense(net.input, STEP * rates, zeros)
    if not is_linear:
        push = net.Mul(net.Relu(net.dense(net.input, spin, zeros)), net.Sin(net.input))
        change = net.Add(change, net.Mul(push, STEP / 8))

    def energy(x):
        return net.dense(net.Mul(x, net.dense(x, metric, zeros)), np.ones((1, states)), [0])

    before, after = energy(net.input), energy(net.Add(net.input, change))
    return net.save(path, net.Concat(net.Sub(before, after), before, axis=1))
