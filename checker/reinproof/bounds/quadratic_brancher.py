"""Bound boxes by quadratic forms, and halve the input that costs the bound most: method 3 of the format."""

from dataclasses import replace

import torch
from torch import Tensor

from reinproof.bounds.branch_selection import best_split, relative_widths
from reinproof.bounds.network import Network
from reinproof.bounds.property import Property
from reinproof.bounds.quadratic_form import QuadraticForms, Tangents, quadratic_nodes
from reinproof.bounds.refutation import Tightening
from reinproof.bounds.region import Region
from reinproof.bounds.subdomains import Bounded, Brancher, Branches, Hints, Subdomains
from reinproof_spec.limits import MAX_QUADRATIC_INPUTS, MAX_QUADRATIC_VALUES

_ENTRIES_AT_ONCE = 2**23
_MAX_ROWS = 8  # each multiplies the weightings that are tried
# The search for the rows' weights multiplies one at a time by these, since the best differ by powers of ten.
_ROOT_FACTORS = (64.0, 16.0, 4.0, 2.0)
_FACTORS = (4.0, 1.5)
_LEAST_WEIGHT = 2.0**-12


class QuadraticBrancher(Brancher):
    tightening = Tightening.QUADRATIC

    def __init__(self, network: Network, prop: Property) -> None:
        self.network, self.prop = network, prop
        self.batch_size = min(256, max(4, _ENTRIES_AT_ONCE // _values_of(network) ** 2))

    @staticmethod
    def suits(network: Network, prop: Property) -> bool:
        is_small = network.input_size <= MAX_QUADRATIC_INPUTS and _values_of(network) <= MAX_QUADRATIC_VALUES
        return is_small and prop.limits.shape[1] <= _MAX_ROWS and bool(quadratic_nodes(network))

    def bound_roots(self, owner: Tensor) -> Bounded:
        return self._advance(Subdomains.roots(self.prop, owner), _ROOT_FACTORS)

    def bound(self, subdomains: Subdomains) -> Bounded:
        return self._advance(subdomains, _FACTORS)

    def _advance(self, subdomains: Subdomains, factors: tuple[float, ...]) -> Bounded:
        lower, upper = subdomains.lower, subdomains.upper
        forms = QuadraticForms(
            self.network, replace(self.prop[subdomains.owner], region=Region(lower, upper))
        )
        weights = subdomains.weights
        for factor in factors:
            weights, best = _better_weights(forms, weights, factor)
            if weights.shape[1] == 1 or (best.bound > 0).all():
                break
        middle, half_width = (upper + lower) / 2, (upper - lower) / 2
        losses = best.input_losses + (best.symbol_losses.unsqueeze(1) @ forms.shares())[:, 0]
        # Where the bound overflows, or no relaxation is to blame, the relatively widest input is halved.
        widths = relative_widths(self.prop, subdomains)
        is_informed = (best.bound.isfinite() & (losses.sum(1) > 0)).unsqueeze(1)
        neuron, point = best_split(losses.where(is_informed, widths), lower, upper, middle)
        closed, none = best.bound > 0, best.point[:, :0]
        return Bounded(
            replace(subdomains, weights=weights.float(), parent_bound=best.bound),
            Hints(weights.half(), none.to(torch.uint8), none, best.point),
            Branches(torch.where(closed, 0, 2), neuron, point),
            ~closed & (neuron < 0),
            torch.stack([middle + half_width * best.point, middle]),
        )


def _values_of(network: Network) -> int:
    return sum(node.size for node in network.nodes)


def _better_weights(forms: QuadraticForms, weights: Tensor, factor: float) -> tuple[Tensor, Tangents]:
    """Try the weights, and each one raised by the factor, and each row alone. Return the best."""
    alone = torch.eye(weights.shape[1]).to(weights).expand(len(weights), -1, -1)
    start = weights.clamp(min=_LEAST_WEIGHT).unsqueeze(1)
    trials = torch.cat([start, start * factor**alone, alone], dim=1) if weights.shape[1] > 1 else alone
    trials = (trials / trials.sum(-1, keepdim=True)).half().double()
    tangents = forms.tangents(trials)
    best = torch.arange(len(weights), device=weights.device), tangents.bound.argmax(1)
    return trials[best], Tangents(*(part[best] for part in tangents))
