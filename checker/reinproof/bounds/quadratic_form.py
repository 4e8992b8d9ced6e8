"""Bounds that keep a graph's squares and products exact, so that they can cancel: method 3 of the format.

Theorem. Let a runtime keep to the graph's allowances. At every input of the box, a weighted sum of the rows'
slacks is at least `total + linear @ t + t @ quadratic @ t`, where t is the input scaled to [-1, 1]. Adding
v (t² - 1), which is at most 0, makes that convex, and a convex function lies above each of its tangents.

Every node is an affine function of symbols, one for each input and each neuron's error. The error of a
square or a product is itself the product of two such functions. It assumes float64. Overflow and NaN give a
bound of -inf.
"""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof.bounds.affine_form import FORM_ROUNDING
from reinproof.bounds.network import OWN_ROUNDING, Activation, Affine, Network
from reinproof.bounds.propagation import Bounds
from reinproof.bounds.property import Property
from reinproof.bounds.region import Region
from reinproof.bounds.relaxations import RELAXATIONS
from reinproof.bounds.stopping import leave_if_stopped

_SWEEPS = 6  # of coordinate descent, towards the best tangent


def quadratic_nodes(network: Network) -> dict[int, Activation]:
    kinds = RELAXATIONS["square"], RELAXATIONS["product"]
    return {index: node for index, node in network.activations.items() if node.relaxation in kinds}


def _partners(node: Activation, values: Tensor) -> Tensor:
    """Return what each neuron's argument is multiplied by, along the last axis."""
    return node.relaxation.derivative(values) / 2


class Tangents(NamedTuple):
    """Each is [boxes, weightings, ...]."""

    bound: Tensor
    point: Tensor  # scaled to [-1, 1], and rounded as a certificate stores it
    input_losses: Tensor  # what each input costs the bound directly
    symbol_losses: Tensor  # and what each other symbol does


class QuadraticForms:
    """The forms of a batch of properties' rows. All that it keeps is linear in a weighting of the rows."""

    def __init__(self, network: Network, prop: Property) -> None:
        self._prop, inputs, nodes = prop, network.input_size, quadratic_nodes(network)
        self._forms = forms = _SymbolForms(network, Region(prop.region.lower, prop.region.upper))
        own = torch.cat([forms.symbols_of(index) for index in nodes])
        self._radii = torch.cat(forms.radius, dim=1)
        count = max(forms.generators[node.source].shape[1] for node in nodes.values())
        arguments = [(node, forms.scaled_generators(node.source, count)) for node in nodes.values()]
        first = torch.cat([it[:, :inputs] for _, it in arguments], dim=2)  # [boxes, inputs, neurons]
        second = torch.cat([_partners(*argument) for argument in arguments], dim=2)
        # What the errors of earlier neurons add to each factor.
        self._first_error = torch.cat([it[:, inputs:].abs().sum(1, keepdim=True) for _, it in arguments], 2)
        self._second_errors = second[:, inputs:].abs()
        is_square = [node.relaxation is RELAXATIONS["square"] for node in nodes.values()]
        sizes = own.new_tensor([node.size for node in nodes.values()])
        self._is_square = own.new_tensor(is_square).bool().repeat_interleave(sizes)

        gains = prop.rows @ forms.generators[-1].mT  # [boxes, rows, symbols]
        self._curvatures = gains[..., own]
        self._gains = (gains * self._radii.unsqueeze(1)).index_fill_(2, own, 0)
        weighted = self._curvatures.unsqueeze(2) * first.unsqueeze(1)
        self._products = (weighted.flatten(1, 2) @ second.mT).unflatten(1, (-1, inputs))
        self._offsets, self._drifts = (
            torch.cat([part[index] for index in nodes], dim=1).unsqueeze(-1)
            for part in (forms.offset, forms.drift)
        )
        sizes = (prop.rows.abs() * forms.size[-1].unsqueeze(1)).sum(-1) + prop.limits.abs()
        self._constants = prop.row_slacks(forms.center[-1]) - OWN_ROUNDING * sizes

    def tangents(self, weights: Tensor) -> Tangents:
        """Bound each box's slacks from below, under [boxes, weightings, rows] weights of at least 0."""
        inputs = self._products.shape[2]
        gains, curvatures = weights @ self._gains, weights @ self._curvatures
        products = (weights @ self._products.flatten(2)).unflatten(2, (inputs, -1))
        mixed = products[..., inputs:].abs()
        concave = torch.where(self._is_square, (-curvatures).relu(), curvatures.abs()) * self._first_error
        between_errors = concave @ self._second_errors.mT
        losses = gains[..., inputs:].abs()
        total = weights @ self._constants.unsqueeze(-1) - curvatures @ self._offsets
        total = (total - curvatures.abs() @ self._drifts)[..., 0]
        total -= losses.sum(-1) + 2 * mixed.sum((-2, -1)) + between_errors.sum(-1)

        linear, (convex, shift) = gains[..., :inputs], _made_convex(products[..., :inputs])
        point = _minimizer(linear, convex).half()
        pulled = (convex * point.unsqueeze(-2)).sum(-1)
        least = total - (shift + point * pulled + (linear + 2 * pulled).abs()).sum(-1)
        losses[..., : mixed.shape[-1]] += mixed.sum(-2) + between_errors
        bound = self._forms.with_margin(least, weights @ self._prop.rows)
        return Tangents(bound, point, mixed.sum(-1) + shift * (1 - point.double().square()), losses)

    def shares(self) -> Tensor:
        """Estimate what fraction of each symbol's radius is due to each input: [boxes, symbols, inputs]."""
        network, radii = self._forms.network, self._radii
        shares = radii.new_zeros(*radii.shape, network.input_size)
        shares.diagonal(dim1=1, dim2=2).fill_(1)
        for index, node in network.activations.items():
            generators = self._forms.generators[node.source]
            count = generators.shape[1]
            due = generators.abs().mT @ (shares[:, :count] * radii[:, :count, None])
            shares[:, self._forms.symbols_of(index)] = (due / due.sum(-1, keepdim=True)).nan_to_num()
        return shares[:, network.input_size :]


def _made_convex(quadratic: Tensor) -> tuple[Tensor, Tensor]:
    """Return a positive semidefinite matrix, and the diagonal that was added to get it."""
    sizes = quadratic.abs().sum(-1)
    roots = sizes.sqrt()
    scaled = (quadratic / roots.unsqueeze(-1) / roots.unsqueeze(-2)).nan_to_num(0, 0, 0)
    shift = (OWN_ROUNDING - torch.linalg.eigvalsh(scaled)[..., :1]).relu() * sizes
    return quadratic + shift.diag_embed(), shift


def _minimizer(linear: Tensor, convex: Tensor) -> Tensor:
    """Approach the t in [-1, 1] at which `linear @ t + t @ convex @ t` is least."""
    diagonal = convex.diagonal(dim1=-2, dim2=-1).clamp(min=torch.finfo(convex.dtype).tiny)
    offsets = (linear / (-2 * diagonal)).unbind(-1)
    couplings = (convex / diagonal.unsqueeze(-1) - torch.eye(linear.shape[-1]).to(convex)).unbind(-2)
    point = torch.zeros_like(linear)
    for _ in range(_SWEEPS):
        for coordinate, offset, coupling in zip(point.unbind(-1), offsets, couplings, strict=True):
            torch.clamp(offset - (coupling * point).sum(-1), -1, 1, out=coordinate)
    return point.nan_to_num()


class _SymbolForms(Bounds):
    """Each node as `center + symbols @ generators`, where no symbol exceeds its radius in size."""

    def __init__(self, network: Network, box: Region) -> None:
        self._ends = list(accumulate(node.size for node in network.nodes))
        self.center, self.radius = [(box.upper + box.lower) / 2], [(box.upper - box.lower) / 2]
        self._radii = self.radius[0].new_zeros(len(box), 1, self._ends[-1])
        self._radii[:, 0, : network.input_size] = self.radius[0]
        self.generators = [self._own_generators(0)]
        self.size = [self.center[0].abs() + self.radius[0]]
        # A quadratic neuron's symbol is within its drift of its centered factors' product minus its offset.
        self.offset: dict[int, Tensor] = {}
        self.drift: dict[int, Tensor] = {}
        self._quadratic = quadratic_nodes(network)
        super().__init__(network, box, "ibp", engine="torch")

    def symbols_of(self, index: int) -> Tensor:
        return torch.arange(self._ends[index - 1], self._ends[index], device=self._radii.device)

    def scaled_generators(self, index: int, count: int) -> Tensor:
        """Return a node's coefficients on the first `count` symbols, each scaled to [-1, 1]."""
        scaled = self.generators[index] * self._radii[..., : self._ends[index]].mT
        return torch.nn.functional.pad(scaled, (0, 0, 0, count - self._ends[index]))

    def _own_generators(self, index: int) -> Tensor:
        start, stop = self._ends[index - 1] if index else 0, self._ends[index]
        generators = self._radii.new_zeros(len(self._radii), stop, stop - start)
        generators[:, start:].diagonal(dim1=1, dim2=2).fill_(1)
        return generators

    def _keep_form(self, center: Tensor, generators: Tensor, radius: Tensor) -> Tensor:
        """Return the spread."""
        leave_if_stopped()
        stop = generators.shape[1]
        self._radii[:, 0, stop - radius.shape[1] : stop] = radius
        spread = (self._radii[..., :stop] @ generators.abs())[:, 0]
        self.center.append(center)
        self.generators.append(generators)
        self.radius.append(radius)
        self.size.append(center.abs() + spread)
        return spread

    def _narrowed(self, index: int, node: Affine, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        generators = self._own_generators(index)
        for source, linear_map in node.terms:
            matrix = linear_map(torch.eye(self.network.nodes[source].size).to(generators))
            generators[:, : self._ends[source]] += self.generators[source] @ matrix
        center = node.linear(self.center) + node.bias
        radius = self.rounding_error[index] + FORM_ROUNDING * (node.absolute(self.size) + node.bias_magnitude)
        spread = self._keep_form(center, generators, radius)
        return lower.maximum(center - spread), upper.minimum(center + spread)

    def _add_activation(self, node: Activation) -> None:
        super()._add_activation(node)
        index, source = len(self.center), node.source
        center, size, ends = self.center[source], self.size[source], (self.lower[source], self.upper[source])
        if index in self._quadratic:
            slope, below, _, above = node.relaxation.lines(*ends, node.relaxation.derivative(center))
        else:
            slope, below, above = node.relaxation.parallel_lines(*ends)
        middle = (above + below) / 2
        drift = self.rounding_error[index] + FORM_ROUNDING * (slope.abs() * size + above.abs() + below.abs())
        if index in self._quadratic:
            self.offset[index] = node.relaxation(center) + middle
            other = size if node.relaxation is RELAXATIONS["square"] else node.relaxation.derivative(size)
            self.drift[index] = drift + OWN_ROUNDING * size * other
        generators = self._own_generators(index)
        generators[:, : self._ends[source]] = self.generators[source] * slope.unsqueeze(1)
        self._keep_form(slope * center + middle, generators, (above - below) / 2 + drift)
