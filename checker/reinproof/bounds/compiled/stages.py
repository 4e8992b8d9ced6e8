"""The loop over a batch's members and each member's stages. It is the only kernel that Python calls.

Stage 2i finds node i's interval, and stage 2i + 1 tightens it. The two stages after the last node's bound
the given rows, by intervals and then by back-substitution.
"""

from pathlib import Path
from typing import NamedTuple

from reinproof.bounds import activation_relaxation
from reinproof.bounds.compiled.intervals import add_term, finish_affine, relax_relu
from reinproof.bounds.compiled.lanes import Lanes, lane_count, maximum, store, zeros
from reinproof.bounds.compiled.layout import LOWER, UNSTABLE, UPPER, Layout, Numbers
from reinproof.bounds.compiled.minimum import Shape, add_cut, uncut_minimum
from reinproof.bounds.compiled.substitution import (
    constant_of,
    pull_back_blocks,
    pull_back_rows,
    reach,
    release,
    through_lines,
)
from reinproof.bounds.compiled.workspace import Workspace
from reinproof.jit import entry_point, kernel

_BYTES_PER_CALL = 2**25  # of coefficients, after which Python gets a chance to stop the bound


class Batch(NamedTuple):
    tables: Numbers  # [members, ROWS, neurons]
    frames: int
    radii: Numbers
    has_cut: bool
    constants: Numbers
    is_assumed: Numbers  # by node
    is_tightened: Numbers
    rows: Numbers  # [members, rows, outputs]
    minima: Numbers  # [2, members, rows]: by intervals, and by back-substitution


@entry_point([*Path(__file__).parent.glob("*.py"), Path(activation_relaxation.__file__)])
def advance(layout: Layout, work: Workspace, batch: Batch, first: int, stop: int, cursor: Numbers) -> bool:
    """Run these stages, from the cursor's member, stage and row on. Returns whether all are done."""
    nodes, tile, lanes = layout.nodes, work.tile, lane_count(work.tile)
    member, stage, place, spent = cursor[0], cursor[1], cursor[2], 0
    while member < len(batch.tables):
        if spent * tile.itemsize > _BYTES_PER_CALL:
            cursor[0], cursor[1], cursor[2] = member, stage, place
            return False
        table, index = batch.tables[member], min(stage >> 1, len(nodes) - 1)
        node, is_final = nodes[index], stage >= 2 * len(nodes)
        size, count = node.stop - node.start, 0
        work.counts[-1] = lanes
        if is_final:
            count = min(lanes, batch.rows.shape[1] - place)
            for output in range(size if count else 0):
                slot = reach(layout, work, index, node.start + output)
                for lane in range(count):
                    tile[slot + lane] = batch.rows[member, place + lane, output]
        elif stage & 1:  # each unstable neuron takes two lanes, for itself and its negative
            while batch.is_tightened[index] and place < size and count < lanes:
                neuron = int(layout.order[node.start + place])
                if table[UNSTABLE, neuron]:
                    slot = reach(layout, work, index, neuron)
                    tile[slot + count], tile[slot + count + 1] = 1, -1
                    count += 2
                place += 1
        elif node.source >= 0:
            relax_relu(table, node, nodes[node.source])
        else:
            for term in range(node.first_term, node.stop_term):
                add_term(layout, work, table, layout.terms[term])
            finish_affine(table, layout.biases, node, batch.is_assumed[index])
            spent += size * lanes
        if not count:
            stage, place = stage + 1, 0
            if stage == stop:
                member, stage = member + 1, first
            continue

        shape = Shape(batch.frames, batch.radii[member], batch.has_cut, batch.constants[member])
        store(tile, 0, _minimum(layout, work, table, index, shape, stage == 2 * len(nodes)))
        spent += work.counts[-1]
        if is_final:
            for lane in range(count):
                batch.minima[stage & 1, member, place + lane] = tile[lane]
            place += count
            continue
        for pair in range(count >> 1):
            seed = work.reached[node.start + pair]
            least, greatest = tile[2 * pair], -tile[2 * pair + 1]
            if least > table[LOWER, seed] or least != least:
                table[LOWER, seed] = least
            if greatest < table[UPPER, seed] or greatest != greatest:
                table[UPPER, seed] = greatest
    return True


@kernel
def _minimum(
    layout: Layout, work: Workspace, table: Numbers, top: int, shape: Shape, by_intervals: bool
) -> Lanes:
    """Bound the tile's combinations of a node's neurons from below, and release every slot."""
    nodes, total = layout.nodes, zeros(table)
    for index in range(top, -1, -1):
        node = nodes[index]
        if not work.counts[index] and (index or by_intervals):
            continue
        if node.source >= 0:
            total += through_lines(layout, work, table, index)
        elif index:
            total += constant_of(layout, work, table, index)
            for place in range(node.first_term, node.stop_term):
                term, free = layout.terms[place], work.counts[-1]
                if term.height == 1:
                    pull_back_rows(layout, work, table, index, term)
                else:
                    pull_back_blocks(layout, work, table, index, term)
                if by_intervals:
                    total += uncut_minimum(work, table, term.source, nodes[term.source], shape)
                    release(layout, work, term.source)
                    work.counts[-1] = free
        else:
            least = uncut_minimum(work, table, index, node, shape)
            if shape.has_cut:
                for neuron in range(node.stop):
                    reach(layout, work, index, neuron)
                constant = add_cut(work, table, shape)
                least = maximum(least, uncut_minimum(work, table, index, node, shape) + constant)
            total += least
        release(layout, work, index)
    return total
