"""Where things lie in a flat value, and which shapes may reach a network as they are."""

import math
from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from reinproof_spec.arrays import Integers
from reinproof_spec.errors import InputError, Place
from reinproof_spec.language.spec import Shape
from reinproof_spec.language.syntax import quoted

Parts = Mapping[str, Integers]
"""For each key of a Dict or Tuple observation, its positions in the flat value, in the key's own shape."""


def positions(shape: Shape) -> Integers:
    return np.arange(math.prod(shape)).reshape(shape)


def packed(shapes: Mapping[str, Shape]) -> Parts:
    """The keys one after another."""
    starts = accumulate(map(math.prod, shapes.values()), initial=0)
    return {
        key: start + positions(shape) for (key, shape), start in zip(shapes.items(), starts, strict=False)
    }


def part_of(parts: Parts, key: str, place: Place | None) -> Integers:
    if key not in parts:
        known = f"The keys are {', '.join(map(quoted, parts))}" if parts else "It has no keys"
        raise InputError(f"the value at this stage has no key {quoted(key)}. {known}", place)
    return parts[key]


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def require_same_layout(taker: str, wanted: Shape, given: Shape, place: Place | None) -> None:
    """The shapes must agree apart from axes of length 1, unless a flat vector is wanted."""
    core = squeezed(wanted)
    if math.prod(wanted) != math.prod(given):
        raise InputError(
            f"{taker} takes {math.prod(wanted)} numbers (shape {list(wanted)}), "
            f"but the value at this stage has {math.prod(given)} (shape {list(given)})",
            place,
        )
    if len(core) > 1 and core != squeezed(given):
        raise InputError(
            f"{taker} takes shape {list(wanted)}, but the value at this stage has shape {list(given)}. "
            f"Say how the agent gets from one to the other: {'; or '.join(_ways(core, given))}",
            place,
        )


def _ways(wanted: Shape, given: Shape) -> list[str]:
    axes, ways = list(range(len(given))), []
    for order in dict.fromkeys(tuple(axes[turn:] + axes[:turn]) for turn in (-1, 1)):
        if squeezed(tuple(given[axis] for axis in order)) == wanted:
            ways.append(f"(transpose {list(order)}) before the network, if it moves the axes")
    for axis in axes[:0:-1]:
        joined = (*given[1:axis], given[0] * given[axis], *given[axis + 1 :])
        if sorted(squeezed(joined)) == sorted(wanted):
            number = -1 if axis == axes[-1] else axis - 1
            then = "" if squeezed(joined) == wanted else " and then a transpose"
            ways.append(f"(along {number}) in a history{then}, if it joins frames on that axis")
    return [*ways, f"(reshape {list(wanted)}) before the network, if it keeps the numbers in order"]
