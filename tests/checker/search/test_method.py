import numpy as np
import pytest

from reinproof.bounds import Region
from reinproof.search import ScoreNetwork
from reinproof.search.method import choose_method
from testkit import models as build


class OverBalls:
    def __init__(self, graph):
        self.scorer = ScoreNetwork(graph, "cpu")
        self.gaps = self.scorer.gaps

    def region(self, inputs, radii):
        return Region.ball(inputs, radii, "linf")


@pytest.mark.parametrize(("sizes", "expected"), [([8, *[420] * 5, 3], "crown"), ([1, 2100, 3], "ibp")])
def test_a_large_network_gets_crown_only_where_intervals_are_hopeless(tmp_path, sizes, expected):
    layers = build.random_layers(sizes)
    if expected == "ibp":  # on a monotone network with one input, intervals are exact
        (first, bias), (_, last_bias) = layers
        layers = [(np.abs(first), bias), (np.outer([0, 1, 2], np.ones(sizes[1])) / sizes[1], last_bias)]
    bounder = OverBalls(build.load(build.write_mlp(tmp_path / "m.onnx", layers)).graph())
    assert not bounder.scorer.is_small
    assert choose_method(bounder, np.ones((2, sizes[0]))) == expected
