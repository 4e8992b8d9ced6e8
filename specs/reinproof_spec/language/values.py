"""Single values of the language: numbers, names, strings and shapes."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

from reinproof_spec.language.spec import PerSensor, Shape
from reinproof_spec.language.syntax import Brackets, Form, Node, String, Word, suggestion
from reinproof_spec.limits import MAX_NUMBER_LENGTH, MAX_TENSOR_RANK, MAX_TENSOR_SIZE, SENSOR_RANGE

Choice = TypeVar("Choice", bound=str)

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_DECIMAL = re.compile(rf"([+-]?)(?=\.?[0-9])({_DIGITS})?(?:\.({_DIGITS})?)?(?:[eE]([+-]?[0-9]+))?")
_PLAIN_INTEGER = re.compile(r"[0-9]{1,18}")  # a query on an image has a million of them
_NUMBER_START = frozenset("0123456789.+-\u2212")
_NAME = re.compile(r"[^\W\d][\w-]*")
NOT_FINITE = ("inf", "infinity", "nan")


def looks_numeric(word: Word) -> bool:
    return word.text[0] in _NUMBER_START or word.text.lower() in NOT_FINITE


def rational(node: Node) -> Fraction:
    """The exact value of `3`, `-.5`, `1e-3` or `1/255`, or of SMT-LIB's `(- 3)` or `(/ 1 255)`."""
    match node:
        case Word(text=text) if "/" not in text:
            return _decimal(text, node)
        case Word(text=text):
            above, below = text.split("/", 1)
        case Form(head="/", items=[Word(text=above), Word(text=below)]):
            pass
        case Form(head="-", items=[Word() as magnitude]):
            return -rational(magnitude)
        case _:
            raise node.mismatch("a number")
    numerator, denominator = _decimal(above, node), _decimal(below, node)
    if denominator == 0:
        raise node.error(f"{node} divides by zero")
    return numerator / denominator


def _decimal(text: str, node: Node) -> Fraction:
    if len(text) > MAX_NUMBER_LENGTH:
        raise node.error(f"a number may have at most {MAX_NUMBER_LENGTH:,} characters")
    parts = _DECIMAL.fullmatch(text.replace("\u2212", "-"))
    if parts is None:
        if text.lstrip("+-").lower() in NOT_FINITE:
            raise node.mismatch("a finite number")
        hint = "; write 99% as 0.99" if text.endswith("%") else ""
        raise node.mismatch("a number such as 3, 0.5, 1e-3 or 1/255", hint)
    sign, whole, fraction, exponent = parts.groups("")
    fraction = fraction.replace("_", "")
    digits, power = int(sign + whole + fraction), int(exponent or 0) - len(fraction)
    # Without this, a dozen characters would ask for a number of a billion digits.
    if abs(power) > MAX_NUMBER_LENGTH:
        raise node.error(f"{node} is outside the range of float64")
    return Fraction(digits * 10**power) if power >= 0 else Fraction(digits, 10**-power)


def real(node: Node) -> float:
    """The nearest float64, which is finite, and is zero only if the number is."""
    exact = rational(node)
    try:
        value = float(exact)
    except OverflowError:
        value = 0.0
    if value == 0 and exact != 0:
        raise node.error(f"{node} is outside the range of float64")
    return value


def positive(node: Node, what: str) -> float:
    value = real(node)
    if value <= 0:
        raise node.error(f"{what} must be above 0, but is {value:g}")
    return value


def non_negative(node: Node, what: str) -> float:
    value = real(node)
    if value < 0:
        raise node.error(f"{what} must be at least 0, but is {value:g}")
    return value


def per_sensor(node: Brackets, what: str) -> PerSensor:
    """A flat or nested list of numbers, none negative and not all 0."""
    items: list[Node] = [node]
    dimensions: list[int] = []
    while items and isinstance(first := items[0], Brackets):
        rows = [item.items for item in items if isinstance(item, Brackets)]
        if len(rows) < len(items) or any(len(row) != len(first.items) for row in rows):
            raise node.error("the rows of this list differ in length")
        dimensions.append(len(first.items))
        items = [item for row in rows for item in row]
    numbers = tuple(non_negative(item, what) for item in items)
    if not any(numbers):
        raise node.error(f"{what} must be above 0 for at least one sensor")
    least, most = SENSOR_RANGE
    for item, number in zip(items, numbers, strict=True):
        if number and not least <= number <= most:
            raise item.error(f"{what} must be 0, or from {least:g} to {most:g}")
    return PerSensor(numbers, tuple(dimensions), place=node.place)


def probability(node: Node, what: str, *, closed: bool = False) -> float:
    """A number between 0 and 1, which may be either of them only if `closed`."""
    value = real(node)
    if 0 < value < 1 or (closed and value in (0, 1)):
        return value
    hint = f"; for {value:g}% write {value / 100:g}" if 1 < value < 100 else ""
    raise node.error(f"{what} must be {'' if closed else 'strictly '}between 0 and 1, but is {value:g}{hint}")


def integer(node: Node, what: str, least: int, most: int) -> int:
    """A whole number in any spelling, so that `1e4` counts episodes as well as `10000` does."""
    value = (
        int(node.text) if isinstance(node, Word) and _PLAIN_INTEGER.fullmatch(node.text) else rational(node)
    )
    if value.denominator != 1:
        raise node.error(f"{what} must be a whole number, but is {node}")
    if value < least:
        raise node.error(f"{what} must be at least {least}, but is {node}")
    if value > most:
        raise node.error(f"{what} is {node}, above the limit of {most:,}")
    return int(value)


def flat_list(node: Node) -> list[Node]:
    if not isinstance(node, Brackets):
        return [node]
    if not node.items or any(isinstance(item, Brackets) for item in node.items):
        raise node.error("write one number, or a flat list with a number for each coordinate")
    return node.items


def string(node: Node, what: str) -> str:
    if not isinstance(node, String):
        raise node.mismatch(f"{what} in double quotes")
    if not node.text.strip():
        raise node.error(f"{what} is empty")
    return node.text


def name(node: Node, what: str) -> str:
    if not (isinstance(node, Word) and _NAME.fullmatch(node.text)):
        raise node.mismatch(f"{what} (letters, digits, '_' and '-', without quotes)")
    return node.text


def keyword(node: Node, what: str, choices: Sequence[Choice]) -> Choice:
    """One of `choices`, ignoring case."""
    text = node.text if isinstance(node, Word | String) else ""
    for choice in choices:
        if isinstance(node, Word) and text.lower() == choice.lower():
            return choice
    raise node.mismatch(what, suggestion(text, choices))


def version(form: Form, supported: str) -> None:
    (node,) = form.take(f"<{supported}>")
    if not (isinstance(node, Word) and node.text in (f"<{supported}>", supported)):
        raise node.error(f"this release reads ({form.head} <{supported}>), but found {node}")


def shape(node: Node) -> Shape:
    if not isinstance(node, Brackets):
        raise node.mismatch("a shape such as [4] or [1, 4], or [] for a single value")
    if len(node.items) > MAX_TENSOR_RANK:
        raise node.error(f"a shape may have at most {MAX_TENSOR_RANK} dimensions")
    dimensions = tuple(integer(item, "a dimension", 1, MAX_TENSOR_SIZE) for item in node.items)
    if math.prod(dimensions) > MAX_TENSOR_SIZE:
        raise node.error(f"this shape holds more than the limit of {MAX_TENSOR_SIZE:,} values")
    return dimensions
