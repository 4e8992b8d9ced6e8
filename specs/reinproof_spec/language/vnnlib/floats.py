"""Exact numbers, rounded to one of VNN-LIB 2.0's floating-point types."""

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
        return self._rounded(value, node, to_nearest=True)

    def below(self, value: Fraction | int, node: Node, *, strictly: bool) -> Fraction:
        floor = self._rounded(value, node)
        if strictly and floor == value:
            least_step = Fraction(2) ** (2 - self.most_exponent - self.digits)
            return self._rounded(floor - least_step, node)
        return floor

    def _rounded(self, value: Fraction | int, node: Node, *, to_nearest: bool = False) -> Fraction:
        """Down, or else to the nearest. In whole numbers, which are several times faster than fractions."""
        exponent = value.numerator.bit_length() - value.denominator.bit_length()
        numerator, denominator = _over_power_of_two(value, exponent)
        exponent -= abs(numerator) < denominator
        step_exponent = max(exponent, 1 - self.most_exponent) + 1 - self.digits
        numerator, denominator = _over_power_of_two(value, step_exponent)
        steps, rest = divmod(numerator, denominator)
        steps += to_nearest and (2 * rest > denominator or (2 * rest == denominator and steps % 2 == 1))
        if steps.bit_length() + step_exponent > self.most_exponent + 1:
            raise node.error(f"this number is outside the range of {self.name}, the type of its variable")
        return Fraction(*_over_power_of_two(steps, -step_exponent))


def _over_power_of_two(value: Fraction | int, exponent: int) -> tuple[int, int]:
    """The numerator and the denominator of value / 2^exponent."""
    numerator, denominator = value.as_integer_ratio()
    return (numerator, denominator << exponent) if exponent > 0 else (numerator << -exponent, denominator)


FLOAT_TYPES = {
    kind.name: kind
    for kind in (FloatType("float16", 11, 15), FloatType("float32", 24, 127), FloatType("float64", 53, 1023))
}
