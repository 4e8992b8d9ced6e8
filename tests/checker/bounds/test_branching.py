import numpy as np
import pytest
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import nn

from reinproof.bounds import (
    Effort,
    Network,
    Property,
    Region,
    decide,
    encode_refutations,
    lower_bounds,
    pgd,
)
from reinproof_spec.graph import nodes
from tests.checker.bounds.networks import at_most, dense, mlp, network_of

EFFORT = Effort(subdomains=5000)


def exact_minimum(module, radius):
    """Minimise the first output of a ReLU MLP over a box about 0, by mixed-integer programming."""
    layers = [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in module[::2]]
    inputs, hidden = layers[0][0].shape[1], sum(len(bias) for _, bias in layers[:-1])
    unit = np.eye(inputs + 2 * hidden)
    previous, start, large, constraints = unit[:inputs], inputs, 20, []
    for weight, bias in layers[:-1]:
        value, active = unit[start : start + len(bias)], unit[start + hidden : start + hidden + len(bias)]
        excess = value - weight @ previous
        constraints += [
            LinearConstraint(excess, lb=bias),
            LinearConstraint(excess + large * active, ub=bias + large),
            LinearConstraint(value - large * active, ub=0),
        ]
        previous, start = value, start + len(bias)
    box = Bounds([-radius] * inputs + [0] * 2 * hidden, [radius] * inputs + [large] * hidden + [1] * hidden)
    binary = [0] * (inputs + hidden) + [1] * hidden
    weight, bias = layers[-1]
    return milp(weight[0] @ previous, constraints=constraints, bounds=box, integrality=binary).fun + bias[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("style", ["cuts", "no cuts", "intervals"])
def test_relu_networks_are_decided_at_their_exact_minimum(seed, style):
    options = {"max_inputs_for_cuts": 0} if style == "no cuts" else {}
    method = "crown-ibp" if style == "intervals" else "crown"
    module = mlp([4, 10, 10, 1], seed=seed)
    network, region = network_of(module), Region.ball(np.zeros((1, 4)), 1.0, "linf")
    minimum = exact_minimum(module, 1.0)
    assert lower_bounds(network, region, torch.ones(1, 1, 1).double()).item() < minimum - 0.01

    (below,) = decide(network, at_most(region, [1], minimum - 1e-3), EFFORT, method, **options)
    (above,) = decide(network, at_most(region, [1], minimum + 1e-3), EFFORT, method, **options)
    assert below.refutation is not None
    assert above.refutation is None
    assert module(above.candidate.float()).item() <= minimum + 1.01e-3


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_two_inputs_are_decided_at_the_minimum_of_a_fine_grid(norm, activation):
    module = mlp([2, 12, 12, 1], activation, seed=3)
    network, region = network_of(module), Region.ball(np.zeros((1, 2)), 2.0, norm)
    axis = torch.linspace(-2, 2, 301).double()
    minimum = module(region.project(torch.cartesian_prod(axis, axis)[:, None]).float()).min().item()

    assert decide(network, at_most(region, [1], minimum - 3e-3), EFFORT)[0].refutation is not None
    assert decide(network, at_most(region, [1], minimum + 1e-4), EFFORT)[0].refutation is None
    _, slack = pgd(network, at_most(region, [1], minimum), restarts=16)
    assert slack.item() == pytest.approx(0, abs=2e-3)


def test_rows_are_combined_where_no_single_row_serves():
    """x <= -0.1 and -x <= -0.1 can each hold, but not both."""
    network = Network.from_graph(nodes.Graph((nodes.Input(1), dense(0, [[1]], [0]))))
    rows, limits = torch.tensor([[[1.0], [-1.0]]]).double(), torch.full((1, 2), -0.1).double()
    (outcome,) = decide(
        network, Property(Region.ball(np.zeros((1, 1)), 1.0, "linf"), rows, limits), Effort(1)
    )
    assert outcome.refutation.columns["weights"].tolist() == pytest.approx([0.5, 0.5], abs=0.05)


def test_a_tie_is_never_refuted():
    relu = nodes.Activation(1, "relu", 1, 0.0, 0.0)
    network = Network.from_graph(
        nodes.Graph((nodes.Input(1), dense(0, [[1]], [0]), relu, dense(2, [[1]], [0])))
    )
    (outcome,) = decide(network, at_most(Region.ball(np.zeros((1, 1)), 1.0, "linf"), [1], 0.0), EFFORT)
    assert outcome.refutation is None


def test_a_batch_gives_each_property_its_own_whole_tree():
    module = mlp([4, 10, 10, 1])
    region = Region.ball(np.zeros((4, 4)), np.array([0.1, 1.0, 5.0, np.nan]), "linf")
    outcomes = decide(network_of(module), at_most(region, [1], exact_minimum(module, 1.0) - 1e-3), EFFORT)
    assert [outcome.refutation is not None for outcome in outcomes] == [True, True, False, False]

    columns = encode_refutations([outcome.refutation for outcome in outcomes[:2]])
    assert columns["proof.pieces"].tolist() == [1, outcomes[1].subdomains]
    assert columns["proof.children"].sum() == outcomes[1].subdomains - 1
    assert len(columns["proof.split_point"]) == (columns["proof.children"] == 2).sum()


@pytest.mark.parametrize("effort", [Effort(subdomains=1), Effort(subdomains=5000, should_stop=lambda: True)])
def test_running_out_of_effort_proves_nothing(effort):
    module = mlp([4, 10, 10, 1])
    prop = at_most(Region.ball(np.zeros((1, 4)), 1.0, "linf"), [1], exact_minimum(module, 1.0) - 1e-3)
    assert decide(network_of(module), prop, effort)[0].refutation is None


def test_a_deep_network_with_few_inputs_is_split_only_at_them():
    module = mlp([3, 8, 8, 8, 1], seed=1)
    network, region = network_of(module), Region.ball(np.zeros((1, 3)), 3.0, "linf")
    minimum = exact_minimum(module, 3.0)
    (below,), (above,) = (decide(network, at_most(region, [1], minimum + it), EFFORT) for it in (-1e-4, 1e-4))
    assert set(below.refutation.columns["split_neuron"]) == {0, 1, 2}
    assert above.refutation is None
