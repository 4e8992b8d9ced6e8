"""The driver's layers as training runs them, on values and on intervals (IBP).

A convolution's input is [batch, x, features]. Its kernel spans the frame's breadth, so a column of pixels can
be treated as channels, which torch convolves much faster. The intervals leave out what the bound engine keeps
for a proof, which would cost more than they do. They prove nothing.
"""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import conv2d, linear


class Box(NamedTuple):
    """The radius may have a batch of 1, which all the rows then share."""

    middle: Tensor
    radius: Tensor

    @staticmethod
    def between(lower: Tensor, upper: Tensor) -> "Box":
        radius = (upper - lower) / 2
        return Box(lower + radius, radius)

    @property
    def lower(self) -> Tensor:
        return self.middle - self.radius

    @property
    def upper(self) -> Tensor:
        return self.middle + self.radius


def evaluate(layers: Iterable[nn.Module], values: Tensor) -> Tensor:
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            values = _affine(layer, values, layer.weight, layer.bias)
        else:
            values = _flattened(values) if isinstance(layer, nn.Flatten) else layer(values)
    return values


def propagate(layers: Iterable[nn.Module], box: Box) -> Box:
    """A box that holds `evaluate` of each point of this one, in real arithmetic. No activation may fall."""
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            middle = _affine(layer, box.middle, layer.weight, layer.bias)
            box = Box(middle, _affine(layer, box.radius, layer.weight.abs(), None))
        elif isinstance(layer, nn.Flatten):
            box = Box(*map(_flattened, box))
        else:
            box = Box.between(layer(box.lower), layer(box.upper))
    return box


def _affine(layer: nn.Conv2d | nn.Linear, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if isinstance(layer, nn.Linear):
        return linear(values, weight, bias)
    kernel, stride = layer.kernel_size[0], layer.stride[0]
    weight = weight.permute(0, 2, 3, 1).flatten(2)  # [outputs, x, features]
    if kernel == stride and values.shape[1] % stride == 0:  # windows that tile the input need no convolution
        return linear(values.reshape(len(values), -1, kernel * values.shape[2]), weight.flatten(1), bias)
    convolved = conv2d(_as_image(values), _as_image(weight), bias, (1, stride))
    return convolved.permute(0, 2, 3, 1).squeeze(1)


def _as_image(values: Tensor) -> Tensor:
    """A view of one row, stored channels last."""
    return values.unsqueeze(1).permute(0, 3, 1, 2)


def _flattened(values: Tensor) -> Tensor:
    """Channels first, as the exported convolution leaves them."""
    return values.transpose(1, 2).flatten(1)
