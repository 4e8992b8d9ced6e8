import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from reinproof.bounds import Network, Region, interval_bounds, lower_bounds, maps
from reinproof.bounds.propagation import Bounds
from reinproof.bounds.receptive_fields import receptive_fields_of
from reinproof_spec.graph import nodes
from testkit import models as build
from testkit.lirpa import Lirpa
from tests.checker.bounds.networks import cnn, dense, mlp, network_of

METHODS = ("ibp", "crown-ibp", "crown")
BOTH_SIDES = torch.cat([torch.eye(3), -torch.eye(3)]).expand(4, -1, -1)


def ours_and_lirpas(module, shape, radius, norm="linf", method="crown"):
    centers = torch.rand(4, *shape, generator=torch.Generator().manual_seed(1))
    peer = Lirpa(module, centers[:1], conv_mode="matrix")
    peer_norm = {"linf": np.inf, "l2": 2}[norm]
    theirs, _ = peer.bounds(centers, radius, norm=peer_norm, rows=BOTH_SIDES, method=method.upper())
    with torch.no_grad():
        network = Network.from_modules(module, shape)
        ours = lower_bounds(network, Region.ball(centers.flatten(1), radius, norm), BOTH_SIDES, method)
        nominal = (BOTH_SIDES @ module(centers).unsqueeze(-1)).squeeze(-1)
    return (nominal - ours).numpy(), (nominal - theirs).numpy()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_relu_mlp_agrees_with_auto_lirpa(method, norm):
    ours, theirs = ours_and_lirpas(mlp([6, 32, 32, 3]), (6,), 0.05, norm, method)
    assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-6)


def test_a_relu_cnn_agrees_with_auto_lirpa():
    ours, theirs = ours_and_lirpas(cnn(), (2, 9, 9), 0.02)
    assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-6)


def test_a_tanh_mlp_is_as_tight_as_auto_lirpa():
    """The two choose different lines for tanh, so they agree only closely."""
    ours, theirs = ours_and_lirpas(mlp([6, 32, 32, 3], nn.Tanh), (6,), 0.05)
    assert ours == pytest.approx(theirs, rel=0.02)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_sampled_outputs_lie_inside_the_bounds(method, norm, activation):
    module = mlp([3, 16, 16, 16, 3], activation)
    region = Region.ball(torch.randn(4, 3).double(), torch.tensor([0, 0.01, 0.3, 3]), norm)
    bounds = lower_bounds(network_of(module), region, BOTH_SIDES.double(), method)
    points = region.project(region.lower + (region.upper - region.lower) * (3 * torch.rand(2000, 4, 3) - 1))
    outputs = module.double()(points)
    assert (torch.cat([outputs, -outputs], -1).amin(0) >= bounds).all()
    assert bounds[0] == pytest.approx(torch.cat([outputs, -outputs], -1)[0, 0].detach(), abs=1e-7)


def test_the_allowance_is_taken_before_cancellation():
    graph = nodes.Graph((nodes.Input(2), dense(0, [[1e6, -1e6]], [0], 1e-6), dense(1, [[3]], [0], 1e-6)))
    lower, upper = interval_bounds(Network.from_graph(graph), Region.ball(np.ones((1, 2)), 0.0, "linf"))
    assert (lower.item(), upper.item()) == pytest.approx((-12, 12), rel=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("center", [1e20, np.nan, np.inf])
def test_overflow_and_nan_prove_nothing(method, center):
    relu = nodes.Activation(1, "relu", 1, 0.0, 0.0)
    graph = nodes.Graph((nodes.Input(1), dense(0, [[-1e20]], [0]), relu, dense(2, [[1]], [1])))
    region = Region.ball(np.array([[center], [1.0]]), 0.0, "linf")
    bounds = lower_bounds(Network.from_graph(graph), region, torch.ones(2, 1, 1).double(), method)
    assert bounds.flatten().tolist() == pytest.approx([-np.inf, 1])


@pytest.mark.parametrize("pads", [(0, 0, 0, 0), (1, 2, 0, 1), (3, 0, 3, 0)])
@pytest.mark.parametrize(
    ("strides", "dilations", "groups"), [((1, 1), (1, 1), 1), ((3, 2), (1, 1), 1), ((3, 2), (2, 1), 2)]
)
@pytest.mark.parametrize("kernel", [(2, 3), (1, 1), (2, 8)], ids=["window", "pointwise", "whole rows"])
def test_a_convolution_pulls_back_by_its_transpose(pads, strides, dilations, groups, kernel):
    weight = torch.randn(4, 2 // groups, *kernel).double()
    padded = functional.pad(torch.eye(112).double().view(-1, 2, 7, 8), (pads[1], pads[3], pads[0], pads[2]))
    images = functional.conv2d(padded, weight, None, strides, 0, dilations, groups)
    matrix = images.flatten(1).T
    convolution = maps.Convolution(
        weight, (2, 7, 8), tuple(images.shape[1:]), strides, pads, dilations, groups
    )
    assert torch.allclose(convolution(torch.eye(112).double()).T, matrix)
    assert torch.allclose(convolution.rows(torch.arange(len(matrix))[None])[0], matrix)


@pytest.mark.parametrize(("channels", "outputs"), [(1, 3), (3, 1)])
@pytest.mark.parametrize("kernel", [(1, 1), (2, 6)], ids=["pointwise", "whole padded rows"])
def test_a_convolution_with_one_channel_is_torchs(channels, outputs, kernel):
    weight, images = torch.randn(outputs, channels, *kernel).double(), torch.randn(5, channels, 7, 4).double()
    expected = functional.conv2d(images.requires_grad_(), weight, padding=(0, 1))
    convolution = maps.Convolution(
        weight, (channels, 7, 4), expected.shape[1:], (1, 1), (0, 1, 0, 1), (1, 1), 1
    )
    coefficients = torch.randn_like(expected)
    (gradient,) = torch.autograd.grad(expected, images, coefficients)
    assert torch.allclose(convolution(images.flatten(1)), expected.flatten(1))
    assert torch.allclose(convolution.pull_back(coefficients.flatten(1)), gradient.flatten(1))


def test_bounds_are_differentiable_in_the_parameters():
    module = cnn()
    region = Region.ball(torch.rand(4, 162), 0.05, "linf")
    for method in METHODS:
        module.zero_grad()
        lower_bounds(Network.from_modules(module, (2, 9, 9)), region, BOTH_SIDES, method).sum().backward()
        assert module[0].weight.grad.abs().sum() > 0


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_receptive_fields_give_the_same_bounds_as_whole_images(norm):
    torch.manual_seed(0)
    stack = [nn.Conv2d(2, 4, 3, 1, 2), nn.ReLU(), nn.Conv2d(4, 4, (3, 2), (2, 1), 1, groups=2), nn.Tanh()]
    module = nn.Sequential(*stack, nn.Conv2d(4, 2, 2, 2, 1, dilation=2), nn.ReLU(), nn.Linear(40, 3)).double()
    region = Region.ball(torch.rand(3, 2 * 13 * 6).double(), torch.tensor([0.1, 0, 0.3]), norm)

    def intervals(**options):
        bounds = Bounds(Network.from_modules(module, (2, 13, 6)), region, "crown", **options)
        return torch.cat(bounds.lower + bounds.upper, dim=1)

    assert receptive_fields_of(Network.from_modules(module, (2, 13, 6)), 5) is not None
    in_fields = intervals()
    assert torch.allclose(in_fields, intervals(engine="reference"), atol=1e-12, rtol=0)


def test_receptive_fields_reach_through_a_choice_of_frame(tmp_path):
    rng, net = np.random.default_rng(0), build.Net([1, 3, 8, 8])
    frame = net.Transpose(net.Slice(net.input, [1], [2], [1]), perm=[0, 1, 3, 2])
    x = net.Conv(net.Conv(frame, rng.normal(size=(2, 1, 3, 3)), pads=[1] * 4), rng.normal(size=(3, 2, 2, 2)))
    x = net.Relu(net.Conv(net.Relu(x), rng.normal(size=(2, 3, 3, 3)), pads=[1] * 4))
    graph = build.load(net.save(tmp_path / "m.onnx", x)).graph()
    region = Region.ball(rng.normal(size=(2, 192)), 0.2, "linf")

    network = Network.from_graph(graph)
    assert receptive_fields_of(network, len(graph.nodes) - 3) is not None
    in_fields = Bounds(network, region, "crown", engine="torch").upper[-1]
    assert torch.allclose(
        in_fields, Bounds(network, region, "crown", engine="reference").upper[-1], atol=1e-12
    )
