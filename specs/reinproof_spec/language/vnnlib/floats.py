"""Exact numbers, rounded to one of VNN-LIB 2.0's floating-point types."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from reinproof_spec.language.syntax import Node


@dataclass(frozen=True)
class FloatType:
    name: str
    digits: int  # binary ones, in the significand
    most_exponent: int

    def nearest(self, value: Fraction | int, node: Node) -> Fraction:
        """With ties to even, and in one step: by way of float64 it could round twice."""
        return self._rounded(Fraction(value), round, node)

    def below(self, value: Fraction | int, node: Node, *, strictly: bool) -> Fraction:
        least_step = Fraction(2) ** (2 - self.most_exponent - self.digits)
        floor = self._rounded(Fraction(value), math.floor, node)
        return self._rounded(floor - least_step, math.floor, node) if strictly and floor == value else floor

    def _rounded(self, value: Fraction, to_whole: Callable[[Fraction], int], node: Node) -> Fraction:
        exponent = value.numerator.bit_length() - value.denominator.bit_length()
        exponent -= abs(value) < Fraction(2) ** exponent
        step = Fraction(2) ** (max(exponent, 1 - self.most_exponent) + 1 - self.digits)
        rounded = to_whole(value / step) * step
        if abs(rounded) >= 2 ** (self.most_exponent + 1):
            raise node.error(f"this number is outside the range of {self.name}, the type of its variable")
        return rounded


FLOAT_TYPES = {
    kind.name: kind
    for kind in (FloatType("float16", 11, 15), FloatType("float32", 24, 127), FloatType("float64", 53, 1023))
}
