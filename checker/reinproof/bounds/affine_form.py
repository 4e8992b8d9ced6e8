"""One affine function, with an error, that encloses a network on a whole zonotope of inputs.

Theorem. Let a runtime keep to the graph's allowances. For every input x in the zonotope, `rows @ outputs` is
within `error` of `center + jacobian @ (x - the zonotope's center)`, and between `lower` and `upper`.

Each activation lies between two parallel lines, so it is a linear map plus a bounded error of its own. The
slopes are continuous in the intervals, so two implementations agree to their last bits. It assumes float64.
Where a value might overflow float32, or anything is NaN, the error is NaN.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from reinproof.bounds.backward_crown import accumulate
from reinproof.bounds.network import Activation, Affine, Network
from reinproof.bounds.propagation import Bounds
from reinproof.bounds.region import Region, dot

# The error of a node with at most this many neurons is back-substituted, so that errors cancel on the way.
NARROW = 32
# Covers the float64 rounding of the forms themselves.
FORM_ROUNDING = 2.0**-36


class Zonotope(NamedTuple):
    """The points `center + e @ generators + f * half_width`, where no entry of e or f exceeds 1 in size."""

    center: Tensor  # [batch, inputs]
    generators: Tensor  # [batch, generators, inputs]
    half_width: Tensor  # [batch, inputs]


class AffineForm(NamedTuple):
    center: Tensor  # [batch, rows]
    jacobian: Tensor  # [batch, inputs, rows]
    error: Tensor  # [batch, rows]
    lower: Tensor
    upper: Tensor


def affine_form(network: Network, inputs: Zonotope, rows: Tensor) -> AffineForm:
    """Enclose [rows, outputs] combinations of the outputs, for a batch of zonotopes."""
    bounds, last = _ZonotopeBounds(network, inputs), len(network.nodes) - 1
    error = bounds.substituted_error(last, rows)
    above, below = rows.relu().T, (-rows).relu().T
    return AffineForm(
        bounds.center[last] @ rows.T,
        (bounds.jacobian[last] @ rows.T).expand(len(error), -1, -1),
        torch.where(bounds.finite().unsqueeze(-1), error, torch.nan),
        bounds.lower[last] @ above - bounds.upper[last] @ below,
        bounds.upper[last] @ above - bounds.lower[last] @ below,
    )


class _ZonotopeBounds(Bounds):
    """Interval bounds, with every affine node narrowed to the range of its affine form."""

    def __init__(self, network: Network, inputs: Zonotope) -> None:
        self._generators = torch.cat([inputs.generators, inputs.half_width.diag_embed()], dim=1)
        self.center = [inputs.center]
        self.jacobian = [torch.eye(network.input_size, dtype=torch.float64).unsqueeze(0)]
        self._error = [torch.zeros_like(inputs.center)]
        self._own_error = self._error.copy()
        self._slope: dict[int, Tensor] = {}
        radius = self._generators.abs().sum(1)
        self._size = [inputs.center.abs() + radius]  # of the terms that a node's form is summed from
        super().__init__(
            network, Region(inputs.center - radius, inputs.center + radius), "ibp", engine="torch"
        )

    def substituted_error(self, index: int, rows: Tensor) -> Tensor:
        """The most by which the own errors of a node and of those before it move `rows @ its value`."""
        pending, total = {index: rows.unsqueeze(0)}, rows.new_zeros(())
        while (index := max(pending, default=0)) > 0:
            node, weights = self.network.nodes[index], pending.pop(index)
            total = total + dot(weights.abs(), self._own_error[index])
            if isinstance(node, Activation):
                accumulate(pending, node.source, weights * self._slope[index].unsqueeze(1))
            elif isinstance(node, Affine):
                for source, linear_map in node.terms:
                    if source:
                        accumulate(pending, source, linear_map.pull_back(weights))
        return total

    def _add_activation(self, node: Activation) -> None:
        super()._add_activation(node)
        source = node.source
        slope, below, above = node.relaxation.parallel_lines(self.lower[source], self.upper[source])
        self._slope[len(self.center)] = slope
        self.center.append((below + above).mul_(0.5).addcmul_(slope, self.center[source]))
        self.jacobian.append(self.jacobian[source] * slope.unsqueeze(1))
        self._own_error.append(self.rounding_error[-1].add(above - below, alpha=0.5))
        steepness = slope.abs()
        self._error.append(self._own_error[-1].addcmul(steepness, self._error[source]))
        self._size.append(self.magnitude[-1].addcmul(steepness, self._size[source]))

    def _narrowed(self, index: int, node: Affine, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        center = node.linear(self.center) + node.bias
        self.center.append(center)
        self.jacobian.append(node.linear(self.jacobian))
        self._size.append(node.absolute(self._size) + node.bias_magnitude)
        self._own_error.append(self.rounding_error[index].add(self._size[index], alpha=FORM_ROUNDING))
        if node.size <= NARROW:
            self._error.append(self.substituted_error(index, torch.eye(node.size, dtype=torch.float64)))
        else:
            self._error.append(node.absolute(self._error) + self._own_error[index])
        radius = (self._generators @ self.jacobian[index]).abs_().sum(1).add_(self._error[index])
        return lower.maximum(center - radius), upper.minimum(center + radius)
