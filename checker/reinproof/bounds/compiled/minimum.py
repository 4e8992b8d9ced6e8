"""`Region.minimum` on a tile of coefficients, with one row in each lane."""

from math import inf
from typing import Any, NamedTuple

from reinproof.bounds.compiled.lanes import (
    Lanes,
    fma,
    lane_count,
    load,
    maximum,
    sqrt,
    store,
    where,
    zeros,
)
from reinproof.bounds.compiled.layout import CENTER, LOWER, NORMAL, SCALE, UPPER, Numbers
from reinproof.bounds.compiled.workspace import Workspace
from reinproof.jit import kernel


class Shape(NamedTuple):
    """What a region has beyond its box. The vectors are in the table."""

    frames: int  # 0 with no ball
    radius: float
    has_cut: bool
    constant: float


@kernel
def uncut_minimum(work: Workspace, table: Numbers, index: int, node: Any, shape: Shape) -> Lanes:
    """The least of the coefficients of a node over its intervals and, for the input, over the ball."""
    tile, squares, lanes = work.tile, work.spare, lane_count(table)
    middle = half_width = zeros(table)
    for place in range(node.start, node.start + work.counts[index]):
        neuron = work.reached[place]
        coefficients, lower, upper = (
            load(tile, work.slots[neuron]),
            table[LOWER, neuron],
            table[UPPER, neuron],
        )
        middle = fma(coefficients, upper + lower, middle)
        half_width = fma(abs(coefficients), upper - lower, half_width)
    over_box = (middle - half_width) * 0.5
    if index or not shape.frames:
        return over_box
    at_center = norm = zeros(table)
    for frame in range(shape.frames):
        store(squares, frame * lanes, 0)
    for place in range(work.counts[0]):
        neuron = work.reached[place]
        coefficients, at = load(tile, work.slots[neuron]), neuron * shape.frames // node.stop * lanes
        scaled = coefficients * table[SCALE, neuron]
        at_center = fma(coefficients, table[CENTER, neuron], at_center)
        store(squares, at, fma(scaled, scaled, load(squares, at)))
    for frame in range(shape.frames):
        norm += sqrt(load(squares, frame * lanes))
    return maximum(over_box, at_center - norm * shape.radius)


@kernel
def add_cut(work: Workspace, table: Numbers, shape: Shape) -> Lanes:
    """Add the cut, times its best multiplier, to the coefficients of all inputs. Returns the constant."""
    tile, slots, inputs = work.tile, work.slots, work.counts[0]
    kinks, weights, lanes = work.spare, work.values, lane_count(table)
    if shape.frames:  # `Ball.best_multiplier`
        along = squares = length = zeros(table)
        at_center = length + shape.constant
        for neuron in range(inputs):
            scaled = load(tile, slots[neuron]) * table[SCALE, neuron]
            normal = zeros(table) + table[NORMAL, neuron] * table[SCALE, neuron]
            along, squares = fma(scaled, normal, along), fma(scaled, scaled, squares)
            length = fma(normal, normal, length)
            at_center += table[NORMAL, neuron] * table[CENTER, neuron]
        length = sqrt(length)
        along, height = along / length, -at_center / length
        across = sqrt(maximum(squares - along * along, 0))
        rim = sqrt(shape.frames * shape.radius * shape.radius - height * height)
        multiplier = (-along - height * across / rim) / length
    else:  # `Region._best_multiplier`. Comparing all pairs of kinks, in lanes, is faster than sorting them.
        excess, last = shape.constant, zeros(table) - inf
        for neuron in range(inputs):
            slope, lower, upper = table[NORMAL, neuron], table[LOWER, neuron], table[UPPER, neuron]
            weights[0, neuron] = abs(slope) * (upper - lower)
            excess += slope * (upper if slope > 0 else lower)
            kink = load(tile, slots[neuron]) * (-1 / slope if weights[0, neuron] > 0 else 0.0)
            store(kinks, neuron * lanes, kink)
            last = where(kink > last, kink, last)
        multiplier = last
        for neuron in range(inputs):
            kink, running = load(kinks, neuron * lanes), zeros(table)
            for other in range(inputs):
                running += where(load(kinks, other * lanes) <= kink, weights[0, other], 0)
            multiplier = where(running < excess, multiplier, where(kink < multiplier, kink, multiplier))
    multiplier = where((multiplier > 0) * (multiplier < inf), multiplier, 0)
    for neuron in range(inputs):
        store(tile, slots[neuron], fma(multiplier, table[NORMAL, neuron], load(tile, slots[neuron])))
    return multiplier * shape.constant
