"""The network that the image methods train, and the specs that it fits."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Action, GaussianNoise, History, Median, Network
from reinproof_train import config
from reinproof_train.driving import distil, psrl, smoothing
from reinproof_train.driving.driver import CONVOLUTIONS, Driver
from reinproof_train.driving.episodes import action_history_length, noise_level
from reinproof_train.driving.scene import ACTIONS, SCENARIOS
from reinproof_train.method import Method, Task
from reinproof_train.networks import require_fit, to_onnx

_METHODS: dict[type, Callable[[Any, Task, Driver], Method]] = {
    config.StateDqn: psrl.StateDqn,
    config.Perception: psrl.Perception,
    config.SmoothAdv: smoothing.SmoothAdv,
    config.BoxQ: smoothing.BoxQ,
    config.Distil: distil.Distil,
}
_VARIANTS: dict[type, type[psrl.RobustVariant]] = {
    config.At: psrl.At,
    config.Radial: psrl.Radial,
    config.PsrlAt: psrl.PsrlAt,
    config.PsrlHybrid: psrl.PsrlHybrid,
}
_POLICIES = (
    [Network, Action],
    [Network, Network, Action],
    [History, Network, Action],
    [History, Network, Network, Action],
    [GaussianNoise, Network, Median, Network, Action],
)


class _Exported(nn.Module):
    """The driver as it is exported: it takes the flat input that the spec's stages produce."""

    def __init__(self, driver: Driver, *, with_q: bool) -> None:
        super().__init__()
        self.driver, self.action_history, self.with_q = driver, driver.action_history, with_q
        self.pixels = math.prod(driver.frame_shape)
        self.size = self.action_history * (self.pixels + ACTIONS) or self.pixels

    def forward(self, inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        frame, recent = inputs, inputs[:, :0]
        if self.action_history:
            slots = inputs.reshape(-1, self.action_history, self.pixels + ACTIONS)
            frame = slots[:, -1:, : self.pixels]
            recent = slots[:, :, self.pixels :].reshape(-1, self.action_history * ACTIONS)
        state = self.driver.perceive_by_convolutions(frame, recent)
        return (self.driver.q(state), state) if self.with_q else state


class DrivingTrainee:
    def __init__(self, task: Task, settings: config.Config, config_path: Path, device: str) -> None:
        _require_drivable(task, settings.phase[0].method)
        require_fit(settings.network.convolutions or CONVOLUTIONS, task.observation_shape[1], config_path)
        for index, phase in enumerate(settings.phase):
            if isinstance(phase, config.SmoothAdv | config.BoxQ) and not noise_level(task.spec):
                cause = f"{phase.method} needs gaussian-noise and median in {task.spec.path}"
                raise config.config_error(config_path, f"phase[{index}].method", cause)
        self._task, self._dqn = task, config.StateDqn()
        self._driver = Driver(task.observation_shape, action_history_length(task.spec), settings.network).to(
            device
        )

    def method(self, phase: config.Phase) -> Method:
        """The phases come in order, so a variant follows the last state-dqn that was asked for."""
        if isinstance(phase, config.StateDqn):
            self._dqn = phase
        if isinstance(phase, config.RobustVariant):
            return _VARIANTS[type(phase)](phase, self._task, self._driver, self._dqn)
        return _METHODS[type(phase)](phase, self._task, self._driver)

    def export(self) -> list[bytes]:
        whole = sum(isinstance(stage, Network) for stage in self._task.spec.policy) == 1
        first = _Exported(self._driver, with_q=whole)
        if whole:
            return [to_onnx(first, first.size, ["scores", "state"])]
        return [
            to_onnx(first, first.size, ["state"]),
            to_onnx(self._driver.q, self._driver.estimate_size, ["scores"]),
        ]


def _require_drivable(task: Task, method: str) -> None:
    environment, policy, shape = task.spec.environment, task.spec.policy, task.observation_shape
    options = {option.key: option.value for option in environment.options}
    if environment.id not in SCENARIOS:
        raise InputError(
            f"{method} drives in {', '.join(SCENARIOS)}; train others with dqn", environment.place
        )
    if any(key.startswith(("config.action", "config.policy_frequency")) for key in options):
        raise InputError(f"{method} needs the scenario's own actions, at one a second", environment.place)
    if options.get("config.observation.type") != "GrayscaleObservation" or shape[0] != 1:
        raise InputError(f"{method} needs a GrayscaleObservation of stack_size 1", environment.place)
    other_history = any(isinstance(it, History) and it != History(it.frames, True, "first") for it in policy)
    if other_history or [type(stage) for stage in policy] not in _POLICIES:
        raise InputError(
            f"{method} trains one or two networks, after an optional (history K (pad first) with-actions); "
            "or two, as gaussian-noise, network, median, network",
            policy[0].place,
        )
