"""Small networks, as torch modules and as the engine sees them."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

from reinproof.bounds import Network, Property, Region
from reinproof_spec.graph import nodes


def mlp(sizes, activation=nn.ReLU, seed=0):
    torch.manual_seed(seed)
    layers = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


def cnn(seed=0):
    torch.manual_seed(seed)
    convolutions = [nn.Conv2d(2, 3, 3, 2, 1), nn.ReLU(), nn.Conv2d(3, 4, 2, 2), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*convolutions, nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 3))


def dense(source, weight, bias, relative_error=0.0):
    weight, bias = np.array(weight, float), np.array(bias, float)
    return nodes.Affine(((source, nodes.Dense(weight)),), bias, abs(bias), relative_error, 0.0)


def graph_of(module):
    """The graph of an MLP in exact arithmetic."""
    result = [nodes.Input(module[0].in_features)]
    for layer in module:
        last = len(result) - 1
        if isinstance(layer, nn.Linear):
            result.append(dense(last, layer.weight.tolist(), layer.bias.tolist()))
        else:
            result.append(nodes.Activation(last, type(layer).__name__.lower(), result[last].size, 0.0, 0.0))
    return nodes.Graph(tuple(result))


def network_of(module):
    return Network.from_graph(graph_of(module))


def at_most(region: Region, row, limit):
    """Can `row @ y` be at most the limit?"""
    rows = torch.tensor([[row]], dtype=torch.float64).expand(len(region), 1, -1)
    return Property(region, rows, torch.full((len(region), 1), limit, dtype=torch.float64))
