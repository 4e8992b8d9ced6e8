"""The network that plays a game from one screen."""

import math

import torch
from torch import Tensor, nn

from reinproof_train.config import Architecture
from reinproof_train.networks import mlp

CONVOLUTIONS = ((12, 4, 4), (16, 3, 2))


class Player(nn.Module):
    """Square convolutions and then dense layers, on a flat grey screen less the game's mean screen."""

    background: Tensor
    gain: Tensor

    def __init__(self, screen_shape: tuple[int, ...], actions: int, architecture: Architecture) -> None:
        super().__init__()
        self.screen_shape, self.size = screen_shape, math.prod(screen_shape)
        self.register_buffer("background", torch.zeros(self.size))
        self.register_buffer("gain", torch.ones(()))
        self.encoder, channels = nn.Sequential(), 1
        for outputs, kernel, stride in architecture.convolutions or CONVOLUTIONS:
            self.encoder.extend([nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU()])
            channels = outputs
        self.encoder.append(nn.Flatten())
        width = self.encoder(torch.zeros(1, 1, *screen_shape)).shape[1]
        self.head = mlp(width, architecture.hidden, actions)

    def standardise_to(self, inputs: Tensor) -> None:
        self.background.copy_(inputs.mean(0))
        self.gain.copy_((inputs - self.background).std().reciprocal().nan_to_num(posinf=1))

    def forward(self, inputs: Tensor) -> Tensor:
        screens = ((inputs - self.background) * self.gain).reshape(-1, 1, *self.screen_shape)
        return self.head(self.encoder(screens))
