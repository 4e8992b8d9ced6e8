"""Common functions, written with the graph's activations.

Each is an identity over the reals. The allowances say how far a float32 runtime may stray from it, and
docs/models.md sets them beside onnxruntime's measured errors.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.graph.builder import Tensor, activate, affine, combine, distinct, rows_of
from reinproof_spec.graph.nodes import Function
from reinproof_spec.graph.rounding import LARGEST, UNIT, gamma

TANH_ERROR = 32 * UNIT  # absolute
EXP_ERROR = 16 * UNIT  # relative
ROOT_ERROR = 8 * UNIT  # relative, for a square root and the division by it
POWER_ERROR = 4 * UNIT  # relative, since a runtime may call pow
WAVE_ERROR = 8 * UNIT  # absolute, for a sine or a cosine
SOFTPLUS_ERROR = 8 * UNIT  # relative, and as much again absolute
GATE_ERROR = 16 * UNIT  # absolute, on the gate g of x g(x)
TURNING_POINT_ERROR = 2.0**-36  # absolute, for lines whose turning points have no closed form

Product = Callable[[Tensor, Tensor], Tensor]


def relu(x: Tensor) -> Tensor:
    return activate(x, "relu")


def tanh(x: Tensor) -> Tensor:
    return activate(x, "tanh", absolute=TANH_ERROR)


def exp(x: Tensor) -> Tensor:
    return activate(x, "exp", relative=EXP_ERROR)


def square(x: Tensor) -> Tensor:
    return activate(x, "square", relative=POWER_ERROR)


def reciprocal(x: Tensor) -> Tensor:
    return activate(x, "reciprocal", relative=2 * UNIT)


def power(x: Tensor, exponent: int) -> Tensor:
    """For an exponent other than 0. The allowances add up to more than repeated multiplication needs."""
    if exponent < 0:
        return power(reciprocal(x), -exponent)
    if exponent % 2 == 0:
        return square(power(x, exponent // 2))
    if exponent % 3 == 0:
        return activate(power(x, exponent // 3), "cube", relative=POWER_ERROR)
    return x if exponent == 1 else product(power(x, exponent - 3), power(x, 3))


def wave(x: Tensor, function: Function) -> Tensor:
    """A sine or a cosine. Reducing the argument to one period may cost as much as rounding it."""
    return activate(x, function, absolute=WAVE_ERROR, of_argument=UNIT)


def softplus(x: Tensor) -> Tensor:
    return activate(x, "softplus", relative=SOFTPLUS_ERROR, absolute=SOFTPLUS_ERROR)


def gated(x: Tensor, function: Function, inner: float = 1.0, outer: float = 1.0) -> Tensor:
    """outer f(inner x). A runtime multiplies x by an inexact gate, so its error grows with x, not with f."""
    argument = x if inner == 1 else scale(x, inner)
    result = activate(argument, function, absolute=TURNING_POINT_ERROR, of_argument=GATE_ERROR)
    return result if outer == 1 else scale(result, outer)


def rsqrt(x: Tensor) -> Tensor:
    return activate(x, "rsqrt", relative=ROOT_ERROR)


def scale(x: Tensor, factor: ArrayLike, more_roundings: int = 0) -> Tensor:
    """The factor itself may be rounded, as when a division becomes a product with the reciprocal."""
    return combine([(x, factor)], roundings=2 + more_roundings)


def negate(x: Tensor) -> Tensor:
    return combine([(x, -1.0)], roundings=0)


def sigmoid(x: Tensor) -> Tensor:
    """(1 + tanh(x / 2)) / 2."""
    return combine([(tanh(combine([(x, 0.5)], roundings=0)), 0.5)], 0.5, roundings=0)


def leaky_relu(x: Tensor, slope: ArrayLike) -> Tensor:
    """slope x + (1 - slope) relu(x)."""
    return combine([(x, slope), (relu(x), 1 - np.asarray(slope, np.float64))], roundings=1)


def elu(x: Tensor, alpha: float, factor: float = 1.0) -> Tensor:
    """factor (relu(x) + alpha (exp(-relu(-x)) - 1))."""
    positive, negative = _unstack(relu(combine([(x, _signs(x.shape))], roundings=0)))
    return combine(
        [(positive, factor), (exp(negate(negative)), factor * alpha)], -factor * alpha, roundings=3
    )


def absolute_value(x: Tensor) -> Tensor:
    positive, negative = _unstack(relu(combine([(x, _signs(x.shape))], roundings=0)))
    return combine([(positive, 1.0), (negative, 1.0)], roundings=0)


def clip(x: Tensor, floor: ArrayLike, ceiling: ArrayLike) -> Tensor:
    """x + relu(floor - x) - relu(x - ceiling), whose two units are off while x is within the limits."""
    top = np.asarray(ceiling, np.float64)
    bottom = np.minimum(np.asarray(floor, np.float64), top)
    bottom, top, index = np.broadcast_arrays(bottom, top, x.index)
    limits, signs = np.stack([bottom, top]), _signs(index.shape)
    binds = signs * limits > -LARGEST  # a limit beyond every finite magnitude does nothing
    sides = binds.reshape(2, -1).any(axis=1)
    if not sides.any():
        return x.view(index)
    beyond = combine(
        [(x, (-signs * binds)[sides])], np.where(binds, signs * limits, -1.0)[sides], roundings=0
    )
    return combine([(x, 1.0), *zip(_unstack(relu(beyond)), signs[sides], strict=True)], roundings=0)


def maximum(a: Tensor, b: Tensor) -> Tensor:
    """a + relu(b - a)."""
    return combine([(a, 1.0), (relu(combine([(b, 1.0), (a, -1.0)], roundings=0)), 1.0)], roundings=0)


def minimum(a: Tensor, b: Tensor) -> Tensor:
    """a - relu(a - b)."""
    return combine([(a, 1.0), (relu(combine([(a, 1.0), (b, -1.0)], roundings=0)), -1.0)], roundings=0)


def product(a: Tensor, b: Tensor) -> Tensor:
    first = np.maximum(_signs(np.broadcast_shapes(a.shape, b.shape)), 0)
    factors = combine([(a, first), (b, 1 - first)], roundings=0)
    halves = _unstack(activate(factors, "product", relative=2 * UNIT))
    return combine([(half, 1.0) for half in halves], roundings=0)


def product_by_squares(a: Tensor, b: Tensor) -> Tensor:
    """Format 1's product: ((a + b)^2 - (a - b)^2) / 4, whose magnitude (a^2 + b^2) / 2 is at least |ab|."""
    signs = _signs(np.broadcast_shapes(a.shape, b.shape))
    plus, minus = _unstack(activate(combine([(a, 1.0), (b, signs)], roundings=0), "square"))
    return combine([(plus, 0.25), (minus, -0.25)], roundings=2)


def greatest(x: Tensor) -> Tensor:
    """The maximum over the last axis, by a tournament."""
    while (count := x.shape[-1]) > 1:
        half = (count + 1) // 2
        x = maximum(x.view(x.index[..., :half]), x.view(x.index[..., -half:]))
    return x.view(x.index[..., 0])


def total(x: Tensor) -> Tensor:
    """The sum over the last axis."""
    x = distinct(x)
    count = x.shape[-1]
    return affine([(x, rows_of(x, x.index.reshape(-1, count), 1.0))], x.shape[:-1], roundings=count)


def mean(x: Tensor) -> Tensor:
    """The mean over the last axis, kept as an axis of length 1. A running mean rounds thrice a term."""
    count = x.shape[-1]
    return combine([(total(x), 1 / count)], roundings=2 * count + 2).reshape(*x.shape[:-1], 1)


def squared_deviation(deviation: Tensor, centre: Tensor) -> Tensor:
    """deviation^2, where deviation = x - centre, with the error that a variance of x can have.

    A runtime may take the variance of n values as mean(x^2) - mean(x)^2, or by Welford's method. Either errs
    by a few n roundings of mean(x^2), which is the variance plus centre^2. The part of the error that grows
    with the centre is carried by a node with a relative error of 1, whose exact value is then taken away.
    """
    count = deviation.index.size // centre.index.size
    roundings = 8 * (count + 2)
    # The runtime's sum of squares is about this large, so its overflow shows here.
    sum_of_squares = activate(combine([(centre, math.sqrt(count))], roundings=0), "square")
    share = gamma(roundings) / count
    error = combine([(sum_of_squares, share)], roundings=0, relative=1.0)
    return combine([(square(deviation), 1.0), (error, 1.0), (sum_of_squares, -share)], roundings=roundings)


def standardize(x: Tensor, epsilon: float, multiply: Product) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) over the last axis."""
    centre = mean(x)
    deviation = combine([(x, 1.0), (centre, -1.0)], roundings=4)
    variance = combine([(mean(squared_deviation(deviation, centre)), 1.0)], epsilon, roundings=1)
    return multiply(deviation, rsqrt(variance))


def softmax(x: Tensor) -> Tensor:
    """1 / (the sum over j of exp(x_j - x_i)), over the last axis.

    A runtime subtracts the greatest score first, so each of its exponentials lies in [0, 1] and errs by a
    few roundings of 1. All of its error is therefore put on the result.
    """
    count = x.shape[-1]
    gaps = combine([(x.view(x.index[..., None, :]), 1.0), (x.view(x.index[..., None]), -1.0)], roundings=0)
    share = activate(activate(total(activate(gaps, "exp")), "rsqrt"), "square")
    return combine([(share, 1.0)], roundings=0, absolute=2 * EXP_ERROR + gamma(2 * count + 4))


def with_softmax_error(scores: Tensor, operations: int) -> Tensor:
    """The scores, with an allowance for later softmax-like operations, which can tie or swap close ones.

    Near the best score each such operation works with values of size at most 1 + ln(n), after a shift that is
    common to all the scores.
    """
    blur = 2 * EXP_ERROR * (1 + math.log(scores.index.size))
    return combine([(scores, 1.0)], roundings=2 * operations, absolute=operations * blur)


def concatenate(pieces: Sequence[Tensor]) -> Tensor:
    """The pieces flattened and laid end to end."""
    size = sum(piece.index.size for piece in pieces)
    return select(pieces, np.arange(size), np.zeros(size))


def select(pieces: Sequence[Tensor], positions: Array, constants: Array) -> Tensor:
    """The elements at `positions` of the pieces laid end to end, and `constants` where a position is -1."""
    nodes = np.concatenate([np.full(piece.index.size, piece.node) for piece in pieces])[positions]
    index = np.concatenate([piece.index.ravel() for piece in pieces])[positions]
    sources = {piece.node: piece for piece in pieces}
    if len(sources) == 1 and (positions >= 0).all():
        return pieces[0].view(index)
    parts = [(piece.view(index), (nodes == node) & (positions >= 0)) for node, piece in sources.items()]
    return combine(parts, np.where(positions < 0, constants, 0.0), roundings=0)


def _signs(shape: Sequence[int]) -> Floats:
    """1 and -1 along a new first axis. Two activations stacked on it are one node."""
    return np.reshape([1.0, -1.0], (2, *[1] * len(shape)))


def _unstack(x: Tensor) -> list[Tensor]:
    return [x.view(part) for part in x.index]
