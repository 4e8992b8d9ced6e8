"""One node's interval, allowance and lines, from those of its sources. The lanes are neighbouring neurons."""

from typing import Any

from reinproof.bounds.activation_relaxation import TIE_BREAK
from reinproof.bounds.compiled.lanes import fma, lane_count, load, maximum, minimum, store, where, zeros
from reinproof.bounds.compiled.layout import (
    LIVE,
    LOWER,
    LOWER_OFFSET,
    LOWER_SLOPE,
    MAGNITUDE,
    ROUNDING_ERROR,
    SUM_OF_ENDS,
    UNSTABLE,
    UPPER,
    UPPER_OFFSET,
    UPPER_SLOPE,
    WIDTH,
    Layout,
    Numbers,
)
from reinproof.bounds.compiled.workspace import Workspace
from reinproof.jit import kernel

# A block with more weights than stay in cache is read a few columns at a time, which can be prefetched.
_CACHED_WEIGHTS, _COLUMNS_AT_ONCE = 2**17, 8


@kernel
def add_term(layout: Layout, work: Workspace, table: Numbers, term: Any) -> None:
    """Add a term's share to the sum of its node's ends, to their distance and to its magnitude."""
    blocks, columns, weights, lists, values = (
        layout.blocks,
        layout.columns,
        layout.weights,
        work.lists,
        work.values,
    )
    lanes, height = lane_count(table), term.height
    for block in range(term.first_block, term.stop_block):
        count, weight = 0, blocks[block, 3]
        for place in range(blocks[block, 1], blocks[block, 2]):
            lists[0, count], lists[1, count] = columns[place], weight
            count += table[LIVE, columns[place]] != 0
            weight += height
        at_once = _COLUMNS_AT_ONCE if height * count > _CACHED_WEIGHTS else count + 1
        for group in range(0, count, at_once):
            for first in range(0, height, lanes):
                ends = width = magnitude = zeros(table)
                if group:
                    ends, width = load(values, (0, first)), load(values, (1, first))
                    magnitude = load(values, (2, first))
                for place in range(group, min(group + at_once, count)):
                    neuron, entries = lists[0, place], load(weights, int(lists[1, place]) + first)
                    lower, upper = table[LOWER, neuron], table[UPPER, neuron]
                    ends = fma(entries, upper + lower, ends)
                    width = fma(abs(entries), upper - lower, width)
                    magnitude = fma(abs(entries), table[MAGNITUDE, neuron], magnitude)
                store(values, (0, first), ends)
                store(values, (1, first), width)
                store(values, (2, first), magnitude)
        for place in range(height if count else 0):
            row = blocks[block, 0] + place * term.stride
            table[SUM_OF_ENDS, row] += values[0, place]
            table[WIDTH, row] += values[1, place]
            table[MAGNITUDE, row] += values[2, place]


@kernel
def finish_affine(table: Numbers, biases: Numbers, node: Any, is_assumed: bool) -> None:
    """Turn the sums of the terms into an interval, within the one in the table if that is assumed."""
    for at in range(node.start, node.stop, lane_count(table)):
        magnitude = load(table, (MAGNITUDE, at)) + load(biases, (1, at))
        error = magnitude * node.relative + node.absolute
        middle = load(table, (SUM_OF_ENDS, at)) * 0.5 + load(biases, (0, at))
        half_width = load(table, (WIDTH, at)) * 0.5 + error
        lower, upper = middle - half_width, middle + half_width
        if is_assumed:
            lower, upper = maximum(lower, load(table, (LOWER, at))), minimum(upper, load(table, (UPPER, at)))
        store(table, (LOWER, at), lower)
        store(table, (UPPER, at), upper)
        store(table, (MAGNITUDE, at), magnitude + error)
        store(table, (ROUNDING_ERROR, at), error)
        store(table, (LIVE, at), 1)
        store(table, (UNSTABLE, at), (lower < 0) * (upper > 0))


@kernel
def relax_relu(table: Numbers, node: Any, source: Any) -> None:
    """`Relu.image` and `Relu.lines`, widened by the allowance."""
    for at in range(node.start, node.stop, lane_count(table)):
        origin = at - node.start + source.start
        lower, upper = load(table, (LOWER, origin)), load(table, (UPPER, origin))
        least, rise, run = maximum(lower, 0), maximum(upper, 0), maximum(-lower, 0)
        magnitude = maximum(-least, rise)
        error = magnitude * node.relative + node.absolute
        chord = where(rise > 0, rise / (rise + run), 0)
        store(table, (LOWER, at), least - error)
        store(table, (UPPER, at), rise + error)
        store(table, (MAGNITUDE, at), magnitude + error)
        store(table, (ROUNDING_ERROR, at), error)
        store(table, (LIVE, at), magnitude)
        store(table, (LOWER_SLOPE, at), chord > 0.5 + TIE_BREAK)
        store(table, (LOWER_OFFSET, at), -error)
        store(table, (UPPER_SLOPE, at), chord)
        store(table, (UPPER_OFFSET, at), chord * run + error)
