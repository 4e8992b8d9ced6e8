"""Back-substitution (docs/format/bounds.md), and the rows with which it bounds single coordinates."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.graph.matrices import Matrix
from reinproof_verify.bounds.activations import Lines
from reinproof_verify.bounds.layers import Layers
from reinproof_verify.bounds.rows import Patches, Rows, Units

_CACHED_ENTRIES, _MOST_ENTRIES, _FEWEST_ROWS = 2**17, 2**21, 96
_SPARSE_ENTRIES = 2**23  # if every coefficient that might be there were, and few are
_GREATEST_BUNDLE = 8


class AffineStep(NamedTuple):
    terms: list[tuple[int, Matrix]]
    constants: tuple[Floats, Floats] | None  # the bias and the noise, unless its reader's lines hold them


class ActivationStep(NamedTuple):
    source: int
    lines: Lines


Step = AffineStep | ActivationStep


def substitute(steps: Mapping[int, Step], seeds: Mapping[int, Rows]) -> tuple[Rows | None, Floats]:
    """(a, d) such that the sum over nodes of `seeds[node] @ value` is at least `a x + d`. None means 0."""
    waiting, total = dict(seeds), np.zeros(())
    while index := max(waiting, default=0):
        step, rows = steps[index], waiting.pop(index)
        if isinstance(step, AffineStep):
            if step.constants:
                bias, noise = step.constants
                total = total + rows.dot(rows.entries, bias) - rows.dot(np.abs(rows.entries), noise)
            passed = [(source, rows.times(matrix)) for source, matrix in step.terms]
        else:
            positive = np.maximum(rows.entries, 0)
            negative, lines = rows.entries - positive, step.lines
            total = total + rows.dot(positive, lines.lower_offset) + rows.dot(negative, lines.upper_offset)
            positive *= rows.beside(lines.lower_slope)
            negative *= rows.beside(lines.upper_slope)
            passed = [(step.source, replace(rows, entries=np.add(positive, negative, out=positive)))]
        for source, part in passed:
            waiting[source] = waiting[source].plus(part) if source in waiting else part
    return waiting.get(0), total


def fuse(affine: AffineStep, lines: Lines) -> tuple[AffineStep, Lines]:
    """Move a node's constants into the lines of its only reader, which saves a pass over the rows."""
    assert affine.constants
    (bias, noise), (below, bottom, above, top) = affine.constants, lines
    bottom, top = bottom + below * bias - np.abs(below) * noise, top + above * bias + np.abs(above) * noise
    return AffineStep(affine.terms, None), Lines(below, bottom, above, top)


def rows_at_once(width: int) -> int:
    """As many as stay in the cache, but enough for quick matrix products where memory allows."""
    return max(min(max(_CACHED_ENTRIES // width, _FEWEST_ROWS), _MOST_ENTRIES // width), 1)


def unit_rows(layers: Layers, index: int, chosen: Booleans) -> Iterator[tuple[Integers, Rows]]:
    """Rows for the `chosen` [regions, coordinates] of an affine node, some at a time, and their coordinates.

    The first half of each bundle is the coordinates, and the second is their negatives.
    """
    image = layers.images.get(index)
    pixels = math.prod(image[1:]) if image else 1
    # A bundle keeps to one region, and in an image to one pixel. The last coordinate fills a short one.
    groups = chosen.reshape(len(chosen), -1, pixels).swapaxes(1, 2).reshape(len(chosen) * pixels, -1)
    group, channel = np.nonzero(groups)
    if not len(group):
        return
    counts = np.bincount(group)
    most, size = max(_SPARSE_ENTRIES // layers.widths[index], 1), 1
    if index not in layers.sparse:
        most, typical = rows_at_once(layers.widths[index]), len(group) // int(np.count_nonzero(counts))
        size = min(typical // 4 + 1, most // 16 + 1, _GREATEST_BUNDLE)
    ends = counts.cumsum()[group]
    firsts = np.flatnonzero((np.arange(len(group)) - ends + counts[group]) % size == 0)
    for first in np.array_split(firsts, math.ceil(len(firsts) / max(most // (2 * size), 1))):
        channels = np.tile(channel[np.minimum(first + np.arange(size)[:, None], ends[first] - 1)], (2, 1))
        owners, pixel = np.divmod(group[first], pixels)
        signs = np.repeat([1.0, -1.0], size * len(first)).reshape(channels.shape)
        rows: Rows = Units(signs, owners, channels)
        if image:
            entries = signs[:, None] * (channels[:, None] == np.arange(image[0])[:, None])
            rows = Patches(entries[:, :, None, None], owners, image, np.array(np.divmod(pixel, image[2])))
        yield channels[:size] * pixels + pixel, rows
