"""The verifier's bounds, against onnxruntime, linear programs and dense samples."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from scipy import optimize, sparse

from reinproof_spec.language.spec import Network
from reinproof_spec.models import load_model
from reinproof_verify.bounds.layers import Layers, number_neurons
from reinproof_verify.bounds.margins import find_margins
from reinproof_verify.bounds.proofs import Property, Refutation, Subdomains
from reinproof_verify.bounds.regions import Ball, Regions
from reinproof_verify.bounds.relaxation import Relaxation

SEEDS = st.integers(0, 2**32)
SIZE = 16

# A model is its nodes, as (operator, inputs). Node i writes v<i>, and a tuple is a random weight's shape.
MODELS = {
    "relu": [("MatMul", ["x", (16, 6)]), ("Relu", ["v0"]), ("Gemm", ["v1", (6, 6), (6,)]), ("Relu", ["v2"]),
             ("MatMul", ["v3", (6, 3)])],
    "smooth": [("MatMul", ["x", (16, 6)]), ("Tanh", ["v0"]), ("MatMul", ["v1", (6, 6)]), ("Elu", ["v2"]),
               ("Add", ["v3", "v0"]), ("Sigmoid", ["v4"]), ("MatMul", ["v5", (6, 3)])],
    "normalised": [("MatMul", ["x", (16, 6)]), ("LayerNormalization", ["v0", (6,)]),
                   ("MatMul", ["v1", (6, 3)])],
    "gated": [("MatMul", ["x", (16, 6)]), ("Mish", ["v0"]), ("Gelu", ["v0"]), ("Sigmoid", ["v0"]),
              ("Mul", ["v0", "v3"]), ("Sum", ["v1", "v2", "v4"]), ("Tanh", ["v5"]), ("Softplus", ["v6"]),
              ("Reciprocal", ["v7"]), ("MatMul", ["v8", (6, 3)])],
    "products": [("MatMul", ["x", (16, 6)]), ("Sin", ["v0"]), ("MatMul", ["x", (16, 6)]),
                 ("Mul", ["v1", "v2"]), ("Cos", ["v2"]), ("Pow", ["v4", [3]]), ("Greater", ["v0", "v2"]),
                 ("Where", ["v6", "v3", "v5"]), ("Pow", ["v7", [2]]), ("MatMul", ["v8", (6, 3)])],
    "convolution": [("Reshape", ["x", [1, 1, 4, 4]]), ("Conv", ["v0", (2, 1, 2, 2), (2,)]), ("Relu", ["v1"]),
                    ("Conv", ["v2", (2, 2, 2, 2)]), ("Relu", ["v3"]), ("Flatten", ["v4"]),
                    ("MatMul", ["v5", (8, 3)])],
}  # fmt: skip


@pytest.fixture(scope="session", params=MODELS)
def model(request, tmp_path_factory):
    generator, nodes, constants = np.random.default_rng(1), [], []
    for index, (operator, inputs) in enumerate(MODELS[request.param]):
        names = [each if isinstance(each, str) else f"c{index}_{at}" for at, each in enumerate(inputs)]
        for name, each in zip(names, inputs, strict=True):
            if not isinstance(each, str):
                value = (
                    np.int64(each) if isinstance(each, list) else np.float32(generator.normal(0, 0.5, each))
                )
                constants.append(numpy_helper.from_array(value, name))
        nodes.append(helper.make_node(operator, names, [f"v{index}"]))
    ends = [
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, s])
        for n, s in [("x", SIZE), (f"v{index}", 3)]
    ]
    graph = helper.make_graph(nodes, "g", ends[:1], ends[1:], constants)
    path = tmp_path_factory.mktemp("model") / "m.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path)
    return load_model(Network("m", "m.onnx"), path)


def region_and_points(generator, radius, frames):
    """A box, or `frames` l2 balls, with points on and near its surface."""
    center = np.float64(np.float32(generator.normal(size=(1, SIZE))))
    moves = np.sign(generator.normal(size=(64, SIZE)))
    ball = None
    if frames:
        moves = generator.normal(size=(64, frames, SIZE // frames))
        moves = (moves / np.linalg.norm(moves, axis=2, keepdims=True)).reshape(64, SIZE)
        ball = Ball(center, np.array([radius]), np.eye(frames).repeat(SIZE // frames, axis=0))
    return Regions(center - radius, center + radius, ball), center + 0.999 * radius * moves


@given(
    seed=SEEDS, radius=st.sampled_from([0, 1e-3, 0.03]), frames=st.integers(0, 2), substitutes=st.booleans()
)
def test_onnxruntime_stays_within_the_bounds(model, seed, radius, frames, substitutes):
    region, points = region_and_points(np.random.default_rng(seed), radius, frames)
    rows, owners, layers = np.vstack([np.eye(3), -np.eye(3)]), np.zeros(6, int), Layers(model.graph())
    with np.errstate(all="ignore"):
        bounds = Relaxation(layers, region, substitutes)
        least = np.maximum(bounds.least(rows, owners), bounds.least_by_intervals(rows, owners))
    reached = (model.run(points) @ rows.T).min(axis=0)
    assert bounds.fits.all()
    assert (least <= reached).all()
    assert radius or (least > reached - 1e-2).all()


@given(seed=SEEDS, frames=st.integers(0, 2), method=st.integers(0, 2))
def test_no_hints_refute_what_an_input_reaches(model, seed, frames, method):
    generator, graph = np.random.default_rng(seed), model.graph()
    region, points = region_and_points(generator, 0.03, frames)
    rows, neurons = generator.normal(size=(1, 3)), max(each.stop for each in number_neurons(graph).values())
    children = np.array([2, 1, 2, 2, 0, 1, 0, 0, 0])

    def hints(values):
        return sparse.csr_array(values * (generator.random((9, neurons)) < 0.2))

    split = np.where(children == 2, generator.integers(neurons, size=9), -1)
    at = np.where(split < SIZE, region.lower[0, split % SIZE] + 0.03, 0)
    slopes, multipliers = hints(generator.integers(1, 252, neurons)), hints(generator.normal(0, 0.1, neurons))
    subdomains = Subdomains(
        np.arange(9),
        children.cumsum() - children + 1,
        children,
        generator.random((9, 1)),
        split,
        at,
        slopes,
        multipliers,
        np.zeros((9, 0)),
    )
    limit = (model.run(points) @ rows.T).min(axis=0)
    reachable, hopeless = (
        Property("", region, rows, limit - drop, Refutation(method, subdomains)) for drop in (0, 1e4)
    )
    found = find_margins(Layers(graph), [hopeless, reachable])
    assert (found.margin[found.owner == 0] > 0).all()
    assert (found.margin[found.owner == 1] <= 0).any()


@given(seed=SEEDS, radius=st.sampled_from([0, 1e-3, 0.03]))
def test_no_quadratic_form_refutes_what_an_input_reaches(model, seed, radius):
    generator, none = np.random.default_rng(seed), sparse.csr_array((1, 1))
    region, points = region_and_points(generator, radius, 0)
    rows, tangent = generator.normal(size=(1, 3)), generator.uniform(-1, 1, (1, SIZE))
    leaf = Subdomains(
        *np.array([[0], [1], [0]]), np.ones((1, 1)), -np.ones(1, int), np.zeros(1), none, none, tangent
    )
    limit = (model.run(points) @ rows.T).min(axis=0)
    found = find_margins(Layers(model.graph()), [Property("", region, rows, limit, Refutation(3, leaf))])
    assert found.margin <= 0
    assert radius or found.margin > -1e-2


@given(seed=SEEDS, size=st.sampled_from([3, SIZE]))
def test_a_cut_box_gives_the_optimum_of_its_linear_program(seed, size):
    generator = np.random.default_rng(seed)
    region, points = region_and_points(generator, 1.0, 0)
    region, points = Regions(region.lower[:, :size], region.upper[:, :size]), points[:, :size]
    row, a = generator.normal(size=(2, 1, size))
    d = -(points @ a.T).min(axis=0)
    best = optimize.linprog(row[0], a, -d, bounds=np.vstack([region.lower, region.upper]).T).fun
    assert region.with_cut(a, d).least(row, np.zeros(1, int)) == pytest.approx(best)


def test_a_cut_disc_gives_its_closed_form():
    # The least y on the unit disc with x >= 0.6 is -0.8.
    disc = Regions(-np.ones((1, 2)), np.ones((1, 2)), Ball(np.zeros((1, 2)), np.ones(1), np.ones((2, 1))))
    with np.errstate(all="ignore"):
        least = disc.with_cut(np.array([[-1.0, 0]]), np.array([0.6])).least(
            np.array([[0, 1.0]]), np.zeros(1, int)
        )
    assert least == pytest.approx(-0.8)
