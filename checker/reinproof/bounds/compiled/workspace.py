"""The kernels' scratch memory."""

from typing import NamedTuple

import numpy as np

from reinproof.bounds.compiled.layout import LANE_BYTES, Layout, Numbers, aligned


class Workspace(NamedTuple):
    """Back-substitution bounds one row in each lane, and holds coefficients only for the neurons it reaches.

    So it stays within receptive fields, whatever the graph's shape. Between passes, no neuron has a slot.
    """

    tile: Numbers  # the coefficients, as lanes. The first lanes are spare
    slots: Numbers  # by neuron: where its coefficients start in the tile, or 0 if it has none
    reached: Numbers  # from each node's start: those of its neurons that have a slot
    counts: Numbers  # by node: how many those are. The last entry is the end of the slots in use
    heads: Numbers  # by block: one of its reached rows, or 0
    lists: Numbers  # [5, widest + 4]
    values: Numbers  # [3, widest]
    spare: Numbers  # lanes for each input


def workspace_for(layout: Layout) -> Workspace:
    dtype, neurons = layout.weights.dtype, len(layout.order)
    lanes, sizes = LANE_BYTES // dtype.itemsize, layout.nodes["stop"] - layout.nodes["start"]
    widest = max(sizes.max(), (layout.blocks[:, 2] - layout.blocks[:, 1]).max())
    rounded = -(-widest // lanes) * lanes
    return Workspace(
        aligned(np.empty((neurons + 1) * lanes, dtype)),
        np.zeros(neurons, np.int64),
        np.zeros(neurons, np.uint32),
        np.zeros(len(layout.nodes) + 1, np.int64),
        np.zeros(len(layout.blocks), np.uint32),
        np.zeros((5, widest + 4), np.uint64),
        aligned(np.zeros(3 * rounded + lanes, dtype)).reshape(3, rounded),
        aligned(np.empty((sizes[0] + 1) * lanes, dtype)),
    )
