"""The three kinds of linear map, as matrices and as functions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.graph.nodes import Convolution, Dense, LinearMap, Sparse

Matrix = Any  # an ndarray or a scipy.sparse.csr_array

# Building a sparse matrix takes far longer than applying it to a few rows.
_APPLIED: WeakKeyDictionary[Sparse, Matrix] = WeakKeyDictionary()


def as_matrix(linear_map: LinearMap) -> Matrix:
    """The [outputs, inputs] matrix: an ndarray for a dense map, and a SciPy `csr_array` for the others."""
    if isinstance(linear_map, Dense):
        return linear_map.weight
    from scipy.sparse import csr_array  # slow to import, and a plain perceptron never needs it

    if isinstance(linear_map, Convolution):
        return convolution_rows(linear_map, np.arange(shape_of(linear_map)[0]))
    return csr_array((linear_map.values, (linear_map.rows, linear_map.columns)), shape=linear_map.shape)


def from_matrix(matrix: Matrix) -> Dense | Sparse:
    if isinstance(matrix, np.ndarray):
        return Dense(np.ascontiguousarray(matrix))
    entries = matrix.tocsr().tocoo()
    return Sparse(entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data, entries.shape)


def shape_of(linear_map: LinearMap) -> tuple[int, int]:
    """The number of outputs and of inputs."""
    if isinstance(linear_map, Convolution):
        return math.prod(linear_map.output_shape), math.prod(linear_map.input_shape)
    outputs, inputs = linear_map.shape if isinstance(linear_map, Sparse) else linear_map.weight.shape
    return outputs, inputs


def weights_of(linear_map: LinearMap) -> Floats:
    return linear_map.values if isinstance(linear_map, Sparse) else linear_map.weight


def map_weights(function: Callable[[Floats], Floats], linear_map: LinearMap) -> LinearMap:
    """The same pattern of entries, with `function` applied to the weights."""
    if isinstance(linear_map, Sparse):
        return replace(linear_map, values=function(linear_map.values))
    return replace(linear_map, weight=function(linear_map.weight))


def gain(linear_map: LinearMap) -> float:
    """An upper bound on each row's sum of absolute values."""
    weights = np.abs(weights_of(linear_map))
    if isinstance(linear_map, Sparse):
        return float(np.bincount(linear_map.rows, weights).max(initial=0))
    return float(weights.reshape(len(weights), -1).sum(axis=1).max())


def apply(linear_map: LinearMap, inputs: Floats) -> Floats:
    """The map of each row of `inputs`."""
    if isinstance(linear_map, Dense):
        return inputs @ linear_map.weight.T
    if isinstance(linear_map, Sparse):
        if linear_map not in _APPLIED:
            _APPLIED[linear_map] = as_matrix(linear_map)
        return (_APPLIED[linear_map] @ inputs.T).T
    windows = _convolution_windows(linear_map)
    groups, channels = linear_map.groups, linear_map.output_shape[0]
    kernels = linear_map.weight.reshape(groups, channels // groups, -1)
    outputs = np.empty((len(inputs), shape_of(linear_map)[0]))
    depth, height, width = linear_map.input_shape
    padded = np.zeros((depth, height * width + 1))  # position -1 reads the last column, which stays 0
    for output, image in zip(outputs, inputs, strict=True):
        padded[:, :-1] = image.reshape(depth, -1)
        patches = padded.take(windows, axis=1).reshape(groups, -1, windows.shape[1])
        output[:] = (kernels @ patches).ravel()
    return outputs


def window_positions(
    input_shape: Sequence[int],
    output_shape: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    leading_pads: Sequence[int],
    dilations: Sequence[int],
) -> Integers:
    """[output position, kernel position] -> the flat input position that is read, or -1 in the padding."""
    outputs = np.indices(output_shape).reshape(len(kernel), -1, 1)
    offsets = np.indices(kernel).reshape(len(kernel), 1, -1)
    flat, inside = np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    for axis, length in enumerate(input_shape):
        position = outputs[axis] * strides[axis] - leading_pads[axis] + offsets[axis] * dilations[axis]
        flat = flat * length + position
        inside = inside & (position >= 0) & (position < length)
    return np.where(inside, flat, -1)


def _convolution_windows(convolution: Convolution) -> Integers:
    """`window_positions`, with the kernel's position first."""
    shapes = convolution.input_shape[1:], convolution.output_shape[1:], convolution.weight.shape[2:]
    return _known_windows(
        *map(tuple, (*shapes, convolution.strides, convolution.pads, convolution.dilations))
    )


@lru_cache(maxsize=32)
def _known_windows(*geometry: tuple[int, ...]) -> Integers:
    return np.ascontiguousarray(window_positions(*geometry).T)


def convolution_rows(convolution: Convolution, outputs: Integers) -> Matrix:
    """The rows of a convolution's matrix for these outputs, as a SciPy `csr_array`."""
    from scipy.sparse import csr_array

    (channels, depth, *_), windows = convolution.weight.shape, _convolution_windows(convolution)
    channel, position = np.divmod(outputs, windows.shape[1])
    pixels = windows.T[position, None]
    read = (channel // (channels // convolution.groups) * depth)[:, None] + np.arange(depth)
    columns = read[..., None] * math.prod(convolution.input_shape[1:]) + pixels
    inside = np.broadcast_to(pixels >= 0, columns.shape)
    values = convolution.weight.reshape(channels, depth, len(windows))[channel][inside]
    starts = np.append(0, depth * (pixels >= 0).sum(axis=(1, 2)).cumsum())
    return csr_array((values, columns[inside], starts), (len(outputs), shape_of(convolution)[1]))
