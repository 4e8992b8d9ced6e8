"""The network that drives from images: Q(g(o)), where perception g estimates the semantic state."""

import torch
from torch import Tensor, nn

from reinproof.bounds import Network, Region, interval_bounds
from reinproof_train.config import Architecture
from reinproof_train.driving.grey_filters import Bands, Centering
from reinproof_train.driving.scene import ACTIONS, STATE_SIZE
from reinproof_train.networks import mlp

NARROWEST_FRAME = 28
_FEATURES = 128


class Driver(nn.Module):
    """Its input is the newest frame and the last `action_history` actions, which reveal its own speed."""

    def __init__(self, frame_shape: tuple[int, ...], action_history: int, architecture: Architecture) -> None:
        super().__init__()
        self.frame_shape, self.action_history = frame_shape, action_history
        # Frames are centred on the ego, so a row is always the same lane: only x shares weights.
        self.encoder = nn.Sequential(
            Bands(architecture.bands) if architecture.bands else Centering(),
            nn.Conv2d(len(architecture.bands) or 1, 24, (4, frame_shape[2]), (2, 1)),
            nn.ReLU(),
            nn.Conv2d(24, 32, (5, 1), (2, 1)),
            nn.ReLU(),
            nn.Conv2d(32, 32, (5, 1), (2, 1)),
            nn.ReLU(),
            nn.Flatten(),
        )
        width = self.encoder(torch.zeros(1, *frame_shape)).shape[1]
        self.encoder.extend([nn.Linear(width, _FEATURES), nn.ReLU()])
        self.estimate_size = STATE_SIZE + architecture.extra_features
        self.estimator = mlp(_FEATURES + action_history * ACTIONS, [_FEATURES], self.estimate_size)
        self.q = mlp(self.estimate_size, architecture.hidden, ACTIONS)

    def perception_parameters(self) -> list[nn.Parameter]:
        return [*self.encoder.parameters(), *self.estimator.parameters()]

    def perceive(self, frames: Tensor, recent: Tensor) -> Tensor:
        """Estimate the state from flat frames and the recent actions' one-hots."""
        features = self.encoder(frames.float().reshape(-1, *self.frame_shape))
        return self.estimator(torch.cat([features, recent], 1) if self.action_history else features)

    def forward(self, frames: Tensor, recent: Tensor) -> Tensor:
        return self.q(self.perceive(frames, recent))

    def noisy_estimates(self, frames: Tensor, recent: Tensor, sigma: float, draws: int) -> Tensor:
        """[draws, batch, state], each under its own Gaussian noise."""
        noisy = frames + sigma * torch.randn(draws, *frames.shape, device=frames.device)
        return self.perceive(noisy.flatten(0, 1), recent.repeat(draws, 1)).unflatten(0, (draws, -1))

    def estimate_box(self, frames: Tensor, recent: Tensor, radius: float) -> Region:
        """IBP bounds on the estimate, over the l-inf ball around each frame."""
        encoder = Network.from_modules(self.encoder, self.frame_shape)
        lower, upper = interval_bounds(encoder, Region.ball(frames.float(), radius, "linf"))
        features = Region.box(torch.cat([lower, recent], 1), torch.cat([upper, recent], 1))
        estimator = Network.from_modules(self.estimator, (features.lower.shape[1],))
        return Region.box(*interval_bounds(estimator, features))

    def bounded_q(self) -> Network:
        return Network.from_modules(self.q, (self.estimate_size,))
