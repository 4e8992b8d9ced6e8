"""Branch and bound, batched over questions and over their pieces.

Theorem. A piece's linear form is at most 0 at every input of the piece that answers the question (dual.py).
So its children may assume that cut, and every interval that was derived for it; and the two halves of a split
cover it. If every leaf is empty or has a positive bound, no input answers the question.

The cut is what makes this fast: near the true threshold it leaves one corner of the region, on which most
neurons are stable, so a piece often needs to be bounded again rather than split.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof.bounds.dual import Dual, Hints, Intervals, Settled
from reinproof.bounds.journal import Branches, Journal
from reinproof.bounds.network import Network
from reinproof.bounds.propagation import Bounds, Method
from reinproof.bounds.property import Property
from reinproof.bounds.refutation import Refutation, Tightening
from reinproof.bounds.region import LinearForm, Region
from reinproof.bounds.splitting import choose_splits
from reinproof_spec.limits import MAX_EVIDENCE_BYTES

ROOT_ITERATIONS = 24
ITERATIONS = 10
NEURONS_AT_ONCE = 2**17
# A cut costs a sort of the inputs for each unstable neuron, and trims little from a box of many dimensions.
MOST_INPUTS_FOR_CUTS = 256
# A piece is bounded again, unsplit, while its cut leaves at most this share of its linear form's range,
DEEP_CUT = 0.25
# and its bound is at most this share of its parent's distance from 0.
GOOD_PROGRESS = 0.6


@dataclass(frozen=True)
class Effort:
    """How many pieces each question may take, and when to give up regardless."""

    pieces: int = 1
    should_stop: Callable[[], bool] = lambda: False


class Decision(NamedTuple):
    refutation: Refutation | None
    candidate: Tensor | None
    """An input that answers the question in float64. Nothing can refute it, yet onnxruntime may disagree."""
    pieces: int


@dataclass(frozen=True)
class Pieces:
    """Open pieces, with what they inherit."""

    owner: Tensor
    origin: Tensor  # see Journal
    lower: Tensor  # [pieces, inputs + neurons]
    upper: Tensor
    sides: Tensor  # see Dual
    shares: Tensor
    multipliers: Tensor
    weights: Tensor
    cut_coefficients: Tensor
    cut_constant: Tensor
    parent_bound: Tensor

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, index: Tensor | slice) -> "Pieces":
        return Pieces(*(getattr(self, field.name)[index] for field in fields(self)))

    def __add__(self, other: "Pieces") -> "Pieces":
        return Pieces(*(torch.cat([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


def decide(network: Network, question: Property, effort: Effort, method: Method = "crown") -> list[Decision]:
    """Refute each of the batch, or find a candidate answer, or run out of effort.

    `method` is how the root's intervals are found.
    """
    with torch.no_grad():
        return _Search(network, question, effort, method).run()


class _Search:
    def __init__(self, network: Network, question: Property, effort: Effort, method: Method) -> None:
        self.network, self.question, self.effort, self.method = network, question, effort, method
        self.cuts = method == "crown" and network.input_size <= MOST_INPUTS_FOR_CUTS
        uncut = Tightening.AT_ROOT if method == "crown" else Tightening.NOWHERE
        self.journal = Journal(network.input_size, Tightening.WITH_CUTS if self.cuts else uncut)
        self.batch_size = max(4, NEURONS_AT_ONCE // (network.input_size + network.neuron_count))
        owners = torch.arange(len(question), device=question.rows.device)
        self.owners = owners
        self.spent, self.open = torch.zeros_like(owners), torch.ones_like(owners)
        self.failed = torch.zeros_like(owners, dtype=torch.bool)
        self.candidates: dict[int, Tensor] = {}

    def run(self) -> list[Decision]:
        roots = list(self.owners.split(self.batch_size)) if len(self.owners) else []
        stack: list[Pieces] = []  # depth first, which keeps few pieces open
        while (roots or stack) and self.journal.size < MAX_EVIDENCE_BYTES and not self.effort.should_stop():
            if not stack:
                stack.append(self._bound_roots(roots.pop(0)))
                continue
            pieces = stack.pop()
            while stack and len(pieces) < self.batch_size:
                pieces += stack.pop()
            pieces = pieces[~self.failed[pieces.owner]]
            if len(pieces) > self.batch_size:
                stack.append(pieces[self.batch_size :])
            if len(pieces):
                stack.append(self._bound_children(pieces[: self.batch_size]))
        closed = ((self.open == 0) & ~self.failed).tolist()
        return [
            Decision(
                self.journal.refutation(owner) if closed[owner] else None, self.candidates.get(owner), spent
            )
            for owner, spent in enumerate(self.spent.tolist())
        ]

    def _bound_roots(self, owner: Tensor) -> Pieces:
        question = self.question[owner]
        bounds = Bounds(self.network, question.region, self.method)
        intervals = Intervals.of(bounds)
        best_row = (bounds.minimum(question.rows) - question.limits).nan_to_num().argmax(1, keepdim=True)
        weights = torch.zeros_like(question.limits, dtype=torch.float32).scatter_(1, best_row, 1.0)
        shares = intervals.default_shares().float()
        zeros = torch.zeros_like(shares)
        lower, upper, nothing = question.region.lower, question.region.upper, question.limits[:, 0]
        no_parent = torch.full_like(nothing, -torch.inf)
        origin = torch.full_like(owner, -1)
        roots = Pieces(owner, origin, lower, upper, zeros, shares, zeros, weights, lower, nothing, no_parent)
        return self._advance(roots, question, bounds, intervals, ROOT_ITERATIONS)

    def _bound_children(self, pieces: Pieces) -> Pieces:
        network, size = self.network, self.network.input_size
        question = self.question[pieces.owner]
        cut = LinearForm(pieces.cut_coefficients, pieces.cut_constant) if self.cuts else None
        region = Region(pieces.lower[:, :size], pieces.upper[:, :size], question.region.l2, cut)
        assumed: dict[int, tuple[Tensor, Tensor]] = {}
        for index, node in network.activations.items():
            lower, upper = (
                ends[:, size:][:, network.neurons[index]] for ends in (pieces.lower, pieces.upper)
            )
            if node.source in assumed:
                lower, upper = lower.maximum(assumed[node.source][0]), upper.minimum(assumed[node.source][1])
            assumed[node.source] = (lower, upper)
        bounds = Bounds(network, region, "crown" if self.cuts else "crown-ibp", assumed)
        return self._advance(
            pieces, replace(question, region=region), bounds, Intervals.of(bounds), ITERATIONS
        )

    def _advance(
        self, pieces: Pieces, question: Property, bounds: Bounds, intervals: Intervals, iterations: int
    ) -> Pieces:
        """Bound the pieces, record them, and return their children."""
        network, region, size = self.network, question.region, self.network.input_size
        dual = Dual(bounds, intervals, question, pieces.sides)
        hints, trial = dual.ascend(Hints(pieces.shares, pieces.multipliers, pieces.weights), iterations)
        settled = dual.settle(hints, trial)
        finite = bounds.finite()
        empty = (intervals.lower > intervals.upper).any(1) & finite
        closed = torch.where(empty, pieces.origin >= 0, settled.bound > 0)

        box = region.box_within(settled.form) if self.cuts else (region.lower, region.upper)
        guesses = torch.cat([trial.inputs[~closed].double(), ((box[0] + box[1]) / 2)[~closed]])
        self._look_for_answers(pieces.owner[~closed].repeat(2), guesses)
        lower, upper = torch.cat([box[0], intervals.lower], 1), torch.cat([box[1], intervals.upper], 1)
        neuron, point = choose_splits(network, intervals, trial.coefficients, lower, upper, region.l2 is None)
        children = torch.where(closed, 0, torch.where(self._worth_repeating(pieces, region, settled), 1, 2))
        stuck = ~closed & (empty | ~settled.bound.isfinite() | ((children == 2) & (neuron < 0)))
        self.spent.index_add_(0, pieces.owner, torch.ones_like(children))
        self.open.index_add_(0, pieces.owner, children - 1)
        self.failed[pieces.owner[stuck]] = True
        self.failed |= self.spent + self.open > self.effort.pieces

        numbers = self.journal.count + torch.arange(len(pieces), device=children.device)
        self.journal.record(
            pieces.owner, pieces.origin, pieces.sides, settled, Branches(children, neuron, point)
        )
        heirs = Pieces(
            pieces.owner, 2 * numbers, lower, upper, pieces.sides, *hints, *settled.form, settled.bound
        )
        split = (children == 2) & ~stuck
        return heirs[children == 1] + _halves(heirs[split], neuron[split], point[split].double(), size)

    def _worth_repeating(self, pieces: Pieces, region: Region, settled: Settled) -> Tensor:
        if not self.cuts:
            return torch.zeros_like(settled.bound, dtype=torch.bool)
        normal = settled.form.coefficients.unsqueeze(1)
        span = -replace(region, cut=None).minimum(torch.cat([normal, -normal], 1)).sum(1)
        return (-settled.bound < DEEP_CUT * span) & (settled.bound > GOOD_PROGRESS * pieces.parent_bound)

    def _look_for_answers(self, owner: Tensor, inputs: Tensor) -> None:
        """Try each piece's minimizer and middle on the network. As pieces shrink, they near any answer."""
        if not len(owner):
            return
        question = self.question[owner]
        points = question.region.project(inputs)
        for place in (question.row_slacks(self.network(points)).amax(1) <= 0).nonzero().flatten().tolist():
            self.candidates.setdefault(int(owner[place]), points[place])
            self.failed[owner[place]] = True


def _halves(pieces: Pieces, neuron: Tensor, point: Tensor, input_size: int) -> Pieces:
    """Return the lower halves of the pieces, then the upper halves."""
    halves = pieces + pieces
    below = torch.arange(len(pieces), device=neuron.device)
    above = below + len(pieces)
    halves.origin[above] += 1
    halves.upper[below, neuron] = point
    halves.lower[above, neuron] = point
    inner = neuron >= input_size
    for places, side in ((below, -1), (above, 1)):
        halves.sides[places[inner], neuron[inner] - input_size] = side
        halves.multipliers[places[inner], neuron[inner] - input_size] = 0
    return halves
