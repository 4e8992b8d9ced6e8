"""CROWN's backward pass: from a combination of nodes' values to a linear form of the input below it.

Theorem. Assume that each affine node is within `rounding_error` of its terms plus its bias, and that each
activation lies between its two lines. Then the form that `back_substitute` returns is at most the
combination. Each step replaces a node by its lower bound where its coefficient is positive, and by its upper
bound elsewhere.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof.bounds.activation_relaxation import Lines
from reinproof.bounds.maps import Map
from reinproof.bounds.region import LinearForm, Region, dot
from reinproof.bounds.stopping import leave_if_stopped


class AffineStep(NamedTuple):
    """An affine node: its terms plus the bias, to within the rounding error. Vectors are [batch, size]."""

    terms: tuple[tuple[int, Map], ...]
    bias: Tensor
    rounding_error: Tensor


class ActivationStep(NamedTuple):
    """An activation node, which lies between two lines in its source's value."""

    source: int
    lines: Lines


Steps = Mapping[int, AffineStep | ActivationStep]


def back_substitute(steps: Steps, coefficients: dict[int, Tensor]) -> LinearForm:
    """Return a form below the sum over nodes of `coefficients @ values`. Each is [batch, rows, size]."""
    pending = dict(coefficients)
    total = torch.zeros_like(next(iter(pending.values()))[..., 0])
    while (index := max(pending)) > 0:
        leave_if_stopped()
        step, weights = steps[index], pending.pop(index)
        if isinstance(step, AffineStep):
            total = total + dot(weights, step.bias) - dot(weights.abs(), step.rounding_error)
        else:
            lines, source = step.lines, steps[step.source]
            # If no other node reads the source, its bias and rounding error fold into the lines' offsets.
            # That saves three of eight passes over the coefficients.
            if isinstance(source, AffineStep) and max(pending, default=0) < step.source:
                step, lines = source, lines.shifted(source.bias, source.rounding_error)
            positive = weights.relu()
            total = total + dot(weights, lines.upper_offset)
            total = total + dot(positive, lines.lower_offset - lines.upper_offset)
            weights = weights * lines.upper_slope.unsqueeze(1)
            weights.addcmul_(positive, (lines.lower_slope - lines.upper_slope).unsqueeze(1))
        if isinstance(step, AffineStep):
            for origin, linear_map in step.terms:
                accumulate(pending, origin, linear_map.pull_back(weights))
        else:
            accumulate(pending, step.source, weights)
    return LinearForm(pending[0], total)


def backward_bound(steps: Steps, region: Region, coefficients: dict[int, Tensor]) -> Tensor:
    """Bound the combination from below over the region."""
    form = back_substitute(steps, coefficients)
    return region.minimum(form.coefficients) + form.constant


def slice_steps(steps: Steps, part: slice) -> Steps:
    """Return the steps of a slice of the batch."""
    return {
        index: AffineStep(step.terms, step.bias[part], step.rounding_error[part])
        if isinstance(step, AffineStep)
        else ActivationStep(step.source, Lines(*(side[part] for side in step.lines)))
        for index, step in steps.items()
    }


def accumulate(coefficients: dict[int, Tensor], index: int, addition: Tensor) -> None:
    coefficients[index] = coefficients[index] + addition if index in coefficients else addition
