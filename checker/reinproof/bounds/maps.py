"""Linear maps on flat vectors. Each acts on the last axis, whatever the axes before it."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from torch.nn import functional

from reinproof_spec.graph import nodes

_MANY_ENTRIES = 2**14


class Map(Protocol):
    def __call__(self, values: Tensor) -> Tensor: ...

    def pull_back(self, coefficients: Tensor) -> Tensor:
        """Return `coefficients @ matrix`."""

    def rows(self, indices: Tensor) -> Tensor:
        """Return `matrix[indices]`."""

    def absolute(self) -> "Map":
        """Return the map whose entries are the absolute values of this one's."""


@dataclass(frozen=True)
class Dense:
    weight: Tensor

    @cached_property
    def _transposed(self) -> Tensor:
        """MKL multiplies 1.5 times as fast when both operands are contiguous along the sum."""
        return self.weight.T.contiguous()

    def __call__(self, values: Tensor) -> Tensor:
        return functional.linear(values, self.weight)

    def pull_back(self, coefficients: Tensor) -> Tensor:
        return functional.linear(coefficients, self._transposed)

    def rows(self, indices: Tensor) -> Tensor:
        return functional.embedding(indices, self.weight)

    def absolute(self) -> Self:
        return replace(self, weight=self.weight.abs())


@dataclass(frozen=True)
class Diagonal:
    scale: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        return values * self.scale

    def pull_back(self, coefficients: Tensor) -> Tensor:
        return coefficients * self.scale

    def rows(self, indices: Tensor) -> Tensor:
        return self.pull_back(unit_rows(indices, len(self.scale), self.scale))

    def absolute(self) -> Self:
        return replace(self, scale=self.scale.abs())


@dataclass(frozen=True)
class Sparse:
    row_indices: Tensor
    column_indices: Tensor
    entries: Tensor
    shape: tuple[int, int]

    def __call__(self, values: Tensor) -> Tensor:
        if self._compressed:
            return _product(values, *self._compressed)
        return self._scatter(values, self.column_indices, self.row_indices, self.shape[0])

    def pull_back(self, coefficients: Tensor) -> Tensor:
        if self._compressed:
            return _product(coefficients, *self._compressed[::-1])
        return self._scatter(coefficients, self.row_indices, self.column_indices, self.shape[1])

    def rows(self, indices: Tensor) -> Tensor:
        return self.pull_back(unit_rows(indices, self.shape[0], self.entries))

    def absolute(self) -> Self:
        return replace(self, entries=self.entries.abs())

    def only_selects(self) -> bool:
        """Say whether each output, in order, is a multiple of a distinct input."""
        in_order = torch.equal(self.row_indices, torch.arange(self.shape[0], device=self.entries.device))
        return in_order and len(self.column_indices.unique()) == self.shape[0]

    @cached_property
    def _compressed(self) -> tuple[Tensor, Tensor] | None:
        """The matrix and its transpose in CSR, if `_scatter` would copy each value many times over."""
        if not self.entries.is_cpu or len(self.entries) < max(4 * max(self.shape), _MANY_ENTRIES):
            return None
        from scipy.sparse import csr_array  # which sorts in linear time, unlike torch

        places = self.row_indices.numpy(), self.column_indices.numpy()
        matrix, tensor = csr_array((self.entries.numpy(), places), self.shape), torch.from_numpy
        with warnings.catch_warnings(action="ignore"):  # torch calls the layout a beta
            forward, backward = (
                torch.sparse_csr_tensor(tensor(it.indptr), tensor(it.indices), tensor(it.data), it.shape)
                for it in (matrix, matrix.T.tocsr())
            )
        return forward, backward

    def _scatter(self, values: Tensor, origins: Tensor, targets: Tensor, size: int) -> Tensor:
        products = values.index_select(-1, origins) * self.entries
        return products.new_zeros(*values.shape[:-1], size).index_add(-1, targets, products)


class _SparseProduct(torch.autograd.Function):
    """torch's own gradient would transpose the matrix at every call."""

    @staticmethod
    def forward(context: Any, values: Tensor, matrix: Tensor, transposed: Tensor) -> Tensor:
        context.matrices = matrix, transposed
        columns = values.reshape(-1, values.shape[-1]).T.contiguous()
        return (matrix @ columns).T.reshape(*values.shape[:-1], matrix.shape[0]).contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradients[0], *context.matrices[::-1]), None, None


_product: Callable[..., Tensor] = _SparseProduct.apply


@dataclass(frozen=True)
class Convolution:
    weight: Tensor
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]  # top, left, bottom, right
    dilations: tuple[int, ...]
    groups: int

    def __call__(self, values: Tensor) -> Tensor:
        top, left, bottom, right = self.pads
        images = values.reshape(-1, *self.input_shape)
        images = functional.pad(images, (left, right, top, bottom)) if any(self.pads) else images
        if self._is_pointwise:
            result = _mix_channels(self.weight.flatten(1), images)
        elif self._spans_width:
            result = functional.conv2d(_rows_as_pixels(images), self._row_kernel, None, (1, self.strides[0]))
        else:
            result = functional.conv2d(
                images, self.weight, None, self.strides, 0, self.dilations, self.groups
            )
        return result.reshape(*values.shape[:-1], math.prod(self.output_shape))

    def pull_back(self, coefficients: Tensor) -> Tensor:
        images = coefficients.reshape(-1, *self.output_shape)
        if self._is_pointwise:
            padded = _mix_channels(self.weight.flatten(1).T, images)
        elif self._spans_width:
            rows = functional.conv_transpose2d(images.mT, self._row_kernel, None, (1, self.strides[0]))
            padded = rows.squeeze(2).unflatten(1, (self.input_shape[0], -1)).mT
        else:
            padded = functional.conv_transpose2d(
                images, self.weight, None, self.strides, groups=self.groups, dilation=self.dilations
            )
        # Crop the padding, and restore with zeros the last rows and columns that no window reached.
        top, left = self.pads[:2]
        _, height, width = self.input_shape
        margins = (-left, width + left - padded.shape[-1], -top, height + top - padded.shape[-2])
        result = functional.pad(padded, margins) if any(margins) else padded
        return result.reshape(*coefficients.shape[:-1], math.prod(self.input_shape))

    def rows(self, indices: Tensor) -> Tensor:
        return self.pull_back(unit_rows(indices, math.prod(self.output_shape), self.weight))

    def absolute(self) -> Self:
        return replace(self, weight=self.weight.abs())

    # torch's CPU kernels are many times slower on an image of few channels than these two forms of them.
    @cached_property
    def _is_pointwise(self) -> bool:
        return self.groups == 1 and {*self.weight.shape[2:], *self.strides} == {1}

    @cached_property
    def _spans_width(self) -> bool:
        width = self.input_shape[2] + self.pads[1] + self.pads[3]
        return self.groups == 1 and {*self.dilations} == {1} and self.weight.shape[3] == width

    @property
    def _row_kernel(self) -> Tensor:
        return _rows_as_pixels(self.weight)


def _mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    if matrix.shape[1] == 1:
        return matrix[..., None] * images
    return (matrix @ images.flatten(2)).unflatten(2, images.shape[2:])


def _rows_as_pixels(images: Tensor) -> Tensor:
    """[batch, channels, height, width] -> [batch, channels * width, 1, height], stored channels last."""
    return images.transpose(1, 2).flatten(2).unsqueeze(1).permute(0, 3, 1, 2)


def unit_rows(indices: Tensor, size: int, like: Tensor) -> Tensor:
    """Return the rows of the identity matrix that `indices` name."""
    return like.new_zeros(*indices.shape, size).scatter_(-1, indices.unsqueeze(-1), 1.0)


def to_torch(linear_map: nodes.LinearMap, dtype: torch.dtype, device: str) -> Map:
    match linear_map:
        case nodes.Dense(weight):
            return Dense(torch.tensor(weight, dtype=dtype, device=device))
        case nodes.Sparse(rows, columns, values, (height, width)):
            entries = torch.tensor(values, dtype=dtype, device=device)
            row_indices, column_indices = (torch.tensor(i, device=device).long() for i in (rows, columns))
            if height == width and (rows == columns).all():
                return Diagonal(entries.new_zeros(height).index_add(0, row_indices, entries))
            return Sparse(row_indices, column_indices, entries, (height, width))
        case nodes.Convolution(weight, input_shape, output_shape, strides, pads, dilations, groups):
            kernel = torch.tensor(weight, dtype=dtype, device=device)
            return Convolution(kernel, input_shape, output_shape, strides, pads, dilations, groups)
