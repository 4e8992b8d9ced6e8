"""A whole policy as a network of the bound engine, differentiable in the weights of its ONNX files.

No operator is implemented again here. The checker's own lowering is run twice: with every weight set to one
constant, and with each set to a number of its own. An entry of the graph that differs between the two is a
multiple of one weight, and their ratio says which.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reinproof.bounds import Network, Region, maps
from reinproof.bounds.network import Activation, Affine, Node
from reinproof.bounds.relaxations import RELAXATIONS
from reinproof_spec.arrays import Array, Booleans
from reinproof_spec.controller import Controller
from reinproof_spec.graph import nodes
from reinproof_spec.graph.builder import Builder, combine
from reinproof_spec.graph.matrices import weights_of
from reinproof_spec.graph.rounding import Draft, DraftNode
from reinproof_spec.perturbation import FrameLimits

_CONSTANT = np.float32(2**-10)  # weight i is marked by the (i + 1)th float32 above it


@dataclass(frozen=True)
class _Entries:
    """An array that is `factors` times the weights at `places`, or else just `factors`."""

    factors: Tensor
    places: Tensor | slice | None = None  # the place after the last weight holds 1

    def __call__(self, weights: Tensor) -> Tensor:
        factors = self.factors.to(weights.device)
        return factors if self.places is None else weights[self.places].view_as(factors) * factors


@dataclass(frozen=True)
class _Layer:
    terms: tuple[tuple[int, nodes.LinearMap, _Entries], ...]
    bias: _Entries

    def __call__(self, weights: Tensor) -> Affine:
        terms = tuple((source, _with_entries(shape, it(weights))) for source, shape, it in self.terms)
        bias = self.bias(weights)
        return Affine(len(bias), terms, bias, bias.detach().abs())


@dataclass(frozen=True)
class TunablePolicy:
    """From the policy's input to a score for each joint action, with no allowance for rounding."""

    layers: tuple[_Layer | Node, ...]

    @staticmethod
    def marks(count: int) -> tuple[Array, Array]:
        """The two sets of weights that `of` needs."""
        own = (_CONSTANT.view(np.int32) + np.arange(1, count + 1, dtype=np.int32)).view(np.float32)
        return np.full(count, _CONSTANT), own

    @classmethod
    def of(cls, constant: Controller, marked: Controller, count: int) -> "TunablePolicy":
        layers: list[_Layer | Node] = []
        for plain, node in zip(_drafts(constant), _drafts(marked), strict=True):
            if isinstance(plain, Draft) and isinstance(node, Draft):
                terms = tuple(
                    (source, own, _tied(weights_of(same), weights_of(own), count))
                    for (_, same), (source, own) in zip(plain.terms, node.terms, strict=True)
                )
                layers.append(_Layer(terms, _tied(plain.bias, node.bias, count)))
            elif isinstance(node, nodes.Activation):
                layers.append(Activation(node.size, node.source, RELAXATIONS[node.function]))
            elif isinstance(node, nodes.Input):
                layers.append(node)
        return cls(tuple(layers))

    def network(self, weights: Tensor) -> Network:
        weights = torch.cat([weights, weights.new_ones(1)])
        return Network(tuple(it(weights) if isinstance(it, _Layer) else it for it in self.layers))


def _drafts(controller: Controller) -> list[DraftNode]:
    """A joint action's score is the sum of its heads' scores, so the best is the one that they choose."""
    builder, decoder = Builder(controller.input_size), controller.decoder
    scores = controller.lower(builder).reshape(-1)
    if len(decoder.heads) > 1:
        chosen = np.nonzero(decoder.encode(np.arange(decoder.choices)))[1].reshape(decoder.choices, -1)
        scores = combine([(scores.view(scores.index[head]), 1.0) for head in chosen.T], roundings=0)
    last = scores.packed().node
    return builder.nodes[: last + 1]


def _tied(constant: Array, marked: Array, count: int) -> _Entries:
    differs = constant != marked
    if not differs.any():
        return _Entries(torch.tensor(constant, dtype=torch.float32))
    factors = np.where(differs, constant / _CONSTANT, constant)
    marks = (marked[differs] / factors[differs]).astype(np.float32)
    places = np.full(constant.shape, count)
    places[differs] = (marks.view(np.int32) - _CONSTANT.view(np.int32) - 1).clip(0, count)
    flat = places.ravel()
    picks = slice(int(flat[0]), int(flat[-1]) + 1) if (np.diff(flat) == 1).all() else torch.tensor(flat)
    return _Entries(torch.tensor(factors, dtype=torch.float32), picks)


def _with_entries(shape: nodes.LinearMap, entries: Tensor) -> maps.Map:
    if isinstance(shape, nodes.Dense):
        return maps.Dense(entries)
    if isinstance(shape, nodes.Convolution):
        return maps.Convolution(**{**vars(shape), "weight": entries})
    rows, columns = (torch.as_tensor(it, device=entries.device) for it in (shape.rows, shape.columns))
    return _Sparse(rows, columns, entries, shape.shape)


class _Sparse(maps.Sparse):
    _compressed = None  # whose product has no gradient in the entries


@dataclass(frozen=True, eq=False)
class Reach:
    """What an attacker can do to the policy's input."""

    controller: Controller
    norm: str
    limits: FrameLimits

    def region(self, inputs: Tensor, radius: float) -> Region:
        controller, limits = self.controller, self.limits
        scales, floor, ceiling = (np.zeros(controller.input_size) for _ in range(3))
        for whole, frame in ((scales, limits.errors), (floor, limits.low), (ceiling, limits.high)):
            controller.split(whole).frames[:] = frame
        is_free = torch.as_tensor(controller.attackable(inputs.cpu().numpy()), device=inputs.device)
        low, high = (torch.where(is_free, inputs.new_tensor(end), inputs) for end in (floor, ceiling))
        frames = controller.frames
        return Region.ball(inputs, radius, self.norm, frames=frames, scales=scales, floor=low, ceiling=high)

    def legal(self, inputs: Array) -> Booleans:
        """Which joint actions the mask allows, for each input."""
        decoder, allowed = self.controller.decoder, self.controller.legal(inputs)
        if allowed is None:
            return np.ones((len(inputs), decoder.choices), bool)
        return np.asarray(~allowed @ decoder.encode(np.arange(decoder.choices)).T == 0)


def descend(network: Network, region: Region, rows: Tensor, start: Tensor) -> Tensor:
    """The point of each region at which `rows @ scores`, linearised at `start`, is least."""
    with torch.enable_grad():
        start = start.detach().requires_grad_()
        (gradient,) = torch.autograd.grad((rows * network(start)).sum(), start)
    return region.minimizer(gradient.nan_to_num())
