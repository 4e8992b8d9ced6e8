"""A graph with its linear maps in their quickest form, and what the bounds need to know of its shape."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from reinproof_spec.arrays import Floats
from reinproof_spec.graph.matrices import Matrix, apply, as_matrix
from reinproof_spec.graph.nodes import Activation, Affine, Convolution, Graph, LinearMap

_COORDINATES_IN_A_BATCH, _CACHED_ENTRIES = 2**19, 2**14
_ALWAYS_DENSE, _SPARSE_SHARE = 2**14, 1 / 32

Shape = tuple[int, int, int]  # channels, height, width


@dataclass(frozen=True, eq=False)
class Convolver:
    """A convolution that multiplies rows as its matrix would, which is never built."""

    convolution: Convolution
    is_transposed: bool = False
    __array_ufunc__ = None  # so that NumPy leaves `rows @ self` to this class

    @property
    def T(self) -> "Convolver":  # noqa: N802
        return Convolver(self.convolution, not self.is_transposed)

    def __abs__(self) -> "Convolver":
        return replace(self, convolution=replace(self.convolution, weight=np.abs(self.convolution.weight)))

    def __rmatmul__(self, rows: Floats) -> Floats:
        if self.is_transposed:
            return apply(self.convolution, rows)
        (_, height, width), (top, left, _, _) = self.convolution.input_shape, self.convolution.pads
        images = rows.reshape(len(rows), *self.convolution.output_shape, 1)
        padded = self.back(images, (top + height, left + width))
        return padded[:, :, top : top + height, left : left + width].reshape(len(rows), -1)

    def reach(self, window: tuple[int, ...]) -> list[int]:
        """The height and width of the inputs that a window of outputs reads, padding included."""
        each = self.convolution
        axes = zip(window, each.strides, each.weight.shape[2:], each.dilations, strict=True)
        return [(length - 1) * stride + (taps - 1) * gap + 1 for length, stride, taps, gap in axes]

    def back(self, windows: Floats, at_least: tuple[int, int] = (0, 0)) -> Floats:
        """From coefficients on windows of outputs to those on inputs: [any, channels, height, width, any]."""
        count, _, height, width, last = windows.shape
        shape = self.convolution.input_shape[0], *np.maximum(self.reach((height, width)), at_least), last
        result, step = np.zeros((count, *shape)), max(_CACHED_ENTRIES // windows[0].size, 1)
        for start in range(0, count, step):
            self._add_back(windows[start : start + step], result[start : start + step])
        return result

    def _add_back(self, windows: Floats, result: Floats) -> None:
        """One matrix product gives each tap's share, which is then added in its place."""
        each, (count, channels, height, width, last) = self.convolution, windows.shape
        (down, across), (row_gap, column_gap), depth = each.strides, each.dilations, result.shape[1]
        weight = each.weight  # [channels, depth, rows, columns]
        if across == 1 and channels <= depth:
            # Shifted copies as further channels leave the sum over columns to the product, which is quicker.
            copies = np.zeros(
                (count, channels, weight.shape[3], height, self.reach((height, width))[1], last)
            )
            for column in range(weight.shape[3]):
                copies[:, :, column, :, column * column_gap :][:, :, :, :width] = windows
            windows, weight, width = copies, np.moveaxis(weight, 3, 1)[..., None], copies.shape[4]
        rows, columns = weight.shape[-2:]
        kernels = weight.reshape(each.groups, -1, depth // each.groups * rows * columns).swapaxes(1, 2)
        taps = kernels @ windows.reshape(count, each.groups, kernels.shape[2], -1)
        taps = taps.reshape(count, depth, rows, columns, height, width, last)
        for row, column in np.ndindex(rows, columns):
            shifted = result[:, :, row * row_gap :: down, column * column_gap :: across]
            shifted[:, :, :height, :width] += taps[:, :, row, column]


def number_neurons(graph: Graph) -> dict[int, slice]:
    """The numbers of the neurons of the input and of each activation, by node."""
    neurons, count = {}, 0
    for index, node in enumerate(graph.nodes):
        if not isinstance(node, Affine):
            neurons[index] = slice(count, count := count + node.size)
    return neurons


def diagonal_of(matrix: Matrix) -> Floats | None:
    if not sparse.issparse(matrix) or matrix.shape[0] != matrix.shape[1]:
        return None
    return diagonal if np.count_nonzero(diagonal := matrix.diagonal()) == matrix.nnz else None


class Layers:
    """Made once for a graph, and sent to the workers in its place."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = [replace(node, terms=()) if isinstance(node, Affine) else node for node in graph.nodes]
        self.output, self.neurons = len(graph.nodes) - 1, number_neurons(graph)
        self.activations = {i: node for i, node in enumerate(graph.nodes) if isinstance(node, Activation)}
        self.coordinates = sum(node.size for node in graph.nodes)
        self.batch = max(_COORDINATES_IN_A_BATCH // self.coordinates, 1)  # regions to bound at once
        self.terms: dict[int, list[tuple[int, Matrix, Matrix]]] = {}  # source, W and |W|
        self.readers: list[list[int]] = [[] for _ in graph.nodes]
        self.linear = {0}  # the nodes that no activation comes before
        self.images: dict[int, Shape] = {}  # the nodes whose coordinates each depend on a window of pixels
        self.ball_norms: dict[tuple[int, bytes], Floats] = {}  # filled as they are needed
        for index, node in enumerate(graph.nodes):
            if isinstance(node, Activation):
                self.readers[node.source].append(index)
                if node.source in self.images:
                    self.images[index] = self.images[node.source]
            elif isinstance(node, Affine):
                self._add_terms(index, node)
        self.widths = {index: self._width(index) for index in self.terms}
        self.sparse = {index for index in self.terms if self._is_sparse(index)}

    def _add_terms(self, index: int, node: Affine) -> None:
        matrices = [(source, _quickest(linear_map)) for source, linear_map in node.terms]
        self.terms[index] = [(source, matrix, abs(matrix)) for source, matrix in matrices]
        if matrices and all(source in self.linear for source, _ in matrices):
            self.linear.add(index)
        for source, matrix in matrices:
            self.readers[source].append(index)
            if isinstance(matrix, Convolver):
                self.images[index] = matrix.convolution.output_shape
            elif source in self.images and diagonal_of(matrix) is not None:
                self.images.setdefault(index, self.images[source])

    def _is_sparse(self, last: int) -> bool:
        """Whether a node's back-substitution is mostly through sparse matrices, as in a lattice."""
        if last in self.images:
            return False
        earlier = [term for index, terms in self.terms.items() if index <= last for term in terms]
        full = [self.nodes[source].size for source, matrix, _ in earlier if not sparse.issparse(matrix)]
        starts_sparse = any(sparse.issparse(matrix) for _, matrix, _ in self.terms[last])
        return starts_sparse or 4 * max(full, default=0) < self.widths[last]

    def _width(self, last: int) -> int:
        """About the most coefficients that one coordinate's back-substitution has at any node."""
        counts = {last: 1}
        for index in range(last, 0, -1):
            if count := counts.get(index):
                node = self.nodes[index]
                passed = [(node.source, count)] if isinstance(node, Activation) else []
                passed += [(source, _fan(matrix, count)) for source, matrix, _ in self.terms.get(index, ())]
                for source, more in passed:
                    counts[source] = min(max(counts.get(source, 0), more), self.nodes[source].size)
        return max(counts.values())


def _quickest(linear_map: LinearMap) -> Matrix:
    if isinstance(linear_map, Convolution):
        return Convolver(linear_map)
    matrix = as_matrix(linear_map)
    if sparse.issparse(matrix):
        return matrix.toarray() if math.prod(matrix.shape) <= _ALWAYS_DENSE else matrix
    is_sparse = matrix.size > _ALWAYS_DENSE and np.count_nonzero(matrix) < _SPARSE_SHARE * matrix.size
    return sparse.csr_array(matrix) if is_sparse else matrix


def _fan(matrix: Matrix, count: int) -> int:
    if isinstance(matrix, Convolver):
        side = math.ceil(math.sqrt(count / matrix.convolution.output_shape[0]))
        return matrix.convolution.input_shape[0] * math.prod(matrix.reach((side, side)))
    return int(count * np.diff(matrix.indptr).max() if sparse.issparse(matrix) else matrix.shape[1])
