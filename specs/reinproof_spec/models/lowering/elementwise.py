"""Arithmetic and activations."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor, combine
from reinproof_spec.models.lowering.operands import Operands, Rule

_LARGEST_EXPONENT = 64


def _signed_sum(operands: Operands, signs: Sequence[float]) -> Tensor:
    parts = [(operands.tensor(at), sign) for at, sign in enumerate(signs) if operands.varies(at)]
    constants = [sign * operands.weights(at) for at, sign in enumerate(signs) if not operands.varies(at)]
    roundings = len(signs) - 1 + operands.corrections(*constants)
    return combine(parts, sum(constants), bias_magnitude=sum(map(np.abs, constants)), roundings=roundings)


def _sum(operands: Operands) -> Tensor:
    return _signed_sum(operands, [1.0] * len(operands.step.inputs))


def _multiply(operands: Operands) -> Tensor:
    for at in (0, 1):
        if not operands.varies(at):
            factor = operands.weights(at)
            return functions.scale(operands.tensor(1 - at), factor, operands.corrections(factor))
    if operands.step.inputs[0] == operands.step.inputs[1]:
        return _square(operands)
    return operands.product(operands.x, operands.tensor(1))


def _divide(operands: Operands) -> Tensor:
    if not operands.varies(1):
        if not operands.weights(1).all():
            raise operands.step.refusal("divides by zero. Add a small constant to the divisor")
        return functions.scale(operands.x, 1 / operands.weights(1))
    if operands.varies(0):
        return operands.product(operands.x, _inverse(operands, 1))
    return functions.scale(_inverse(operands, 1), operands.weights(0))


def _inverse(operands: Operands, position: int) -> Tensor:
    root = operands.program.producers.get(operands.step.inputs[position])
    if root is not None and root.operator == "Sqrt":
        return operands.tensor(position)
    operands.require_format_2()
    return functions.reciprocal(operands.tensor(position))


def _root(operands: Operands) -> Tensor:
    """A square root may only be divided by, so its tensor holds the reciprocal."""
    name, program = operands.step.output, operands.program
    readers = [step for step in program.steps if name in step.reads]
    if not readers or not all(
        step.operator == "Reciprocal" or (step.operator == "Div" and step.inputs[0] != name)
        for step in readers
    ):
        raise operands.step.refusal("can be bounded only as a divisor, as in a layer normalisation")
    return functions.rsqrt(operands.x)


def _power(operands: Operands) -> Tensor:
    exponents = np.unique(operands.weights(1))
    exponent = float(exponents[0])
    is_whole = exponent.is_integer() and 1 <= abs(exponent) <= _LARGEST_EXPONENT
    if (
        len(exponents) > 1
        or operands.x.index.size != operands.program.size(operands.step.output)
        or not (is_whole or exponent == -0.5)
    ):
        raise operands.step.refusal(
            f"can be bounded only with one exponent: -0.5, or a whole number from ±1 to ±{_LARGEST_EXPONENT}"
        )
    if exponent == 2:
        return _square(operands)
    if exponent in (1, -0.5):
        return functions.scale(operands.x, 1.0) if exponent == 1 else functions.rsqrt(operands.x)
    operands.require_format_2()
    return functions.power(operands.x, int(exponent))


def _square(operands: Operands) -> Tensor:
    """A runtime fuses a layer normalisation that is written out, and then finds the variance its own way."""
    difference = operands.producer(0)
    if difference and difference.step.operator == "Sub" and difference.varies(1):
        centre = difference.tensor(1)
        if centre.index.size < operands.x.index.size:
            return functions.squared_deviation(operands.x, centre)
    return functions.square(operands.x)


def _clip(operands: Operands) -> Tensor:
    floor = operands.program.setting(operands.step, "min", 1, -np.inf)
    ceiling = operands.program.setting(operands.step, "max", 2, np.inf)
    return functions.clip(operands.x, floor, ceiling)


def _extreme(operands: Operands) -> Tensor:
    is_max = operands.step.operator == "Max"
    positions = range(len(operands.step.inputs))
    tensors = [operands.tensor(at) for at in positions if operands.varies(at)]
    result = reduce(functions.maximum if is_max else functions.minimum, tensors)
    for limit in (operands.weights(at) for at in positions if not operands.varies(at)):
        result = functions.clip(result, limit, np.inf) if is_max else functions.clip(result, -np.inf, limit)
    return result


def _hard_sigmoid(x: Tensor, slope: float, offset: float, corrections: int = 0) -> Tensor:
    return functions.clip(combine([(x, slope)], offset, roundings=4 + corrections), 0.0, 1.0)


def _given_hard_sigmoid(operands: Operands) -> Tensor:
    line = operands.attribute("alpha", 0.2), operands.attribute("beta", 0.5)
    return _hard_sigmoid(operands.x, *line, operands.corrections(*line))


def _gelu(operands: Operands) -> Tensor:
    return functions.gated(
        operands.x, "gelu_tanh" if operands.attribute("approximate") == b"tanh" else "gelu"
    )


def _swish(operands: Operands) -> Tensor:
    if not (alpha := operands.attribute("alpha", 1.0)):
        return functions.scale(operands.x, 0.5)
    return functions.gated(operands.x, "silu", alpha, 1 / alpha)


FORMAT_2_RULES: dict[str, Rule] = {
    "Cos": lambda o: functions.wave(o.x, "cos"),
    "Gelu": _gelu,
    "Mish": lambda o: functions.gated(o.x, "mish"),
    "Sin": lambda o: functions.wave(o.x, "sin"),
    "Softplus": lambda o: functions.softplus(o.x),
    "Swish": _swish,
}
RULES: dict[str, Rule] = {
    "Abs": lambda o: functions.absolute_value(o.x),
    "Add": _sum,
    "Clip": _clip,
    "Div": _divide,
    "Elu": lambda o: functions.elu(o.x, o.attribute("alpha", 1.0)),
    "Exp": lambda o: functions.exp(o.x),
    "HardSigmoid": _given_hard_sigmoid,
    "HardSwish": lambda o: o.product(o.x, _hard_sigmoid(o.x, 1 / 6, 0.5)),
    "LeakyRelu": lambda o: functions.leaky_relu(o.x, o.attribute("alpha", float(np.float32(0.01)))),
    "Max": _extreme,
    "Mean": lambda o: functions.scale(_sum(o), 1 / len(o.step.inputs)),
    "Min": _extreme,
    "Mul": _multiply,
    "Neg": lambda o: functions.negate(o.x),
    "Pow": _power,
    "PRelu": lambda o: functions.leaky_relu(o.x, o.weights(1)),
    "Reciprocal": lambda o: _inverse(o, 0),
    "Relu": lambda o: functions.relu(o.x),
    "Selu": lambda o: functions.elu(
        o.x, o.attribute("alpha", 1.6732631921768188), o.attribute("gamma", 1.0507010221481323)
    ),
    "Sigmoid": lambda o: functions.sigmoid(o.x),
    "Sqrt": _root,
    "Sub": lambda o: _signed_sum(o, [1.0, -1.0]),
    "Sum": _sum,
    "Tanh": lambda o: functions.tanh(o.x),
}
