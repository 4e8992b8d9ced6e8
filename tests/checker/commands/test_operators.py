"""Every back end proves what onnxruntime shows through each activation, and the verifier agrees."""

from typing import get_args

import numpy as np
import pytest

import reinproof
from reinproof.commands.export.network import to_onnx
from reinproof.reach.attack_loop import PolicyGraph
from reinproof_spec.graph import evaluate
from reinproof_spec.graph.nodes import Function
from testkit.equations import WALK, spec_text
from testkit.models import Net, load, random_layers
from testkit.projects import BALANCING, REWARD, SAFETY
from tests.checker.network.queries import write_query
from tests.spec.models.oracles import runtime_outputs
from tests.spec.models.test_activations import activations, silu

LAYERS = {
    "sin": lambda n, x: n.Sin(x),
    "cos": lambda n, x: n.Cos(x),
    "cube": lambda n, x: n.Pow(x, 3.0),
    "reciprocal": lambda n, x: n.Div(x, n.Add(n.Abs(x), 1.0)),
    "softplus": lambda n, x: n.Softplus(x),
    "silu": silu,
    "gelu": lambda n, x: n.Gelu(x),
    "gelu_tanh": lambda n, x: n.Gelu(x, approximate="tanh"),
    "mish": lambda n, x: n.Mish(x),
    "step": lambda n, x: n.Where(n.Greater(n.Neg(x), 0.3), n.Mul(x, 0.5), n.Add(x, 1.0)),
    "product": lambda n, x: n.Mul(x, n.Gather(x, [2, 0, 1], axis=1)),
}
MEDIAN = SAFETY.replace("linf", "l2").replace(
    "(search-up-to 1)", "(samples 2000) (confidence 0.99) (risk 0.01)"
)
MEDIAN = MEDIAN.replace(
    "(network q", '(gaussian-noise 0.01) (network g "filter.onnx") (median 101) (network q'
)
SPECS = {
    "tasc": SAFETY.replace("(search-up-to 1)", ""),
    "median-smoothing": MEDIAN.replace("(horizon 6) (seeds 0 1)", "(horizon 2) (seeds 0)"),
    "receps": REWARD.replace("(episodes 400)", "(episodes 40)"),
    "reach": spec_text(
        WALK, "(declare-unsafe (> (abs x) 0.2))", "(horizon 4) (all-starts) (radius 0.01)", model="walk.onnx"
    ),
}


@pytest.fixture
def check(keys):
    def check(path, **options):
        result = reinproof.check(path, key=keys.private, workers=1, **options)
        audit = reinproof.verify(result.certificate, [keys.public], spec=path, workers=1, **options)
        assert audit.valid, audit.message
        return result

    return check


def write_all_in_one(path, weight):
    """A linear map, plus a little of every activation."""
    net, (outputs, inputs) = Net([1, len(weight[0])], opset=20), np.shape(weight)
    first, (last, bias) = random_layers([inputs, 3, outputs])
    hidden = net.dense(net.input, *first)
    mixed = net.Sum(*(layer(net, hidden) for layer in LAYERS.values()))
    return net.save(
        path, net.Add(net.dense(net.input, weight, 0 * bias), net.dense(mixed, last / 1000, 0 * bias))
    )


def test_these_are_all_the_activations_of_format_2():
    assert set(get_args(Function)) - set(LAYERS) == {"relu", "tanh", "exp", "square", "rsqrt"}


@pytest.mark.parametrize("function", LAYERS)
def test_a_query_is_decided_on_both_sides_of_the_minimum(tmp_path, check, function):
    net, (first, last) = Net([1, 2], opset=20), random_layers([2, 3, 1], seed=1)
    path = net.save(
        tmp_path / "m.onnx", net.dense(LAYERS[function](net, net.dense(net.input, *first)), *last)
    )
    grid, model = np.stack(np.meshgrid(*[np.linspace(-3, 3, 201)] * 2), -1).reshape(-1, 2), load(path)
    assert function in activations(model.graph())
    least = model.run(grid).min()
    for limit, verdict in ((least - 0.03, "certified"), (least + 0.03, "violated")):
        query = write_query(tmp_path / "q.vnnlib", [(-3, 3)] * 2, 1, f"(assert (<= Y_0 {limit:.6f}))")
        assert check(query, networks={"": path}).verdict == verdict


@pytest.mark.parametrize(
    ("offset", "expected"), [(1.5, ("certified", None)), (0.5, ("unknown", "undefined"))]
)
def test_a_divisor_is_split_clear_of_zero_or_else_named(tmp_path, check, offset, expected):
    """The divisor is 2 x^2 - 3 x + offset, which has no root if the offset is above 9/8."""
    net = Net([1, 1])
    divisor = net.Add(net.Mul(net.input, net.Sub(net.Mul(net.input, 2.0), 3.0)), offset)
    path = net.save(tmp_path / "m.onnx", net.Abs(net.Reciprocal(divisor)))
    result = check(
        write_query(tmp_path / "q.vnnlib", [(-2, 2)], 1, "(assert (<= Y_0 0.01))"), networks={"": path}
    )
    assert (result.verdict, result.claim.cause) == expected


@pytest.mark.parametrize("backend", SPECS)
def test_a_policy_with_every_activation_is_certified(tmp_path, check, backend):
    write_all_in_one(tmp_path / "models" / "policy.onnx", [np.negative(BALANCING), BALANCING])
    write_all_in_one(tmp_path / "filter.onnx", np.eye(4))
    write_all_in_one(tmp_path / "walk.onnx", [[-0.5]])
    (tmp_path / "q.rlspec").write_text(SPECS[backend])
    result = check(tmp_path / "q.rlspec")
    assert (result.verdict, result.backend) == ("certified", backend)


def test_an_undecided_safety_spec_points_to_its_division(tmp_path, keys):
    """The divisor is always 1e-9, but rounding could make it 0 for all that the bounds know."""
    net = Net([1, 4])
    divisor = net.Add(net.Sub(net.input, net.Identity(net.input)), 1e-9)
    scores = net.dense(net.Div(net.input, divisor), [np.negative(BALANCING), BALANCING], [0, 0])
    net.save(tmp_path / "models" / "policy.onnx", scores)
    (tmp_path / "q.rlspec").write_text(
        SPECS["tasc"].replace("(seeds 0 1) (radius 0.001)", "(seeds 0) (radius 0)")
    )
    notes = []
    with reinproof.Checker(key=keys.private, workers=1, announce=notes.append) as checker:
        result = checker.check(tmp_path / "q.rlspec")
    assert result.verdict == "unknown" and any("divides by a value" in note for note in notes)


def test_the_exported_network_and_the_attackers_gradient_have_every_activation(tmp_path):
    path, inputs = write_all_in_one(tmp_path / "m.onnx", np.zeros((1, 2))), np.array([[0.3, -2], [1, 1.5]])
    graph = load(path).graph()
    written = runtime_outputs(to_onnx(graph).SerializeToString(), inputs)
    assert written == pytest.approx(runtime_outputs(path, inputs), abs=1e-8)
    policy, moves = PolicyGraph(graph, np.float64), 1e-6 * np.eye(2)
    slopes = (
        np.hstack([evaluate(graph, inputs + move) - evaluate(graph, inputs - move) for move in moves]) / 2e-6
    )
    assert policy.gradient(policy.values(inputs), np.ones((2, 1))) == pytest.approx(slopes)


@pytest.mark.parametrize("name", ["policy", "softplus", "mish"])
def test_other_peoples_smooth_networks_are_unsat(real_data, tmp_path, keys, name):
    folder = real_data / "faults" / "smooth-activations"
    options = {"networks": {"": folder / f"{name}.onnx"}, "workers": 1}
    result = reinproof.check(folder / "q.vnnlib", key=keys.private, out=tmp_path, **options)
    assert (
        result.verdict == "certified" and reinproof.verify(result.certificate, [keys.public], **options).valid
    )
