"""The network that drives from images: Q(g(o)), where perception g estimates the semantic state."""

import torch
from torch import Tensor, nn

from reinproof_train.config import Architecture
from reinproof_train.driving.grey_filters import Bands, Centering
from reinproof_train.driving.layers import Box, evaluate, propagate
from reinproof_train.driving.scene import ACTIONS, STATE_SIZE
from reinproof_train.networks import mlp

CONVOLUTIONS = ((24, 4, 2), (32, 5, 2), (32, 5, 2))
_FEATURES = 128


class Driver(nn.Module):
    """Its input is the newest frame and the last `action_history` actions, which reveal its own speed."""

    def __init__(self, frame_shape: tuple[int, ...], action_history: int, architecture: Architecture) -> None:
        super().__init__()
        self.frame_shape, self.action_history = frame_shape, action_history
        self.grey_filter = Bands(architecture.bands) if architecture.bands else Centering()
        # Frames are centred on the ego, so a row is always the same lane: only x shares weights.
        self.encoder, channels = nn.Sequential(), len(architecture.bands) or 1
        _, length, breadth = frame_shape
        for outputs, kernel, stride in architecture.convolutions or CONVOLUTIONS:
            self.encoder.extend([nn.Conv2d(channels, outputs, (kernel, breadth), (stride, 1)), nn.ReLU()])
            channels, length, breadth = outputs, (length - kernel) // stride + 1, 1
        self.encoder.extend([nn.Flatten(), nn.Linear(channels * length, _FEATURES), nn.ReLU()])
        self.estimate_size = STATE_SIZE + architecture.extra_features
        self.estimator = mlp(_FEATURES + action_history * ACTIONS, [_FEATURES], self.estimate_size)
        self.q = mlp(self.estimate_size, architecture.hidden, ACTIONS)

    def perception_parameters(self) -> list[nn.Parameter]:
        return [*self.encoder.parameters(), *self.estimator.parameters()]

    def perceive(self, frames: Tensor, recent: Tensor) -> Tensor:
        """Estimate the state from flat frames and the recent actions' one-hots."""
        return self._estimate(
            evaluate(self.encoder, self.grey_filter.rows(self._unflattened(frames))), recent
        )

    def perceive_by_convolutions(self, frames: Tensor, recent: Tensor) -> Tensor:
        """The same estimate, as it is exported."""
        return self._estimate(self.encoder(self.grey_filter(frames.reshape(-1, *self.frame_shape))), recent)

    def forward(self, frames: Tensor, recent: Tensor) -> Tensor:
        return self.q(self.perceive(frames, recent))

    def noisy_estimates(self, frames: Tensor, recent: Tensor, sigma: float, draws: int) -> Tensor:
        """[draws, batch, state], each under its own Gaussian noise."""
        noisy = frames + sigma * torch.randn(draws, *frames.shape, device=frames.device)
        return self.perceive(noisy.flatten(0, 1), recent.repeat(draws, 1)).unflatten(0, (draws, -1))

    def estimate_box(self, frames: Tensor, recent: Tensor, radius: float) -> Box:
        """IBP bounds on the estimate, over the l-inf ball around each frame."""
        middle, radii = propagate(self.encoder, self.grey_filter.box(self._unflattened(frames), radius))
        features = Box(torch.cat([middle, recent], 1), nn.functional.pad(radii, (0, recent.shape[1])))
        return propagate(self.estimator, features)

    def _estimate(self, features: Tensor, recent: Tensor) -> Tensor:
        return self.estimator(torch.cat([features, recent], 1) if self.action_history else features)

    def _unflattened(self, frames: Tensor) -> Tensor:
        return frames.float().reshape(-1, *self.frame_shape[1:])
