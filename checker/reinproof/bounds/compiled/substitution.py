"""The steps of backward_crown.py on a tile of coefficients, with one row in each lane."""

from typing import Any

from reinproof.bounds.compiled.lanes import Lanes, fma, lane_count, load, store, where, zeros
from reinproof.bounds.compiled.layout import (
    LIVE,
    LOWER_OFFSET,
    LOWER_SLOPE,
    ROUNDING_ERROR,
    UPPER_OFFSET,
    UPPER_SLOPE,
    Layout,
    Numbers,
)
from reinproof.bounds.compiled.workspace import Workspace
from reinproof.jit import kernel

# The rows of `Workspace.lists`.
_NEXT, _ROW_SLOT, _ROW_PLACE, _COLUMN_SLOT, _COLUMN_WEIGHT = range(5)


@kernel
def constant_of(layout: Layout, work: Workspace, table: Numbers, index: int) -> Lanes:
    """What an affine node's bias and allowance add to the bound."""
    start, bias, error = layout.nodes[index].start, zeros(table), zeros(table)
    for place in range(start, start + work.counts[index]):
        neuron = work.reached[place]
        coefficients = load(work.tile, work.slots[neuron])
        bias = fma(coefficients, layout.biases[0, neuron], bias)
        error = fma(abs(coefficients), table[ROUNDING_ERROR, neuron], error)
    return bias - error


@kernel
def through_lines(layout: Layout, work: Workspace, table: Numbers, index: int) -> Lanes:
    """Hand an activation's coefficients to its source. Returns what its lines' offsets add to the bound."""
    tile, slots, reached, node = work.tile, work.slots, work.reached, layout.nodes[index]
    start, source_start = node.start, layout.nodes[node.source].start
    count, total = work.counts[node.source], zeros(table)
    for place in range(start, start + work.counts[index]):
        neuron = reached[place]
        slot, origin = slots[neuron], neuron - start + source_start
        coefficients = load(tile, slot)
        positive = coefficients > 0
        offset = where(positive, table[LOWER_OFFSET, neuron], table[UPPER_OFFSET, neuron])
        total = fma(coefficients, offset, total)
        coefficients = coefficients * where(positive, table[LOWER_SLOPE, neuron], table[UPPER_SLOPE, neuron])
        if slots[origin]:
            slot = slots[origin]
            coefficients += load(tile, slot)
        else:
            slots[origin], reached[source_start + count] = slot, origin
            count += 1
        store(tile, slot, coefficients)
    work.counts[node.source] = count
    return total


@kernel
def pull_back_rows(layout: Layout, work: Workspace, table: Numbers, index: int, term: Any) -> None:
    """`pull_back_blocks` for blocks of one row, which would not repay its lists."""
    tile, slots, reached, blocks = work.tile, work.slots, work.reached, layout.blocks
    start, source_start = layout.nodes[index].start, layout.nodes[term.source].start
    source_stop, free = source_start + work.counts[term.source], work.counts[-1]
    for place in range(start, start + work.counts[index]):
        block = term.first_block + reached[place] - start
        coefficients, shift = load(tile, slots[reached[place]]), blocks[block, 3] - blocks[block, 1]
        for column in range(blocks[block, 1], blocks[block, 2]):
            origin, weight = layout.columns[column], layout.weights[column + shift]
            if slots[origin]:
                store(tile, slots[origin], fma(coefficients, weight, load(tile, slots[origin])))
            elif table[LIVE, origin] != 0:
                slots[origin], reached[source_stop] = free, origin
                store(tile, free, coefficients * weight)
                source_stop, free = source_stop + 1, free + lane_count(tile)
    work.counts[term.source], work.counts[-1] = source_stop - source_start, free


@kernel
def pull_back_blocks(layout: Layout, work: Workspace, table: Numbers, index: int, term: Any) -> None:
    """Add the product of a node's coefficients and a term's matrix to those of the source's live neurons."""
    tile, slots, reached, heads, lists = work.tile, work.slots, work.reached, work.heads, work.lists
    blocks, homes, columns, weights = layout.blocks, layout.homes, layout.columns, layout.weights
    start, height = layout.nodes[index].start, term.height
    stop, first_home = start + work.counts[index], term.first_home - start
    source_start = layout.nodes[term.source].start
    source_stop, free = source_start + work.counts[term.source], work.counts[-1]
    is_dense = term.stop_block - term.first_block == 1  # then every reached row is in the one block
    for place in range(start, start if is_dense else stop):  # link each block's reached rows
        neuron = reached[place]
        block = homes[first_home + neuron, 0]
        lists[_NEXT, neuron - start], heads[block] = heads[block], neuron
    for place in range(start, min(start + 1, stop) if is_dense else stop):
        block = homes[first_home + reached[place], 0]
        row, rows = int(heads[block]), stop - start if is_dense else 0
        for at in range(rows):
            neuron = reached[start + at]
            lists[_ROW_SLOT, at], lists[_ROW_PLACE, at] = slots[neuron], neuron - start
        heads[block] = 0
        while row:
            lists[_ROW_SLOT, rows], lists[_ROW_PLACE, rows] = slots[row], homes[first_home + row, 1]
            row, rows = int(lists[_NEXT, row - start]), rows + 1
        if not rows:  # an earlier row has seen to this block
            continue
        width, weight = 0, blocks[block, 3]
        for column in range(blocks[block, 1], blocks[block, 2]):
            lists[_COLUMN_SLOT, width], lists[_COLUMN_WEIGHT, width] = columns[column], weight
            width += table[LIVE, columns[column]] != 0
            weight += height
        for column in range(width):
            origin = lists[_COLUMN_SLOT, column]
            if not slots[origin]:
                slots[origin], reached[source_stop] = free, origin
                store(tile, free, 0)
                source_stop, free = source_stop + 1, free + lane_count(tile)
            lists[_COLUMN_SLOT, column] = slots[origin]
        for column in range(width, width + 3):  # the product takes four columns at a time
            lists[_COLUMN_SLOT, column] = lists[_COLUMN_WEIGHT, column] = 0
        for at in range(0, width, 4):
            a = b = c = d = zeros(tile)
            first, second = lists[_COLUMN_WEIGHT, at], lists[_COLUMN_WEIGHT, at + 1]
            third, fourth = lists[_COLUMN_WEIGHT, at + 2], lists[_COLUMN_WEIGHT, at + 3]
            for term_place in range(rows):
                coefficients, entry = load(tile, lists[_ROW_SLOT, term_place]), lists[_ROW_PLACE, term_place]
                a = fma(coefficients, weights[first + entry], a)
                b = fma(coefficients, weights[second + entry], b)
                c = fma(coefficients, weights[third + entry], c)
                d = fma(coefficients, weights[fourth + entry], d)
            first, second = lists[_COLUMN_SLOT, at], lists[_COLUMN_SLOT, at + 1]
            third, fourth = lists[_COLUMN_SLOT, at + 2], lists[_COLUMN_SLOT, at + 3]
            store(tile, first, load(tile, first) + a)
            store(tile, second, load(tile, second) + b)
            store(tile, third, load(tile, third) + c)
            store(tile, fourth, load(tile, fourth) + d)
    work.counts[term.source], work.counts[-1] = source_stop - source_start, free


@kernel
def reach(layout: Layout, work: Workspace, index: int, neuron: int) -> int:
    """Return a neuron's slot. If it had none, its coefficients start at 0."""
    if not work.slots[neuron]:
        work.slots[neuron] = work.counts[-1]
        work.reached[layout.nodes[index].start + work.counts[index]] = neuron
        store(work.tile, work.counts[-1], 0)
        work.counts[index] += 1
        work.counts[-1] += lane_count(work.tile)
    return work.slots[neuron]


@kernel
def release(layout: Layout, work: Workspace, index: int) -> None:
    """Forget a node's coefficients."""
    start = layout.nodes[index].start
    for place in range(start, start + work.counts[index]):
        work.slots[work.reached[place]] = 0
    work.counts[index] = 0
