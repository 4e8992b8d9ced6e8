"""Fixed filters on each pixel's grey level, which come before anything that is learnt.

They are 1x1 convolutions, so that the bound engine and every ONNX tool read them. torch's CPU kernels are
very slow on so few channels, so in training mode each computes the same values by broadcasting.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_ROAD_GREY, _GREY_SPREAD = 100, 64


class Centering(nn.Conv2d):
    """Scales grey levels so that the road is near 0 and the cars are near 1."""

    def __init__(self) -> None:
        super().__init__(1, 1, 1)
        _fix(self, [[1 / _GREY_SPREAD]], [-_ROAD_GREY / _GREY_SPREAD])

    def forward(self, frames: Tensor) -> Tensor:
        return (frames - _ROAD_GREY) / _GREY_SPREAD if self.training else super().forward(frames)


class Bands(nn.Sequential):
    """One channel for each band of grey, which is 1 inside it and 0 outside, with edges one level wide.

    The channel is relu(1 - relu(low + 1/2 - x) - relu(x - high + 1/2)). While a pixel stays clear of the
    edges its channels are constant, and their interval bounds have no width.
    """

    limits: Tensor

    def __init__(self, bands: Sequence[tuple[float, float]]) -> None:
        count = len(bands)
        edges, inside = nn.Conv2d(1, 2 * count, 1), nn.Conv2d(2 * count, count, 1)
        _fix(edges, [[-1], [1]] * count, [edge for low, high in bands for edge in (low + 0.5, 0.5 - high)])
        _fix(inside, (-torch.eye(count).repeat_interleave(2, 1)).tolist(), [1] * count)
        super().__init__(edges, nn.ReLU(), inside, nn.ReLU())
        self.register_buffer("limits", torch.tensor(bands).T[..., None, None], persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        if not self.training:
            return super().forward(frames)
        low, high = self.limits
        return ((high - low + 1) / 2 - (frames - (low + high) / 2).abs_()).clamp_(0, 1)


def _fix(layer: nn.Conv2d, weight: Sequence[Sequence[float]], bias: Sequence[float]) -> None:
    layer.load_state_dict({"weight": torch.tensor(weight)[..., None, None], "bias": torch.tensor(bias)})
    layer.requires_grad_(False)
