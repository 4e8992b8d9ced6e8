"""The differentiable policy must be the one that onnxruntime runs from the exported file."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import load_problem
from reinproof_train.hardening.episodes import first_inputs, next_inputs
from reinproof_train.hardening.preparation import arena_for
from reinproof_train.hardening.weights import Weights
from testkit.models import Net, random_layers, write_cnn, write_random_mlp

RANDOM = np.random.default_rng(0)


def prepare(model, stages, shape, actions, attacker="linf per-step", radius="0.1"):
    text = f"""(spec-version <1.0>) (declare-environment "Any-v0" (declare-state S Bool [] "s"))
    (declare-policy {stages} (network net "{model}") (action argmax)) (declare-unsafe S)
    (declare-perturbation observation {attacker}) (certify-safety (horizon 3) (seeds 0) (radius {radius}))"""
    weights = Weights(load_problem(parse_spec(text, model.with_suffix(".rlspec"))))
    facts = SimpleNamespace(observation_space=spaces.Box(0, 1, shape), action_space=actions, time_limit=9)
    trials = SimpleNamespace(facts=facts, examiner=SimpleNamespace(adapt=None), batch_size=1)
    return weights, arena_for(weights, trials), facts


def require_faithful(model, stages, shape, actions, trained=None, scale=1):
    weights, arena, facts = prepare(model, stages, shape, actions)
    values = torch.tensor(
        weights.original + weights.scales * RANDOM.normal(size=len(weights.original))
    ).float()
    changed = weights.load(values.numpy())
    policy = fit_policy(changed.spec.policy, changed.models, facts.observation_space, actions)
    controller = Controller(policy)
    inputs = controller.representable(scale * RANDOM.random((24, controller.input_size)))
    scores = arena.policy.network(values.requires_grad_())(torch.tensor(inputs).float())
    assert scores.argmax(1).tolist() == [controller.act(row) for row in inputs]
    if not any(it.ends_in_argmax for it in changed.models.values()) and not stages and trained:
        assert np.allclose(scores.detach(), changed.models["net"].run(inputs), atol=1e-4)
    scores.square().sum().backward()
    assert values.grad.isfinite().all() and values.grad.count_nonzero() > len(values) / 4
    assert trained in (None, len(values))


def test_a_perceptron_behind_the_specs_stages(tmp_path):
    model = write_random_mlp(tmp_path / "m.onnx", [10, 6, 3], "Tanh", argmax=True)
    stages = "(scale 2) (normalize [1, 2] [3, 0.5] 10) (history 2 (pad first) with-actions)"
    require_faithful(model, stages, (2,), spaces.Discrete(3), trained=66 + 21)


def test_convolutions_on_bytes(tmp_path):
    model = write_cnn(tmp_path / "m.onnx", (1, 6, 6), channels=(2,), dtype=np.uint8)
    require_faithful(model, "", (1, 6, 6), spaces.Discrete(3), trained=20 + 57, scale=255)


def test_matmul_after_a_scalar_with_transposed_weights_and_a_normalisation(tmp_path):
    net, ((first, bias), last) = Net([1, 4]), random_layers([4, 5, 2])
    x = net.Add(net.MatMul(net.Div(net.Sub(net.input, [0.5] * 4), 3.0), net.Transpose(first)), bias)
    x = net.Elu(net.LayerNormalization(x, np.ones(5), np.zeros(5)))
    model = net.save(tmp_path / "m.onnx", net.dense(x, *last))
    require_faithful(model, "", (4,), spaces.Discrete(2), trained=25 + 12)


@pytest.mark.parametrize(
    ("name", "shape", "actions"),
    [
        ("dueling.dynamo", (5, 5), 5),
        ("batchnorm.legacy", (4,), 2),
        ("obsnorm_elu_softmax.legacy", (4,), 2),
    ],
)
def test_real_exports(real_data, name, shape, actions):
    require_faithful(real_data / "exports" / f"{name}.onnx", "", shape, spaces.Discrete(actions))


def test_a_model_with_no_layer_is_refused(tmp_path):
    net = Net([1, 2])
    with pytest.raises(InputError, match="nothing to train"):
        prepare(net.save(tmp_path / "m.onnx", net.Mul(net.input, [1.0, 2])), "", (2,), spaces.Discrete(2))


@pytest.mark.parametrize("pad", ["first", "zeros"])
def test_batched_inputs_are_the_frame_stacks_and_only_real_frames_are_attacked(tmp_path, pad):
    model = write_random_mlp(tmp_path / "m.onnx", [12, 2])
    stages = f"(history 3 (pad {pad}) with-actions)"
    _, arena, _ = prepare(model, stages, (2,), spaces.Discrete(2), "l2 per-step", "[0.1, 0]")
    controller, frames, actions = arena.reach.controller, RANDOM.random((5, 2), np.float32), [1, 0, 1, 1]
    latest = [SimpleNamespace(observation=frame[None], state={}) for frame in frames]
    inputs = first_inputs(controller, latest[0])
    region = arena.reach.region(torch.tensor(inputs), 2)
    widths = controller.split((region.upper - region.lower)[0].numpy())
    assert (
        np.allclose(widths.frames, [[0.4 * (pad == "first"), 0]] * 2 + [[0.4, 0]])
        and not widths.actions.any()
    )
    for step in range(5):
        assert np.array_equal(inputs[0], controller.inputs(frames[: step + 1], actions[:step]))
        if step < 4:
            inputs = next_inputs(controller, inputs, np.array([actions[step]]), latest[step + 1])
