"""One input of a model, and how it receives a value."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.language.spec import InputSource, Shape


@dataclass(frozen=True)
class ModelInput:
    name: str
    shape: Shape  # as the file takes it, at batch 1
    dtype: np.dtype[Any]
    source: InputSource | None  # None for the one that takes the stage's value

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> str | None:
        return self.source.kind if self.source else None


def integer_range(dtype: np.dtype[Any]) -> tuple[float, float] | None:
    """Where an integer type saturates, or None for a real one."""
    if dtype.kind == "f":
        return None
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return max(limits.min, -(2**53)), min(limits.max, 2**53)


def may_be_index(dtype: np.dtype[Any]) -> bool:
    """Whether an input of this type may index a table. If so, only 0 and 1 are sure to be in range."""
    return dtype.kind != "f" and dtype.itemsize > 1


def converted(values: Array, dtype: np.dtype[Any]) -> Array:
    """Finite values in another type. For an integer type they are rounded, then saturated."""
    if limits := integer_range(dtype):
        exact = np.result_type(values, dtype, np.float32)  # holds the limits exactly
        values = np.rint(values, dtype=exact).clip(*limits)
    with np.errstate(over="ignore"):
        return values.astype(dtype)
