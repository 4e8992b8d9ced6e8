"""LSTM and GRU policies as torch exports them, against torch itself and onnxruntime."""

import gymnasium
import numpy as np
import pytest
import torch

from reinproof_spec.errors import InputError
from reinproof_spec.graph import evaluate
from reinproof_spec.graph.builder import Builder
from reinproof_spec.graph.functions import concatenate
from testkit.models import Net, load, load_with
from tests.spec.models.oracles import output_bounds

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's exporter has many
H, C = '(input "h" (memory "next_h"))', '(input "c" (memory "next_c"))'


class Recurrent(torch.nn.Module):
    def __init__(self, layer, head):
        super().__init__()
        self.layer, self.head = layer, head

    def forward(self, observation, *state):
        features, state = self.layer(observation[None], state if len(state) == 2 else state[0])
        return self.head(features[0]), *(state if isinstance(state, tuple) else [state])


def exported(module, path, example, **options):
    names = ["h", "c"][: len(example) - 1]
    outputs = ["scores", *(f"next_{name}" for name in names)]
    torch.onnx.export(
        module, example, path, input_names=["x", *names], output_names=outputs, dynamo=False, **options
    )
    return load_with(path, H + C * (len(names) - 1))


def require_bounds_hold(model, rng):
    for scale in (0.01, 1, 30):
        centers = model.receive(scale * rng.normal(size=(8, model.input_size)))
        for radius in (0, 0.01):
            lower, upper = output_bounds(model.graph(), centers, radius)
            rows = centers + 0.99 * radius * rng.choice([-1, 1], centers.shape)
            for found in model.results_in_onnxruntime(model.receive(rows)):
                assert ((lower <= found) & (found <= upper)).all()
            assert scale > 1 or (upper - lower).max() < 1e-3 + 20 * radius


@pytest.mark.parametrize(("kind", "layers"), [("LSTM", 1), ("LSTM", 3), ("GRU", 1), ("GRU", 2)])
def test_a_layer_carries_its_state_as_torch_does(tmp_path, kind, layers):
    torch.manual_seed(0)
    module = Recurrent(getattr(torch.nn, kind)(4, 5, layers), torch.nn.Linear(5, 2))
    state = [torch.zeros(layers, 1, 5) for _ in range(1 + (kind == "LSTM"))]
    axes = {"x": {0: "batch"}, "h": {1: "batch"}, "c": {1: "batch"}} if layers > 1 else None
    model = exported(module, tmp_path / "net.onnx", (torch.zeros(1, 4), *state), dynamic_axes=axes)
    assert model.batched and [part.name for part in model.memories] == ["h", "c"][: len(state)]

    observations, state = torch.randn(3, 6, 4), [part.repeat(1, 6, 1) for part in state]
    memory = np.zeros((6, model.input_size - 4))
    for observation in observations:
        scores, *state = (value.detach() for value in module(observation, *state))
        expected = np.hstack([scores, *(part.swapaxes(0, 1).flatten(1) for part in state)])
        rows = np.hstack([observation, memory])
        for found in (
            model.run(rows),
            model.run_precisely(rows),
            [model.run_as_exported(row) for row in rows],
        ):
            assert np.array(found) == pytest.approx(expected, abs=1e-5)
        memory = np.hstack(model.split_output(model.run(rows))[1:])
    require_bounds_hold(model, np.random.default_rng(0))


def test_a_lowered_step_can_be_unrolled(tmp_path):
    module = Recurrent(torch.nn.GRU(4, 5), torch.nn.Linear(5, 2))
    model = exported(module, tmp_path / "net.onnx", (torch.zeros(1, 4), torch.zeros(1, 1, 5)))
    builder = Builder(5 + 3 * 4)
    state = builder.input.view(np.arange(5))
    for frame in np.arange(5, 17).reshape(3, 4):
        result = model.lower(concatenate([builder.input.view(frame), state]))
        scores, state = map(result.view, model.split_output(result.index))
    frames = torch.randn(3, 1, 4)
    expected = module.head(module.layer(frames)[0][-1]).detach().numpy()
    row = np.r_[np.zeros(5), frames.numpy().ravel()]
    assert evaluate(builder.finish(scores), row[None]) == pytest.approx(expected, abs=1e-5)


def test_the_actor_of_recurrent_ppo_acts_as_predict_does(tmp_path):
    policies = pytest.importorskip("sb3_contrib.common.recurrent.policies")
    torch.manual_seed(0)
    spaces = gymnasium.spaces.Box(-9, 9, (4,)), gymnasium.spaces.Discrete(3)
    policy = policies.RecurrentActorCriticPolicy(*spaces, lambda _: 0.0, lstm_hidden_size=8, n_lstm_layers=2)

    class Actor(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = policy

        def forward(self, observation, h, c):
            distribution, state = policy.get_distribution(observation, (h, c), torch.zeros(1))
            return distribution.mode(), *state

    model = exported(
        Actor(), tmp_path / "net.onnx", (torch.zeros(1, 4), torch.zeros(2, 1, 8), torch.ones(2, 1, 8))
    )
    rng, state, memory = np.random.default_rng(0), None, [np.zeros(32)]
    for observation in 3 * rng.normal(size=(20, 4)):
        action, state = policy.predict(observation, state, deterministic=True)
        row = np.concatenate([observation, *memory])
        assert model.run_as_exported(row)[0] == action
        scores, *memory = model.split_output(model.run_precisely(row[None])[0])
        assert scores.argmax() == action and np.concatenate(memory) == pytest.approx(
            np.ravel(state), abs=1e-5
        )
    assert model.batched
    require_bounds_hold(model, rng)


def test_a_real_export_names_the_forms_that_it_needs_and_loads_with_them(real_data):
    path = real_data / "exports" / "lstm.legacy.onnx"
    with pytest.raises(InputError, match=r'\(memory "OUTPUT-NAME"\)'):
        load(path)
    model = load_with(path, '(input "in1" (memory "73")) (input "in2" (memory "74"))')
    assert model.batched and (model.input_size, model.output_size) == (36, 34)
    require_bounds_hold(model, np.random.default_rng(0))


def test_another_kind_of_layer_runs_but_is_not_bounded(tmp_path):
    net, rng = Net([2, 1, 4]), np.random.default_rng(0)
    weights = rng.normal(size=(2, 6, 4)), rng.normal(size=(2, 6, 2))
    model = load(
        net.save(
            tmp_path / "net.onnx", net.GRU(net.input, *weights, hidden_size=2, direction="bidirectional")
        )
    )
    with pytest.raises(InputError, match=r"only as torch exports a forward layer.* or use certify-reward"):
        model.graph()
    rows = rng.normal(size=(3, 8))
    assert model.run_precisely(rows) == pytest.approx(model.run(rows), abs=1e-5)
