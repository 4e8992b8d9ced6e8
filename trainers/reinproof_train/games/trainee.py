"""The network that map-distil trains, and the specs that it fits."""

from pathlib import Path

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Action, GaussianNoise, Network, Normalize, Scale
from reinproof_train import config
from reinproof_train.games.methods import Game, MapDistil, Mapping
from reinproof_train.games.player import CONVOLUTIONS, Player
from reinproof_train.method import Method, Task
from reinproof_train.networks import require_fit, to_onnx


class GameTrainee:
    def __init__(self, task: Task, settings: config.Config, config_path: Path, device: str) -> None:
        _require_mappable(task)
        require_fit(settings.network.convolutions or CONVOLUTIONS, min(task.observation_shape), config_path)
        self._game = Game(
            task, Player(task.observation_shape, task.decoder.size, settings.network).to(device)
        )

    def method(self, phase: config.Phase) -> Method:
        if isinstance(phase, config.Map):
            return Mapping(phase, self._game)
        assert isinstance(phase, config.MapDistil)
        return MapDistil(phase, self._game)

    def export(self) -> list[bytes]:
        return [to_onnx(self._game.player, self._game.player.size, ["scores"])]


def _require_mappable(task: Task) -> None:
    environment, shape = task.spec.environment, task.observation_shape
    options = {option.key: option.value for option in environment.options}
    if not environment.id.startswith("ALE/"):
        raise InputError(
            "map explores the Atari games, ALE/NAME-v5; train others with dqn", environment.place
        )
    if options.get("repeat_action_probability") != 0 or not isinstance(options.get("frameskip", 4), int):
        cause = 'map needs a game without chance: (option "repeat_action_probability" 0.0), and one frameskip'
        raise InputError(cause, environment.place)
    if len(shape) != 2:
        raise InputError('map-distil needs (option "obs_type" "grayscale")', environment.place)
    *earlier, network, action = task.spec.policy
    if not (
        isinstance(network, Network)
        and action == Action("argmax")
        and all(isinstance(stage, GaussianNoise | Scale | Normalize) for stage in earlier)
    ):
        cause = (
            "map-distil trains one network and (action argmax), behind any gaussian-noise, scale or normalize"
        )
        raise InputError(cause, task.spec.policy[0].place)
