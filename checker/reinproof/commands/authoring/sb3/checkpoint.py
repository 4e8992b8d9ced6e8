"""Opens a checkpoint and its statistics, whichever versions of the library and of Gym saved them.

Only what acting needs is unpickled. The schedules beside it hold the bytecode of the Python that saved them.
"""

import base64
import io
import json
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.vec_env import VecNormalize

from reinproof_spec.errors import InputError

BY_HAND = (
    "Export the policy to ONNX yourself, run init on that, and record its reference with reinproof.record"
)
_FAMILIES = {  # by the policy's base class
    "RecurrentActorCriticPolicy": "RecurrentPPO",
    "MaskableActorCriticPolicy": "MaskablePPO",
    "ActorCriticPolicy": "A2C",
    "DQNPolicy": "DQN",
    "QRDQNPolicy": "QR-DQN",
    "SACPolicy": "SAC",
    "TQCPolicy": "TQC",
    "TD3Policy": "TD3",
}
_ALIASES = ("pi_features_extractor.", "vf_features_extractor.")  # of a shared one, absent from old files


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    algorithm: str
    policy: BasePolicy
    was_normalized: bool  # whether the file shows that VecNormalize was there. Off-policy ones never do
    training_episodes: tuple[Mapping[str, float], ...]  # the last few, with return "r" and length "l"


def load_checkpoint(path: Path) -> Checkpoint:
    with _opening(path, "a Stable-Baselines3 checkpoint"), zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        policy_class = _field(data, "policy_class")
        algorithm = _algorithm(policy_class, data, path)
        arguments = _policy_arguments(_field(data, "policy_kwargs"))
        if issubclass(policy_class, ActorCriticPolicy):
            arguments["use_sde"] = data.get("use_sde", False)
        observations, actions = (_space(_field(data, key)) for key in ("observation_space", "action_space"))
        with torch.random.fork_rng(devices=[]):
            policy = policy_class(observations, actions, lambda _: 0.0, **arguments)
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
        missing, unexpected = policy.load_state_dict(weights, strict=False)
    unused = ("critic", *(_ALIASES if getattr(policy, "share_features_extractor", False) else ()))
    if odd := [name for name in [*missing, *unexpected] if not name.startswith(unused)]:
        raise InputError(f"{path}: the installed Stable-Baselines3 has no place for {odd[0]!r}. {BY_HAND}")
    policy.set_training_mode(False)
    episodes: tuple[Mapping[str, float], ...] = ()
    with suppress(Exception):  # they serve only a remark
        episodes = tuple({key: float(it[key]) for key in "rl"} for it in _field(data, "ep_info_buffer"))
    was_normalized = "n_steps" in data and "buffer_size" not in data and bool(data.get("_last_original_obs"))
    return Checkpoint(path, algorithm, policy, was_normalized, episodes)


def load_statistics(path: Path) -> VecNormalize:
    """Frozen, as in deployment, and not yet attached to an environment."""
    with _opening(path, "a file from VecNormalize.save"):
        statistics = _Unpickler(io.BytesIO(path.read_bytes())).load()
        if not isinstance(statistics, VecNormalize):
            raise TypeError(f"it holds a {type(statistics).__name__}")
        statistics.observation_space = _space(statistics.observation_space)
        statistics.action_space = _space(statistics.action_space)
    statistics.training = statistics.norm_reward = False
    return statistics


@contextmanager
def _opening(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    except ModuleNotFoundError as error:
        raise InputError(
            f"{path}: it needs the module {error.name}. Install that, or name your own file with --import"
        ) from error
    except Exception as error:  # a pickle can raise anything
        raise InputError(f"{path}: cannot open it as {kind}: {type(error).__name__}: {error}") from error


def _algorithm(policy_class: type, data: Mapping[str, Any], path: Path) -> str:
    bases = (base.__name__ for base in policy_class.__mro__)
    family = next((_FAMILIES[name] for name in bases if name in _FAMILIES), None)
    if family is None:
        raise InputError(f"{path}: init does not know the policy {policy_class.__name__}. {BY_HAND}")
    if family == "A2C":
        return "TRPO" if "cg_max_steps" in data else "PPO" if "clip_range" in data else "A2C"
    return "DDPG" if family == "TD3" and data.get("target_noise_clip") == 0 else family


def _policy_arguments(saved: Mapping[str, Any]) -> dict[str, Any]:
    """As today's policies take them."""
    arguments = {key: value for key, value in saved.items() if key not in ("device", "sde_net_arch")}
    match arguments.get("net_arch"):
        case [dict() as branches]:
            arguments["net_arch"] = branches
    return arguments


def _field(data: Mapping[str, Any], key: str) -> Any:
    value = data[key]
    if isinstance(value, dict) and ":serialized:" in value:
        return _Unpickler(io.BytesIO(base64.b64decode(value[":serialized:"]))).load()
    return value


class _StandIn:
    """Takes the place of a class that is gone, and keeps its pickled state."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Needs neither Gym nor the NumPy that pickled a space's random generator."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("gym.", "numpy.random")):
            return type(name, (_StandIn,), {})
        return super().find_class(module.replace("numpy.core.", "numpy._core."), name)


def _space(saved: Any) -> spaces.Space[Any]:
    state = saved.state if isinstance(saved, _StandIn) else vars(saved)
    match type(saved).__name__:
        case "Box":
            return spaces.Box(state["low"], state["high"], dtype=np.dtype(state["dtype"]).type)
        case "Discrete":
            return spaces.Discrete(state["n"], start=state.get("start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(state["nvec"], start=state.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(state["n"])
        case "Dict":  # as pairs, which keep their order: the features are joined in it
            return spaces.Dict([(key, _space(part)) for key, part in state["spaces"].items()])
    raise TypeError(f"a {type(saved).__name__} is no space that the library trains on")
