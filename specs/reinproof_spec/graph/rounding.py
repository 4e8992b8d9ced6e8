"""From counts of float32 operations to the allowances that `nodes` defines.

A sum of products in which no term passes through more than k roundings is within gamma(k) of its
magnitude, in any order of summation, with or without fused multiply-adds (Higham, "Accuracy and Stability
of Numerical Algorithms", chapter 3). A runtime may fuse a chain of affine operations into one such sum, so
a node counts the roundings of the whole chain that leads to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_spec.errors import InputError
from reinproof_spec.graph.matrices import gain, weights_of
from reinproof_spec.graph.nodes import Activation, Affine, Graph, Input, LinearMap, Node

UNIT = 2.0**-24
"""The relative error of one rounding to float32."""

UNDERFLOW = 2.0**-80
"""The loss in one operation from flushing to zero: 2^-126, times a cofactor of up to 2^46."""

LARGEST = 1e37
"""A greater magnitude counts as possible overflow."""

_SMOOTH_RECTIFIERS = frozenset({"softplus", "silu", "gelu", "gelu_tanh", "mish"})
_STEEPEST_RECTIFIER = 1.13
_FOLDING = 2.0**-48  # the float64 arithmetic that produced a node's weights and bias


@dataclass(frozen=True, eq=False)
class Draft:
    """An affine node before its allowances are worked out.

    With no roundings it only moves values about, or is a step of an exact identity such as max(a, b) =
    a + relu(b - a). `relative` and `absolute` are errors beyond those of its roundings.
    """

    terms: tuple[tuple[int, LinearMap], ...]
    bias: Floats
    bias_magnitude: Floats
    roundings: int
    relative: float = 0.0
    absolute: float = 0.0
    hidden_growth: float = 1.0  # how far a node merged into this one can exceed the magnitudes that remain
    additions: int = 0  # how many of the roundings are those of its one long sum, if it has just one

    @property
    def size(self) -> int:
        return len(self.bias)


DraftNode = Input | Draft | Activation


@dataclass(frozen=True)
class _Chain:
    """The affine chain that ends at a node: |runtime value| <= (1 + gamma(roundings)) magnitude + excess."""

    roundings: float
    excess: float
    weight: float = 1.0  # the largest weight that fusing the chain could produce


def gamma(roundings: float) -> float:
    if roundings * UNIT >= 0.5:
        raise InputError(f"a sum of {roundings:.0f} terms is too long to have a bound in float32")
    return roundings * UNIT / (1 - roundings * UNIT)


def with_allowances(drafts: Sequence[DraftNode]) -> Graph:
    nodes: list[Node] = []
    chains: list[_Chain] = []
    for draft in drafts:
        node: Node
        if isinstance(draft, Draft):
            node, chain = _settle(draft, chains)
        elif isinstance(draft, Activation):
            node, chain = draft, _Chain(draft.relative_error / UNIT, draft.absolute_error)
        else:
            node, chain = draft, _Chain(1, 0)
        nodes.append(node)
        chains.append(chain)
    return Graph(_with_cancelling_sums(nodes, drafts))


def _with_cancelling_sums(nodes: list[Node], drafts: Sequence[DraftNode]) -> tuple[Node, ...]:
    """Nearly halve the allowance of each long sum that only smooth rectifiers read.

    Theorem. Let some terms have the sum z and the magnitude M. The positive ones add up to (M + z) / 2 and
    the negative ones to (z - M) / 2, so every partial sum is at most (M + |z|) / 2 in size. In any order, n
    additions therefore err by n u (M + |z|) / 2, to first order. The sum keeps the part in M. The part in
    |z| moves to the `argument_error` of its readers, times their greatest slope.
    """
    excluded = {source for node in nodes if isinstance(node, Affine) for source, _ in node.terms}
    excluded |= {
        it.source for it in nodes if isinstance(it, Activation) and it.function not in _SMOOTH_RECTIFIERS
    }
    result = list(nodes)
    for position, reader in enumerate(nodes):
        if not isinstance(reader, Activation) or reader.source in excluded:
            continue
        node, draft = nodes[reader.source], drafts[reader.source]
        assert isinstance(node, Affine) and isinstance(draft, Draft)
        # Fused with an affine source, the sum would have other partial sums.
        if draft.additions and not any(isinstance(nodes[source], Affine) for source, _ in node.terms):
            moved, second_order = draft.additions * UNIT / 2, 2 * node.relative_error**2
            result[reader.source] = replace(node, relative_error=node.relative_error - moved + second_order)
            result[position] = replace(
                reader, argument_error=reader.argument_error + _STEEPEST_RECTIFIER * moved
            )
    return tuple(result)


def _settle(draft: Draft, chains: Sequence[_Chain]) -> tuple[Affine, _Chain]:
    roundings = draft.roundings + max(chains[source].roundings for source, _ in draft.terms)
    # An Input has no allowance of its own, so the nodes that read it count its rounding to float32.
    reads_input = any(source == 0 for source, _ in draft.terms)
    relative = gamma(roundings if draft.roundings else int(reads_input)) + draft.relative + _FOLDING
    absolute, excess, weight = draft.absolute, 0.0, 1.0
    for source, term in draft.terms:
        row_sum = gain(term)
        absolute += UNDERFLOW * row_sum
        excess += row_sum * chains[source].excess
        weight = max(weight, np.abs(weights_of(term)).max(initial=0) * chains[source].weight)
    absolute = (1 + relative) * absolute + relative * excess
    if not (weight <= LARGEST and np.isfinite(absolute) and np.isfinite(draft.bias_magnitude).all()):
        raise InputError(
            "the weights of consecutive layers are so large that their product overflows float32"
        )
    node = Affine(draft.terms, draft.bias, draft.bias_magnitude, float(relative), float(absolute))
    return node, _Chain(roundings, excess + absolute, weight)
