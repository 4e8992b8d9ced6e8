"""Arithmetic and activations."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor, combine
from reinproof_spec.models.lowering.operands import Operands, Rule


def _signed_sum(operands: Operands, signs: Sequence[float]) -> Tensor:
    parts = [(operands.tensor(at), sign) for at, sign in enumerate(signs) if operands.varies(at)]
    constants = [sign * operands.weights(at) for at, sign in enumerate(signs) if not operands.varies(at)]
    return combine(
        parts, sum(constants), bias_magnitude=sum(map(np.abs, constants)), roundings=len(signs) - 1
    )


def _sum(operands: Operands) -> Tensor:
    return _signed_sum(operands, [1.0] * len(operands.step.inputs))


def _multiply(operands: Operands) -> Tensor:
    if not operands.varies(0):
        return functions.scale(operands.tensor(1), operands.weights(0))
    if not operands.varies(1):
        return functions.scale(operands.x, operands.weights(1))
    if operands.step.inputs[0] == operands.step.inputs[1]:
        return _square(operands)
    return functions.product(operands.x, operands.tensor(1))


def _divide(operands: Operands) -> Tensor:
    if not operands.varies(1):
        if not operands.weights(1).all():
            raise operands.step.refusal("divides by zero. Add a small constant to the divisor")
        return functions.scale(operands.x, 1 / operands.weights(1))
    if operands.varies(0):
        return functions.product(operands.x, _inverse_root(operands, 1))
    return functions.scale(_inverse_root(operands, 1), operands.weights(0))


def _inverse_root(operands: Operands, position: int) -> Tensor:
    root = operands.program.producers.get(operands.step.inputs[position])
    if root is None or root.operator != "Sqrt":
        raise operands.step.refusal(
            "divides by a value that depends on the observation. Only division by a constant or by a square "
            "root can be bounded"
        )
    return operands.tensor(position)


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
    exponent = operands.weights(1)
    if exponent.size == 1 and exponent.item() in (1, 2, -0.5):
        if exponent.item() == 2:
            return _square(operands)
        return functions.scale(operands.x, 1.0) if exponent.item() == 1 else functions.rsqrt(operands.x)
    raise operands.step.refusal("can be bounded only with the exponent 1, 2 or -0.5. Write it as a product")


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


def _hard_sigmoid(x: Tensor, slope: float, offset: float) -> Tensor:
    return functions.clip(combine([(x, slope)], offset, roundings=4), 0.0, 1.0)


RULES: dict[str, Rule] = {
    "Abs": lambda o: functions.absolute_value(o.x),
    "Add": _sum,
    "Clip": _clip,
    "Div": _divide,
    "Elu": lambda o: functions.elu(o.x, o.attribute("alpha", 1.0)),
    "Exp": lambda o: functions.exp(o.x),
    "HardSigmoid": lambda o: _hard_sigmoid(o.x, o.attribute("alpha", 0.2), o.attribute("beta", 0.5)),
    "HardSwish": lambda o: functions.product(o.x, _hard_sigmoid(o.x, 1 / 6, 0.5)),
    "LeakyRelu": lambda o: functions.leaky_relu(o.x, o.attribute("alpha", float(np.float32(0.01)))),
    "Max": _extreme,
    "Mean": lambda o: functions.scale(_sum(o), 1 / len(o.step.inputs)),
    "Min": _extreme,
    "Mul": _multiply,
    "Neg": lambda o: functions.negate(o.x),
    "Pow": _power,
    "PRelu": lambda o: functions.leaky_relu(o.x, o.weights(1)),
    "Reciprocal": lambda o: _inverse_root(o, 0),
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
