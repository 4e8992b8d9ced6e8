import numpy as np
import onnxruntime
import pytest
import torch

from reinproof.bounds import Network
from reinproof.bounds.affine_form import Zonotope, affine_form
from reinproof_spec.graph import nodes
from testkit import models as build
from tests.checker.bounds.networks import dense

ROWS = torch.tensor([[1.0, 0, 0], [1, -1, 0], [0, -2, 1]], dtype=torch.float64)


def zonotopes(scale, generator):
    center, generators = generator.normal(size=(6, 4)), scale * generator.normal(size=(6, 5, 4))
    return Zonotope(*map(torch.tensor, (center, generators, scale * generator.random((6, 4)))))


@pytest.mark.parametrize("scale", [0, 0.003, 0.3])
@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Sigmoid"])
@pytest.mark.parametrize("sizes", [[4, 40, 40, 3], [4, 8, 8, 8, 3]])
def test_onnxruntime_stays_within_the_form(tmp_path, sizes, activation, scale):
    path, generator = build.write_random_mlp(tmp_path / "p.onnx", sizes, activation), np.random.default_rng(0)
    session, inputs = onnxruntime.InferenceSession(path), zonotopes(scale, generator)
    form = affine_form(Network.from_graph(build.load(path).graph()), inputs, ROWS)
    for _ in range(30):
        symbols, box = (torch.tensor(generator.normal(0, 2, (6, n)).clip(-1, 1)) for n in (5, 4))
        offset = (symbols.unsqueeze(1) @ inputs.generators).squeeze(1) + box * inputs.half_width
        feeds = ({session.get_inputs()[0].name: x[None]} for x in (inputs.center + offset).float().numpy())
        found = torch.tensor(np.vstack([session.run(None, feed)[0] for feed in feeds])).double() @ ROWS.T
        predicted = form.center + (offset.unsqueeze(1) @ form.jacobian).squeeze(1)
        assert ((found - predicted).abs() <= form.error).all()
        assert ((form.lower <= found) & (found <= form.upper)).all()
    assert form.error.max() < 1e-3 + 100 * scale


def test_a_linear_network_is_its_own_form():
    weight = np.arange(12.0).reshape(3, 4)
    network = Network.from_graph(nodes.Graph((nodes.Input(4), dense(0, weight, [1, 2, 3]))))
    inputs = zonotopes(1, np.random.default_rng(0))
    form = affine_form(network, inputs, ROWS)
    assert form.jacobian[0].T.numpy() == pytest.approx(ROWS.numpy() @ weight)
    assert form.error.max() < 1e-6


def test_overflow_has_no_form():
    network = Network.from_graph(nodes.Graph((nodes.Input(4), dense(0, np.full((3, 4), 1e38), [0, 0, 0]))))
    assert affine_form(network, zonotopes(1, np.random.default_rng(0)), ROWS).error.isnan().all()
