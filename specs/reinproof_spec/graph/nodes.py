"""The graph form: flat vectors, three kinds of node, and the rounding that a float32 runtime may add.

Invariants:
- Node 0 is the one `Input`. Every node's sources come before it.
- An `Activation`'s source is an `Affine` node, and so is the last node, which is the output.
- A `product` pairs coordinate i of its source's first half with coordinate i of the second, and gives half of
  their product at both. Whatever reads it weights both alike. Every other function is elementwise.
- Nothing else reads the source of a `step`.
- Every stored number is a finite float64.

A runtime's value at a node differs from the node's exact function of its sources' runtime values by at most

    relative_error * magnitude + absolute_error.

The magnitude of an `Input` or an `Activation` is the absolute value of its exact result. That of an `Affine`
node is taken before cancellation: the sum of |matrix| @ (the source's magnitude), plus `bias_magnitude`.

An `Activation` may be off by `argument_error` times the absolute value of its argument as well, and its
magnitude then includes that. It may bear some of its source's error in this way, in which case the source's
"runtime value" is the real one less that part.
"""

from dataclasses import dataclass
from typing import Literal

from reinproof_spec.arrays import Floats, Integers

Function = Literal[
    "relu", "step", "product", "square", "cube", "reciprocal", "rsqrt", "exp", "tanh", "sin", "cos",
    "softplus", "silu", "gelu", "gelu_tanh", "mish",
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class Dense:
    weight: Floats  # [outputs, inputs]


@dataclass(frozen=True, eq=False)
class Sparse:
    """A matrix by its entries, no position twice: scaling, selection, pooling, concatenation."""

    rows: Integers
    columns: Integers
    values: Floats
    shape: tuple[int, int]
    is_layer: bool = False  # a dense layer whose weights are mostly 0, which is merged as a `Dense` would be


@dataclass(frozen=True, eq=False)
class Convolution:
    """A two-dimensional cross-correlation between vectors flattened from [channels, height, width]."""

    weight: Floats  # [output channels, input channels / groups, height, width]
    input_shape: tuple[int, int, int]
    output_shape: tuple[int, int, int]
    strides: tuple[int, int]
    pads: tuple[int, int, int, int]  # top, left, bottom, right
    dilations: tuple[int, int]
    groups: int


LinearMap = Dense | Sparse | Convolution


@dataclass(frozen=True, eq=False)
class Input:
    size: int


@dataclass(frozen=True, eq=False)
class Affine:
    """The sum of each term's map applied to its source node, plus the bias."""

    terms: tuple[tuple[int, LinearMap], ...]
    bias: Floats
    bias_magnitude: Floats
    relative_error: float
    absolute_error: float

    @property
    def size(self) -> int:
        return len(self.bias)


@dataclass(frozen=True, eq=False)
class Activation:
    source: int
    function: Function
    size: int
    relative_error: float
    absolute_error: float
    argument_error: float = 0.0


Node = Input | Affine | Activation


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]

    @property
    def input_size(self) -> int:
        return self.nodes[0].size

    @property
    def output_size(self) -> int:
        return self.nodes[-1].size
