"""Each stage's class agrees with itself: its arrays, its graph, its shape and its Lipschitz constant."""

from typing import get_args

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from reinproof_spec.graph import evaluate
from reinproof_spec.graph.builder import Builder
from reinproof_spec.language import spec
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.policy.actions import DiscreteDecoder
from reinproof_spec.policy.stages import FUNCTION_STAGES
from reinproof_verify.median.rules import _stretch
from testkit.models import load, write_random_mlp

EXAMPLES = {
    spec.Scale: spec.Scale(-3.0),
    spec.Normalize: spec.Normalize((1.0,), (0.5, 1, 2, 4, 8, 16), 2.0),
    spec.Transpose: spec.Transpose((1, 0)),
    spec.Reshape: spec.Reshape((3, -1)),
    spec.Slice: spec.Slice(1, 3),
    spec.ForKey: spec.ForKey("b", spec.Scale(0.5)),
}


def test_every_stage_of_the_language_has_a_meaning():
    special = {spec.History, spec.Network, spec.GaussianNoise, spec.Median, spec.Action, spec.RandomAction}
    assert set(get_args(spec.Stage)) - special == set(FUNCTION_STAGES) == set(EXAMPLES)


@pytest.mark.parametrize("declared", EXAMPLES.values())
def test_a_stage_is_the_same_function_on_arrays_and_as_a_graph(declared):
    (stage,) = FittedPolicy.of([declared], {}, (2, 3), DiscreteDecoder((2,)), {"b": np.array([4, 1])}).stages
    rows = np.random.default_rng(0).normal(scale=3, size=(200, 6))
    builder, values = Builder(6), stage.apply(rows, None)
    graph = builder.finish(stage.lower(builder.input.reshape(1, -1)))
    assert values.shape == (200, np.prod(stage.output_shape()))
    np.testing.assert_allclose(evaluate(graph, rows), values, atol=1e-12)
    stretches = np.linalg.norm(np.diff(values, axis=0), axis=1) / np.linalg.norm(
        np.diff(rows, axis=0), axis=1
    )
    assert stretches.max() <= stage.lipschitz(declared) * (1 + 1e-12)
    assert _stretch(declared) == stage.lipschitz(declared)


@pytest.mark.parametrize(("with_actions", "window"), [(False, (4, 2, 3)), (True, (4, 8))])
def test_values_carry_their_shapes_through_the_stages(tmp_path, with_actions, window):
    models = {"q": load(write_random_mlp(tmp_path / "q.onnx", [int(np.prod(window)), 2]))}
    stages = [spec.Scale(2), spec.History(4, with_actions), spec.Network("q", ""), spec.Action("argmax")]
    policy = fit_policy(stages, models, (2, 3), Discrete(2))
    assert [stage.input_shape for stage in policy.stages] == [(2, 3), (2, 3), window, (1, 2)]
    assert policy.widest == np.prod(window)
