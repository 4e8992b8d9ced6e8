"""The search for a witness: many random inputs, and then PGD from the best of them.

Counterexamples to a well-trained network tend to lie on the faces and edges of its box, which uniform samples
never reach. So some of each sample's coordinates are put at an end.
"""

import torch
from torch import Tensor

from reinproof.bounds import Network, Property, Region, lower_bounds, pgd
from reinproof.bounds.stopping import leave_if_stopped

_NEURONS_AT_ONCE = 2**19
_OVERSHOOT = 0.3  # samples are drawn from a box that is this much wider on each side, and then clipped
_DESCENTS = 32
_STEPS = 12


def sample_and_descend(network: Network, prop: Property, samples: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return positions in the batch, and a promising input for each. The regions share the samples."""
    rough, rough_prop = network.as_float32, prop.to(torch.float32)
    lower, upper = rough_prop.region.lower, rough_prop.region.upper
    generator = torch.Generator().manual_seed(seed)
    each = max(1, samples // len(prop))
    at_once = max(1, _NEURONS_AT_ONCE // (len(prop) * (network.input_size + network.neuron_count)))
    slacks, places, points = lower[:0, 0], torch.zeros_like(lower[:0, 0], dtype=torch.long), lower[:0]
    for first in range(0, each, at_once):
        leave_if_stopped()
        fractions = torch.rand(min(at_once, each - first), *lower.shape, generator=generator).to(lower)
        drawn = lower.lerp(upper, ((1 + 2 * _OVERSHOOT) * fractions - _OVERSHOOT).clamp(0, 1))
        slack = rough_prop.row_slacks(rough(drawn)).amax(-1).nan_to_num(nan=torch.inf)
        slacks, points = torch.cat([slacks, slack.flatten()]), torch.cat([points, drawn.flatten(0, 1)])
        places = torch.cat([places, torch.arange(slack.numel()).to(places) % len(prop)])
        slacks, best = slacks.topk(min(_DESCENTS, len(slacks)), largest=False)
        places, points = places[best], points[best]
    inputs, _ = pgd(network, prop[places], steps=_STEPS, restarts=1, start=points, first_step=0.1)
    return places, inputs


def is_excluded(network: Network, prop: Property, inputs: Tensor) -> Tensor:
    """Say which inputs a bound shows to be no witnesses. No refutation can cover any of the others."""
    return (lower_bounds(network, Region.box(inputs, inputs), prop.rows) > prop.limits).any(1)
