"""What each stage does to the value that passes through it.

A stage that is a plain function is one subclass of `FunctionStage`, listed in `FUNCTION_STAGES`. Everything
that runs, bounds or differentiates a policy goes through that class. A batch of values is an array of flat
rows, in C order, and the stage that takes it knows their shape.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.errors import InputError
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor, combine
from reinproof_spec.language.spec import (
    ForKey,
    GaussianNoise,
    Normalize,
    Reshape,
    Scale,
    Shape,
    Slice,
    Stage,
    Transpose,
)
from reinproof_spec.models.agreement import Runner as Runner
from reinproof_spec.perturbation import for_each_sensor
from reinproof_spec.policy.layouts import Parts, part_of, positions

if TYPE_CHECKING:
    pass

Declared = TypeVar("Declared", bound=Stage)


@dataclass(frozen=True, eq=False)
class FittedStage(Generic[Declared]):
    """A stage of the spec, with the shape of the value that reaches it."""

    declared: Declared
    input_shape: Shape
    parts: Parts = field(default_factory=dict, kw_only=True)

    @property
    def input_size(self) -> int:
        return math.prod(self.input_shape)

    def output_shape(self) -> Shape:
        """Raises InputError if the stage cannot take a value of its input's shape."""
        return self.input_shape

    def output_parts(self) -> Parts:
        return self.parts

    @property
    def only_rearranges(self) -> bool:
        """Whether each number of its output is a copy of one of its input."""
        return False

    @staticmethod
    def lipschitz(declared: Declared) -> float:
        """The most by which the stage lengthens a perturbation, in l2. The verifier derives its own."""
        return math.inf


class NoiseStage(FittedStage[GaussianNoise]):
    """`Policy` itself draws the noise."""

    def output_shape(self) -> Shape:
        _ = self.sigmas  # refuses a list of the wrong length
        return self.input_shape

    @cached_property
    def sigmas(self) -> Floats:
        return for_each_sensor(self.declared.sigma, self.input_shape)


class FunctionStage(FittedStage[Declared], ABC):
    """A stage that draws no noise, and keeps nothing from one call to the next."""

    @property
    def reads_states(self) -> bool:
        return False

    @abstractmethod
    def apply(self, values: Array, run: Runner) -> Array:
        """The stage, on each row."""

    @abstractmethod
    def lower(self, values: Tensor) -> Tensor:
        """`apply` as graph nodes. Their allowances cover float32, float64, and a cast between the two."""


class ScaleStage(FunctionStage[Scale]):
    def apply(self, values: Array, run: Runner) -> Array:
        return np.asarray(values, np.float64) * self.declared.factor

    def lower(self, values: Tensor) -> Tensor:
        return combine([(values, self.declared.factor)], roundings=3)

    @staticmethod
    def lipschitz(declared: Scale) -> float:
        return abs(declared.factor)


class NormalizeStage(FunctionStage[Normalize]):
    def output_shape(self) -> Shape:
        for name, numbers in (("MEAN", self.declared.mean), ("STD", self.declared.std)):
            if len(numbers) not in (1, self.input_size):
                raise InputError(
                    f"normalize has {len(numbers)} numbers in {name}, "
                    f"but the value at this stage has {self.input_size}",
                    self.declared.place,
                )
        return self.input_shape

    def apply(self, values: Array, run: Runner) -> Array:
        (mean, std), limit = self._statistics, self.declared.clip
        return np.clip((np.asarray(values, np.float64) - mean) / std, -limit, limit)

    def lower(self, values: Tensor) -> Tensor:
        (mean, std), limit = self._statistics, self.declared.clip
        standardized = combine([(values, 1 / std)], -mean / std, roundings=6)
        return combine([(functions.clip(standardized, -limit, limit), 1.0)], roundings=2)

    @staticmethod
    def lipschitz(declared: Normalize) -> float:
        return 1 / min(declared.std)

    @cached_property
    def _statistics(self) -> tuple[Floats, Floats]:
        return np.array(self.declared.mean, np.float64), np.array(self.declared.std, np.float64)


class Rearrangement(FunctionStage[Declared]):
    """A stage that picks numbers of its input, none of them twice."""

    @abstractmethod
    def pick(self, values: Integers) -> Integers:
        """The stage, on one value in its own shape. Raises ValueError if that shape does not suit it."""

    @cached_property
    def _order(self) -> Integers:
        try:
            return self.pick(positions(self.input_shape))
        except ValueError as error:
            message = f"the value at this stage has shape {list(self.input_shape)}: {error}"
            raise InputError(message, self.declared.place) from None

    @property
    def only_rearranges(self) -> bool:
        return True

    def output_shape(self) -> Shape:
        return self._order.shape

    def output_parts(self) -> Parts:
        return {}

    def apply(self, values: Array, run: Runner) -> Array:
        return values.take(self._order.ravel(), axis=1)

    def lower(self, values: Tensor) -> Tensor:
        return values.view(values.index[:, self._order.ravel()])

    @staticmethod
    def lipschitz(declared: Declared) -> float:
        return 1


class TransposeStage(Rearrangement[Transpose]):
    def pick(self, values: Integers) -> Integers:
        if values.ndim != len(self.declared.axes):
            raise ValueError(f"transpose must list {values.ndim} axes")
        return values.transpose(self.declared.axes)


class ReshapeStage(Rearrangement[Reshape]):
    def pick(self, values: Integers) -> Integers:
        return values.reshape(self.declared.shape)


class SliceStage(Rearrangement[Slice]):
    def pick(self, values: Integers) -> Integers:
        if not values.ndim or self.declared.stop > values.shape[-1]:
            raise ValueError(f"its last axis ends before {self.declared.stop}")
        return values[..., self.declared.start : self.declared.stop]


class ForKeyStage(FunctionStage[ForKey]):
    """The inner stage's result takes the positions of its input."""

    @cached_property
    def _part(self) -> Integers:
        return part_of(self.parts, self.declared.key, self.declared.place)

    @cached_property
    def _inner(self) -> FunctionStage[Any]:
        return FUNCTION_STAGES[type(self.declared.stage)](self.declared.stage, self._part.shape)

    @property
    def only_rearranges(self) -> bool:
        return self._inner.only_rearranges

    def output_parts(self) -> Parts:
        return {**self.parts, self.declared.key: self._part.reshape(self._inner.output_shape())}

    def apply(self, values: Array, run: Runner) -> Array:
        result, part = np.array(values, np.float64), self._part.ravel()
        result[:, part] = self._inner.apply(result[:, part], run)
        return result

    def lower(self, values: Tensor) -> Tensor:
        order, part = positions(values.shape), self._part.ravel()
        changed = self._inner.lower(values.view(values.index[:, part]))
        order[:, part] = order.size + positions(changed.shape)
        return functions.select([values, changed], order, np.zeros(order.shape))

    @staticmethod
    def lipschitz(declared: ForKey) -> float:
        return max(1, FUNCTION_STAGES[type(declared.stage)].lipschitz(declared.stage))


FUNCTION_STAGES: dict[type[Stage], type[FunctionStage[Any]]] = {
    Scale: ScaleStage,
    Normalize: NormalizeStage,
    Transpose: TransposeStage,
    Reshape: ReshapeStage,
    Slice: SliceStage,
    ForKey: ForKeyStage,
}
"""The stages that need nothing but their input's shape."""
