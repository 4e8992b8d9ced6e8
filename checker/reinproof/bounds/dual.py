"""Choose the slopes, multipliers and row weights that make a bound greatest (alpha- and beta-CROWN).

The bound is a Lagrangian dual, so any choice is sound. `ascend` searches in float32 with no regard for
rounding; `settle` rounds its choice to what a certificate stores, and bounds with that in earnest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof.bounds.curves import Lines, Support
from reinproof.bounds.network import OWN_ROUNDING, Activation, Affine, Network
from reinproof.bounds.propagation import Bounds
from reinproof.bounds.property import Property
from reinproof.bounds.refutation import SLOPE_STEPS
from reinproof.bounds.region import LinearForm, dot
from reinproof.bounds.substitution import accumulate, substitute

SHARE_RATE = 0.2
MULTIPLIER_RATE = 0.3
WEIGHT_RATE = 0.1
FINAL_RATE = 0.15  # of the first
MOMENTUM = 0.6
MEMORY = 0.9
NO_STEP = 255


class Hints(NamedTuple):
    shares: Tensor  # [pieces, neurons]: how far each slope is from its least to its greatest
    multipliers: Tensor  # [pieces, neurons]
    weights: Tensor  # [pieces, rows]


class Intervals(NamedTuple):
    """Every activation's argument, side by side: [pieces, neurons] each."""

    lower: Tensor
    upper: Tensor
    least_slope: Tensor
    slope_span: Tensor
    lines: Lines

    @staticmethod
    def of(bounds: Bounds) -> "Intervals":
        parts = [[bounds.lower[0][:, :0]] * 8]
        for index, node in bounds.network.activations.items():
            lower, upper = bounds.lower[node.source], bounds.upper[node.source]
            least, greatest = node.curve.slope_range(lower, upper)
            parts.append([lower, upper, least, greatest - least, *bounds.lines(index)])
        lower, upper, least, span, *lines = (torch.cat(column, dim=1) for column in zip(*parts, strict=True))
        return Intervals(lower, upper, least, span, Lines(*lines))

    def default_shares(self) -> Tensor:
        return ((self.lines.lower_slope - self.least_slope) / self.slope_span).nan_to_num(0, 0, 0).clamp(0, 1)


class Trial(NamedTuple):
    """One rough bound, and the point of the relaxed network that attains it."""

    bound: Tensor
    gradient: Tensor  # of the hints, side by side
    coefficients: Tensor  # [pieces, neurons], on the activations' results
    inputs: Tensor


@dataclass(frozen=True)
class Settled:
    """Hints as a certificate stores them, and what they prove."""

    steps: Tensor  # [pieces, neurons] of uint8, NO_STEP where the default slope serves
    multipliers: Tensor
    weights: Tensor
    form: LinearForm  # at most 0 wherever the question has an answer
    bound: Tensor  # the form's minimum on the piece


class Dual:
    """The dual problems of a batch of pieces.

    `sides` is 1 for a neuron whose lower end was set by a split, -1 for an upper end, and else 0.
    """

    def __init__(self, bounds: Bounds, intervals: Intervals, question: Property, sides: Tensor) -> None:
        self.bounds = bounds
        self.intervals = intervals
        self.question = question
        self.sides = sides
        self._network: Network = bounds.network.as_float32
        self._question = question.to(torch.float32)
        self._least_slope, self._slope_span = intervals.least_slope.float(), intervals.slope_span.float()
        self._ends = torch.where(sides > 0, intervals.lower, intervals.upper)
        self._rough_ends = self._ends.float()
        self._layers = {
            index: (
                intervals.lower[:, neurons].float(),
                intervals.upper[:, neurons].float(),
                Lines(*(side[:, neurons].float() for side in intervals.lines)),
            )
            for index, neurons in self._network.neurons.items()
        }

    def ascend(self, start: Hints, iterations: int) -> tuple[Hints, Trial]:
        """Run projected Adam from `start`, and return each piece's best hints with their trial."""
        point = best = torch.cat(start, dim=1)
        trial = self._try(start)
        greatest = trial.bound
        rates = self._rates(trial.coefficients)
        mean, square = torch.zeros_like(point), torch.zeros_like(point)
        for iteration in range(1, iterations + 1):
            if iteration % 4 == 1 and bool((greatest > 0).all()):
                break
            mean.lerp_(trial.gradient, 1 - MOMENTUM)
            square.lerp_(trial.gradient.square(), 1 - MEMORY)
            unbiased = (1 - MEMORY**iteration) ** 0.5 / (1 - MOMENTUM**iteration)
            stride = unbiased * FINAL_RATE ** ((iteration - 1) / iterations)
            point = point.addcdiv(mean * rates, square.add(1e-30).sqrt_(), value=stride).relu_()
            hints = self._unpack(point)
            hints.shares.clamp_(max=1)
            hints.weights.div_(hints.weights.sum(1, keepdim=True) + 1e-30)
            trial = self._try(hints)
            improved = (trial.bound > greatest).nonzero().squeeze(1)
            best = best.index_copy_(0, improved, point.index_select(0, improved))
            greatest = greatest.fmax(trial.bound)
        hints = self._unpack(best)
        return hints, self._try(hints)

    def settle(self, hints: Hints, trial: Trial) -> Settled:
        """Bound `weights @ (rows @ y - limits)` from below, less each multiplier times its neuron's slack.

        Both are at most 0 wherever the question has an answer, so a positive bound refutes the piece.
        """
        bounds, intervals, question = self.bounds, self.intervals, self.question
        network = bounds.network
        steps = (hints.shares.nan_to_num() * SLOPE_STEPS).round().double()
        hinted = (intervals.slope_span > 0) & (steps != (intervals.default_shares() * SLOPE_STEPS).round())
        multipliers = hints.multipliers.half().nan_to_num(0, 0, 0) * self.sides.abs().half()
        weights = hints.weights.half().nan_to_num(0, 0, 0)

        exact_weights = weights.double().unsqueeze(1)
        coefficients = {len(network.nodes) - 1: exact_weights @ question.rows}
        sizes = dot(question.rows.abs(), bounds.magnitude[-1]) + question.limits.abs()
        constant = -dot(exact_weights, question.limits + OWN_ROUNDING * sizes).squeeze(1)
        signed = multipliers.double() * self.sides
        constant += (signed * self._ends).sum(1)
        slopes = intervals.least_slope + intervals.slope_span * (steps / SLOPE_STEPS)
        lines = {}
        for index, node in network.activations.items():
            neurons = network.neurons[index]
            hinted[:, neurons] &= node.curve.feels_slope(trial.coefficients[:, neurons])
            slope = torch.where(hinted[:, neurons], slopes[:, neurons], bounds.lines(index).lower_slope)
            chosen = node.curve.lines(bounds.lower[node.source], bounds.upper[node.source], slope)
            lines[index] = chosen.widened(bounds.noise[index])
            accumulate(coefficients, node.source, -signed[:, neurons].unsqueeze(1))
            constant -= OWN_ROUNDING * (signed[:, neurons].abs() * bounds.magnitude[node.source]).sum(1)

        normal, total = substitute(bounds.steps(lines), coefficients)
        total = total + constant.unsqueeze(1)
        bound = bounds.confirmed(bounds.region.minimum(normal) + total, exact_weights @ question.rows)
        stored = torch.where(hinted, steps, NO_STEP).to(torch.uint8)
        return Settled(stored, multipliers, weights, LinearForm(normal[:, 0], total[:, 0]), bound[:, 0])

    def _unpack(self, point: Tensor) -> Hints:
        count = self._network.neuron_count
        return Hints(point[:, :count], point[:, count : 2 * count], point[:, 2 * count :])

    def _rates(self, coefficients: Tensor) -> Tensor:
        """A multiplier competes with its layer's coefficients, so it moves in steps of their size."""
        multiplier_rates = torch.empty_like(coefficients)
        for neurons in self._network.neurons.values():
            typical = coefficients[:, neurons].abs().mean(1, keepdim=True)
            multiplier_rates[:, neurons] = MULTIPLIER_RATE * typical
        weight_rates = torch.full_like(self._question.limits, WEIGHT_RATE)
        return torch.cat([SHARE_RATE * (self._slope_span > 0), multiplier_rates, weight_rates], dim=1)

    def _try(self, hints: Hints) -> Trial:
        """Go backward for the lines and the minimizer, then forward through those lines for the gradient."""
        network, question = self._network, self._question
        slopes = self._least_slope.addcmul(self._slope_span, hints.shares)
        signed = hints.multipliers * self.sides
        pending = {len(network.nodes) - 1: (hints.weights.unsqueeze(-1) * question.rows).sum(1)}
        supports: dict[int, Support] = {}
        coefficients = torch.zeros_like(slopes)
        while (index := max(pending)) > 0:
            node, weights = network.nodes[index], pending.pop(index)
            if isinstance(node, Affine):
                for source, linear_map in node.terms:
                    accumulate(pending, source, linear_map.pull_back(weights))
            elif isinstance(node, Activation):
                neurons = network.neurons[index]
                coefficients[:, neurons] = weights
                supports[index] = node.curve.support(weights, slopes[:, neurons], *self._layers[index])
                accumulate(pending, node.source, weights * supports[index].slope - signed[:, neurons])

        values = [question.region.minimizer(pending[0])]
        leverage, arguments = torch.zeros_like(slopes), torch.empty_like(slopes)
        for index, node in enumerate(network.nodes):
            if isinstance(node, Affine):
                values.append(node.linear(values) + node.bias)
            elif isinstance(node, Activation):
                argument, support = values[node.source], supports[index]
                arguments[:, network.neurons[index]] = argument
                leverage[:, network.neurons[index]] = support.leverage(argument)
                values.append(support.offset.addcmul(support.slope, argument))
        violations = (self._rough_ends - arguments) * self.sides
        slacks = question.row_slacks(values[-1])
        weighted = (hints.weights * slacks).sum(1, keepdim=True)
        bound = weighted[:, 0] + (hints.multipliers * violations).sum(1)
        return Trial(
            bound, torch.cat([leverage, violations, slacks - weighted], dim=1), coefficients, values[0]
        )
