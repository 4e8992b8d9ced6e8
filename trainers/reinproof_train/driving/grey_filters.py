"""Fixed filters on each pixel's grey level, which come before anything that is learnt.

They are exported as 1x1 convolutions, so that the bound engine and every ONNX tool read them. For training,
`rows` and `box` give the same values by broadcasting, from [batch, x, y] to [batch, x, features].
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from reinproof_train.driving.layers import Box

_ROAD_GREY, _GREY_SPREAD = 100, 64


class Centering(nn.Conv2d):
    """Scales grey levels so that the road is near 0 and the cars are near 1."""

    def __init__(self) -> None:
        super().__init__(1, 1, 1)
        _fix(self, [[1 / _GREY_SPREAD]], [-_ROAD_GREY / _GREY_SPREAD])

    def rows(self, frames: Tensor) -> Tensor:
        return frames.sub(_ROAD_GREY).mul_(1 / _GREY_SPREAD)

    def box(self, frames: Tensor, radius: float) -> Box:
        return Box(self.rows(frames), torch.full_like(frames[:1], radius / _GREY_SPREAD))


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
        self.register_buffer("limits", torch.tensor(bands).T, persistent=False)

    def rows(self, frames: Tensor) -> Tensor:
        return self._channels(self._distances(frames))

    def box(self, frames: Tensor, radius: float) -> Box:
        distances = self._distances(frames)
        return Box.between(self._channels(distances + radius), self._channels((distances - radius).relu()))

    def _distances(self, frames: Tensor) -> Tensor:
        """From the middle of each band."""
        return torch.stack([(frames - middle).abs() for middle in self.limits.mean(0)], -1).flatten(2)

    def _channels(self, distances: Tensor) -> Tensor:
        low, high = self.limits.repeat(1, distances.shape[2] // self.limits.shape[1])
        return ((high - low + 1) / 2 - distances).clamp(0, 1)


def _fix(layer: nn.Conv2d, weight: Sequence[Sequence[float]], bias: Sequence[float]) -> None:
    layer.load_state_dict({"weight": torch.tensor(weight)[..., None, None], "bias": torch.tensor(bias)})
    layer.requires_grad_(False)
