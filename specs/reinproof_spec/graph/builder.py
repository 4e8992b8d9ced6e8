"""Writes a graph from operations on shaped tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.graph.merging import shorten
from reinproof_spec.graph.nodes import Activation, Dense, Function, Graph, Input, LinearMap, Sparse
from reinproof_spec.graph.rounding import UNDERFLOW, Draft, DraftNode, with_allowances

_LARGE_LAYER, _MOSTLY_ZERO = 2**15, 1 / 32  # entries, and the share of them that are not 0


@dataclass(frozen=True, eq=False)
class Tensor:
    """A view of one node, so that reshaping, slicing and broadcasting add no node."""

    builder: "Builder"
    node: int
    index: Integers  # for each element, its coordinate in the node

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def node_size(self) -> int:
        return self.builder.nodes[self.node].size

    def view(self, index: Array) -> "Tensor":
        return replace(self, index=np.asarray(index))

    def reshape(self, *shape: int) -> "Tensor":
        return self.view(self.index.reshape(shape))

    def packed(self) -> "Tensor":
        """The same values as the whole of a node, in order."""
        in_order = np.array_equal(self.index.ravel(), np.arange(self.node_size))
        return self if in_order else combine([(self, 1.0)], roundings=0)


class Builder:
    def __init__(self, input_size: int) -> None:
        self.nodes: list[DraftNode] = []
        self.input = self.add(Input(input_size), (input_size,))

    def add(self, node: DraftNode, shape: Sequence[int]) -> Tensor:
        self.nodes.append(node)
        return Tensor(self, len(self.nodes) - 1, np.arange(node.size).reshape(shape))

    def finish(self, output: Tensor) -> Graph:
        last = _affine_node(output.packed()).node
        return with_allowances(shorten(self.nodes, last))


def affine(
    terms: Sequence[tuple[Tensor, LinearMap]],
    shape: Sequence[int],
    bias: ArrayLike = 0.0,
    *,
    roundings: int,
    bias_magnitude: ArrayLike | None = None,
    relative: float = 0.0,
    absolute: float = 0.0,
    additions: int = 0,
) -> Tensor:
    """A new node from maps of the tensors' whole nodes. `Draft` explains the errors."""
    flat_bias = _flat(bias, shape)
    draft = Draft(
        terms=tuple((tensor.node, linear_map) for tensor, linear_map in terms),
        bias=flat_bias,
        bias_magnitude=np.abs(flat_bias) if bias_magnitude is None else _flat(bias_magnitude, shape),
        roundings=roundings,
        relative=relative,
        absolute=absolute + roundings * UNDERFLOW,
        additions=additions,
    )
    return terms[0][0].builder.add(draft, shape)


def combine(
    parts: Sequence[tuple[Tensor, ArrayLike]],
    bias: ArrayLike = 0.0,
    *,
    roundings: int,
    bias_magnitude: ArrayLike | None = None,
    relative: float = 0.0,
    absolute: float = 0.0,
) -> Tensor:
    """The elementwise sum of each tensor times its factor, plus the bias, with NumPy's broadcasting.

    `roundings` is the most float32 roundings that any term passes through in a real runtime: count one for
    each operation on it, and one for each cast of it or of its factor. Too many is safe, and too few is not.
    """
    shapes = [shape for tensor, factor in parts for shape in (tensor.shape, np.shape(factor))]
    shape = np.broadcast_shapes(np.shape(bias), *shapes)
    terms = []
    for tensor, factor in parts:
        columns = np.broadcast_to(tensor.index, shape).reshape(-1, 1)
        terms.append((tensor, rows_of(tensor, columns, _flat(factor, shape)[:, None])))
    return affine(
        terms,
        shape,
        bias,
        roundings=roundings,
        bias_magnitude=bias_magnitude,
        relative=relative,
        absolute=absolute,
    )


def rows_of(tensor: Tensor, columns: Integers, values: ArrayLike) -> Sparse:
    """The map whose row i has `values[i]` at the distinct coordinates `columns[i]` of the tensor's node."""
    weights = np.broadcast_to(np.asarray(values, np.float64), columns.shape)
    rows, places = np.nonzero(weights)
    return Sparse(rows, columns[rows, places], weights[rows, places], (len(columns), tensor.node_size))


def layer_of(tensor: Tensor, weight: Array) -> Dense | Sparse:
    """The map `tensor @ weight`, for a tensor of distinct coordinates and a weight [its size, outputs]."""
    columns, shape = tensor.index.ravel(), (weight.shape[1], tensor.node_size)
    if (
        weight.size >= _LARGE_LAYER
        and np.count_nonzero(is_entry := weight != 0) <= weight.size * _MOSTLY_ZERO
    ):
        inputs, rows = np.divmod(np.flatnonzero(is_entry), shape[0])
        order = np.lexsort((columns[inputs], rows))
        inputs, rows = inputs[order], rows[order]
        return Sparse(rows, columns[inputs], weight[inputs, rows].astype(np.float64), shape, is_layer=True)
    matrix = np.zeros(shape)
    matrix[:, columns] = weight.T
    return Dense(matrix)


def distinct(tensor: Tensor) -> Tensor:
    """The same values, no two of them at one coordinate of their node."""
    return tensor if np.bincount(tensor.index.ravel()).max() == 1 else tensor.packed()


def activate(
    tensor: Tensor,
    function: Function,
    *,
    relative: float = 0.0,
    absolute: float = 0.0,
    of_argument: float = 0.0,
) -> Tensor:
    covers_node = np.bincount(tensor.index.ravel(), minlength=tensor.node_size).all()
    source = _affine_node(tensor if covers_node else tensor.packed())
    node = Activation(source.node, function, source.node_size, relative, absolute + UNDERFLOW, of_argument)
    return tensor.builder.add(node, (node.size,)).view(source.index)


def _affine_node(tensor: Tensor) -> Tensor:
    is_affine = isinstance(tensor.builder.nodes[tensor.node], Draft)
    return tensor if is_affine else combine([(tensor, 1.0)], roundings=0)


def _flat(values: ArrayLike, shape: Sequence[int]) -> Floats:
    return np.broadcast_to(np.asarray(values, np.float64), shape).flatten()
