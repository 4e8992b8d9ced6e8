"""A checkpoint's actor as an ONNX model, with the stages that stand for its wrappers.

This reimplements the library's policies, so `init` checks it against a recording of the library itself.
"""

import io
import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs

from reinproof.commands.authoring.draft import Line, listed
from reinproof.commands.authoring.sb3.agent import Space, Wrappers, is_channels_last, parts_of, shapes_of
from reinproof.commands.authoring.sb3.checkpoint import BY_HAND, Checkpoint
from reinproof_spec.errors import InputError
from reinproof_spec.language.syntax import string_literal

_MEMORIES = {
    "hidden": "next_hidden",
    "cell": "next_cell",
}  # an LSTM's inputs, with the outputs that feed them


def preprocessing(checkpoint: Checkpoint, wrappers: Wrappers, observed: Space) -> list[Line]:
    """The stages before the network."""
    parts, trained = parts_of(observed), parts_of(checkpoint.policy.observation_space)
    transposed = [key for key, part in parts.items() if wrappers.transposes and is_channels_last(part)]
    transpose = [Line(_for_key(key, "(transpose [2, 0, 1])"), "VecTransposeImage") for key in transposed]
    history, normalize = [], []
    if wrappers.frames > 1:
        axes = ""
        for key, part in parts.items():
            frame, stack = part.shape or (), trained[key].shape or ()
            axis = 0 if len(frame) > 1 and stack[0] != frame[2 if key in transposed else 0] else -1
            axes += f" (along {axis} (key {string_literal(key)}))" if key else f" (along {axis})"
        history = [Line(f"(history {wrappers.frames} (pad zeros){axes})", "VecFrameStack")]
    if (statistics := wrappers.statistics) and statistics.norm_obs:
        moments = statistics.obs_rms if isinstance(statistics.obs_rms, dict) else {"": statistics.obs_rms}
        for key, it in moments.items():
            mean, std = (
                listed(np.ravel(each).tolist()) for each in (it.mean, np.sqrt(it.var + statistics.epsilon))
            )
            form = f"(normalize\n    {mean}\n    {std}\n    {statistics.clip_obs})"
            normalize.append(Line(_for_key(key, form), "VecNormalize"))
    if not transpose and not history and len(set(shape := observed.shape or ())) == 1 and len(shape) == 3:
        transpose = [Line("(transpose [0, 1, 2])", "the channels stay where they are")]
    return transpose + (normalize + history if wrappers.normalizes_first else history + normalize)


def input_sources(checkpoint: Checkpoint) -> list[Line]:
    keys = [key for key in parts_of(checkpoint.policy.observation_space) if key]
    sources = [f"{string_literal(_input_name(key))} (key {string_literal(key)})" for key in keys]
    if checkpoint.algorithm == "RecurrentPPO":
        sources += [f'"{name}" (memory "{output}")' for name, output in _MEMORIES.items()]
    return [Line(f"(input {source})") for source in sources]


def action_kind(checkpoint: Checkpoint) -> str:
    match checkpoint.policy.action_space:
        case spaces.Box():
            return "rescaled" if checkpoint.policy.squash_output else "continuous"
        case spaces.MultiBinary() if checkpoint.algorithm != "MaskablePPO":  # which scores both values
            return "threshold 0"
    return "argmax"


def export_actor(checkpoint: Checkpoint) -> bytes:
    """Every input is float32, with a discrete value one-hot and an image from 0 to 255."""
    shapes = shapes_of(checkpoint.policy.observation_space)
    inputs, outputs = {_input_name(key): torch.zeros(1, *shape) for key, shape in shapes.items()}, ["output"]
    axes = {name: {0: "batch"} for name in [*inputs, *outputs]}
    if lstm := getattr(checkpoint.policy, "lstm_actor", None):
        inputs |= {name: torch.zeros(lstm.num_layers, 1, lstm.hidden_size) for name in _MEMORIES}
        outputs += _MEMORIES.values()
        axes |= {name: {1: "batch"} for name in [*_MEMORIES, *_MEMORIES.values()]}
    content = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # the newer exporter would need onnxscript
            torch.onnx.export(
                _Actor(checkpoint).eval(),
                tuple(inputs.values()),
                content,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=outputs,
                dynamic_axes=axes,
                opset_version=17,
                dynamo=False,
            )
    except Exception as error:  # a custom features extractor can raise anything
        raise InputError(f"{checkpoint.path}: torch cannot export its policy: {error}. {BY_HAND}") from error
    return content.getvalue()


class _Actor(torch.nn.Module):
    """Gives the scores of discrete actions, or the mode of continuous ones."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.policy: Any = checkpoint.policy
        self.algorithm = checkpoint.algorithm

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        policy, parts = self.policy, parts_of(self.policy.observation_space)
        scaled = {
            key: preprocess_obs(value, part, policy.normalize_images) if is_image_space(part) else value
            for (key, part), value in zip(parts.items(), inputs, strict=False)
        }
        seen, memory = scaled.get("", scaled), inputs[len(parts) :]
        match self.algorithm:
            case "DQN":
                return (policy.q_net.q_net(policy.q_net.features_extractor(seen)),)
            case "QR-DQN":
                net = policy.quantile_net
                quantiles = net.quantile_net(net.features_extractor(seen))
                return (quantiles.view(-1, net.n_quantiles, int(net.action_space.n)).mean(dim=1),)
            case "TD3" | "DDPG":
                return (policy.actor.mu(policy.actor.features_extractor(seen)),)
            case "SAC" | "TQC":
                actor = policy.actor
                return (torch.tanh(actor.mu(actor.latent_pi(actor.features_extractor(seen)))),)
        features = policy.pi_features_extractor(seen)
        if memory:
            sequence, memory = policy.lstm_actor(features.unsqueeze(0), memory)
            features = sequence.squeeze(0)
        output = policy.action_net(policy.mlp_extractor.forward_actor(features))
        return torch.tanh(output) if policy.squash_output else output, *memory


def _input_name(key: str) -> str:
    return f"observation.{key}" if key else "observation"


def _for_key(key: str, form: str) -> str:
    return f"(for-key {string_literal(key)} {form})" if key else form
