"""Building, copying and exporting the trainers' networks."""

import copy
import io
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import torch
from torch import nn

Module = TypeVar("Module", bound=nn.Module)


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    layers = [
        layer for sizes in pairwise([inputs, *hidden, outputs]) for layer in (nn.Linear(*sizes), nn.ReLU())
    ]
    return nn.Sequential(*layers[:-1])


def frozen_copy(module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, rate: float) -> None:
    """Move the target network's parameters a fraction `rate` of the way to the online network's."""
    for lagging, latest in zip(target.parameters(), online.parameters(), strict=True):
        lagging.lerp_(latest, rate)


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
