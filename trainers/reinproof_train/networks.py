"""Building, copying and exporting the trainers' networks."""

import copy
import io
import warnings
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from reinproof_train.config import Convolution, config_error

Module = TypeVar("Module", bound=nn.Module)


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    layers = [
        layer for sizes in pairwise([inputs, *hidden, outputs]) for layer in (nn.Linear(*sizes), nn.ReLU())
    ]
    return nn.Sequential(*layers[:-1])


def require_fit(convolutions: Sequence[Convolution], pixels: int, config_path: Path) -> None:
    """Refuse convolutions of which the last would have no output, on an image of this length."""
    needed = 1
    for _, kernel, stride in reversed(convolutions):
        needed = (needed - 1) * stride + kernel
    if pixels < needed:
        listed = [list(layer) for layer in convolutions]
        cause = f"{listed} needs an image of {needed} pixels or more, and the spec's has {pixels}"
        raise config_error(config_path, "network.convolutions", cause)


def frozen_copy(module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False)


class TargetNetwork(nn.Module):
    """A copy that lags behind the online network."""

    def __init__(self, online: nn.Module, rate: float) -> None:
        super().__init__()
        self.copy, self._rate = frozen_copy(online), rate
        self._pairs = list(zip(self.copy.parameters(), online.parameters(), strict=True))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.copy(*inputs)

    @torch.no_grad()
    def polyak_update(self) -> None:
        for lagging, latest in self._pairs:
            lagging.lerp_(latest, self._rate)


def to_onnx(module: nn.Module, input_size: int, outputs: Sequence[str]) -> bytes:
    """A model with one flat float32 input and a free batch size."""
    content = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter would need onnxscript, and writes the weights to a second file.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            frozen_copy(module).cpu().eval(),
            (torch.zeros(1, input_size),),
            content,  # type: ignore[arg-type]
            input_names=["input"],
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch"} for name in ("input", *outputs)},
            opset_version=17,
            dynamo=False,
        )
    return content.getvalue()
