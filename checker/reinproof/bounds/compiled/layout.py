"""A graph as the flat arrays that the kernels read.

Every linear map becomes a list of dense blocks, each with its own rows and columns. A dense matrix is one
block. A convolution has one for each position and group, and these share their weights. A sparse matrix has
one for each row. So one matrix product serves them all.
"""

from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.graph import nodes
from reinproof_spec.graph.matrices import gain

Numbers = NDArray[Any]

LANE_BYTES = 128
_SPARSE_BELOW = 1 / 16  # the fraction of a dense matrix's entries that are not 0

# A member's table has a column for each neuron of each node, and these rows.
LOWER, UPPER, MAGNITUDE, ROUNDING_ERROR = range(4)
LIVE = 4  # 0 for a ReLU that is off throughout the region, and for the padding of a convolution
ROWS = 9
# The last rows depend on the kind of node: an activation, an affine node, or the input.
LOWER_SLOPE, LOWER_OFFSET, UPPER_SLOPE, UPPER_OFFSET = range(5, ROWS)
SUM_OF_ENDS, WIDTH, UNSTABLE = range(5, 8)
CENTER, SCALE, NORMAL = range(5, 8)


def _record(*integers: str, floats: tuple[str, ...] = ()) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in integers] + [(name, np.float64) for name in floats])


# `source` is an activation's, and -1 for the others.
_NODE = _record("start", "stop", "source", "first_term", "stop_term", floats=("relative", "absolute"))
# Each block has `height` rows, `stride` apart. `homes[first_home + row]` says which block holds a row.
_TERM = _record("source", "height", "stride", "first_block", "stop_block", "first_home")


class Layout(NamedTuple):
    """Neurons are numbered by their columns in a table. The last stands for a convolution's padding."""

    nodes: Numbers
    terms: Numbers
    blocks: Numbers  # [blocks, 4]: the first row, the start and stop in `columns`, and the first weight
    homes: Numbers  # [rows of all terms, 2]: a row's block, and its place among that block's rows
    columns: Numbers
    weights: Numbers  # each block's, column by column
    biases: Numbers  # [2, neurons]: the bias and its magnitude
    order: Numbers  # each node's neurons, with those that share a receptive field together


class _Blocks(NamedTuple):
    height: int
    stride: int
    first_rows: Integers
    widths: Integers
    columns: Integers  # -1 for padding
    first_weights: Integers
    weights: Floats


def lay_out(graph: nodes.Graph, dtype: type, own_rounding: float) -> Layout:
    sizes = np.array([node.size for node in graph.nodes])
    lanes = LANE_BYTES // np.dtype(dtype).itemsize
    starts = np.concatenate([[0], np.cumsum(-(-sizes // lanes) * lanes)])  # so no lanes span two nodes
    neurons = starts[-1] + lanes
    biases, order = np.zeros((2, neurons), dtype), np.zeros(neurons, np.int32)
    records: list[tuple[float, ...]] = [(0, sizes[0], -1, 0, 0, 0, 0)]
    positions = [1]  # in the image that each node holds
    terms: list[tuple[int, ...]] = []
    blocks, homes, columns = [], [], []
    weights: list[Numbers] = []
    block_count = home_count = column_count = weight_count = 0
    for node, start in zip(graph.nodes[1:], starts[1:], strict=False):
        assert not isinstance(node, nodes.Input)
        stop, relative = start + node.size, node.relative_error + own_rounding
        if isinstance(node, nodes.Activation):
            records.append((start, stop, node.source, 0, 0, relative, node.absolute_error))
            positions.append(positions[node.source])
            continue
        absolute = node.absolute_error + (1 + 2 * relative) * _error_from_dead_relus(graph, node)
        records.append((start, stop, -1, len(terms), len(terms) + len(node.terms), relative, absolute))
        positions.append(1)
        for source, linear_map in node.terms:
            part = _blocks_of(linear_map)
            count, stops = len(part.widths), column_count + np.cumsum(part.widths)
            terms.append((source, part.height, part.stride, block_count, block_count + count, home_count))
            fields = start + part.first_rows, stops - part.widths, stops, weight_count + part.first_weights
            blocks.append(np.stack(fields, axis=1))
            group, place, position = np.indices((count // part.stride, part.height, part.stride), np.int32)
            homes.append(np.stack([block_count + group * part.stride + position, place], -1).reshape(-1, 2))
            columns.append(
                np.where(part.columns < 0, neurons - 1, starts[source] + part.columns).astype("u4")
            )
            weights.append(part.weights.astype(dtype))
            block_count, home_count = block_count + count, home_count + node.size
            column_count, weight_count = column_count + len(part.columns), weight_count + len(part.weights)
            positions[-1] = max(positions[-1], part.stride, positions[source] * (sizes[source] == node.size))
        biases[:, start:stop] = node.bias, node.bias_magnitude
        order[start:stop] = np.arange(start, stop).reshape(-1, positions[-1]).T.ravel()
    all_weights = aligned(np.empty(weight_count + 2 * lanes, dtype))
    np.concatenate([*weights, np.zeros(lanes, dtype)], out=all_weights)  # lanes are read whole
    return Layout(
        np.array(records, _NODE),
        np.array(terms, _TERM),
        np.concatenate(blocks),
        np.concatenate(homes).astype(np.uint32),
        np.concatenate(columns),
        all_weights,
        biases,
        order,
    )


def aligned(array: Numbers) -> Numbers:
    """Drop `LANE_BYTES`, to start on a cache line. Lanes that straddle lines take twice as long to move."""
    skipped = -array.ctypes.data % LANE_BYTES // array.itemsize
    return array[skipped : skipped - LANE_BYTES // array.itemsize]


def is_plain_relu(node: nodes.Node) -> TypeGuard[nodes.Activation]:
    """Say whether this is the one activation that the kernels bound themselves."""
    return isinstance(node, nodes.Activation) and node.function == "relu" and not node.argument_error


def _error_from_dead_relus(graph: nodes.Graph, node: nodes.Affine) -> float:
    """The kernels take a ReLU that is off for exactly 0, so its readers must bear its allowance.

    That adds to a reader's value, and so to the magnitude on which the reader's own allowance is taken.
    """
    total = 0.0
    for source, linear_map in node.terms:
        if is_plain_relu(it := graph.nodes[source]):
            total += gain(linear_map) * it.absolute_error
    return total


def _blocks_of(linear_map: nodes.LinearMap) -> _Blocks:
    match linear_map:
        case nodes.Dense(weight) if np.count_nonzero(weight) < _SPARSE_BELOW * weight.size:
            rows, columns = np.nonzero(weight)
            return _blocks_of(nodes.Sparse(rows, columns, weight[rows, columns], weight.shape))
        case nodes.Dense(weight):
            (height, width), zero = weight.shape, np.zeros(1, np.int64)
            return _Blocks(height, 1, zero, zero + width, np.arange(width), zero, weight.T.ravel())
        case nodes.Sparse(rows, columns, values, (height, _)):
            by_row, widths = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=height)
            first_weights = np.cumsum(widths) - widths
            return _Blocks(1, 1, np.arange(height), widths, columns[by_row], first_weights, values[by_row])
        case nodes.Convolution(weight, _, (channels, *sides), groups=groups):
            height, positions, width = channels // groups, sides[0] * sides[1], weight[0].size
            group, position = np.divmod(np.arange(groups * positions), positions)
            return _Blocks(
                height,
                positions,
                group * height * positions + position,
                np.full(len(group), width),
                _windows(linear_map).ravel(),
                group * height * width,
                weight.reshape(groups, height, width).transpose(0, 2, 1).ravel(),
            )


def _windows(convolution: nodes.Convolution) -> Integers:
    """The inputs under the kernel: [groups, output rows, output columns, channels, kernel rows, columns]."""
    channels, height, width = convolution.input_shape
    rows, columns = (
        np.arange(convolution.output_shape[1 + axis])[:, None] * convolution.strides[axis]
        + np.arange(convolution.weight.shape[2 + axis]) * convolution.dilations[axis]
        - convolution.pads[axis]
        for axis in (0, 1)
    )
    row, column = rows[:, None, None, :, None], columns[:, None, None, :]
    channel = np.arange(channels).reshape(convolution.groups, 1, 1, -1, 1, 1)
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return np.where(inside, channel * height * width + (row * width + column), -1)
