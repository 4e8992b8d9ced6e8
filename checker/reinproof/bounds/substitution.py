"""Back-substitution: from a combination of nodes' values to a linear form of the input that lies below it."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof.bounds.curves import Lines
from reinproof.bounds.maps import Map
from reinproof.bounds.region import LinearForm, Region, dot


class Sum(NamedTuple):
    """An affine node: its terms plus the bias, give or take the noise. Vectors are [batch, size]."""

    terms: tuple[tuple[int, Map], ...]
    bias: Tensor
    noise: Tensor


class Bend(NamedTuple):
    """An activation, which lies between two lines of its source."""

    source: int
    lines: Lines


Steps = Mapping[int, Sum | Bend]


def substitute(steps: Steps, coefficients: dict[int, Tensor]) -> LinearForm:
    """Return a form below the sum over nodes of `coefficients @ values`. Each is [batch, rows, size]."""
    pending = dict(coefficients)
    total = torch.zeros_like(next(iter(pending.values()))[..., 0])
    while (index := max(pending)) > 0:
        step, weights = steps[index], pending.pop(index)
        if isinstance(step, Sum):
            total = total + dot(weights, step.bias) - dot(weights.abs(), step.noise)
        else:
            lines, source = step.lines, steps[step.source]
            # Where nothing else reaches the source, its bias and noise can join the lines' offsets.
            # That saves three of eight passes over the coefficients.
            if isinstance(source, Sum) and max(pending, default=0) < step.source:
                step, lines = source, lines.shifted(source.bias, source.noise)
            positive = weights.relu()
            total = total + dot(weights, lines.upper_offset)
            total = total + dot(positive, lines.lower_offset - lines.upper_offset)
            weights = weights * lines.upper_slope.unsqueeze(1)
            weights.addcmul_(positive, (lines.lower_slope - lines.upper_slope).unsqueeze(1))
        if isinstance(step, Sum):
            for origin, linear_map in step.terms:
                accumulate(pending, origin, linear_map.pull_back(weights))
        else:
            accumulate(pending, step.source, weights)
    return LinearForm(pending[0], total)


def least_value(steps: Steps, region: Region, coefficients: dict[int, Tensor]) -> Tensor:
    form = substitute(steps, coefficients)
    return region.minimum(form.coefficients) + form.constant


def part_of(steps: Steps, part: slice) -> Steps:
    """Return the steps of a slice of the batch."""
    return {
        index: Sum(step.terms, step.bias[part], step.noise[part])
        if isinstance(step, Sum)
        else Bend(step.source, Lines(*(side[part] for side in step.lines)))
        for index, step in steps.items()
    }


def accumulate(coefficients: dict[int, Tensor], index: int, addition: Tensor) -> None:
    coefficients[index] = coefficients[index] + addition if index in coefficients else addition
