"""The compiled kernels against the torch reference, auto_LiRPA and onnxruntime."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from torch import nn

from reinproof.bounds import (
    Effort,
    Network,
    Property,
    Region,
    decide,
    estimate_bounds,
    interval_bounds,
    lower_bounds,
    stopping,
)
from reinproof.bounds.compiled import tables
from reinproof.bounds.propagation import Bounds
from reinproof.bounds.region import LinearForm
from reinproof.bounds.relaxations import RELAXATIONS
from reinproof_spec.graph import nodes
from testkit import models as build
from testkit.lirpa import Lirpa
from tests.checker.bounds.networks import dense, graph_of, mlp
from tests.spec.models.oracles import runtime_outputs

METHODS = ("ibp", "crown-ibp", "crown")
MEMBERS = 5


def affine(rng, size, *terms):
    bias = rng.normal(size=size) / 3
    return nodes.Affine(terms, bias, abs(bias), 1e-5, 1e-7)


def activation(source, function, size):
    return nodes.Activation(source, function, size, 1e-6, 2.0**-80 if function == "relu" else 1e-6)


def matrix(rng, height, width, density=1.0):
    return nodes.Dense(
        rng.normal(size=(height, width)) * (rng.random((height, width)) < density) / width**0.5
    )


def sparse(rng, height, width):
    rows, columns = np.nonzero(rng.random((height, width)) < 2 / width)  # some rows are empty
    return nodes.Sparse(rows, columns, rng.normal(size=len(rows)), (height, width))


def deep(rng):
    layers = [nodes.Input(6)]
    for size in (33, 50, 7, 64):
        layers.append(affine(rng, size, (len(layers) - 1, matrix(rng, size, layers[-1].size))))
        layers.append(activation(len(layers) - 1, "relu", size))
    return [*layers, affine(rng, 3, (8, matrix(rng, 3, 64)))]


def wide(rng):
    """More weights than the kernels read in one sweep."""
    hidden = affine(rng, 2100, (0, matrix(rng, 2100, 70)))
    return [nodes.Input(70), hidden, activation(1, "relu", 2100), affine(rng, 3, (2, matrix(rng, 3, 2100)))]


def tangled(rng):
    """Skips, a node that feeds two activations, one that nothing reads, and a source in two terms."""
    return [
        nodes.Input(6),
        affine(rng, 9, (0, matrix(rng, 9, 6))),
        affine(rng, 40, (1, sparse(rng, 40, 9)), (0, matrix(rng, 40, 6))),
        activation(2, "relu", 40),
        activation(2, "tanh", 40),
        affine(rng, 70, (3, matrix(rng, 70, 40, 0.04)), (4, sparse(rng, 70, 40)), (2, matrix(rng, 70, 40))),
        activation(5, "relu", 70),
        affine(rng, 2, (6, matrix(rng, 2, 70))),
        affine(rng, 5, (6, matrix(rng, 5, 70)), (5, sparse(rng, 5, 70))),
        activation(8, "square", 5),
        affine(rng, 3, (9, matrix(rng, 3, 5)), (0, matrix(rng, 3, 6)), (9, matrix(rng, 3, 5))),
    ]


def convolutional(rng):
    """Groups, strides, dilation, uneven padding and a residual addition."""

    def convolution(kernel, *geometry):
        return nodes.Convolution(rng.normal(size=kernel) / 3, *geometry)

    first = convolution((4, 1, 2, 3), (2, 7, 6), (4, 3, 7), (2, 1), (1, 2, 0, 1), (2, 1), 2)
    same = convolution((4, 4, 3, 3), (4, 3, 7), (4, 3, 7), (1, 1), (1, 1, 1, 1), (1, 1), 1)
    identity = nodes.Sparse(np.arange(84), np.arange(84), np.ones(84), (84, 84))
    return [
        nodes.Input(84),
        affine(rng, 84, (0, first)),
        activation(1, "relu", 84),
        affine(rng, 84, (2, same)),
        activation(3, "relu", 84),
        affine(rng, 84, (4, same), (2, identity)),
        activation(5, "relu", 84),
        affine(rng, 3, (6, matrix(rng, 3, 84))),
    ]


def question(shape, norm, has_cut):
    rng = np.random.default_rng(0)
    network = Network.from_graph(nodes.Graph(tuple(shape(rng))))
    centers, normals = torch.tensor(rng.normal(size=(2, MEMBERS, network.input_size)))
    scales = rng.choice([0, 0.5, 1], network.input_size, p=[0.2, 0.4, 0.4])
    radii = torch.tensor([0, 0.01, 0.1, 0.3, 1])
    region = Region.ball(centers, radii, norm, frames=2, scales=scales, floor=-1.0)
    normals[:, 1] = 0
    cut = LinearForm(normals, 0.2 * radii - (normals * centers).sum(1))
    rows = torch.tensor(rng.normal(size=(MEMBERS, 37, 3)))  # more than one tile holds
    return network, replace(region, cut=cut if has_cut else None), rows


SHAPES = pytest.mark.parametrize("shape", [deep, tangled, convolutional])


@SHAPES
@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("has_cut", [False, True])
def test_every_interval_line_and_bound_is_the_references(shape, norm, has_cut):
    network, region, rows = question(shape, norm, has_cut)
    first = Bounds(network, region, "crown")
    assumed = {
        index: (first.lower[index].lerp(first.upper[index], 0.1), torch.full_like(first.upper[index], np.inf))
        for index in list(network.pre_activations)[::2]
    }

    def everything(method, assumed, engine):
        bounds = Bounds(network, region, method, assumed, engine=engine)
        lines = [side for index in network.activations for side in bounds.lines(index)]
        minima = [bounds.minimum(rows)] + ([] if has_cut else [bounds._best_minimum(rows, "ibp")])
        return torch.cat(bounds.lower + bounds.upper + bounds.magnitude + lines + minima, dim=1)

    for case in (("crown", None), ("crown", assumed), ("crown-ibp", assumed)):
        ours, reference = everything(*case, "fastest"), everything(*case, "reference")
        torch.testing.assert_close(ours, reference, rtol=1e-9, atol=1e-9)


def test_a_wide_layer_gives_the_references_bounds():
    network, region, rows = question(wide, "linf", False)
    ours, reference = (Bounds(network, region, "crown", engine=it) for it in ("fastest", "reference"))
    torch.testing.assert_close(ours.minimum(rows), reference.minimum(rows), rtol=1e-9, atol=1e-9)


@SHAPES
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_result_does_not_depend_on_its_batch(shape, norm):
    network, region, rows = question(shape, norm, True)
    for bound, method in product((lower_bounds, estimate_bounds), METHODS):
        alone = [bound(network, region[at : at + 1], rows[at : at + 1], method) for at in range(MEMBERS)]
        assert torch.equal(bound(network, region, rows, method), torch.cat(alone))


@pytest.mark.parametrize("function", RELAXATIONS)
def test_every_activation_matches_the_reference_and_ignores_its_batch(function):
    rng, pairs = np.random.default_rng(0), np.tile(np.eye(3), 2)  # a product's pairs share their weights
    inner = replace(affine(rng, 6, (0, matrix(rng, 6, 4))), bias=rng.uniform(1, 3, 6))
    layers = nodes.Input(4), inner, activation(1, function, 6), affine(rng, 3, (2, nodes.Dense(pairs)))
    network = Network.from_graph(nodes.Graph(layers))
    region, rows = (
        Region.ball(rng.normal(size=(24, 4)), 0.2, "linf"),
        torch.tensor(rng.normal(size=(24, 2, 3))),
    )
    together = Bounds(network, region, "crown").minimum(rows)
    reference = Bounds(network, region, "crown", engine="reference").minimum(rows)
    torch.testing.assert_close(together, reference, rtol=1e-9, atol=1e-9, equal_nan=True)
    for bound in (lower_bounds, estimate_bounds):
        alone = [bound(network, region[at : at + 1], rows[at : at + 1]) for at in range(24)]
        assert torch.equal(bound(network, region, rows), torch.cat(alone))


@SHAPES
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_an_estimate_is_close_to_the_bound(shape, norm):
    network, region, rows = question(shape, norm, False)
    for method in METHODS:
        estimate = estimate_bounds(network, region, rows, method)
        assert estimate.dtype == torch.float32
        assert estimate == pytest.approx(lower_bounds(network, region, rows, method), rel=1e-4, abs=1e-4)


def test_nothing_that_proves_accepts_a_graph_in_float32():
    network, region, rows = question(deep, "linf", False)
    prop = Property(region, rows, torch.full(rows.shape[:2], -1e3).double())
    assert all(decision.refutation for decision in decide(network, prop, Effort()))
    rounded, single = network.as_float32, prop.to(torch.float32)
    for attempt in (
        lambda: lower_bounds(rounded, single.region, single.rows),
        lambda: interval_bounds(rounded, single.region),
        lambda: Bounds(rounded, single.region, "crown"),
        lambda: decide(rounded, single, Effort()),
    ):
        with pytest.raises(TypeError, match="only in float64"):
            attempt()


@pytest.mark.parametrize("method", METHODS)
def test_a_relu_that_is_off_keeps_its_allowance(method):
    """It may give 0.25, which the reader makes 2, and then rounds by up to a quarter."""
    relu = nodes.Activation(1, "relu", 1, 0.0, 0.25)
    graph = nodes.Graph((nodes.Input(1), dense(0, [[1]], [-5]), relu, dense(2, [[8]], [0], 0.25)))
    region, rows = Region.ball(np.zeros((1, 1)), 1.0, "linf"), torch.ones(1, 1, 1).double()
    assert -3.001 <= lower_bounds(Network.from_graph(graph), region, rows, method).item() <= -2.5


def test_a_long_bound_resumes_where_it_paused_and_can_be_stopped(monkeypatch):
    network = Network.from_graph(graph_of(mlp([4, 200, 200, 200, 2])))
    region, rows = Region.ball(torch.rand(60, 4).double(), 1.0, "linf"), torch.ones(60, 1, 2).double()
    pauses = []
    with monkeypatch.context() as patch:
        patch.setattr(tables, "leave_if_stopped", lambda: pauses.append(None))
        together = Bounds(network, region, "crown").minimum(rows)
    assert len(pauses) > 2
    alone = [Bounds(network, region[at : at + 1], "crown").minimum(rows[:1]) for at in range(60)]
    assert torch.equal(together, torch.cat(alone))

    monkeypatch.setattr(stopping, "_PATIENCE_SECONDS", 0)
    answers, finished = iter([False, True]), []
    with stopping.until(lambda: next(answers)):
        finished.append(Bounds(network, region, "crown"))
    assert not finished
    assert torch.equal(Bounds(network, region[:1], "crown").minimum(rows[:1]), alone[0])


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(2, 3, 3, 2, 1), nn.Linear(48, 3)
        self.first, self.second = nn.Conv2d(3, 3, 3, 1, 1), nn.Conv2d(3, 3, 3, 1, 1)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head((x + self.second(self.first(x).relu())).relu().flatten(1))


@pytest.mark.filterwarnings("ignore")
def test_a_residual_network_agrees_with_auto_lirpa_and_holds_for_onnxruntime(tmp_path):
    torch.manual_seed(0)
    module, center, path = Residual(), torch.rand(1, 2, 8, 8), tmp_path / "m.onnx"
    torch.onnx.export(module, center, path, dynamo=False)
    network, rows = (
        Network.from_graph(build.load(path).graph()),
        torch.cat([torch.eye(3), -torch.eye(3)])[None],
    )
    peer = Lirpa(module, center, conv_mode="matrix")
    for radius in (0.0, 2.0**-5):
        region = Region.ball(center.flatten(1).double(), radius, "linf")
        ours = lower_bounds(network, region, rows.double())
        assert ours == pytest.approx(peer.bounds(center, radius, rows=rows)[0], abs=1e-4)
        points = center + 0.999 * radius * torch.randn(50, *center.shape).sign()
        outputs = runtime_outputs(path, points.numpy())
        assert (outputs @ rows[0].numpy().T >= ours.numpy()).all()
