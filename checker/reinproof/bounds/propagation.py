"""Bounds on every node of a network over a region: intervals (IBP) and back-substitution (CROWN).

Theorem. Let a runtime compute each node to within the error that `reinproof_spec.graph.nodes` allows. Then,
for every input in the region that meets the assumed intervals, each node's value lies within the bounds kept
here, and `Bounds.minimum` is at most the given combination of the outputs. Each node's error enters
back-substitution as one more bounded input, so it lowers the bound by that error times its coefficient.

It assumes float64 tensors. Where a value might overflow float32, or anything is NaN, the result is -inf.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from reinproof.bounds.activation_relaxation import Lines
from reinproof.bounds.backward_crown import ActivationStep, AffineStep, Steps, backward_bound
from reinproof.bounds.compiled import layout
from reinproof.bounds.network import OWN_ROUNDING, Activation, Affine, Network
from reinproof.bounds.neurons import extremes, row_norms
from reinproof.bounds.region import Region, dot
from reinproof_spec.graph.rounding import LARGEST, UNIT

if TYPE_CHECKING:
    from reinproof.bounds.compiled.tables import Tables

_NEURONS_AT_ONCE = 2**17  # whose tables stay in cache

Engine = Literal["fastest", "torch", "reference"]
"""The fastest is compiled/ where it applies, and else torch. The reference is torch with no shortcuts."""
Method = Literal["ibp", "crown-ibp", "crown"]
Assumed = Mapping[int, tuple[Tensor, Tensor]]
"""For some nodes, the [batch, size] intervals that one case of a proof assumes."""


class Bounds:
    """Each node's interval, rounding allowance and bounding lines, for a batch of regions.

    Every proof is made from these, so they refuse a graph in float32.
    """

    _proves, _margin = True, OWN_ROUNDING

    def __init__(
        self,
        network: Network,
        region: Region,
        method: Method,
        assumed: Assumed | None = None,
        *,
        engine: Engine = "fastest",
    ) -> None:
        if self._proves and network.is_estimate:
            raise TypeError("a graph's bounds hold only in float64; for a search, use `estimate_bounds`")
        self.network = network
        self.region = region
        self._engine = engine
        self._lines: dict[int, Lines] = {}
        self._tables: Tables | None = None
        if engine == "fastest" and _is_compiled(network, region):
            from reinproof.bounds.compiled import tables  # which imports numba

            self._tables = tables.Tables(network, region)
            self._tables.propagate(method == "crown", assumed or {})
        else:
            self._propagate(method, assumed or {})

    # The torch pass assigns these four. The compiled one leaves them to be looked up on demand.
    @cached_property
    def lower(self) -> list[Tensor]:
        return self._by_node(layout.LOWER)

    @cached_property
    def upper(self) -> list[Tensor]:
        return self._by_node(layout.UPPER)

    @cached_property
    def magnitude(self) -> list[Tensor]:
        return self._by_node(layout.MAGNITUDE)

    @cached_property
    def rounding_error(self) -> list[Tensor]:
        return self._by_node(layout.ROUNDING_ERROR)

    def _by_node(self, row: int) -> list[Tensor]:
        assert self._tables
        return [self._tables.of(row, index) for index in range(len(self.network.nodes))]

    def _propagate(self, method: Method, assumed: Assumed) -> None:
        network, region = self.network, self.region
        self.lower = [region.lower]
        self.upper = [region.upper]
        self.magnitude = [torch.maximum(-region.lower, region.upper)]
        self.rounding_error = [torch.zeros_like(region.lower)]
        self._middle = [(region.upper + region.lower) / 2]
        self._half_width = [(region.upper - region.lower) / 2]
        if region.l2 is not None:
            self._at_center = [region.l2.center]
            self._linear_error = [self.rounding_error[0]]
        for index, node in enumerate(network.nodes):
            if isinstance(node, Affine):
                self._add_affine(index, node, method, assumed.get(index))
            elif isinstance(node, Activation):
                self._add_activation(node)

    def finite(self) -> Tensor:
        """Say which regions keep every value clear of overflow and NaN."""
        if self._tables:
            return self._tables.largest_magnitude() <= LARGEST
        largest = torch.stack([magnitude.amax(-1) for magnitude in self.magnitude]).amax(0)
        return largest <= LARGEST

    def lines(self, index: int) -> Lines:
        """Return an activation's default lines, moved apart by its rounding allowance."""
        if self._tables and index not in self._lines:
            self._lines[index] = self._tables.lines(index)
        elif index not in self._lines:
            node = self.network.activations[index]
            lines = node.relaxation.lines(self.lower[node.source], self.upper[node.source])
            self._lines[index] = lines.widened(self.rounding_error[index])
        return self._lines[index]

    def steps(self, lines: Mapping[int, Lines] | None = None) -> Steps:
        """Return the nodes bounded so far, for back-substitution with the given or the default lines."""
        steps: dict[int, AffineStep | ActivationStep] = {}
        for index, node in enumerate(self.network.nodes[: len(self.lower)]):
            if isinstance(node, Affine):
                steps[index] = AffineStep(
                    node.terms, node.bias.expand_as(self.rounding_error[index]), self.rounding_error[index]
                )
            elif isinstance(node, Activation):
                steps[index] = ActivationStep(node.source, lines[index] if lines else self.lines(index))
        return steps

    def minimum(self, rows: Tensor) -> Tensor:
        """Bound [batch, rows, outputs] combinations of the outputs from below, by back-substitution."""
        if self._tables:
            return self._tables.minima(rows, by_intervals=False, by_substitution=True)
        return backward_bound(self.steps(), self.region, {len(self.network.nodes) - 1: rows})

    def _best_minimum(self, rows: Tensor, method: Method) -> Tensor:
        """The better of the method's own bound and the interval bound."""
        if self._tables:
            return self._tables.minima(rows, by_intervals=True, by_substitution=method != "ibp")
        minimum = self._interval_minimum(rows)
        return minimum if method == "ibp" else minimum.maximum(self.minimum(rows))

    def _interval_minimum(self, rows: Tensor) -> Tensor:
        """Bound the same combinations by IBP, with the rows folded into the last layer."""
        last = self.network.nodes[-1]
        if not isinstance(last, Affine):
            return Region(self.lower[-1], self.upper[-1]).minimum(rows)
        total = rows @ last.bias - dot(rows.abs(), self.rounding_error[-1])
        for source, linear_map in last.terms:
            box = Region(self.lower[source], self.upper[source]) if source else self.region
            total = total + box.minimum(linear_map.pull_back(rows))
        return total

    def with_margin(self, minimum: Tensor, rows: Tensor) -> Tensor:
        """Subtract a margin that covers the verifier's own rounding, and map overflow and NaN to -inf."""
        last = len(self.network.nodes) - 1
        magnitude = self._tables.of(layout.MAGNITUDE, last) if self._tables else self.magnitude[last]
        minimum = minimum.sub((rows.abs() * magnitude.unsqueeze(1)).sum(-1), alpha=self._margin)
        minimum = minimum.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
        return torch.where(self.finite().unsqueeze(-1), minimum, -torch.inf)

    def _add_activation(self, node: Activation) -> None:
        lower, upper, magnitude, error = node.enclose(self.lower[node.source], self.upper[node.source])
        self.rounding_error.append(error)
        self.magnitude.append(magnitude)
        self._keep(lower, upper)

    def _add_affine(
        self, index: int, node: Affine, method: Method, assumed: tuple[Tensor, Tensor] | None
    ) -> None:
        middle = node.linear(self._middle) + node.bias
        if node.relative_error:
            magnitude = node.absolute(self.magnitude) + node.bias_magnitude
            rounding_error = node.relative_error * magnitude + node.absolute_error
        else:  # training has no allowance to compute
            magnitude = rounding_error = torch.zeros_like(middle)
        self.rounding_error.append(rounding_error)
        self.magnitude.append(magnitude + rounding_error)
        half_width = node.absolute(self._half_width) + rounding_error
        lower, upper = self._narrowed(index, node, middle - half_width, middle + half_width)
        if assumed is not None:
            lower, upper = lower.maximum(assumed[0]), upper.minimum(assumed[1])
        already_exact = index in self.network.linear_nodes and self.region.cut is None
        if method == "crown" and index in self.network.pre_activations and not already_exact:
            lower, upper = self._tighten(index, node, lower, upper)
        self._keep(lower, upper)

    def _keep(self, lower: Tensor, upper: Tensor) -> None:
        self.lower.append(lower)
        self.upper.append(upper)
        self._middle.append((upper + lower) / 2)
        self._half_width.append((upper - lower) / 2)

    def _narrowed(self, index: int, node: Affine, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Use what the region has beyond its box: in a ball, Cauchy-Schwarz tightens a linear node."""
        if (ball := self.region.l2) is None:
            return lower, upper
        padding = [lower] * (index - len(self._at_center))  # never read: a linear node has linear sources
        self._at_center += padding
        self._linear_error += padding
        if index not in self.network.linear_nodes:
            return lower, upper
        self._at_center.append(node.linear(self._at_center) + node.bias)
        self._linear_error.append(node.absolute(self._linear_error) + self.rounding_error[index])
        if index not in self.network.pre_activations:
            return lower, upper
        half_width = (
            ball.radius.unsqueeze(-1) * row_norms(self.network, index, ball) + self._linear_error[index]
        )
        return lower.maximum(self._at_center[index] - half_width), upper.minimum(
            self._at_center[index] + half_width
        )

    def _tighten(self, index: int, node: Affine, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Tighten the unstable neurons' intervals by CROWN. A stable neuron's relaxation is exact."""
        unstable = self.network.unstable(index, lower, upper)
        if not unstable.any():
            return lower, upper
        least, greatest = extremes(
            self.network, index, node, self.steps(), self.region, unstable, self._engine != "reference"
        )
        rounding_error = self.rounding_error[index]
        return (
            torch.where(unstable, lower.maximum(least + node.bias - rounding_error), lower),
            torch.where(unstable, upper.minimum(greatest + node.bias + rounding_error), upper),
        )


class Estimates(Bounds):
    _proves, _margin = False, UNIT


def _is_compiled(network: Network, region: Region) -> bool:
    """The kernels need a graph on the CPU, and give no gradients."""
    is_graph = network.graph is not None and network.may_compile
    return is_graph and region.lower.is_cpu and not region.lower.requires_grad


def interval_bounds(network: Network, region: Region) -> tuple[Tensor, Tensor]:
    """Return IBP bounds on the outputs, which hold by the module's theorem. Overflow makes them infinite."""
    bounds = Bounds(network, region, "ibp")
    finite = bounds.finite().unsqueeze(-1)
    return torch.where(finite, bounds.lower[-1], -torch.inf), torch.where(finite, bounds.upper[-1], torch.inf)


def lower_bounds(network: Network, region: Region, rows: Tensor, method: Method = "crown") -> Tensor:
    """Bound [batch, rows, outputs] combinations of the outputs from below. -inf means that nothing is known.

    The bound holds at every input of the region, by the module's theorem and under its assumptions. Each
    method gives the better of its own bound and the interval bound on the same intermediate bounds.
    """
    return _minima(network, region, rows, method, Bounds)


def estimate_bounds(network: Network, region: Region, rows: Tensor, method: Method = "crown") -> Tensor:
    """Return about what `lower_bounds` would, faster, in float32. An estimate proves nothing.

    It is lowered by float32's usual error, so that `lower_bounds` nearly always confirms it.
    """
    return _minima(network.as_float32, region.to(torch.float32), rows.float(), method, Estimates)


def _minima(network: Network, region: Region, rows: Tensor, method: Method, kind: type[Bounds]) -> Tensor:
    at_once = max(1, _NEURONS_AT_ONCE // (network.input_size + 2 * network.neuron_count))
    if len(region) > at_once and _is_compiled(network, region):
        parts = (slice(start, start + at_once) for start in range(0, len(region), at_once))
        return torch.cat([_minima(network, region[part], rows[part], method, kind) for part in parts])
    bounds = kind(network, region, method)
    return bounds.with_margin(bounds._best_minimum(rows, method), rows)
