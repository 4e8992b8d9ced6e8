"""What each stage does to the value that passes through it.

A stage that is a plain function is one subclass of `FunctionStage`, listed in `FUNCTION_STAGES`. Everything
that runs, bounds or differentiates a policy goes through that class. A batch of values is an array of flat
rows, in C order, and the stage that takes it knows their shape.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor, combine
from reinproof_spec.language.spec import Network, Normalize, Scale, Shape, Stage

if TYPE_CHECKING:
    from reinproof_spec.models import Model

Declared = TypeVar("Declared", bound=Stage)
Runner = Callable[["Model", Array], Array]
"""How networks are evaluated: `Model.run`, `Model.run_precisely` or `Model.run_as_exported`."""


@dataclass(frozen=True, eq=False)
class FittedStage(Generic[Declared]):
    """A stage of the spec, with the shape of the value that reaches it."""

    declared: Declared
    input_shape: Shape

    @property
    def input_size(self) -> int:
        return math.prod(self.input_shape)

    def output_shape(self) -> Shape:
        """Raises InputError if the stage cannot take a value of its input's shape."""
        return self.input_shape

    @staticmethod
    def lipschitz(declared: Declared) -> float:
        """The most by which the stage lengthens a perturbation, in l2. The verifier derives its own."""
        return math.inf


class FunctionStage(FittedStage[Declared], ABC):
    """A stage with neither noise nor memory."""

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


@dataclass(frozen=True, eq=False)
class NetworkStage(FunctionStage[Network]):
    model: Model

    def output_shape(self) -> Shape:
        if (size := math.prod(self.model.input_shape)) != self.input_size:
            raise InputError(
                f"network {self.declared.name} takes {size} numbers "
                f"(shape {list(self.model.input_shape)}), but the value at this stage has {self.input_size}",
                self.declared.place,
            )
        return self.model.output_shape

    def apply(self, values: Array, run: Runner) -> Array:
        return run(self.model, values)

    def lower(self, values: Tensor, *, rounded: bool = False, order_only: bool = False) -> Tensor:
        """`rounded` says that the values are already of the model's type. See `Model.lower` for the other."""
        if self.model.input_range and not rounded:
            nearest = combine([(values, 1.0)], roundings=0, absolute=0.5)
            values = functions.clip(nearest, *self.model.input_range)
        rows = [self.model.lower(values.view(row), order_only=order_only) for row in values.index]
        return functions.concatenate(rows).reshape(len(rows), -1)


FUNCTION_STAGES: dict[type[Stage], type[FunctionStage[Any]]] = {
    Scale: ScaleStage,
    Normalize: NormalizeStage,
}
"""The stages that need nothing but their input's shape."""
