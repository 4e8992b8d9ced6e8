"""Optimise a bound over its slopes (alpha), split multipliers (beta) and row weights: alpha,beta-CROWN.

Theorem. For any alpha in [0, 1], and any beta and weights of at least 0, the linear form that `Dual.prove`
returns is at most 0 at every counterexample in the subdomain, by weak duality. It assumes that the intervals
hold on the subdomain, and the rounding model of propagation.py.

So the search need not be sound. `optimize` works in float32 and ignores rounding. `prove` rounds the result
to what a certificate stores, and computes the bound from that in float64.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof.bounds.activation_relaxation import ActiveLine, Lines
from reinproof.bounds.backward_crown import accumulate, back_substitute
from reinproof.bounds.network import OWN_ROUNDING, Activation, Affine, Network
from reinproof.bounds.propagation import Bounds
from reinproof.bounds.property import Property
from reinproof.bounds.refutation import SLOPE_STEPS
from reinproof.bounds.region import LinearForm, dot

ALPHA_RATE = 0.2
BETA_RATE = 0.3
WEIGHT_RATE = 0.1
FINAL_RATE = 0.15  # the last learning rate, as a fraction of the first
# Adam's moving averages, of the gradient and of its square.
MEAN_DECAY = 0.6
SQUARE_DECAY = 0.9
DEFAULT_SLOPE = 255  # in place of a quantised alpha


class DualVariables(NamedTuple):
    alpha: Tensor  # [subdomains, neurons]: each slope, from 0 at its least to 1 at its greatest
    beta: Tensor  # [subdomains, neurons]
    weights: Tensor  # [subdomains, rows]


class NeuronIntervals(NamedTuple):
    """The pre-activation bounds and slope ranges of all neurons: [subdomains, neurons] each."""

    lower: Tensor
    upper: Tensor
    least_slope: Tensor
    slope_span: Tensor
    lines: Lines

    @staticmethod
    def of(bounds: Bounds) -> "NeuronIntervals":
        parts = [[bounds.lower[0][:, :0]] * 8]
        for index, node in bounds.network.activations.items():
            lower, upper = bounds.lower[node.source], bounds.upper[node.source]
            least, greatest = node.relaxation.slope_range(lower, upper)
            parts.append([lower, upper, least, greatest - least, *bounds.lines(index)])
        lower, upper, least, span, *lines = (torch.cat(column, dim=1) for column in zip(*parts, strict=True))
        return NeuronIntervals(lower, upper, least, span, Lines(*lines))

    def default_alpha(self) -> Tensor:
        return ((self.lines.lower_slope - self.least_slope) / self.slope_span).nan_to_num(0, 0, 0).clamp(0, 1)


class DualEstimate(NamedTuple):
    """An unsound float32 bound, and the input at which the relaxed network attains it."""

    bound: Tensor
    gradient: Tensor  # by alpha, beta and the weights, concatenated
    coefficients: Tensor  # [subdomains, neurons], on the activations' outputs
    inputs: Tensor


@dataclass(frozen=True)
class DualBound:
    """Dual variables as a certificate stores them, and the sound bound that they give."""

    steps: Tensor  # [subdomains, neurons] of uint8: alpha in SLOPE_STEPS steps, or DEFAULT_SLOPE
    beta: Tensor
    weights: Tensor
    form: LinearForm  # at most 0 at every counterexample
    bound: Tensor  # the form's minimum on the subdomain


class Dual:
    """The dual problems of a batch of subdomains.

    `sides` is 1 for a neuron whose lower end was set by a split, -1 for an upper end, and else 0.
    """

    def __init__(self, bounds: Bounds, intervals: NeuronIntervals, prop: Property, sides: Tensor) -> None:
        self.bounds = bounds
        self.intervals = intervals
        self.prop = prop
        self.sides = sides
        self._network: Network = bounds.network.as_float32
        self._prop_float32 = prop.to(torch.float32)
        self._least_slope, self._slope_span = intervals.least_slope.float(), intervals.slope_span.float()
        self._ends = torch.where(sides > 0, intervals.lower, intervals.upper)
        self._ends_float32 = self._ends.float()
        self._layers = {
            index: (
                intervals.lower[:, neurons].float(),
                intervals.upper[:, neurons].float(),
                Lines(*(side[:, neurons].float() for side in intervals.lines)),
            )
            for index, neurons in self._network.neurons.items()
        }

    def optimize(self, start: DualVariables, iterations: int) -> tuple[DualVariables, DualEstimate]:
        """Run projected Adam from `start`. Return each subdomain's best variables and their estimate."""
        point = best = torch.cat(start, dim=1)
        estimate = self._estimate(start)
        greatest = estimate.bound
        rates = self._rates(estimate.coefficients)
        mean, square = torch.zeros_like(point), torch.zeros_like(point)
        for iteration in range(1, iterations + 1):
            if iteration % 4 == 1 and bool((greatest > 0).all()):
                break
            mean.lerp_(estimate.gradient, 1 - MEAN_DECAY)
            square.lerp_(estimate.gradient.square(), 1 - SQUARE_DECAY)
            unbiased = (1 - SQUARE_DECAY**iteration) ** 0.5 / (1 - MEAN_DECAY**iteration)
            step_size = unbiased * FINAL_RATE ** ((iteration - 1) / iterations)
            point = point.addcdiv(mean * rates, square.add(1e-30).sqrt_(), value=step_size).relu_()
            variables = self._unpack(point)
            variables.alpha.clamp_(max=1)
            variables.weights.div_(variables.weights.sum(1, keepdim=True) + 1e-30)
            estimate = self._estimate(variables)
            improved = (estimate.bound > greatest).nonzero().squeeze(1)
            best = best.index_copy_(0, improved, point.index_select(0, improved))
            greatest = greatest.fmax(estimate.bound)
        variables = self._unpack(best)
        return variables, self._estimate(variables)

    def prove(self, variables: DualVariables, estimate: DualEstimate) -> DualBound:
        """Bound `weights @ (rows @ y - limits) + beta @ violations` from below.

        A split neuron's violation is how far it lies on the wrong side of its split. Both terms are at most 0
        at every counterexample in the subdomain, so a positive bound refutes the subdomain.
        """
        bounds, intervals, prop = self.bounds, self.intervals, self.prop
        network = bounds.network
        steps = (variables.alpha.nan_to_num() * SLOPE_STEPS).round().double()
        nondefault = (intervals.slope_span > 0) & (steps != (intervals.default_alpha() * SLOPE_STEPS).round())
        beta = variables.beta.half().nan_to_num(0, 0, 0) * self.sides.abs().half()
        weights = variables.weights.half().nan_to_num(0, 0, 0)

        exact_weights = weights.double().unsqueeze(1)
        coefficients = {len(network.nodes) - 1: exact_weights @ prop.rows}
        sizes = dot(prop.rows.abs(), bounds.magnitude[-1]) + prop.limits.abs()
        constant = -dot(exact_weights, prop.limits + OWN_ROUNDING * sizes).squeeze(1)
        signed = beta.double() * self.sides
        constant += (signed * self._ends).sum(1)
        slopes = intervals.least_slope + intervals.slope_span * (steps / SLOPE_STEPS)
        lines = {}
        for index, node in network.activations.items():
            neurons = network.neurons[index]
            nondefault[:, neurons] &= node.relaxation.uses_slope(estimate.coefficients[:, neurons])
            slope = torch.where(nondefault[:, neurons], slopes[:, neurons], bounds.lines(index).lower_slope)
            chosen = node.relaxation.lines(bounds.lower[node.source], bounds.upper[node.source], slope)
            lines[index] = chosen.widened(bounds.rounding_error[index])
            accumulate(coefficients, node.source, -signed[:, neurons].unsqueeze(1))
            constant -= OWN_ROUNDING * (signed[:, neurons].abs() * bounds.magnitude[node.source]).sum(1)

        normal, total = back_substitute(bounds.steps(lines), coefficients)
        total = total + constant.unsqueeze(1)
        bound = bounds.with_margin(bounds.region.minimum(normal) + total, exact_weights @ prop.rows)
        stored = torch.where(nondefault, steps, DEFAULT_SLOPE).to(torch.uint8)
        return DualBound(stored, beta, weights, LinearForm(normal[:, 0], total[:, 0]), bound[:, 0])

    def _unpack(self, point: Tensor) -> DualVariables:
        count = self._network.neuron_count
        return DualVariables(point[:, :count], point[:, count : 2 * count], point[:, 2 * count :])

    def _rates(self, coefficients: Tensor) -> Tensor:
        """Return the learning rates. Beta is added to a layer's coefficients, so it scales with them."""
        beta_rates = torch.empty_like(coefficients)
        for neurons in self._network.neurons.values():
            typical = coefficients[:, neurons].abs().mean(1, keepdim=True)
            beta_rates[:, neurons] = BETA_RATE * typical
        weight_rates = torch.full_like(self._prop_float32.limits, WEIGHT_RATE)
        return torch.cat([ALPHA_RATE * (self._slope_span > 0), beta_rates, weight_rates], dim=1)

    def _estimate(self, variables: DualVariables) -> DualEstimate:
        """A backward pass finds the active lines and the minimizer, and a forward pass the gradient."""
        network, prop = self._network, self._prop_float32
        slopes = self._least_slope.addcmul(self._slope_span, variables.alpha)
        signed = variables.beta * self.sides
        pending = {len(network.nodes) - 1: (variables.weights.unsqueeze(-1) * prop.rows).sum(1)}
        active_lines: dict[int, ActiveLine] = {}
        coefficients = torch.zeros_like(slopes)
        while (index := max(pending)) > 0:
            node, weights = network.nodes[index], pending.pop(index)
            if isinstance(node, Affine):
                for source, linear_map in node.terms:
                    accumulate(pending, source, linear_map.pull_back(weights))
            elif isinstance(node, Activation):
                neurons = network.neurons[index]
                coefficients[:, neurons] = weights
                active_lines[index] = node.relaxation.active_line(
                    weights, slopes[:, neurons], *self._layers[index]
                )
                accumulate(pending, node.source, weights * active_lines[index].slope - signed[:, neurons])

        values = [prop.region.minimizer(pending[0])]
        slope_gradient, arguments = torch.zeros_like(slopes), torch.empty_like(slopes)
        for index, node in enumerate(network.nodes):
            if isinstance(node, Affine):
                values.append(node.linear(values) + node.bias)
            elif isinstance(node, Activation):
                argument, active_line = values[node.source], active_lines[index]
                arguments[:, network.neurons[index]] = argument
                slope_gradient[:, network.neurons[index]] = active_line.slope_gradient(argument)
                values.append(active_line.offset.addcmul(active_line.slope, argument))
        violations = (self._ends_float32 - arguments) * self.sides
        slacks = prop.row_slacks(values[-1])
        weighted = (variables.weights * slacks).sum(1, keepdim=True)
        bound = weighted[:, 0] + (variables.beta * violations).sum(1)
        return DualEstimate(
            bound, torch.cat([slope_gradient, violations, slacks - weighted], dim=1), coefficients, values[0]
        )
